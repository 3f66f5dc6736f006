"""The table model: one conditional for each column, which is that column's boosted density given the earlier ones."""
