"""Fit a table model, with held-out rows spending the budget."""
