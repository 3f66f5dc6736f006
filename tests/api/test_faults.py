"""Threads, processes, Ctrl-C and limits."""

import contextlib
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from fastbode import MLP, BoostedDensity, Density, Mixture, Network
from fastbode_kernels.compiling import Kernel
from fastbode_kernels.cpu import threads
from tests.models import random_network

POINTS = np.random.default_rng(0).normal(size=(20_000, 3))
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def work(density, seed=0):
    return [
        density.logpdf(POINTS),
        density.grad_logpdf(POINTS[seed]),
        density.rvs(2000, seed),
        density.metropolis(64, 5, warmup=16, random_state=seed).draws,
    ]


def test_concurrent_calls_match_serial_ones(varied):
    def job(seed):
        fitted = BoostedDensity(1, n_jobs=2, random_state=seed).fit(POINTS[:100])
        return [*work(shared, seed), shared.probability({"a": 0}, None, seed).value, fitted.score(POINTS)]

    shared = varied.to(n_jobs=2)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(job, range(4)))
    np.testing.assert_equal(together, list(map(job, range(4))))


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("method", [m for m in ("fork", "spawn") if m in multiprocessing.get_all_start_methods()])
def test_a_child_process_gives_the_same_results(varied, method):
    density = varied.to(n_jobs=2)
    expected = work(density)  # the parent's threads are running before the child starts
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_equal(pool.apply_async(work, [density]).get(120), expected)


def compile_and_use_two_threads():
    barrier = threading.Barrier(2, timeout=20)
    return Kernel(lambda: lambda: 7, ())(), sorted(threads.run(lambda _: barrier.wait(), [0, 1], 2))


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_forking_while_another_thread_compiles():
    def hold():
        with global_compiler_lock:
            held.set()
            time.sleep(0.3)

    threads.run(time.sleep, [0.01, 0.01], 2)
    held = threading.Event()
    threading.Thread(target=hold).start()
    held.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compile_and_use_two_threads).get(30) == (7, [0, 1])


def test_threads_still_work_while_python_exits():
    code = (
        "import atexit; from fastbode_kernels.cpu.threads import run; "
        "atexit.register(lambda: print(run(abs, [-1, -2], 2)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("[1, 2]\n", "")


@contextlib.contextmanager
def stops_on_ctrl_c(delay=0.2):
    """The second is counted in the main thread's processor time, so a busy machine cannot fail the test."""
    clock, pressed = time.pthread_getcpuclockid(threading.get_ident()), []

    def press():
        # Pressing again ends an endless call that lost the first signal, and the test then fails on the time.
        while not over.wait(10 if pressed else delay):
            pressed.append(time.clock_gettime(clock))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    over = threading.Event()
    gc.disable()  # Hypothesis has a callback in the collector, and Python drops an interrupt that lands there
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=press).start()
            yield
    finally:
        over.set()
        gc.enable()
    assert time.clock_gettime(clock) - pressed[0] < 1


@pytest.fixture(scope="module")
def slow(varied):
    """A density that is slow to evaluate, with every kernel already compiled."""
    work(varied), BoostedDensity(1).fit(POINTS[:100])
    network = random_network(np.random.default_rng(0), 3, (512, 512))
    model = varied._model.but(networks=(network,) * 6)
    density = varied.to(n_jobs=2)
    density._assign(varied._saved._replace(model=model), "cpu", 2)
    return density


