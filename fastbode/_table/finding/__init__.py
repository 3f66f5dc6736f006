"""Find the rules of a table: its limits, orders, patterns and formulas."""
