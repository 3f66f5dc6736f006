"""What the table model promises, on fitted models."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastbode
from fastbode._table.model.experts import tilt_head
from fastbode_kernels.table_seam import N_KNOTS, PADDING

from .conftest import SETTINGS, mixed_table
from .contract import marks_of


def conditional_cdf(model, table, row, rank, size=20_000):
    """A grid over one conditional's whole range, and the integral up to each point."""
    column, cells = model._model.marginals[rank].column, table.iloc[:, rank]
    grid = np.unique(np.clip(cells.median() + cells.std() * np.sinh(np.linspace(-9, 9, size)), column.low, column.high))
    rows = np.tile(row, (len(grid), 1))
    rows[:, rank] = grid
    heights = np.exp(model._model.by_cell(model._device, rows)[0, 0, rank])
    return grid, np.r_[0, np.cumsum(np.diff(grid) * (heights[1:] + heights[:-1]) / 2)]


@pytest.mark.parametrize("n_rounds", [0, 99])
@pytest.mark.parametrize("rank", range(5))
def test_each_conditional_integrates_to_one(model, table, rank, n_rounds):
    rows = table.to_numpy()[:2]
    for row in (*rows, rows[0] + [0, 9, 30, -800, 0]):
        assert conditional_cdf(model.truncate(n_rounds), table, row, rank)[1][-1] == pytest.approx(1, abs=5e-4)


def test_draws_follow_the_density():
    """By the counts in a grid of cells, for a free and then a free, a bounded or a circular column."""
    for other in ("y", "size", "angle"):
        table = mixed_table(2000)[["x", other]]
        settings = {"size": {"bounds": {"size": (0, None)}}, "angle": {"periods": SETTINGS["periods"]}}.get(other, {})
        model = fastbode.fit(table, random_state=0, **settings)
        edges = [np.quantile(cells, np.linspace(0, 1, 9)) for cells in table.to_numpy().T]
        fine = [np.interp(np.linspace(0, 8, 8 * 60 + 1), range(9), own) for own in edges]
        middles = np.stack(np.meshgrid(*[(own[1:] + own[:-1]) / 2 for own in fine], indexing="ij"), axis=-1)
        shares = (np.exp(model.logpdf(middles)) * np.outer(*map(np.diff, fine))).reshape(8, 60, 8, 60).sum(axis=(1, 3))
        counts = np.histogram2d(*model.sample(100_000, random_state=0).to_numpy().T, edges)[0]
        wanted = 100_000 * shares
        assert stats.chi2(64).sf(((counts - wanted) ** 2 / wanted).sum()) > 1e-3, other


def test_later_conditionals_are_drawn_given_all_the_earlier_ones(model, table):
    """The mean score of a normalised density's own draws is 0, also beside any function of the other columns."""
    draws = model.sample(40_000, random_state=1).to_numpy()
    slopes, standard = model.grad_logpdf(draws), np.tanh((draws - draws.mean(axis=0)) / draws.std(axis=0))
    for column in (0, 1, 3):
        products = slopes[:, [column]] * np.delete(standard, column, axis=1)
        assert (np.abs(products.mean(axis=0)) < 4.5 * products.std(axis=0) / 200).all()


def test_gradients_match_differences(model, table):
    rows, steps = mixed_table(300, 1).to_numpy(), 3e-4 * table.std().to_numpy()
    rows = rows[(rows[:, 2] > 0.01) & (abs(rows[:, 4] - 0.5) < 0.49)]
    wanted = np.transpose([model.logpdf(rows + step) - model.logpdf(rows - step) for step in np.diag(steps)]) / 6e-4
    errors = np.abs(model.grad_logpdf(rows) * table.std().to_numpy() - wanted) / (1 + np.abs(wanted))
    # A few differences straddle a ReLU's or a knot's kink.
    assert (np.quantile(errors, 0.9, axis=0) < 0.01).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_round_obeys_the_one_step_bound(model, seed):
    """A step of alpha in [0, 1] gains at least alpha (E_P log r - log E_Q r), for a tilt r."""
    rng, head, size = np.random.default_rng(seed), tilt_head(seed % 2 == 0), 64 * PADDING
    targets = stats.beta(*rng.uniform(1, 3, 2)).ppf((np.arange(size) + 0.5) / size).astype(np.float32)
    outputs = np.tile(rng.standard_normal(N_KNOTS, np.float32).cumsum()[:, None] / 3, size)
    full = marks_of(model._device, head, outputs, targets[None])[0].mean()
    for alpha in (0.1, 0.6, 0.9):
        gain = marks_of(model._device, head, np.float32(alpha) * outputs, targets[None])[0].mean()
        assert gain > alpha * full


