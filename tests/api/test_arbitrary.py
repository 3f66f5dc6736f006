"""Any array ends in a right result or a clear error."""

import warnings

import numpy as np
import pytest
from hypothesis import event, example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fastbode import MLP, BoostedDensity
from tests import reference

CAUSES = ("column", "row", "shape", "sample_weight")
ANYTHING = arrays.arrays(
    arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes(),
    arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=6),
)
SHAPES = {
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(4 * z),
    "heavy": lambda z: 1 / z**3,
    "rounded": np.round,
    "rare flag": lambda z: z == z.max(),
    "clipped": lambda z: np.maximum(z, 1),
    "two specks": lambda z: np.sign(z) + 1e-13 * z,
}


@st.composite
def tables(draw):
    n_rows, rng = draw(st.sampled_from([3, 4, 7, 20, 70, 200])), np.random.default_rng(draw(st.integers(0, 9)))
    columns = [
        SHAPES[kind](rng.normal(size=n_rows)) * draw(st.sampled_from([1, 1e-40, 1e40]))
        + draw(st.sampled_from([0, 0, 1e6]))
        for kind in draw(st.lists(st.sampled_from(list(SHAPES)), min_size=1, max_size=3))
    ]
    rows = np.column_stack(columns).astype(float)
    for value in draw(st.lists(st.floats(-1e100, 1e100), max_size=2)):
        rows.flat[rng.integers(rows.size)] = value
    spread = draw(st.sampled_from([0, 0, 1, 300]))
    return rows, np.exp(spread * rng.uniform(-1, 1, n_rows))


ORDINARY = np.array([[0, 5], [1, 3], [4, 4], [2, 9], [7, 0]])
SMALL_NUMBERS = arrays.arrays(
    arrays.floating_dtypes() | arrays.integer_dtypes(),
    st.tuples(st.integers(3, 12), st.integers(1, 3)),
    elements=st.integers(0, 100),
    unique=True,
)


def must_fit(rows, weights=None):
    """Enough finite rows of like weight, whose middle half has a spread, and which lie near no line or plane."""
    if rows.ndim != 2 or not rows.size or len(rows) < max(3, rows.shape[1] + 1):
        return False
    if not (np.abs(rows := rows.astype(float)) <= 1e100).all() or (weights is not None and np.ptp(weights) > 0):
        return False
    low, high = np.sort(rows, axis=0)[[len(rows) // 4, -1 - len(rows) // 4]]
    if not (high - low > np.maximum(1e-4 * np.abs(rows).max(axis=0), 1e-90)).all():
        return False
    return np.linalg.svd((rows - rows.mean(axis=0)) / rows.std(axis=0), compute_uv=False).min() > 0.1


def fit_or_explain(rows, weights=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", UserWarning)
        try:
            model = BoostedDensity(**options, n_draws=500, n_jobs=1, random_state=0).fit(rows, None, weights)
        except ValueError as error:
            assert not must_fit(rows, weights)
            assert type(error) is ValueError and any(cause in str(error) for cause in CAUSES)
            event("refused")
            return
        assert np.isfinite(model.score_samples(rows)).all()
        assert np.isfinite(model.score_samples(model.sample(20, random_state=0))).all()


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4", "f8"])
def test_an_ordinary_table_must_fit_and_does(dtype):
    rows = ORDINARY.astype(dtype)
    assert must_fit(rows)
    fit_or_explain(rows)


@settings(max_examples=130)
@given(
    ANYTHING
    | SMALL_NUMBERS
    | arrays.arrays(float, st.tuples(st.integers(3, 12), st.integers(1, 3)), elements=st.floats(-1e100, 1e100))
)
def test_fitting_anything(rows):
    fit_or_explain(rows)


@settings(max_examples=120)
@given(tables(), st.sampled_from(["mixture", "mixture", "gaussian"]), st.sampled_from(["hats", "fourier", "raw"]))
def test_fitting_awkward_tables(table, base, features):
    fit_or_explain(*table, n_rounds=1, base=base, learner=MLP((4,), features=features, n_steps=20))


@settings(max_examples=200)
@given(ANYTHING | arrays.arrays(float, (4, 3), elements=st.floats(allow_nan=False, allow_infinity=False)))
@example(x=np.array([[0, 0, -np.finfo(float).max]]))
def test_scoring_anything(varied, x):
    is_valid = x.shape[-1:] == (3,) and x.size > 0 and np.isfinite(x).all()
    try:
        scores, gradients = varied.logpdf(x), varied.grad_logpdf(x)
    except ValueError as error:
        assert not is_valid and any(cause in str(error) for cause in CAUSES)
        return
    assert is_valid and np.shape(scores) == x.shape[:-1] and gradients.shape == x.shape
    assert (scores < np.inf).all() and not np.isnan(gradients).any()
    rows = x.reshape(-1, 3).astype(float)
    if (near := np.abs(rows).max(axis=1) < 100).any():
        expected = reference.log_unnormalised(varied._model, rows[near]) - varied.log_z
        np.testing.assert_allclose(np.ravel(scores)[near], expected, atol=2e-3)
