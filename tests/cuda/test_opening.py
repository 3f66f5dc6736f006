import importlib.util
import os
import subprocess
import sys
from unittest import mock

import pytest

from fastbode import Density, Mixture

from .cubins import needs_compiler, without_driver

DENSITY = "fastbode.Density(fastbode.Mixture([1], [[0]], [[[1]]]), [], [])"


def run(code, **variables):
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "0", **variables}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_importing_and_scoring_load_no_cuda():
    finished = run(
        f"import sys, fastbode, fastbode_kernels.cuda; {DENSITY}.logpdf(0.0)\n"
        "print([m for m in sys.modules if m.startswith(('numba.cuda', 'cuda.bindings.', 'cuda.core'))])"
    )
    assert finished.stdout == "[]\n", finished.stderr


def test_without_the_extra_the_error_names_it(monkeypatch):
    density, find = Density(Mixture([1], [[0]], [[[1]]]), [], []), importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "numba_cuda" else find(name))
    with pytest.raises(RuntimeError, match=r"pip install \"\.\[cu12\]\""):
        density.to("cuda")


@pytest.mark.skipif(importlib.util.find_spec("numba_cuda") is None, reason="needs numba-cuda")
def test_without_a_gpu_there_is_no_fallback():
    finished = run(f"import fastbode; {DENSITY}.to('cuda')", CUDA_VISIBLE_DEVICES="")
    assert 'RuntimeError: device="cuda" found no usable GPU' in finished.stderr


@needs_compiler
def test_a_gpu_too_old_for_the_compiler_gets_advice():
    density = Density(Mixture([1], [[0]], [[[1]]]), [], [])
    with (
        mock.patch("numba.cuda.is_available", lambda: True),
        mock.patch("numba.cuda.cudadrv.nvrtc.get_supported_ccs", lambda: [(7, 5), (8, 0)]),
    ):
        with without_driver(cc=(7, 5)):
            density.to("cuda")
        for cc, advice in [((7, 0), r"capability 7\.0, .* needs 7\.5: install \"\.\[cu12\]\""), ((3, 5), '"cpu"')]:
            with without_driver(cc=cc), pytest.raises(RuntimeError, match=advice):
                density.to("cuda")
