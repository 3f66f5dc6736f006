"""The table model's row, and the joint model's point."""
