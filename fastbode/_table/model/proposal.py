"""A proposal that looks ahead: a mixture's exact conditional, given whichever of its columns are known."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Device

from ..._core.devices import open_device
from ..._core.weights import dot
from ..._data.bulk import find_bulk
from ..._data.rows.sample import Sample
from ..._mixture import em, seeding
from ..._mixture.mixture import Mixture, packed_base
from ..._mixture.scoring import log_base
from . import noise
from .marginals import TRANSFORMS, Marginal

_MOST_COMPONENTS, _ROWS_PER_VALUE = 24, 4  # a rough fit will do, since the weights correct it
_MOST_VALUES = 100_000
_LEAST_COMPLETE = 0.6  # the share of rows that have a number in all of its columns


def may_propose(marginal: Marginal) -> bool:
    return marginal.has_number and not (marginal.column.is_circular or marginal.formulas)


class Proposal:
    """Its draws are transformed points, so other proposals' cells are spread over their widths to match."""

    def __init__(self, mixture: Mixture, transform: int, columns: list[int], marginals: Sequence[Marginal]) -> None:
        self.mixture = mixture
        self.transform = transform
        self.columns = columns
        self._marginals = [marginals[i] for i in columns]
        self.scales = np.einsum("kii->ik", packed_base(mixture).factors).max(axis=1)
        whiteners = packed_base(mixture).whiteners[:, :, :-1]
        self._precisions = np.einsum("kij,kil->kjl", whiteners, whiteners)
        self._log_heights = np.log(mixture.weights) + np.log(np.einsum("kii->ki", whiteners)).sum(axis=1)

    def are_numbers(self, rows: Doubles) -> NDArray[np.bool_]:
        return np.transpose(
            [marginal.is_number(rows[:, i]) for marginal, i in zip(self._marginals, self.columns, strict=True)]
        )

    def helps(self, rows: Doubles, is_unknown: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether each row has both known and unknown cells in its columns, and all the known ones are numbers."""
        own = is_unknown[:, self.columns]
        return np.asarray(own.any(axis=1) & ~own.all(axis=1) & (own | self.are_numbers(rows)).all(axis=1))

    def points(self, rows: Doubles) -> Doubles:
        """[3, row, column]: the middles, half the cells' widths, and the log of each number's size in the transform."""
        pairs = zip(self._marginals, np.clip(rows[:, self.columns].T, -1e100, 1e100), strict=True)
        return np.stack([np.array(marginal.transformed(x))[:, self.transform] for marginal, x in pairs], axis=2)

    def draw(self, points: Doubles, is_unknown: NDArray[np.bool_], keys: noise.Keys) -> tuple[Doubles, Doubles]:
        """For rows with the same unknown columns: [row, key, unknown] points, and the known ones' log-density."""
        from scipy.special import gammaln

        mixture, count, df = self.mixture, int((~is_unknown).sum()), np.minimum(self.mixture.df, 1e7)
        offsets = np.where(is_unknown, 0, points - mixture.means[:, None])
        pulls = offsets @ self._precisions
        factors = np.linalg.inv(np.linalg.cholesky(self._precisions[:, is_unknown][:, :, is_unknown]))
        white = pulls[:, :, is_unknown] @ factors.transpose(0, 2, 1)
        distances = np.maximum((offsets * pulls).sum(axis=2) - (white * white).sum(axis=2), 0).T
        terms = self._log_heights + np.log(np.einsum("kii->ki", factors)).sum(axis=1)
        terms = terms + gammaln((df + count) / 2) - gammaln(df / 2) - count / 2 * np.log(df * math.pi)
        terms = terms - (df + count) / 2 * np.log1p(distances / df)
        totals = np.cumsum(np.exp(terms - (top := terms.max(axis=1, keepdims=True))), axis=1)
        wanted, row = noise.uniforms(keys, noise.PROPOSAL) * totals[:, -1:], np.arange(len(points))[:, None]
        picks = np.array([np.searchsorted(own[:-1], each) for own, each in zip(totals, wanted, strict=True)])
        distance, degrees, steps = distances[row, picks] + df[picks], df[picks] + count, []
        for index in range(len(is_unknown) - count):
            pair = (noise.uniforms(keys, noise.PROPOSAL, 2 * index + side) for side in (1, 2))
            steps.append(noise.student(next(pair), next(pair), degrees + index) * np.sqrt(distance / (degrees + index)))
            distance = distance + steps[-1] ** 2
        moves = np.einsum("npi,npij->npj", np.stack(steps, axis=2) - white[picks, row], factors[picks])
        return mixture.means[:, is_unknown][picks] + moves, top[:, 0] + np.log(totals[:, -1])

    def numbers(self, points: Doubles) -> Doubles:
        pairs = zip(self._marginals, points.T, strict=True)
        return np.stack([marginal.number_at(self.transform, x) for marginal, x in pairs], axis=1)

    def log_density(self, points: Doubles) -> Doubles:
        return log_base(self.mixture, open_device(n_jobs=1), points)


def fit_proposal(
    marginals: Sequence[Marginal], training: Sample, device: Device, rng: "np.random.Generator"
) -> Proposal | None:
    """In whichever transform suits the rows better. There is none for fewer than two columns of numbers."""
    training, columns = training.take(slice(_MOST_VALUES // min(len(marginals), 20))), list[int]()
    is_complete = np.ones(len(training.rows), bool)
    for column in sorted(range(len(marginals)), key=lambda column: -marginals[column].number_share):
        is_left = is_complete & marginals[column].is_number(training.rows[:, column])
        if may_propose(marginals[column]) and is_left.mean() >= _LEAST_COMPLETE:
            columns, is_complete = [*columns, column], is_left
    rows, weights, _ = training.take(is_complete)
    if len(columns) < 2 or weights.sum() < 2 * _ROWS_PER_VALUE * len(columns):
        return None
    points = np.stack([marginals[column].transformed(rows[:, column]).spread(rng) for column in columns], axis=2)
    size = int(np.clip(weights.sum() / (_ROWS_PER_VALUE * len(columns) ** 2), 1, _MOST_COMPONENTS))

    def attempt(transform: int) -> tuple[float, Proposal]:
        bulk, buffer = find_bulk(points[transform]), device.upload(points[transform])
        mixture = em.improve(
            seeding.start(points[transform], weights, size, bulk, rng), device, buffer, weights, bulk, 12, 0.01
        )
        proposal = Proposal(mixture, transform, columns, marginals)
        return dot(weights, log_base(mixture, device, buffer) + proposal.points(rows)[2].sum(axis=1)), proposal

    return max(map(attempt, TRANSFORMS), key=lambda found: found[0])[1]
