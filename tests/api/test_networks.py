"""Lone networks: their files, and their training on normal scores."""

import numpy as np
import pandas as pd
import pytest

import fastbode
from fastbode import MLP, Network
from fastbode._cli import main
from fastbode._files import archive

pytestmark = pytest.mark.filterwarnings("error")

FIRST, SECOND = np.random.default_rng(0).normal(size=(2, 5000, 2))


@pytest.mark.parametrize("features", ["raw", "whitened", "fourier", "hats"])
def test_a_saved_network_gives_the_same_outputs_and_reads_frames_by_name(features, tmp_path):
    first, second = (pd.DataFrame(rows, columns=["a", 2021]) for rows in (FIRST + np.array([1, 0]), SECOND))
    network = MLP((8,), features=features, activation="tanh", n_steps=50).train(first, second, random_state=0)
    network.save(tmp_path / "ratio")
    loaded = fastbode.load(tmp_path / "ratio")
    assert repr(loaded) == repr(network) and np.ptp(network(second)) > 0
    np.testing.assert_array_equal(loaded(second[[2021, "a"]]), network(second))


def test_a_network_of_a_conditional_can_be_saved(varied, tmp_path):
    for network in varied.conditional({1: 0.3}, 0).networks:
        network.save(tmp_path / "part")
        np.testing.assert_array_equal(fastbode.load(tmp_path / "part")(FIRST), network(FIRST))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("networks/weights", lambda weights: weights * np.nan, "holds NaN"),
        ("networks/weights", lambda weights: weights[:-1], "wrong type or shape"),
        ("networks/widths", lambda widths: widths + 1, "wrong widths"),
        ("inputs/sources", lambda sources: sources + 1, "reads the wrong columns"),
    ],
)
def test_a_network_is_checked_as_it_loads(name, change, message, tmp_path):
    Network([([[1], [2]], [0])]).save(path := tmp_path / "ratio.npz")
    with np.load(path) as file:
        arrays = dict(file) | {name: change(file[name])}
    np.savez(path, **arrays | {"checksum": archive.checksum(arrays)})
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        fastbode.load(path)


def test_a_file_of_several_networks_is_no_lone_one(varied, tmp_path):
    varied.save(path := tmp_path / "model.npz")
    with archive.read(path, ["joint"]) as (_, sections):
        archive.write(path, "network", sections)
    with pytest.raises(ValueError, match=f"holds {len(varied.networks)} networks, not one"):
        fastbode.load(path)


@pytest.mark.parametrize("command", ["info", "sample -n 1", "bench", "export-c"])
def test_the_command_line_says_that_a_network_is_no_density(command, tmp_path, capsys):
    Network([([[1]], [0])]).save(tmp_path / "ratio")
    assert main([*command.split(), str(tmp_path / "ratio")]) == 1
    assert "holds a lone network" in capsys.readouterr().err