MANY = np.broadcast_to(0.5, (10**7, 3))
ENDLESS = MLP(n_steps=10**6)
LONG_CALLS = {
    "logpdf": lambda d: d.logpdf(MANY),
    "grad_logpdf": lambda d: d.grad_logpdf(MANY),
    "rvs": lambda d: d.rvs(10**7),
    "metropolis": lambda d: d.metropolis(2, 10**9, start=[0, 0, 0], warmup=0, thin=10**8),
    "many chains": lambda d: d.metropolis(10**5, 10**4, start=[0, 0, 0], thin=10**4),
    "conditional": lambda d: d.conditional({"a": 0}),
    "marginal_logpdf": lambda d: d.marginal_logpdf(POINTS[:, 0], "a"),
    "probability": lambda d: d.probability({"a": 9}, None),
    "certify": lambda d: d.certify(MANY[: 10**6]),
    "Density": lambda d: Density(d.base, d.networks, d.alphas),
    "train": lambda _: ENDLESS.train(POINTS, POINTS),
    "rounds": lambda _: BoostedDensity(base="gaussian", learner=ENDLESS).fit(POINTS[:100]),
    "base": lambda _: BoostedDensity(n_jobs=2).fit(np.random.default_rng(0).random((200_000, 16))),
}


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs a clock for each thread")
@pytest.mark.parametrize("call", [*LONG_CALLS, "compiling"])
def test_ctrl_c_stops_a_long_call(slow, varied, call):
    def build():
        # As in LLVM's callbacks, an interrupt raised here would be lost.
        with contextlib.suppress(KeyboardInterrupt):
            finished.wait(5)
        return lambda: 7

    finished, before = threading.Event(), varied.to(n_jobs=2).logpdf(POINTS)
    with stops_on_ctrl_c():
        Kernel(build, ())() if call == "compiling" else LONG_CALLS[call](slow)
    finished.set()
    np.testing.assert_array_equal(varied.to(n_jobs=2).logpdf(POINTS), before)


def test_a_nested_run_takes_a_thread_only_when_one_is_idle():
    both_busy, both_nested = threading.Barrier(2, timeout=30), threading.Barrier(2, timeout=30)

    def nested_threads(_):
        both_busy.wait()
        names = threads.run(lambda _: (time.sleep(0.01), threading.get_ident()), range(4), 2)
        both_busy.wait()
        return len(set(names))

    assert threads.run(nested_threads, [0, 1], 2) == [1, 1]
    # The third thread is idle from the start, and the barrier opens only if the nested run gets it.
    jobs = [lambda: sorted(threads.run(lambda _: both_nested.wait(), [0, 1], 3)), lambda: None]
    assert threads.run(lambda job: job(), jobs, 3) == [[0, 1], None]


def test_a_failure_stops_runs_nested_in_other_jobs():
    done, has_begun = [], threading.Event()

    def step(_):
        has_begun.set()
        done.append(time.sleep(0.001))

    def job(index):
        if index:
            return threads.run(step, range(5000), 2)
        has_begun.wait(30)
        raise KeyError

    with pytest.raises(KeyError):
        threads.run(job, [0, 1], 2)
    assert 0 < len(done) < 5000


def test_a_failed_job_stops_the_others():
    def job(index):
        started.append(index)
        time.sleep(0.001)
        return 1 / (index - 3)

    started = []
    with pytest.raises(ZeroDivisionError):
        threads.run(job, range(5000), 2)
    assert len(started) < 5000


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda _: BoostedDensity().fit(np.broadcast_to(0.0, (10**7, 257))), "columns.* to 256"),
        (lambda _: Mixture([1], np.zeros((1, 257)), [[[1]]]), "columns.* to 256"),
        (lambda _: Mixture([1], np.zeros((4097, 1)), [[[1]]]), "components.* to 4,096"),
        (lambda _: MLP((10**9,)), "width.* to 4,096"),
        (lambda _: MLP((8,) * 33), "layers.* to 32"),
        (lambda _: Network([(np.ones((1, 4097)), np.ones(4097)), (np.ones((4097, 1)), [0])]), "to 4,096"),
        (lambda _: BoostedDensity(n_draws=10**12).fit(POINTS[:9]), "n_draws"),
        (lambda d: d.rvs(10**12), "limit of 1 TiB"),
        (lambda d: d.metropolis(10**6, 10**6), "limit of 1 TiB"),
        (lambda d: d.to(n_jobs=10**6), "n_jobs"),
    ],
)
def test_limits_are_refused_before_allocating(varied, ask, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            ask(varied)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()
