"""Data as people have it: any units, types, weights and tails."""

import pickle

import numpy as np
import pytest
from scipy import stats

from fastbode import MLP, BoostedDensity, Mixture
from fastbode._data.bulk import find_bulk
from fastbode._joint.density import Density
from fastbode._mixture import seeding

pytestmark = pytest.mark.filterwarnings("error")

X, FRESH = np.split(np.random.default_rng(0).normal(size=(2500, 2)), [500])
x = X[:, 0]
BEST = stats.norm.logpdf(FRESH).sum(axis=1).mean()
BOOSTED = {"n_rounds": 2, "base": "gaussian", "step_size": 0.5, "learner": MLP((8,), n_steps=100, learning_rate=0.01)}
RECIPES = pytest.mark.parametrize("options", [{}, BOOSTED], ids=["default", "forced rounds"])


def fit(rows, sample_weight=None, X_val=None, **options):
    return BoostedDensity(**{"random_state": 0, **options}).fit(rows, None, sample_weight, X_val=X_val)


@pytest.fixture(scope="module")
def plain():
    return fit(X)


def changed(rows, index, value):
    rows = np.array(rows, float)
    rows[index] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.c_[X, X.sum(1)], "column 0, column 1, column 2 are linearly dependent.*drop one"),
        (np.c_[x, 2 * x], "column 0, column 1 are linearly dependent"),
        (np.c_[x, X[:, 1], 1.8 * x + 32], "^column 0, column 2 are linearly dependent"),
        (np.c_[X + 100, X.sum(1)].astype("f4"), "linearly dependent"),
        (np.c_[X, X.sum(1)].astype("f4"), "linearly dependent"),
        (np.c_[np.round(9 * X), np.round(9 * X).sum(1)], "linearly dependent"),
        (np.c_[x, np.full(500, 0.1)], "column 1: every value is the same.*drop"),
        (X.T, r"shape \(2, 500\).*transpose"),
        (x, r"reshape\(-1, 1\)"),
        (X[:2], "2 sample.*at least 3"),
        (X[:0], "0 sample"),
        (X[:, :0], "0 feature"),
        (X.reshape(10, 50, 2), "must be 2-D"),
        (changed(X, (7, 1), np.nan), "NaN at row 7, column 1"),
        (changed(X, (499, 0), -np.inf), "-inf at row 499, column 0"),
        (changed(X, (3, 0), 1e200), "row 3, column 0, past the limit"),
        (X * [1, 1e-200], "column 1 varies by less"),
        (np.ma.masked_equal(changed(X, (4, 1), -999), -999), "row 4, column 1"),
        ([[1, 2], [3, "tall"], [4, 9]], "'tall' at row 1, column 1"),
        ([[1, 2], [3], [4, 9]], "rectangular"),
        (X + 1j, "Complex"),
        (np.zeros((300, 257)), "columns must be an integer from 1 to 256"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_rows_name_the_cause(rows, message):
    with pytest.raises(ValueError, match=message):
        fit(rows)


@pytest.mark.parametrize(
    "options",
    [
        {"n_rounds": -1}, {"n_rounds": 1.5}, {"base": "flat"}, {"base": Mixture([1], [[0]], [[[1]]])},
        {"learner": "mlp"}, {"learner": []}, {"step_size": "big"}, {"sampler": "gibbs"}, {"n_draws": 0},
        {"ceiling": np.nan}, {"bounds": (0, 1)}, {"bounds": {0: (9, -9)}}, {"resolution": 0.1},
        {"resolution": {0: -1}}, {"validation_fraction": 1}, {"device": "tpu"}, {"n_jobs": 0},
        {"random_state": -1},
    ],
    ids=str,
)  # fmt: skip
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fit(X, **options)


def test_close_columns_are_not_dependent():
    model = fit(np.c_[x, x + 1e-4 * X[:, 1]], n_rounds=0)
    assert model.score(np.c_[FRESH[:, 0], FRESH @ [1, 1e-4]]) + np.log(1e-4) > BEST - 0.05


@RECIPES
@pytest.mark.parametrize("scale", [[1e-3, 1e-3], [1e-30, 1e30]], ids=str)
def test_units_only_shift_the_log_density(options, scale):
    scaled = fit(X * scale, **options).score_samples(FRESH * scale) + np.log(scale).sum()
    np.testing.assert_allclose(scaled, fit(X, **options).score_samples(FRESH), atol=2e-3)


@RECIPES
@pytest.mark.parametrize(("offset", "dtype"), [(1e5, "f4"), (1e9, "f8")])
def test_a_large_offset_costs_nothing(options, offset, dtype):
    moved = fit((offset + X).astype(dtype), **options).score((offset + FRESH).astype(dtype))
    assert moved == pytest.approx(fit(X, **options).score(FRESH), abs=0.03)


def test_bounds_keep_the_density_level_to_the_edge():
    rows = np.r_[np.random.default_rng(0).uniform(size=5000), 0, 1][:, None]
    density = fit(rows, bounds={0: (0, 1)}).density_
    np.testing.assert_allclose(density.pdf([0, 0.01, 0.5, 0.99, 1]), 1, atol=0.2)
    assert (density.logpdf([-1e-12, 1 + 1e-12]) == -np.inf).all() and density.grad_logpdf(2.0) == 0
    for draws in (density.rvs(5000, 0), density.metropolis(8, 500, random_state=0).draws):
        assert 0 <= draws.min() < 0.01 and 0.99 < draws.max() <= 1
    with pytest.raises(ValueError, match=r"1.5 at row 9, column 0, outside its bounds \(0.0, 1.0\)"):
        fit(changed(rows, 9, 1.5), bounds={0: (0, 1)})


@RECIPES
def test_a_zero_weight_removes_its_row(options):
    weighted = fit(changed(X, np.argmin(x), np.nan), x > 0, bounds={0: (0, None)}, **options)
    removed = fit(X[x > 0], bounds={0: (0, None)}, **options)
    np.testing.assert_array_equal(weighted.score_samples(FRESH), removed.score_samples(FRESH))


@pytest.mark.parametrize(
    "options",
    [
        {"n_rounds": 0},
        {"n_rounds": 0, "base": "gaussian"},
        {"n_rounds": 3, "base": Mixture([1], [[0]], [[[1]]]), "learner": MLP((), learning_rate=0.01)},
        {"n_rounds": 3, "base": Mixture([1], [[0]], [[[1]]])},
    ],
    ids=["mixture", "gaussian", "rounds", "refitted rounds"],
)
def test_weights_reach_every_step(options):
    rows = FRESH.reshape(-1, 1)
    draws = fit(rows, np.exp(0.7 * rows[:, 0]), **options).sample(10_000, random_state=0)
    np.testing.assert_allclose([draws.mean(), draws.std()], [0.7, 1], atol=0.12)


@pytest.mark.parametrize("factor", [2.0**-900, 2.0**900])
def test_only_the_ratios_of_weights_matter(factor):
    first, second = (fit(X, scale * (1 + x**2), n_rounds=1).score(FRESH) for scale in (1, factor))
    assert first == second


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (changed(x**2, 5, -1e4), "total of sample_weight must be positive"),
        (changed(x**2, 5, np.nan), r"NaN or inf at index \[5\]"),
        (0 * x, "every sample_weight is zero"),
        (x[1:] ** 2, "499 values, but X has 500 rows"),
        (np.arange(500) < 2, "2 sample"),
        (changed(np.full(500, 1e-30), 5, 1), "sample_weight.*worth"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        fit(X, weights)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist, np.asfortranarray, lambda a: a.astype("u1"), lambda a: a.astype(">f8"),
        lambda a: a.astype("f2"), lambda a: a.astype(object), lambda a: a.astype(np.longdouble),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.frombuffer(b"\0" + a.astype("f8").tobytes(), offset=1).reshape(a.shape),
    ],
)  # fmt: skip
def test_any_array_type_gives_the_same_fit(convert):
    whole = np.c_[np.arange(50), np.arange(50) ** 2 % 53]
    expected = fit(whole.astype(float), n_rounds=0).score_samples(whole)
    np.testing.assert_array_equal(fit(convert(whole), n_rounds=0).score_samples(convert(whole)), expected)


