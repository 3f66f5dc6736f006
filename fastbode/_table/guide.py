"""A proposal that looks ahead: a mixture's exact conditional, given whichever of its columns are known."""

import math

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.links import LinkDevice

from . import noise
from .links import Links
from .margins import SCORE_VIEW, padded_points


class Guide:
    """Its draws are points in the mixture's view, so other proposals' cells are spread over their widths to match."""

    def __init__(self, links: Links) -> None:
        biases = links.gate.biases[-len(links.mixtures) :, : links.mixtures[0].dim]
        self._expert = expert = links.mixtures[int(biases.mean(axis=1).argmax())]
        self.columns, self._margins = links.order[: expert.dim], links.encoder.margins[: expert.dim]
        self._centres, self._view = links.encoder.centres[expert.view, : expert.dim], expert.view
        whiteners = expert.prefixes.base.whiteners[:, :, :-1]
        self._precisions = np.einsum("kij,kil->kjl", whiteners, whiteners)
        self._log_heights = np.log(expert.mixture.weights) + np.log(np.einsum("kii->ki", whiteners)).sum(axis=1)

    def helps(self, is_unknown: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether, in each row, one of its unknown columns comes before a known one."""
        own = is_unknown[:, self.columns]
        return (own[:, :-1] & ~own[:, 1:]).sum(axis=1) > 0

    def points(self, rows: Doubles) -> Doubles:
        """[3, row, column]: the middles, half the cells' widths, and the log of each number's size in the view."""
        found = np.zeros((3, len(rows), len(self.columns)))
        for link, (margin, column) in enumerate(zip(self._margins, self.columns, strict=True)):
            cells = margin.read(np.nan_to_num(np.clip(rows[:, column], -1e100, 1e100), nan=margin.stand_in))
            assert cells.middles
            found[0, :, link] = cells.middles[self._view] - self._centres[link]
            if cells.reaches is not None:
                found[1:, :, link] = cells.reaches[self._view, 1], np.log(2 * cells.reaches[self._view, 1])
            elif cells.slopes is not None and self._view == SCORE_VIEW:
                found[2, :, link] = np.log(cells.slopes)
        return found

    def draw(self, points: Doubles, is_unknown: NDArray[np.bool_], keys: noise.Keys) -> tuple[Doubles, Doubles]:
        """For rows with the same unknown columns: [row, key, unknown] points, and the known ones' log-density."""
        from scipy.special import gammaln

        mixture, count, df = self._expert.mixture, int((~is_unknown).sum()), np.minimum(self._expert.mixture.df, 1e7)
        offsets = np.where(is_unknown, 0, points - mixture.means[:, None])
        pulls = offsets @ self._precisions
        factors = np.linalg.inv(np.linalg.cholesky(self._precisions[:, is_unknown][:, :, is_unknown]))
        white = pulls[:, :, is_unknown] @ factors.transpose(0, 2, 1)
        distances = np.maximum((offsets * pulls).sum(axis=2) - (white * white).sum(axis=2), 0).T
        terms = self._log_heights + np.log(np.einsum("kii->ki", factors)).sum(axis=1)
        terms = terms + gammaln((df + count) / 2) - gammaln(df / 2) - count / 2 * np.log(df * math.pi)
        terms = terms - (df + count) / 2 * np.log1p(distances / df)
        totals = np.cumsum(np.exp(terms - (top := terms.max(axis=1, keepdims=True))), axis=1)
        wanted, row = noise.uniforms(keys, noise.GUIDE) * totals[:, -1:], np.arange(len(points))[:, None]
        picks = np.array([np.searchsorted(own[:-1], each) for own, each in zip(totals, wanted, strict=True)])
        distance, degrees, steps = distances[row, picks] + df[picks], df[picks] + count, []
        for index in range(len(is_unknown) - count):
            pair = (noise.uniforms(keys, noise.GUIDE, 2 * index + side) for side in (1, 2))
            steps.append(noise.student(next(pair), next(pair), degrees + index) * np.sqrt(distance / (degrees + index)))
            distance = distance + steps[-1] ** 2
        moves = np.einsum("npi,npij->npj", np.stack(steps, axis=2) - white[picks, row], factors[picks])
        return mixture.means[:, is_unknown][picks] + moves, top[:, 0] + np.log(totals[:, -1])

    def numbers(self, points: Doubles) -> Doubles:
        pairs = zip(self._margins, (points + self._centres).T, strict=True)
        return np.stack([margin.number_at(self._view, x) for margin, x in pairs], axis=1)

    def log_density(self, device: LinkDevice, points: Doubles) -> Doubles:
        logs = device.marginals(self._expert.prefixes, padded_points(points))[-1, : len(points)]
        return logs - np.log(self._expert.units).sum()
