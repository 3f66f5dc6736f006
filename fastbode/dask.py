"""Fit, score and draw on Dask arrays and data frames. Needs the `dask` extra.

The work runs on Dask's current scheduler: the newest `distributed.Client`, or threads if there is none.
"""

from typing import TYPE_CHECKING, Any, TypeVar

from ._cluster import answers, fitting
from ._cluster.collections import module
from ._core import checks
from ._joint.density import Density
from ._table.density import TableDensity

if TYPE_CHECKING:
    from ._joint.estimator import BoostedDensity
    from .estimators import TableEstimator

__all__ = ["fit", "impute", "logpdf", "rvs"]

Estimator = TypeVar("Estimator", "BoostedDensity", "TableEstimator")


def fit(estimator: Estimator, collection: Any, sample_weight: Any = None) -> Estimator:
    """Fit a `BoostedDensity` or a `TableEstimator` to a Dask array of shape (n, d) or a Dask data frame, and return it.

    The workers check the rows, sum EM's statistics over all of them, and train the networks. Each pass computes the
    collection again. A seed gives the same model on any number of workers. `sample_weight` is an array or series with
    the collection's partitions, or the name of a frame's column, which is then not fitted.

    >>> import dask.array as da
    >>> from fastbode import BoostedDensity
    >>> rows = da.random.default_rng(0).normal(size=(2000, 1), chunks=500)
    >>> fit(BoostedDensity(0, random_state=0), rows).density_.pdf([0.0]).round(1)
    array([0.4])
    """
    from ._joint.estimator import BoostedDensity
    from .estimators import TableEstimator

    if not isinstance(estimator, BoostedDensity | TableEstimator):
        raise TypeError(f"estimator must be a BoostedDensity or a TableEstimator, not {type(estimator).__name__}")
    tasks, meta = fitting.open_collection(collection, sample_weight)
    # Jobs carry the sample that they work on, by design.
    with module("dask").config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        if isinstance(estimator, BoostedDensity):
            fitting.fit_joint(estimator, tasks, meta)
        else:
            estimator._adopt(fitting.fit_table_model(estimator, tasks, meta), meta)
    return estimator


def logpdf(density: Density | TableDensity, collection: Any) -> Any:
    """The log-density of each row, lazily and partition by partition.

    An array of shape (n, dim) gives an array of shape (n,). A data frame gives a series named "log_density"
    with the same index, and its columns are picked by name if the density has names.

    >>> import dask.array as da
    >>> from fastbode import Mixture
    >>> normal = Density(Mixture([1], [[0]], [[[1]]]), [], [])
    >>> logpdf(normal, da.zeros((2, 1))).compute().round(4)
    array([-0.9189, -0.9189])
    """
    return answers.logpdf(density, collection)


def rvs(
    density: Density | TableDensity, size: int, chunks: Any = "auto", random_state: checks.RandomState = None
) -> Any:
    """Lazy draws: a Dask array of shape (size, dim), or a Dask data frame from a table model of named columns.

    `chunks` is the number of rows in a partition, a tuple with each partition's number, or "auto". The same
    seed and chunks give the same draws on any cluster. A conditional model is refused.

    >>> from fastbode import Mixture
    >>> rvs(Density(Mixture([1], [[0]], [[[1]]]), [], []), 250, 100, random_state=0).chunks
    ((100, 100, 50), (1,))
    """
    size = checks.integer("size", size, 0)
    if isinstance(chunks, tuple | list):
        chunks = tuple(checks.integer("each of chunks", length, 0) for length in chunks)
        if not chunks or sum(chunks) != size:
            raise ValueError(f"chunks must list each partition's rows and sum to size, {size}, not {chunks}")
    elif not checks.is_auto(chunks):
        chunks = checks.integer("chunks", chunks, 1)
    return answers.rvs(density, size, chunks, checks.new_seed(checks.generator(random_state)))


def impute(
    density: TableDensity, collection: Any, *, draw: bool = False, random_state: checks.RandomState = None
) -> Any:
    """The collection with its gaps filled, lazily and partition by partition. See `TableDensity.impute`.

    Its other columns and its index stay as they are. The same seed and partitions give the same draws on any cluster.
    """
    seed = checks.new_seed(checks.generator(random_state)) if draw or random_state is not None else None
    return answers.impute(density, collection, bool(draw), seed)
