import importlib.util
import os
import subprocess
import sys

import pytest

from fastbode import Density, Mixture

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
