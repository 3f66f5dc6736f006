"""What a user's function may be, and what is said when it goes wrong."""

import _thread
import math
import sys
import threading
from typing import NamedTuple

import numba
import numpy as np
import pytest

import fastbode
from fastbode import Density, Mixture, embed
from fastbode._sampling import moves, walking

pytestmark = pytest.mark.filterwarnings("error")
WIDE = Density(Mixture([1], [[0]], [[[1]]], 1.0), [], [])


@numba.njit
def faulty(x, edge, fault):
    if x[0] <= edge:
        return -(x[0] ** 2) / 2
    if fault == 0:
        raise OverflowError("too far")
    return x[1] if fault == 1 else fault


@pytest.mark.parametrize("start", [0.0, 3.0])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (math.nan, r"returned NaN at x = \[\d.*-inf where"),
        (math.inf, r"returned \+inf at x = "),
        (0.0, r"raised OverflowError\('too far'\) at x = "),
        (1.0, "past an array's end.*start has 1 column"),
    ],
)
def test_a_fault_names_its_cause(fault, message, start):
    with pytest.raises(ValueError, match=message):
        fastbode.metropolis(faulty, start, 100, args=(2.0, fault), random_state=0)


def test_a_plain_function_that_compiles_still_checks_its_indices_and_raises_its_own_exception():
    with pytest.raises(IndexError, match=r"(?s)index 3.*raised this at x = "):
        fastbode.metropolis(lambda x, data: -((x[0] - data[3]) ** 2), 0, 100, args=(np.ones(5)[:3],))


def test_a_fault_that_only_the_tail_of_a_jump_meets_is_zero_density():
    with pytest.warns(UserWarning, match="NaN.*far from every draw"):
        result = fastbode.metropolis(faulty, 0, 1000, args=(100.0, math.nan), proposal=WIDE, random_state=0)
    assert result.log_z.value == pytest.approx(math.log(math.tau) / 2, abs=0.02)


def test_a_density_with_no_integral():
    with pytest.raises(ValueError, match=r"column 1.*no finite integral"):
        fastbode.metropolis(faulty, [0, 0], 100, args=(math.inf, 0.0), random_state=0)
    with pytest.raises(ValueError, match=r"no finite integral\. Check its sign"):
        fastbode.metropolis(lambda x: x[0] ** 2, 0, 100, random_state=0)


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (numba.njit(lambda x: threading.get_ident()), (), "(?s)does not compile.*get_ident"),
        (numba.njit(lambda x: x), (), "one real number, not array"),
        (numba.njit("f8(f8)")(lambda x: x), (), "does not compile.*signatures"),
        (faulty, (1.0,), "does not compile.*1 further argument"),
        (faulty, np.ones(2), "args must be a tuple"),
        (WIDE, (), "must be callable, not Density"),
    ],
)
def test_a_function_that_does_not_compile(function, args, message):
    with pytest.raises(TypeError, match=message):
        fastbode.metropolis(function, 0, 100, args=args)


class Data(NamedTuple):
    values: np.ndarray
    is_used: bool


def test_a_plain_function_with_nested_arguments_and_a_default_may_change_its_point():
    def shifted(x, data, prior, width=1.0):
        level = embed.logpdf(prior, x)
        x[0] -= data.values[1] if data.is_used else 0.0
        return np.float32(level - (x[0] / width) ** 2 / 2)

    values, prior = np.arange(6.0)[::4], embed.pack(Density(Mixture([1], [[0]], [[[1]]]), [], []))
    references = sys.getrefcount(values)
    result = fastbode.metropolis(shifted, 0, 500, args=(Data(values, True), prior), random_state=0)
    assert result.draws.mean() == pytest.approx(2, abs=0.03)
    del result  # which keeps the arguments, to resume
    assert sys.getrefcount(values) == references


@numba.njit
def counted(x, calls):
    calls[0] += 1
    return -(x[0] ** 2) / 2


@pytest.mark.parametrize(("proposal", "warmup"), [("learn", 100), ("learn", 1234), (None, 777)])
def test_a_warmup_is_as_long_as_asked(proposal, warmup, monkeypatch):
    lengths, run, sweep = [], moves.Walker.run, walking._sweep
    monkeypatch.setattr(walking, "_sweep", lambda *given: lengths.append(1) or sweep(*given))
    monkeypatch.setattr(moves.Walker, "run", lambda *given: lengths.append(given[2]) or run(*given))
    fastbode.metropolis(counted, 0, 300, args=(np.zeros(1),), proposal=proposal, warmup=warmup, random_state=0)
    assert sum(lengths) == warmup + 300


def test_the_function_keeps_its_denormals():
    def by_way_of_tiny(x):
        return math.log(1e-310 * math.exp(-min(x[0] ** 2, 40) / 2)) if abs(x[0]) < 6 else -math.inf

    assert fastbode.metropolis(by_way_of_tiny, 0, 1000, proposal=None, random_state=0).draws.std() == pytest.approx(
        1, 0.1
    )


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_long_run(n_jobs):
    calls, is_over = np.zeros(1), threading.Event()

    def interrupt():
        while not is_over.wait(0.01):
            if calls[0] > 1e6:
                return _thread.interrupt_main()

    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            fastbode.metropolis(counted, 0, 10**8, args=(calls,), proposal=None, thin=10**6, n_jobs=n_jobs)
    finally:
        is_over.set()
    assert calls[0] < 1e8  # of 3.2e9
