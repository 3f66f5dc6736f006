"""Read a table from a file as users save it."""
