import functools
import itertools
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fastbode
from fastbode import Density, Mixture, Network
from fastbode._cli import bench, main, rates
from fastbode_kernels.cpu.device import Cpu

BASE = Mixture([1], [[0, 0]], [np.eye(2)])


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Every timed call seems to last a second, so a rate is the size of the first job."""
    monkeypatch.setattr(rates, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    monkeypatch.setattr(bench, "available_cores", lambda: 3)

    def run(model, *flags, status=0):
        model.save(tmp_path / "model.npz")
        assert main(["bench", str(tmp_path / "model.npz"), *flags]) == status
        said = capsys.readouterr()
        return [line.replace(",", "").split() for line in said.out.splitlines()[1:]], said.err

    return run


def test_there_is_a_row_for_each_device_and_thread_count(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastbode_kernels.cuda", SimpleNamespace(open_gpu=lambda: Cpu(None)))
    monkeypatch.setattr(bench, "_GPU_CHAINS", 64)
    rows, _ = run(Density(BASE, [], []))
    places = [["cpu", "1"], ["cpu", "2"], ["cpu", "3"], ["cuda", "-"]]
    assert [row[:4] for row in rows] == [[*place, "1020", "256"] for place in places]
    for row, n_chains in zip(rows, (128, 256, 384, 64), strict=True):
        assert 0.6 < int(row[4]) / (200 * n_chains) < 1  # nine moves in ten are exact draws


def test_a_job_grows_to_fill_the_time_but_not_the_memory(run, monkeypatch):
    monkeypatch.setattr(rates, "_MOST_CELLS", 8000)
    rows, _ = run(Density(BASE, [], []), "--device", "cpu", "--jobs", "2", "--seconds", "4")
    assert [row[:4] for row in rows] == [["cpu", "2", "3070", "4000"]]


@pytest.mark.parametrize(("ceiling", "cause"), [(None, "no ceiling"), (30, "not exact")])
def test_draws_from_chains_are_not_called_exact(run, ceiling, cause):
    tilted = Density(BASE, [Network([([[1], [0]], [0])])], [1.0], ceiling=ceiling, random_state=0)
    [row], said = run(tilted, "--device", "cpu", "--jobs", "1")
    assert row[3] == "-" and int(row[4]) > 0 and cause in said


def test_a_table_model_has_a_metropolis_figure_only_if_it_has_chains(run, monkeypatch):
    def no_gpu():
        raise RuntimeError("no usable GPU")

    monkeypatch.setitem(sys.modules, "fastbode_kernels.cuda", SimpleNamespace(open_gpu=no_gpu))
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    model = fastbode.fit(frame, effort=0.05, random_state=0)
    for path in (None, "/usr/bin/nvidia-smi"):
        monkeypatch.setattr(bench.shutil, "which", lambda _, path=path: path)
        [row], said = run(model, "--jobs", "1")
        assert row[2:4] == ["1020", "256"] and int(row[4]) > 1000 and ("cuda" in said) == bool(path)
    assert "no usable GPU" in run(model, "--device", "cuda", status=1)[1]

    def refuse(*_, **__):
        raise ValueError("column 'a' is a category")

    monkeypatch.setattr(fastbode.TableDensity, "metropolis", refuse)
    rows, said = run(model, "--device", "cpu")
    assert [row[4] for row in rows] == ["-"] * 3 and said.count("is a category") == 1


def test_a_conditional_model_has_scores_and_draws(run):
    model = fastbode.fit(np.random.default_rng(0).normal(size=(200, 2)), given=[1], effort=0.05, random_state=0)
    [row], said = run(model, "--device", "cpu", "--jobs", "1")
    assert row[2:] == ["1020", "256", "-"] and "conditional" in said


def test_a_figure_is_a_median_with_half_of_the_range():
    assert [rates.shown(own) for own in ([], [12345], [0.0123], [900, 1000, 1300])] == [
        "-",
        "12,300",
        "0.012",
        "1,000 +/-20%",
    ]


def test_with_no_model_both_are_timed_beside_their_peers(run, capsys, monkeypatch):
    monkeypatch.setattr(bench, "_N_CALLS", 2)
    monkeypatch.setattr(bench, "_CHAINS_PER_THREAD", 8)
    monkeypatch.setattr(bench, "_N_TRAINING", 100)
    monkeypatch.setattr(fastbode, "fit", functools.partial(fastbode.fit, effort=0.05))
    assert main(["bench", "--device", "cpu", "--jobs", "1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith(f"{bench._processor()}, 1 thread") and len(bench._processor()) > 2
    spreads = {line[:20].strip(): line.count("+/-") for line in lines[5:]}
    assert spreads == {"table model": 4, "joint model": 4, "scikit-learn mixture": 3, "SciPy KDE": 3}


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [("--device tpu", 1, "device must be"), ("--seconds 0", 2, "positive"), ("--seconds nan", 2, "positive")],
)
def test_bad_flags_print_no_table(run, flags, status, cause):
    rows, said = run(Density(BASE, [], []), *flags.split(), status=status)
    assert rows == [] and cause in said
