"""Each scalar formula and its slope, once, for every target. Loops stay with the targets.

A formula is a function without branches, written with Python's operators and the operations of `language`.
What it does depends on its arguments:

    NumPy arrays and scalars   it computes
    `simd.Value`s              it emits vector instructions, for `cpu` and `point`
    the symbols of `printing`  it prints itself, as C for the export, or as Python for CUDA and its simulator

A Python number takes the precision of the other operand. Two precisions never mix without `single` or `double`.
Annotate each argument with the type to print it in. A keyword-only argument is fixed before the formula runs.
"""
