"""Measure a new classifier on rows and draws that did not train it, and choose its step."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastbode_kernels.layout import Doubles

from .. import theory
from .._core import checks
from .._core.roots import last_positive
from .._core.weights import dot, normalised
from .._data.rows.sample import Sample
from .population import Population

StepSize: TypeAlias = str | float | Callable[[int], float]

_LARGEST_ALPHA = 1.5
_SIGNIFICANCE = 1.5  # standard errors; over 1, as the same rows also picked alpha and the checkpoint


class Step(NamedTuple):
    alpha: float
    kept: bool


class Trial:
    """A classifier's values on the held-out rows and on fresh draws of the model so far."""

    def __init__(
        self,
        on_rows: Doubles,
        row_tilts: Doubles,
        held_out: Sample,
        on_draws: Doubles,
        population: Population,
        bound: float | None,
    ) -> None:
        usable = np.isfinite(population.draws.tilts)
        self.population, self.bound, self._ceiling = population, bound, population.draws.ceiling
        self.on_rows, self._row_tilts, self.p = on_rows, row_tilts, held_out.weights / held_out.weights.sum()
        self._units = np.unique(held_out.units, return_inverse=True)[1]
        self.on_draws, self._draw_tilts = on_draws[usable], population.draws.tilts[usable]
        self.q = normalised(population.draws.log_weights[usable])
        self.c_star = bound or float(max(np.abs(self.on_rows).max(), np.abs(self.on_draws).max()))
        self.mu, self.nu = theory.edges(self.on_rows, self.on_draws, self.c_star, self.p, self.q)

    def _change(self, tilts: Doubles, values: Doubles, alpha: float) -> Doubles:
        if self._ceiling == math.inf:
            return alpha * values
        return np.minimum(tilts + alpha * values, self._ceiling) - np.minimum(tilts, self._ceiling)

    def gain(self, alpha: float) -> tuple[float, float]:
        """The rise in mean held-out log-likelihood, and its standard error."""
        rise = self._change(self._row_tilts, self.on_rows, alpha)
        change = self._change(self._draw_tilts, self.on_draws, alpha)
        ratios = np.exp(change - change.max())
        mean_rise, mean_ratio = dot(self.p, rise), max(dot(self.q, ratios), 1e-100)
        of_rows, of_draws = self.p * (rise - mean_rise), self.q * (ratios / mean_ratio - 1)
        # The rows of a unit err together. With very few units, their sums alone would understate that.
        variance = max(dot(of_rows, of_rows), np.square(np.bincount(self._units, of_rows)).sum()) + dot(
            of_draws, of_draws
        )
        return mean_rise - math.log(mean_ratio) - float(change.max()), math.sqrt(variance)

    def best_alpha(self) -> float:
        return last_positive(self._slope, 0.0, _LARGEST_ALPHA, 0.02)

    def _slope(self, alpha: float) -> float:
        """Of the gain: the classifier's mean on the rows, less that on the tilted draws, where neither is capped."""
        change = self._change(self._draw_tilts, self.on_draws, alpha)
        weights = self.q * np.exp(change - change.max())
        on_rows, on_draws = (
            values * (tilts + alpha * values < self._ceiling)
            for values, tilts in ((self.on_rows, self._row_tilts), (self.on_draws, self._draw_tilts))
        )
        return dot(self.p, on_rows) - dot(weights, on_draws) / max(weights.sum(), 1e-300)

    def report(self, alpha: float, n_rounds: int, is_fresh: bool) -> dict[str, Any]:
        """One row of the history. `is_fresh` says that the held-out rows did not shape the classifier."""
        sizes = 1 / dot(self.p, self.p), 1 / dot(self.q, self.q)
        needed = [theory.ewla_sample_size(edge, self.c_star, n_rounds) for edge in (self.mu, self.nu)]
        enough = all(size >= need for size, need in zip(sizes, needed, strict=True))
        is_papers = self.mu > 0 and self.nu > 0 and alpha == theory.step_size(self.nu, self.c_star)
        is_sound = self.bound is not None and self.population.is_independent and self._ceiling == math.inf
        is_plain = np.ptp(self.p) == 0 and self._units.max() + 1 == len(self.p)
        gain, gain_error = self.gain(alpha)
        return {
            "alpha": alpha,
            "gain": gain,
            "gain_error": gain_error,
            "accuracy": (self.p[self.on_rows > 0].sum() + self.q[self.on_draws <= 0].sum()) / 2,
            "mu": self.mu,
            "nu": self.nu,
            "c_star": self.c_star,
            "regime": "regular" if theory.is_regular(self.nu, self.c_star) else "clamped",
            "promised_gain": theory.estimated_decrease(self.mu, self.nu, self.c_star) if is_papers else math.nan,
            "enough_samples": enough,
            "assumptions_met": enough and is_papers and is_sound and is_fresh and is_plain,
            "ess": self.population.effective_size,
        }


def check_step_size(step_size: Any) -> StepSize:
    if callable(step_size):
        return step_size
    if isinstance(step_size, str):
        return checks.choice("step_size, unless it is a number or a function,", step_size, ("search", "adabode"))
    return checks.number("step_size", step_size, 0)


def choose_step(rule: StepSize, round_number: int, trial: Trial, least_gain: float) -> Step:
    if rule == "search":
        alpha = trial.best_alpha()
        gain, error = trial.gain(alpha)
        return Step(alpha, gain > _SIGNIFICANCE * error + least_gain)
    if rule == "adabode":
        has_edge = trial.mu > 0 and trial.nu > 0
        return Step(theory.step_size(trial.nu, trial.c_star) if has_edge else 0.0, has_edge)
    given = rule(round_number) if callable(rule) else rule
    return Step(checks.number(f"step_size in round {round_number}", given, 0, ends="[)"), True)
