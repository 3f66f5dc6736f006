"""A whole fit: the base, the rounds, the refit, the ceiling and log Z."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Device

from .._core import checks
from .._core.devices import side_by_side
from .._data.rows.data import Data
from .._data.rows.workers import Pool
from .._mixture.base import fit_base
from .._mixture.mixture import Mixture
from . import importance
from .boosting import Round, Trainer, boost
from .ceiling import best_ceiling, warn_if_bounds_slow_draws
from .files import Saved
from .plan import Plan
from .tilted import INFINITE_Z, Tilted

_PROVISIONAL_CEILING = 12.0  # keeps Z finite while unbounded learners tilt a Student-t base
_HISTORY = {
    "round": int, "features": str, "kept": bool, "alpha": float, "gain": float, "gain_error": float, "accuracy": float,
    "mu": float, "nu": float, "c_star": float, "regime": str, "promised_gain": float, "enough_samples": bool,
    "assumptions_met": bool, "ess": float,
}  # fmt: skip


@contextlib.contextmanager
def _progress(plan: Plan) -> Iterator[Callable[[Round], None]]:
    if not plan.verbose:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    kept: list[float] = []
    with tqdm(total=plan.n_rounds, desc="fitting", unit=" rounds", postfix="the base") as bar:

        def advance(latest: Round) -> None:
            kept.extend([latest["gain"]] * latest["kept"])
            bar.set_postfix_str(f"{len(kept)} kept, held-out gain {sum(kept):.3f} nats", refresh=False)
            bar.update()

        yield advance


def _history(rounds: Sequence[Round], normalisers: importance.Normalisers) -> dict[str, NDArray[Any]]:
    history: dict[str, NDArray[Any]] = {
        name: np.array([each[name] for each in rounds], kind) for name, kind in _HISTORY.items()
    }
    n_kept = np.cumsum(history["kept"])
    return {**history, "log_z": normalisers.values[n_kept], "log_z_error": normalisers.errors[n_kept]}


def _start(base: Mixture, limits: Doubles, plan: Plan) -> Tilted:
    """The model before any round, under the ceiling that holds while boosting."""
    is_unbounded = plan.n_rounds != 0 and any(learner.bound is None for learner in plan.learners)
    at_risk = is_unbounded and Tilted(base, limits).has_heavy_tails
    if at_risk and plan.ceiling == math.inf:
        raise ValueError(INFINITE_Z)
    provisional = _PROVISIONAL_CEILING if at_risk else math.inf
    return Tilted(base, limits, ceiling=provisional if plan.ceiling is None else plan.ceiling)


def fit(plan: Plan, data: Data, device: Device, rng: "np.random.Generator") -> tuple[Saved, dict[str, NDArray[Any]]]:
    with _progress(plan) as progress:
        base, refit_base = fit_base(plan.base, data, device, rng)
        if data.workers and refit_base and not plan.refits_base:
            base = refit_base()  # its only pass over all the rows
        start = _start(base, data.schema.limits, plan)
        # Training, drawing and the refit work side by side, so each has its own generator.
        seeds = [checks.new_seed(rng) for _ in range(2)]

        def run_rounds(report: Callable[[Round], None], pool: Pool | None = None) -> tuple[Tilted, list[Round]]:
            if plan.n_rounds == 0:
                return start, []
            for_training, for_draws = map(np.random.default_rng, seeds)
            sampler = plan.sampler(plan.n_draws, device, for_draws)
            return boost(start, plan, Trainer(data, device, for_training, pool), sampler, report)

        # The networks stay as validated. Retraining them with no rows held out overfits badly.
        refit = refit_base if plan.refits_base and refit_base else lambda: start.base
        if data.workers and plan.n_rounds != 0:
            wait = data.workers.start(run_rounds, [lambda _: None], rng)
            base, ((model, rounds),) = refit(), wait()
            for each in rounds:
                progress(each)
        else:
            (model, rounds), base = side_by_side(device, partial(run_rounds, progress), refit)
        if plan.ceiling is None:
            cap = best_ceiling(model, base, data.held_out, plan.n_draws, plan.stays_on_base, device, rng)
            model = model.but(ceiling=cap)
        model = model.but(base=base)
        size = min(8 * plan.n_draws, max(plan.n_draws, importance.default_size(base.dim)))
        normalisers = importance.estimate_normalisers(model, size, device, rng, base_only=plan.stays_on_base)
    if plan.ceiling is None:
        warn_if_bounds_slow_draws(model, normalisers, data.schema)
    return Saved(model, normalisers, data.schema), _history(rounds, normalisers)
