"""The table model as scikit-learn estimators."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fastbode_kernels.layout import Doubles

from ._columns import sheet
from ._columns.cells import as_array
from ._columns.schema import Bounds
from ._columns.validation import check_weights
from ._core import checks
from ._table import api

__all__ = ["TableEstimator"]

_SETTINGS = ("kinds", "bounds", "resolution", "periods", "effort", "device", "n_jobs", "random_state", "verbose")


def _as_table(X: Any) -> Any:
    """Unlike the model, scikit-learn never takes a 1-D array for a row or a column."""
    if (found := sheet.open_sheet(X, "X", True)).keys is not None:
        return X
    if np.ndim(array := X if hasattr(X, "shape") else as_array(X)) != 2:
        raise ValueError(f"X must be 2-D, rows by columns, but has shape {np.shape(array)}. Reshape your data")
    return X if found.array is None else found.array


class _Wrapper(BaseEstimator):
    def __init__(
        self,
        *,
        kinds: Mapping[Any, str] | None = None,
        bounds: Bounds | None = None,
        resolution: str | Mapping[Any, Any] | None = "auto",
        periods: Mapping[Any, tuple[float, float]] | None = None,
        effort: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: checks.RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.kinds, self.bounds, self.resolution, self.periods = kinds, bounds, resolution, periods
        self.effort, self.device, self.n_jobs = effort, device, n_jobs
        self.random_state, self.verbose = random_state, verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS}

    def fit(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None, groups: Any = None, validation: Any = None
    ) -> Self:
        """`y` is ignored. The other arguments are those of `fastbode.fit`."""
        X = _as_table(X)
        density = api.fit(X, sample_weight=sample_weight, groups=groups, validation=validation, **self._settings())
        validate_data(self, X, skip_check_array=True)
        self.density_ = density
        return self

    def _checked(self, X: Any) -> Any:
        """A frame's columns are picked by name if the fit had names, and anything else must have the fit's width."""
        check_is_fitted(self)
        found = sheet.open_sheet(X := _as_table(X), "X", True)
        if not (found.keys and self.density_.columns) and found.shape[1] != self.n_features_in_:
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
        if (weights := check_weights(sample_weight, len(scores))) is None:
            return float(scores.mean())
        return float(np.average(scores[weights > 0], weights=weights[weights > 0] / weights.max()))

    def sample(self, n_samples: int = 1, random_state: checks.RandomState = None) -> Any:
        """Draws, in a table like the training one."""
        check_is_fitted(self)
        return self.density_.sample(checks.integer("n_samples", n_samples, 0), random_state=random_state)
