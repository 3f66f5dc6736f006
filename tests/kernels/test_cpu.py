import os
import platform
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastbode_kernels.cpu import device as cpu
from fastbode_kernels.cpu.signatures import reads, writes
from fastbode_kernels.language.simd import F32, F64, LANES, kernel, loop, maths, scratch
from fastbode_kernels.seam import LOG_DENSITY, Adam, Moves

from .. import reference
from ..models import random_model, random_network
from .contract import contract

TestCpu = contract("cpu")


def test_the_contract_holds_on_a_generic_processor():
    links = Path(__file__).parents[1] / "table" / "test_kernels.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{__file__}::TestCpu", links]
    result = subprocess.run(command, env={**os.environ, "NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]


def test_the_reference_generator_gives_the_published_philox_words():
    assert reference.philox((0, 0, 0, 0), 0).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    words = reference.philox((0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), 0x299F31D0_A4093822)
    assert words.tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


@kernel(reads(2), writes(2))
def elementary(inputs, out):
    for at in loop(inputs.shape[1], step=LANES):
        x, positive, turns = (inputs.lanes(row, at) for row in range(3))
        results = [maths.exp(x.to(F32)), maths.expm1(x.to(F32)), maths.log(positive), *maths.sincos(turns.to(F32))]
        results += [maths.exp2_below(x.to(F32), maths.whole(abs(x.to(F32)) * 0.25 + 9.0)), maths.log2(abs(x).to(F32))]
        results += [maths.precise_log(positive)]
        for row, result in enumerate(results):
            out[row, at] = result.to(F64)


def test_elementary_functions():
    half = np.geomspace(1e-8, 87, 4096)
    x, turns = np.float32([np.r_[-half, half], np.linspace(-30, 30, 8192)]).astype(float)
    positive, out = np.r_[np.geomspace(1e-300, 1e300, 4096), 1 + half], np.empty((8, 8192))
    elementary(np.stack([x, positive, turns]), out)
    assert_allclose(out[:3], [np.exp(x), np.expm1(x), np.log(positive)], rtol=3e-7)
    assert_allclose(out[3:5], [np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)], atol=3e-7)
    assert_allclose(out[5], 2 ** (x - np.round(np.abs(x) / 4 + 9)), rtol=3e-6)
    assert_allclose(out[6], np.log2(np.abs(x)), rtol=3e-7)
    assert_allclose(out[7], np.log(positive), rtol=1e-14)


@kernel(numba.float64, numba.int64, writes(1))
def square(x, room, out):
    spare = scratch(F64, room)
    spare[0] = x * x
    out[0] = spare[0]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 is switched")
def test_underflow_is_flushed_inside_a_kernel_and_nowhere_else():
    tiny, out = 1e-160, np.empty(1)
    square(tiny, 1, out)
    assert out[0] == 0 and tiny * tiny > 0
    with pytest.raises(MemoryError):
        square(tiny, 2**57, out)
    assert tiny * tiny > 0


@pytest.mark.parametrize("n_threads", [1, 3])
def test_results_do_not_depend_on_how_the_work_is_cut(monkeypatch, n_threads):
    rng = np.random.default_rng(0)
    network = random_network(rng, 3, features="fourier")
    model, x = random_model(rng, 3, [network], ceiling=0.5), rng.normal(size=(9000, 3))

    def everything(device):
        state, states = np.stack([network._weights, 0 * network._weights, 0 * network._weights]), x[:300].copy()
        device.train(network._alone.ensemble, state, x, x + 1, Adam(50, 0.9, 0.99, 0.1, 1, 0), np.full(30, 0.01))
        return [
            state,
            device.evaluate(model.packed, x, LOG_DENSITY),
            device.gradient(model.packed, x),
            device.draw(model.packed, 1000, 2),
            *device.expect(model.base._packed, x, np.ones(len(x))),
            *device.metropolis(model.packed, states, np.eye(3), Moves(23, 5, 0.3, 3, 0)),
        ]

    whole = everything(cpu.Cpu(1))
    monkeypatch.setattr(cpu, "_LONGEST_CHUNK", 1000)
    for ours, expected in zip(everything(cpu.Cpu(n_threads)), whole, strict=True):
        assert_array_equal(ours, expected)