def test_the_fit_is_near_the_truth(model):
    angle, x, size, y, share = (fresh := mixed_table(5000, 2)).to_numpy().T
    y = (y - 1e4) / 50
    truth = (
        np.log((stats.norm.pdf(x) + stats.norm.pdf(x - 3)) / 2) + stats.laplace.logpdf(y, np.sin(x), 1 / 3)
        + stats.vonmises.logpdf(np.radians(angle), 3, x) + math.log(math.pi / 180 / 50)
        + stats.expon.logpdf(size, scale=np.exp(y / 2)) + stats.beta.logpdf(share, 1 + x * x, 2)
    )  # fmt: skip
    assert 0 < (truth - model.logpdf(fresh)).mean() < 0.2
    history = model.history
    gain = (model.logpdf(fresh) - model.truncate(0).logpdf(fresh)).mean()
    error = np.linalg.norm(history["gain_error"][history["kept"]])
    assert gain == pytest.approx(history["gain"][history["kept"]].sum(), abs=3 * error)
    assert error < 0.05
    assert gain > 0.5


@pytest.mark.parametrize("place", [0, 11])
def test_the_mass_beside_a_bound_is_right(place):
    rows = np.random.default_rng(place).normal(size=(10_000, 12))
    rows[:, place] = stats.expon.ppf(stats.norm.cdf(rows[:, place]))
    draws = fastbode.fit(rows, bounds={place: (0, None)}, random_state=0).sample(40_000, random_state=0)[:, place]
    assert draws.min() >= 0
    assert (draws < 0.1).mean() == pytest.approx(1 - math.exp(-0.1), rel=0.07)


def test_a_circle_meets_itself(model, table):
    low, high = (model.logpdf(table[:50].assign(angle=end)) for end in (-179.9999, 179.9999))
    assert_allclose(low, high, atol=2e-3)
    assert_allclose(model.logpdf(table[:50].assign(angle=table.angle + 720)), model.logpdf(table[:50]), atol=1e-4)


def test_a_rounded_circle_has_no_seam():
    degrees = 10.0 * np.random.default_rng(0).integers(36, size=(4000, 1))
    logs = fastbode.fit(degrees, periods={0: (0, 360)}, random_state=0).logpdf([0, 10.0, 350, 360])
    assert_allclose(logs, -math.log(36), atol=0.2)
    assert logs[0] == logs[-1]


def test_far_rows_score_low_and_out_of_bounds_is_zero(model, table):
    rows = table.to_numpy()[[0] * 6]
    rows[1, 1], rows[2, 3], rows[3, 2], rows[4, 2], rows[5, 4] = 1e6, -1e300, 1e300, -1e-9, 1.01
    logs, slopes = model.logpdf(rows), model.grad_logpdf(rows)
    assert np.isfinite(logs[:4]).all()
    assert (logs[1:4] < logs[0] - 15).all()
    assert np.isneginf(logs[4:]).all()
    assert np.isfinite(slopes).all()
    assert not slopes[4:].any()
    assert_array_equal(slopes[:4], model.grad_logpdf(rows[:4]))


def test_results_depend_on_neither_threads_nor_batch(model, table):
    alone = fastbode.fit(table, n_jobs=1, **SETTINGS)
    assert_array_equal(alone.logpdf(table), model.to(n_jobs=3).logpdf(table))
    assert alone.sample(9000, random_state=1).equals(model.to(n_jobs=3).sample(9000, random_state=1))
    assert_array_equal(model.logpdf(table[77:79]), model.logpdf(table)[77:79])
    assert_allclose(model.logpdf(table[77:78]), model.logpdf(table)[77:78], rtol=0, atol=1e-4)


@pytest.mark.parametrize("jump_probability", [0.0, "auto"])
def test_chains_keep_the_density(model, jump_probability):
    chains = model.metropolis(1500, 10, warmup=48, thin=10, jump_probability=jump_probability, random_state=0)
    assert chains.draws.shape == (1500, 1, 5)
    assert 0.15 < chains.acceptance < 0.8
    exact = model.sample(5000, random_state=1).to_numpy()
    assert stats.ks_2samp(chains.draws[:, 0], exact).pvalue.min() > 1e-3