def test_any_points_in_any_order(varied):
    points = np.random.default_rng(0).normal(size=(3, 333, 3))
    scores, flat = varied.logpdf(points), points.reshape(-1, 3)
    assert scores.shape == (3, 333)
    for picks in ([998, 0, 400], [17], slice(None, None, -1)):
        np.testing.assert_array_equal(varied.logpdf(flat[picks]), scores.ravel()[picks])
    assert isinstance(single := varied.logpdf(flat[17].tolist()), float) and abs(single - scores[0, 17]) < 1e-4
    assert not np.isnan(varied.logpdf([[1e308, 1e308, -1e308], [5e-324, 0, 0]])).any()
    for bad, message in (
        (flat.T, "transpose"),
        (flat[:0], "empty"),
        (changed(flat, (700, 2), np.nan), "row 700, column 'c'"),
    ):
        for method in (varied.logpdf, varied.grad_logpdf):
            with pytest.raises(ValueError, match=message):
                method(bad)


def test_the_rows_are_neither_changed_nor_kept(tmp_path):
    rows = FRESH.copy()
    model = fit(rows, n_rounds=1)
    model.density_.save(tmp_path / "model")
    np.testing.assert_array_equal(rows, FRESH)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).score_samples(X), model.score_samples(X))
    for stored in (pickle.dumps(model), (tmp_path / "model").read_bytes()):
        assert not any(value.tobytes() in stored for value in rows.ravel())


