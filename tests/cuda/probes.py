"""A kernel that exposes the generator's words."""

import functools

import numpy as np

cuda = None  # the simulator finds the module only among a kernel's globals


@functools.cache
def words_kernel():
    global cuda
    from fastbode_kernels.cuda.random import Stream, words
    from fastbode_kernels.cuda.runtime import cuda, kernel

    def write_words(cases, out):
        for at in range(cuda.grid(1), cases.shape[0], cuda.gridsize(1)):
            a, b, c, d = words(Stream(cases[at, 0], cases[at, 1], cases[at, 2]), cases[at, 3])
            out[at, 0], out[at, 1], out[at, 2], out[at, 3] = a, b, c, d

    return kernel(write_words)


def philox_words(cases):
    """The four words of each (seed, item, step, block)."""
    from fastbode_kernels.cuda.runtime import Grid, launch, to_device

    out = to_device(0 * cases, np.int64)
    launch(words_kernel(), Grid(2, 2), to_device(cases, np.int64), out)
    return out.copy_to_host()
