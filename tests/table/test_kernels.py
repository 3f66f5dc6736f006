"""The table model's kernels on the CPU."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from fastbode import Mixture
from fastbode._core.devices import open_link_device
from fastbode._table.conditionals import Conditionals
from fastbode_kernels.links import PADDING

from .contract import contract

DEVICE, N_ROWS = open_link_device(), 3 * PADDING
TestCpu = contract("cpu")


@pytest.mark.parametrize("df", [5, 12, np.inf])
def test_a_components_cells_are_near_its_own(df):
    expert = Conditionals(0, Mixture([1], [[0]], [[[1]]], df), [SimpleNamespace(has_cells=True)])
    edges = np.linspace(-16, 16, N_ROWS + 1)
    reaches = np.tile(np.float32(np.diff(edges[:2]) / expert.units * [[-0.5], [0.5]]), (1, 1, N_ROWS))
    masses = np.exp(DEVICE.conditionals(expert.prefixes, (edges[1:] + edges[:-1])[None] / 2, reaches)[0])
    assert masses.sum() == pytest.approx(1, abs=1e-5)
    assert np.abs(masses - np.diff(stats.t(df).cdf(edges))).sum() < 0.04
