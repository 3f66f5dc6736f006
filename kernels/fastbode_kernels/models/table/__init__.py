"""The table model's row: its score, its gradient and its draw, each written once.

These routines run when code is generated, against a `targets.Target`. `machine` makes machine code of them, for a tile
of rows or for one, and `routine_printing` makes C, for export and for a GPU.
"""
