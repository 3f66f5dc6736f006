"""The kernel cache, in a private copy of the compiled package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastbode_kernels

from .test_files import EXPECTED, FIXTURE

# A kernel that compiles quickly. Its constant lives in another file, which Numba's own cache would not watch.
TINY = """
from numba import int64
from ..language.simd import kernel
from .step import STEP

@kernel(int64)
def advance(x):
    return x + STEP
"""
USE_TINY = """
from fastbode_kernels.cpu.tiny import advance
print(advance(1), "cached" if advance._compiled.stats.cache_hits else "compiled")
"""
# Permissions would not stop root, so this refuses as a read-only file system does.
READ_ONLY = """
import errno, os, sys
def is_locked(path):
    return isinstance(path, str | os.PathLike) and not os.fspath(path).startswith(os.environ.get("WRITABLE", "?"))
def refuse(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_write or event == "os.mkdir") and is_locked(arguments[0]):
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(refuse)
os.access = lambda path, mode, access=os.access: access(path, mode) and not (mode & os.W_OK and is_locked(path))
"""
SCORE = f"""
import fastbode
from fastbode_kernels.cpu.ensemble import evaluate
score = fastbode.load({str(FIXTURE)!r}).logpdf({EXPECTED["points"][:1]})[0]
print(score, "cached" if evaluate._compiled.stats.cache_hits else "compiled")
"""


class Install:
    def __init__(self, root):
        self.root, self.package = root, root / "fastbode_kernels"
        source = Path(fastbode_kernels.__file__).parent
        shutil.copytree(source, self.package, ignore=shutil.ignore_patterns("__pycache__"))
        (self.package / "cpu/tiny.py").write_text(TINY)
        (self.package / "cpu/step.py").write_text("STEP = 1\n")

    def start(self, code, **variables):
        home = str(self.root / "home")
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        environment |= {"HOME": home, "XDG_CACHE_HOME": home, "OMP_NUM_THREADS": "1", **variables}
        root = str(self.root.resolve())
        code = f"import fastbode_kernels as k; assert k.__file__.startswith({root!r})\n{code}"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([sys.executable, "-c", code], cwd=self.root, env=environment, **pipes)

    def run(self, code=USE_TINY, **variables):
        return self.start(code, **variables).communicate(timeout=300)[0].strip()


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_eight_processes_share_a_cold_cache(install):
    racers = [install.start(USE_TINY) for _ in range(8)]
    said = {racer.communicate(timeout=600)[0].strip() for racer in racers}
    assert said - {"2 cached"} == {"2 compiled"} and install.run() == "2 cached"


def test_a_terminal_is_told_of_compiling_and_only_then(install):
    code = "import sys; sys.stderr.isatty = lambda: True" + USE_TINY
    notice, result = install.run(code).splitlines()
    assert "compiling kernels" in notice and (result, install.run(code)) == ("2 compiled", "2 cached")


def test_a_second_process_scores_from_the_cache(install):
    scores, origins = zip(*(install.run(SCORE).split() for _ in range(2)), strict=True)
    np.testing.assert_allclose(np.array(scores, float), EXPECTED["logpdf"][0], atol=1e-4)
    assert origins == ("compiled", "cached")


def test_stale_and_damaged_entries_are_compiled_again(install):
    def flip(data):
        return (
            data[: len(data) // 2]
            + bytes(255 - byte for byte in data[len(data) // 2 :][:8])
            + data[len(data) // 2 + 8 :]
        )

    assert install.run() == "2 compiled"
    (install.package / "cpu/step.py").write_text("STEP = 10\n")
    assert install.run() == "11 compiled"
    with (install.package / "language/formulas/features.py").open("a") as source:
        source.write("# edited\n")
    assert install.run() == "11 compiled"
    for damage in (lambda data: data[:-20], flip):
        for path in install.package.rglob("*.kernel"):
            path.write_bytes(damage(path.read_bytes()))
        assert install.run() == "11 compiled"
    assert install.run() == "11 cached"


def test_a_read_only_install(install):
    # A file in each folder's place stops root too, which permissions would not.
    (install.package / "__pycache__").touch()
    (install.root / "home").touch()
    assert install.run() == "2 compiled"
    (install.root / "home").unlink()
    assert (install.run(), install.run()) == ("2 compiled", "2 cached")


@pytest.mark.parametrize("place", ["package", "home", "chosen"])
def test_a_warm_cache_is_read_where_nothing_can_be_written(install, place):
    variables = {"NUMBA_CACHE_DIR": str(install.root / "chosen")} if place == "chosen" else {}
    if place == "home":
        (install.package / "__pycache__").touch()
    assert install.run(**variables) == "2 compiled"
    assert install.run(READ_ONLY + USE_TINY, **variables) == "2 cached"


def test_a_chosen_folder_starts_cold_unless_the_install_is_read_only(install):
    first, second = (str(install.root / name) for name in "ab")
    assert (install.run(), install.run(NUMBA_CACHE_DIR=first)) == ("2 compiled", "2 compiled")
    assert install.run(READ_ONLY + USE_TINY, NUMBA_CACHE_DIR=second, WRITABLE=second) == "2 cached"


def test_a_renamed_private_call_is_an_error_and_no_silent_recompile(install):
    assert install.run() == "2 compiled"
    renamed = "from numba.core.compiler import CompileResult; del CompileResult._rebuild"
    assert "has no attribute '_rebuild'" in install.run(renamed + USE_TINY)
