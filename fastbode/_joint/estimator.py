"""The scikit-learn estimator."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from fastbode_kernels.layout import Doubles

from .._core import checks
from .._core.devices import on_host
from .._core.weights import mean_score
from .._data.io.alignment import aligned, index_of
from .._data.rows import validation
from .booster import Booster


class BoostedDensity(Booster, DensityMixin, BaseEstimator):
    """Learn a normalised density by tilting a base with classifiers that tell the data from its draws.

    Parameters
    ----------
    n_rounds : int or None
        Rounds to try. None goes on until the held-out likelihood stops improving; 0 fits the base alone.
    base : "mixture", "gaussian" or a Mixture in the data's units
    learner : "auto", an MLP, or a sequence of them that is cycled
        Only "auto" then refits the base on all rows, the held-out ones included.
    step_size : "search", "adabode", a number, or a function of the round (from 1)
        "search" maximises the held-out likelihood, and rejects a round that gains less than 1.5 standard
        errors. "adabode" is the paper's rule, and stops once the classifier has no edge.
    sampler : "auto", "importance" or "metropolis"
        How each round's negatives are drawn. When importance weights degenerate, "auto" thins more draws by
        rejection under the default recipe, and adds Metropolis moves under any other.
    n_draws : int or "auto"
        Draws of the model for each round.
    ceiling : number, "auto" or None
        The cap on the total tilt, which makes sampling exact.
    bounds : {column name or index: (low, high)}, with None for an open side
    resolution : "auto", None or {column: width}
        Rounded columns get uniform noise of this width for training.
    validation_fraction : number or "auto"
    device : "cpu" or "cuda"
    n_jobs : int or None
        CPU threads. None uses every core that the process may use. The result does not depend on it.
    random_state : int, Generator or RandomState
    verbose : int
        Above 0, show a progress bar.

    Attributes
    ----------
    density_ : Density
    history_ : dict of arrays, with a row for each round tried
    resolution_ : {column name or index: width} for the columns that were dequantised
    off_resolution_ : {column name or index: share} for those of them with rows that are not on that step
    n_features_in_, feature_names_in_ : as in scikit-learn

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(size=(1000, 1))
    >>> model = BoostedDensity(random_state=0).fit(rows)
    >>> np.exp(model.score_samples([[0.0]])).round(1)
    array([0.4])
    """

    def score_samples(self, X: ArrayLike) -> Doubles:
        """The log-density of each row. A frame's columns are picked by name if the fit had names."""
        check_is_fitted(self)
        if self.density_._device.adopt(X) is not None:
            return self.density_.logpdf(X)
        rows = self.density_._schema.table(X)
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return self.density_.logpdf(rows)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-density of the rows. As in `fit`, a row of weight zero is removed."""
        check_is_fitted(self)
        device = self.density_._device
        if sample_weight is None:
            scores = self.score_samples(X)
            return float((scores if isinstance(scores, np.ndarray) else device.download(scores)).mean())
        rows = self.density_._schema.table(on_host(X, device))
        weights = validation.check_weights(aligned(sample_weight, index_of(X), "sample_weight"), len(rows))
        assert weights is not None
        scores = self.score_samples(np.where(weights[:, None] != 0, rows, 0))
        return mean_score(scores, weights)

    def sample(self, n_samples: int = 1, random_state: checks.RandomState = None) -> Doubles:
        """Draws, of shape (n_samples, d). See `Density.rvs`."""
        check_is_fitted(self)
        return self.density_.rvs(checks.integer("n_samples", n_samples, 0), random_state)
