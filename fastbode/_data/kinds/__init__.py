"""The kinds of column, with a file for each."""
