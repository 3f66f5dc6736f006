"""Answers about unknown cells, and p-values."""
