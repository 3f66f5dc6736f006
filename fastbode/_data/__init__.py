"""What a table's columns are, and how its rows are checked, sampled and held out."""
