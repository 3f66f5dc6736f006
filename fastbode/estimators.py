"""The table model as scikit-learn estimators."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, DensityMixin, OneToOneFeatureMixin, OutlierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fastbode_kernels.layout import Doubles

from ._core import checks
from ._core.weights import mean_score
from ._data.io import frames, sheet
from ._data.io.alignment import aligned, index_of
from ._data.io.cells import as_array
from ._data.privacy.withholding import MIN_COUNT
from ._data.rows.validation import check_weights, computed
from ._data.schema import Bounds
from ._table import api
from ._table.crossfit import cross_fit
from ._table.density import TableDensity

__all__ = ["Imputer", "OutlierDetector", "TableEstimator"]

_BEYOND_CHANCE = 0.01  # of `contamination`: a p-value that is flagged however many rows have one


def _as_table(X: Any) -> Any:
    """Unlike the model, scikit-learn never takes a 1-D array for a row or a column."""
    if (found := sheet.open_sheet(X, "X", True)).keys is not None:
        return X
    if np.ndim(array := X if hasattr(X, "shape") else as_array(X)) != 2:
        raise ValueError(f"X must be 2-D, rows by columns, but has shape {np.shape(array)}. Reshape your data")
    return X if found.array is None else found.array


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class _Wrapper(BaseEstimator):
    given: Any = None
    kinds: Mapping[Any, str] | None = None
    bounds: Bounds | None = None
    resolution: str | Mapping[Any, Any] | None = "auto"
    periods: Mapping[Any, tuple[float, float]] | None = None
    min_count: int = MIN_COUNT
    effort: float = 1.0
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: checks.RandomState = None
    verbose: int = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None, groups: Any = None, validation: Any = None
    ) -> Self:
        """`y` is ignored. The other arguments are those of `fastbode.fit`."""
        X, sample_weight, groups = computed(X, sample_weight, groups)
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(_Wrapper)}
        self._fit(_as_table(X), sample_weight=sample_weight, groups=groups, validation=validation, **settings)
        return self

    def _fit(self, X: Any, **options: Any) -> None:
        self._adopt(api.fit(X, **options), X)

    def _adopt(self, density: TableDensity, X: Any) -> None:
        """Become fitted, to a table with the columns of `X`."""
        validate_data(self, X, skip_check_array=True)
        self.density_, self._has_names, self._names = density, bool(density.columns), frames.names_of(X)

    def _checked(self, X: Any) -> Any:
        """A frame's columns are picked by name if the fit had names, and anything else must have the fit's width."""
        check_is_fitted(self)
        found = sheet.open_sheet(X := _as_table(X), "X", True)
        if not (found.keys and self._has_names) and found.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {found.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return X


class TableEstimator(DensityMixin, _Wrapper):
    """The table model as a density estimator. It takes the settings of `fastbode.fit`.

    Attributes
    ----------
    density_ : TableDensity
    n_features_in_, feature_names_in_ : as in scikit-learn

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(size=(1000, 1))
    >>> np.exp(TableEstimator(effort=0.25, random_state=0).fit(rows).score_samples([[0.0]])).round(1)
    array([0.4])
    """

    def score_samples(self, X: Any) -> Doubles:
        """The log-probability of each row."""
        X = self._checked(X)
        return np.reshape(self.density_.logpdf(X), -1)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-probability of the rows. One of weight zero does not count."""
        scores = self.score_samples(X)
        weights = check_weights(aligned(sample_weight, index_of(X), "sample_weight"), len(scores))
        return float(scores.mean()) if weights is None else mean_score(scores, weights)

    def sample(self, n_samples: int = 1, random_state: checks.RandomState = None) -> Any:
        """Draws, in a table like the training one."""
        check_is_fitted(self)
        return self.density_.sample(checks.integer("n_samples", n_samples, 0), random_state=random_state)


@dataclasses.dataclass(repr=False, eq=False)
class OutlierDetector(OutlierMixin, _Wrapper):
    """Flag unusual rows, in the training table or in a fresh one. It takes the settings of `fastbode.fit`.

    Three models each learn from two thirds of the rows, and a row is judged by the one that did not see it. None
    learns from a far cluster of under a tenth of the rows, so copies of one gross error cannot hide it.

    Parameters
    ----------
    contamination : a share, up to 0.5
        Of the training rows, to flag. More are flagged if their p-values are under a hundredth of it.

    Attributes
    ----------
    offset_ : the score below which a row is flagged
    densities_ : the three `TableDensity`
    n_features_in_, feature_names_in_ : as in scikit-learn

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(size=(1000, 1))
    >>> OutlierDetector(effort=0.1, random_state=0).fit(rows).predict([[0.0], [9.0]])
    array([ 1, -1])
    """

    contamination: float = 0.01

    def _fit(self, X: Any, **options: Any) -> None:
        share = checks.number("contamination", self.contamination, 0, 0.5, ends="(]")
        folds, weights = cross_fit(X, share, **options)
        cut = _cut(folds.pvalues(X), weights, share)
        validate_data(self, X, skip_check_array=True)
        self._folds, self.densities_, self._has_names = folds, folds.densities, bool(folds.densities[0].columns)
        self.offset_ = float(np.log(max(cut, _BEYOND_CHANCE * share)))

    def score_samples(self, X: Any) -> Doubles:
        """The log of each row's p-value, which is lower the more unusual the row is. Gaps do not count."""
        X = self._checked(X)
        return np.log(np.maximum(self._folds.pvalues(X), np.finfo(np.float64).smallest_subnormal))

    def decision_function(self, X: Any) -> Doubles:
        """Negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray[np.int64]:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)


def _cut(values: Doubles, weights: Doubles, share: float) -> float:
    """The greatest of the values that has at most `share` of the weight below it."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order] / weights.max())
    return float(values[order[np.searchsorted(totals, share * totals[-1] * (1 + 1e-9), "right")]])


@dataclasses.dataclass(repr=False, eq=False)
class Imputer(OneToOneFeatureMixin, TransformerMixin, _Wrapper):
    """Fill each gap from the rest of its row. It takes the settings of `fastbode.fit`.

    Parameters
    ----------
    sample_posterior : bool
        Fill with a draw, which is new at each call, instead of the likeliest level or the median.

    Attributes
    ----------
    density_ : TableDensity
    n_features_in_, feature_names_in_ : as in scikit-learn

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(7, 0.1, size=(1000, 1))
    >>> Imputer(effort=0.1, random_state=0).fit(rows).transform([[np.nan], [3.0]]).round()
    array([[7.],
           [3.]])
    """

    sample_posterior: bool = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit(self, X: Any, **options: Any) -> None:
        if not isinstance(self.sample_posterior, bool | np.bool_):
            raise ValueError(f"sample_posterior must be True or False, not {self.sample_posterior!r}")
        super()._fit(X, **options)
        # One seed for every call would give the first row of each batch the same quantile.
        self._rng = np.random.default_rng(checks.new_seed(checks.generator(self.random_state)))

    def transform(self, X: Any) -> Any:
        """A copy of `X`, in its own library and dtypes. It must have the fit's columns, in their order."""
        X = self._checked(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        # scikit-learn checks the order of only those labels that are text.
        if (names := frames.names_for(X, self._names)) and self._names and names != self._names:
            raise ValueError(f"X must have the fit's columns in their order, {[*self._names]}, not {[*names]}")
        rng = self._rng if self.sample_posterior else None
        filled = self.density_.impute(X, draw=self.sample_posterior, random_state=rng)
        # Names that the fit lacked are not those of `get_feature_names_out`.
        return np.asarray(filled) if not self._has_names and names else filled