def test_a_fitted_conditional():
    draws = fit(np.c_[x, x + 0.5 * X[:, 1]]).density_.conditional({0: 1}, 0).rvs(5000, random_state=0)
    np.testing.assert_allclose([draws.mean(), draws.std()], [1, 0.5], atol=0.08)


def test_x_val_decides_the_rounds_and_is_not_trained_on():
    options = {"n_rounds": 1, "base": Mixture([1], [[0, 0]], [np.eye(2)])}
    assert fit(FRESH + 1, X_val=X + 1, **options).history_["kept"].all()
    assert not fit(FRESH + 1, X_val=X - 1, **options).history_["kept"].any()
    base = fit(X, X_val=FRESH + 5, n_rounds=0, base="gaussian").density_.base
    np.testing.assert_allclose(base.means[0], X.mean(axis=0))
    for bad, message in ((X[:, :1], "X_val has 1 column"), (changed(X, (3, 1), np.inf), "X_val holds inf at row 3")):
        with pytest.raises(ValueError, match=message):
            fit(X, X_val=bad)


@pytest.mark.parametrize(("df", "loss"), [(0.5, 0.5), (1, 0.2), (3, 0.06)])
def test_heavy_tails(df, loss):
    truth = stats.t(df)
    rows, fresh = np.split(truth.rvs((7000, 2), random_state=0), [2000])
    assert fit(rows).score(fresh) > truth.logpdf(fresh).sum(axis=1).mean() - loss


@pytest.mark.parametrize("outlier", [[1e4, 0], [-1e12, 1e12], [9.96921e36, 0], [1e99, 1e99]], ids=str)
def test_a_wild_outlier_leaves_the_rest_alone(plain, outlier):
    for row in (0, 1, 2, 3):  # so that it falls among the training rows and the held-out ones
        model = fit(changed(X, row, outlier), random_state=row, n_rounds=2)
        assert model.score(FRESH) > plain.score(FRESH) - 0.05
        assert -np.inf < model.score([outlier]) < model.score_samples(FRESH).min()


@pytest.mark.parametrize(("n_rows", "loss"), [(3, 12), (5, 3), (10, 1.5), (30, 0.5)])
def test_few_rows_give_a_simple_model(n_rows, loss):
    model = fit(X[:n_rows])
    assert not model.density_.networks and model.score(FRESH) > BEST - loss


def test_many_columns():
    rows, fresh = np.split(np.random.default_rng(0).normal(size=(1500, 64)), [1000])
    assert fit(rows, n_rounds=1).score(fresh) > stats.norm.logpdf(fresh).sum(axis=1).mean() - 2


@pytest.mark.parametrize("weights", [None, np.resize([1.0, 2.0], 60_000)], ids=["plain", "weighted"])
def test_the_base_learns_from_all_rows_of_a_table_too_large_to_hold(monkeypatch, weights):
    monkeypatch.setattr("fastbode._data.rows.data._MOST_ROWS", 2000)
    rng = np.random.default_rng(0)
    means = rng.normal(0, 4, (12, 8))
    rows, fresh = np.split(means[rng.integers(12, size=70_000)] + rng.normal(size=(70_000, 8)), [60_000])
    best = Density(Mixture(np.ones(12), means, [np.eye(8)] * 12), [], []).logpdf(fresh).mean()
    assert fit(rows[np.argsort(rows[:, 0])], weights, n_rounds=0).score(fresh) > best - 0.025
    assert fit(rows[:2000], n_rounds=0).score(fresh) < best - 0.05


