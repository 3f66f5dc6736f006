"""Values and formulas, and the targets that turn them into machine code, C or Python."""
