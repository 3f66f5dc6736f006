"""The simulator is chosen when Numba is imported, so it runs in other processes."""

import importlib.util
import os
import pathlib
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="needs numba-cuda, from the cu12 or cu13 extra"
)

BENCHMARK = """
import runpy
from tests.cuda.barriers import sleeping
with sleeping():
    runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def simulate(*arguments):
    finished = subprocess.run(
        [sys.executable, *arguments],
        cwd=pathlib.Path(__file__).parents[2],
        env={**os.environ, "NUMBA_ENABLE_CUDASIM": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert finished.returncode == 0, finished.stdout[-6000:] + finished.stderr[-3000:]
    return finished.stdout


def test_the_contract_and_the_interface():
    summary = simulate("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/cuda/simulated.py")
    assert " passed" in summary and " skipped" not in summary


def test_the_benchmark_checks_and_reports_every_workload():
    table = simulate("-c", BENCHMARK, "--tiny")
    assert "simulator" in table and "out of time" not in table
    for workload in ("EVAL", "MH", "TRAIN", "TABLE-TRAIN", "TABLE-EVAL", "TABLE-DRAW", "FIT"):
        assert f"\n{workload}" in table
