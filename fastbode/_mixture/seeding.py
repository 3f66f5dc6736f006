"""Where EM starts: small components on well-spread rows and a broad one behind them, or a smaller fit split up."""

import numpy as np

from fastbode_kernels.cpu import spreading
from fastbode_kernels.layout import Doubles, Integers

from .._core.weights import resample
from .._data.bulk import Bulk
from .mixture import Mixture, blend

START_DF = 15.0
BACKGROUND_DF = 2.0  # heavier than any other component, so that it is the one that explains an outlier
_START_ROWS = 4000  # to choose among: 15 for each component of the largest mixture
_MOST_CLUSTERS = 16  # a mixture this small looks for separate modes, whose gaps ranks would hide
_START_WIDTH = 0.2  # in normal scores; EM widens a narrow start far sooner than it separates wide ones
# How far the halves of a component differ: in place, in size and in shape. Which of them matters depends on the data.
_SPLIT_SHIFT, _SPLIT_SIZE, _SPLIT_SHAPE = 0.5, 0.3, 0.3


def _seeds(z: Doubles, size: int, rng: "np.random.Generator") -> Integers:
    """The indices of well-spread rows, by greedy k-means++."""
    # Whole vectors of any processor are filled with the first rows again. A wild row counts no more than a far one.
    places, chosen = np.arange(-(-len(z) // 64) * 64) % len(z), np.empty(size, np.int64)
    columns = np.ascontiguousarray(np.clip(z[places], -1e4, 1e4).T)
    spreading.spread(columns, rng.random((size, 6 if size <= 32 else 3)), chosen)
    return places[chosen]


def _seeds_by_rank(rows: Doubles, size: int, bulk: Bulk, rng: "np.random.Generator") -> tuple[Doubles, Doubles]:
    """Rows that are well spread in normal scores, and the width of each one's neighbourhood in every column.

    Plain distances would spend the seeds on a skewed column's tail, and EM does not bring them back to its peak.
    A column with lighter tails than a Gaussian's keeps its plain distances, since scores would stretch its ends.
    """
    from scipy.special import ndtri

    normal, columns = ndtri((np.arange(len(rows)) + 0.5) / len(rows)), np.sort(rows.T)
    plain, ends = ((columns.T - bulk.centre) / bulk.scale).T, [len(rows) // 100, -1 - len(rows) // 100]
    has_tail = np.abs(plain[:, ends]).max(axis=1) > normal[ends[1]]
    grids = np.where(has_tail[:, None], normal, plain)
    scores = np.transpose([np.interp(*column) for column in zip(rows.T, columns, grids, strict=True)])
    chosen = _seeds(scores, size, rng)
    around = scores[chosen].T[:, :, None] + [-_START_WIDTH, _START_WIDTH]
    low, high = np.transpose([np.interp(*column) for column in zip(around, grids, columns, strict=True)])
    return rows[chosen], (high - low) / 2


def start(rows: Doubles, weights: Doubles, size: int, bulk: Bulk, rng: "np.random.Generator") -> Mixture:
    """Small components on well-spread rows, and the background as the last component."""
    picked = rows[resample(weights, min(len(rows), _START_ROWS, 200 + 30 * size), rng)]
    if size == 1:
        means, widths = bulk.centre[None], bulk.scale[None]
    elif size <= _MOST_CLUSTERS:
        means = picked[_seeds((picked - bulk.centre) / bulk.scale, size, rng)]
        widths = np.tile(bulk.scale * 0.02**0.5, (size, 1))
    else:
        means, widths = _seeds_by_rank(picked, size, bulk, rng)
    variances = np.maximum(widths, 1e-6 * bulk.scale) ** 2  # tied values leave no width
    small = Mixture(np.ones(size), means, [np.diag(row) for row in variances], START_DF)
    return blend([small, Mixture([1], [bulk.centre], [2 * bulk.covariance], BACKGROUND_DF)], [1, 1e-30])


def split(mixture: Mixture, size: int, rng: "np.random.Generator") -> Mixture:
    """Halve the heaviest components, each once at most, towards `size` of them before the background."""
    weights, dim = mixture.weights.copy(), mixture.dim
    halved = np.argsort(-weights[:-1], kind="stable")[: size - len(weights) + 1]
    factors, noise = np.linalg.cholesky(mixture.scale_matrices[halved]), rng.normal(size=(len(halved), dim, dim + 1))
    ways, shapes = noise[:, :, -1], noise[:, :, :-1] + noise[:, :, :-1].transpose(0, 2, 1)
    shifts = _SPLIT_SHIFT * np.einsum("kij,kj->ki", factors, ways / np.linalg.norm(ways, axis=1, keepdims=True))
    shapes *= _SPLIT_SHAPE / np.linalg.norm(shapes, 2, axis=(1, 2), keepdims=True)
    changes = factors @ (shapes + _SPLIT_SIZE * np.eye(dim)) @ factors.transpose(0, 2, 1)
    means, scales = mixture.means.copy(), mixture.scale_matrices.copy()
    weights[halved] /= 2
    twins = weights[halved], means[halved] - shifts, scales[halved] - changes, mixture.df[halved]
    means[halved] += shifts
    scales[halved] += changes
    return Mixture(*map(np.concatenate, zip(twins, (weights, means, scales, mixture.df), strict=True)))
