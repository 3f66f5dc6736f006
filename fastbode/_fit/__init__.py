"""Fitting: from rows and settings to a density."""
