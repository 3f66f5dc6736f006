"""The CPU device: explicit SIMD kernels, run in short chunks on a pool of threads.

Rows lie across the lanes of a vector. A kernel transposes them into tiles of [feature, row] and takes each tile
through the whole model while it is in cache. Every lane runs the same instructions, so a row's result does not
depend on its batch or its position.
"""
