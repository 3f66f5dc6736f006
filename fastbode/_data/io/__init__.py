"""Frames, arrays and dicts in and out, as plain columns."""
