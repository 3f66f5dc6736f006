"""The GPU's C++ for a row, compiled for the host, since the simulator cannot run it."""

import ctypes
import subprocess

from fastbode_kernels.cuda import row_source

_CUDA = r"""
#include <math.h>
#include <stdlib.h>
#include <string.h>
#define uint64_t cuda_uint64_t
#define __device__
#define __forceinline__ inline
#define __noinline__
struct alignas(16) float4 { float x, y, z, w; };
static inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static inline long long __double_as_longlong(double x) { long long n; memcpy(&n, &x, 8); return n; }
static inline double __longlong_as_double(long long n) { double x; memcpy(&x, &n, 8); return x; }
static inline float sinpif(float x) { return sin(M_PI * x); }
static inline float cospif(float x) { return cos(M_PI * x); }
"""
_WORD = ctypes.c_int64
PARAMETERS = {
    "score_row": [_WORD] * 9,
    "differentiate_row": [_WORD] * 6,
    "draw_row": [*[_WORD] * 5, ctypes.c_uint64, _WORD, ctypes.c_double, _WORD],
}


def compiled(name, folder):
    """A vector load that is not aligned, which a GPU would refuse, ends the process."""
    path, checks = folder / f"{name}.so", ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    command = ["c++", "-O0", "-shared", "-fPIC", *checks, "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=_CUDA + getattr(row_source, name)(), text=True, check=True)
    function = getattr(ctypes.CDLL(path), name)
    function.restype, function.argtypes = ctypes.c_double, PARAMETERS[name]
    return function