def test_a_table_too_large_to_hold_is_sampled_evenly(monkeypatch):
    monkeypatch.setattr("fastbode._data.rows.data._MOST_ROWS", 1000)
    rows = np.sort(np.random.default_rng(0).normal(size=(30_000, 1)), axis=0)
    draws = fit(rows, **BOOSTED).sample(10_000, random_state=0)
    np.testing.assert_allclose([draws.mean(), draws.std()], [0, 1], atol=0.1)


@pytest.mark.parametrize("bounds", [None, {0: (0, None)}])
def test_few_rows_of_skewed_columns_gain_from_the_warped_teacher(monkeypatch, bounds):
    rng = np.random.default_rng(0)
    rows = np.exp(rng.normal(size=(4600, 5)) + rng.normal(size=(4600, 1)))

    def score():
        return BoostedDensity(0, bounds=bounds, random_state=0).fit(rows[:600]).score(rows[600:])

    taught = score()
    monkeypatch.setattr("fastbode._mixture.base._TAUGHT_ROWS", ())
    assert taught > score() + 0.1


def test_the_base_resolves_the_peak_of_a_column_that_spans_many_orders_of_magnitude():
    logs = np.random.default_rng(0).normal(size=(16_000, 3)) * 2.5
    rows, truth = np.exp(logs), (stats.norm(scale=2.5).logpdf(logs) - logs).sum(axis=1)
    score = BoostedDensity(0, random_state=0).fit(rows[:12_000]).score(rows[12_000:])
    assert score > truth[12_000:].mean() - 0.45  # seeds chosen by plain distance lose 0.6


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("total", [20_000, 1], ids=["counts", "shares"])
def test_a_frequency_table_gives_its_frequencies(dim, total):
    cells, counts = np.unique(np.random.default_rng(0).poisson(1, (20_000, dim)), axis=0, return_counts=True)
    draws = fit(cells * 0.1, counts / (20_000 / total)).sample(20_000, random_state=0)
    shares = (np.round(draws * 10)[:, None] == cells).all(axis=2).mean(axis=0)
    np.testing.assert_allclose(shares, counts / 20_000, atol=0.04)


@pytest.mark.parametrize("rows", [X, X.round(), X.round(2)], ids=["continuous", "repeated", "sparse"])
def test_whole_weights_on_a_sample_are_no_frequency_table(rows):
    weights = 1.0 + np.arange(500) % 3
    assert fit(rows, weights, n_rounds=0).score(FRESH) == fit(rows, weights / 4, n_rounds=0).score(FRESH)


def test_one_heavy_row_gets_a_warning():
    with pytest.warns(UserWarning, match="one row holds 9%"):
        fit(X, changed(np.ones(500), 5, 50), n_rounds=0)


def test_fill_values_do_not_take_every_seed():
    rows = changed(np.random.default_rng(0).random((2000, 5)), slice(10), 2**31 - 1)
    for size in (16, 64):
        start = seeding.start(rows, np.ones(2000), size, find_bulk(rows), np.random.default_rng(0))
        assert len(np.unique(start.means[:-1], axis=0)) == size


def test_the_ceiling_cuts_off_an_unbounded_learner_far_from_the_rows():
    rng = np.random.default_rng(1)
    along = rng.uniform(0, 4, 1500)
    rows = np.c_[along, np.sin(2 * along) + rng.normal(0, 0.2, 1500)]
    density = fit(rows, n_rounds=2, learner=MLP((16, 16), n_steps=300, bound=None), step_size=1).density_
    assert density.ceiling < 3


def test_bounds_alone_certify_no_gain():
    rows = np.random.default_rng(0).random((3000, 2))
    density = fit(rows[:1000], n_rounds=0, bounds={0: (0, 1), 1: (0, 1)}).density_
    assert density.log_z < -0.2 and -0.01 < density.certify(rows[1000:], random_state=0) <= 0
