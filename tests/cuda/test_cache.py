"""The disk cache of compiled kernels."""

import pathlib
import subprocess
import sys
from unittest import mock

import pytest

from .cubins import ARCHITECTURES, benchmark_model, kernel_ptx, launches_for, needs_compiler, table_launches

pytestmark = needs_compiler


def run(name, cache, cc=ARCHITECTURES[0]):
    """Launch a kernel as a new process would. Give its PTX, and whether it came from the disk with its cubin."""
    from fastbode_kernels.cuda.runtime import Kernel

    launches = table_launches() if name.endswith("_rows") else launches_for(benchmark_model(1, 2))
    launch = next(launch for launch in launches if launch.name == name)
    launch = launch._replace(kernel=Kernel(launch.kernel.function))
    ptx, _ = kernel_ptx(launch, cache=cache, cc=cc)
    (compiled,) = launch.kernel._compiled.values()
    (kernel,) = compiled.overloads.values()
    return ptx, bool(compiled.stats.cache_hits and kernel.library._cubin_cache)


def test_another_process_compiles_nothing(tmp_path):
    ptx, was_cached = run("spread_update", tmp_path)
    code = f"from tests.cuda.test_cache import run; print(run('spread_update', {str(tmp_path)!r}))"
    root = pathlib.Path(__file__).parents[2]
    finished = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert not was_cached and finished.stdout == f"{(ptx, True)}\n", finished.stderr


def test_a_kernel_that_links_c_is_kept_too(tmp_path):
    assert [run("score_rows", tmp_path)[1] for _ in range(2)] == [False, True]


def test_another_gpu_or_an_edit_compiles_again(tmp_path):
    assert [run("sum_slabs", tmp_path, cc)[1] for cc in ARCHITECTURES * 2] == [False, False, True, True]
    with mock.patch("fastbode_kernels.cuda.caching.sources", lambda: b"edited"):
        assert not run("sum_slabs", tmp_path)[1]


@pytest.mark.parametrize("is_cut", [True, False])
def test_a_damaged_file_is_replaced(tmp_path, is_cut):
    run("sum_slabs", tmp_path)
    (path,) = tmp_path.rglob("*.kernel")
    whole = path.read_bytes()
    path.write_bytes(whole[:40] if is_cut else whole.replace(b"\x7fELF", b"\x7fELG"))
    assert [run("sum_slabs", tmp_path)[1] for _ in range(2)] == [False, True]


def test_a_read_only_cache_is_read_and_need_not_be_whole(tmp_path):
    run("sum_slabs", tmp_path)
    with mock.patch("pathlib.Path.write_bytes", side_effect=PermissionError):
        assert [run("sum_slabs", tmp_path, cc)[1] for cc in ARCHITECTURES * 2] == [True, False, True, False]
