"""The CUDA device. Importing this package loads no CUDA library; `open_gpu` does.

Scoring, drawing and Metropolis give each thread a row, which it takes through the whole model. Widths,
activations and features are run-time values, so one kernel serves every network of a fit. Training and EM
give each block a tile of rows in shared memory. Every sum has one owner and a fixed order, so results repeat.
"""

import importlib.util

import numpy as np

from ..seam import Device

_INSTALL = (
    'pip install ".[cu12]" in a checkout of fastbode, or ".[cu13]" for a driver from r580 on and a GPU of '
    "compute capability 7.5 or more"
)


def open_gpu() -> Device:
    """The current CUDA device. Raises RuntimeError, saying what to install, where there is none."""
    if importlib.util.find_spec("numba_cuda") is None:
        raise RuntimeError(f'device="cuda" needs numba-cuda: {_INSTALL}')
    try:
        from .runtime import SIMULATED, check_capability, cuda
    except ImportError as error:
        raise RuntimeError(f'device="cuda" cannot load numba-cuda ({error}): {_INSTALL}') from error
    if not cuda.is_available():
        raise RuntimeError(
            'device="cuda" found no usable GPU. It needs an NVIDIA GPU that nvidia-smi lists, a driver from '
            f"r525 on, and CUDA's compiler: {_INSTALL}"
        )
    if not SIMULATED and np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        raise RuntimeError(f"numba-cuda needs NumPy below 2.5, not {np.__version__}: {_INSTALL}")
    if not SIMULATED:
        check_capability()
    from .device import Gpu

    return Gpu()
