"""One run: fit a method to a problem, and score it on rows that the fit never saw."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fastbode import BoostedDensity, Density

from .kde import KernelDensity
from .problems import Problem
from .studies import DEFAULT, Method, Paper

_N_DRAWS = 4000  # that locate the edge of the highest-density region


def coverage(model: Density | KernelDensity, scores: np.ndarray, rng: np.random.Generator) -> float:
    """The share of the rows with these log-densities that lie in the model's 95% highest-density region."""
    return float(np.mean(scores >= np.quantile(model.logpdf(model.rvs(_N_DRAWS, rng)), 0.05)))


def _boosted(method: Method, problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    estimator = method.estimator(*problem.train.shape) if isinstance(method, Paper) else BoostedDensity()
    try:
        estimator.set_params(n_jobs=1, random_state=rng).fit(problem.train)
    except ValueError as error:
        if not isinstance(method, Paper):
            raise
        # Unbounded networks can blow up. Such a run counts as the worst there is, and the rest go on.
        warnings.warn(f"the fit failed: {error}", stacklevel=1)
        size = method.n_rounds
        return {"log_likelihood": [-np.inf] * (size + 1), "coverage": 0.0, "accuracy": [np.nan] * size}
    density, history = estimator.density_, estimator.history_
    if isinstance(method, Paper):
        # The fit's log Z scales with the table's few draws, and its error would be as large as the KL.
        density = Density(density.base, density.networks, density.alphas, random_state=rng)
    prefixes = range(len(density.networks) + 1)
    means = np.array([density.truncate(count).logpdf(problem.test).mean() for count in prefixes])
    return {
        "log_likelihood": means[np.cumsum([0, *history["kept"]])].tolist(),
        "coverage": coverage(density, density.logpdf(problem.test), rng),
        "accuracy": history["accuracy"].tolist(),
        "log_z_error": [density.truncate(count).log_z_error for count in prefixes],
    }


def _kde(kernel: str, problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    model = KernelDensity(problem.train, kernel)
    scores = model.logpdf(problem.test)
    return {"log_likelihood": [float(scores.mean())], "coverage": coverage(model, scores, rng)}


def run(make_problem: Callable[[int], Problem], method: Method, repeat: int) -> dict[str, Any]:
    """`log_likelihood` has a value for the start, and for after each round tried."""
    started, problem, rng = time.process_time(), make_problem(repeat), np.random.default_rng([14, repeat])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_kde = isinstance(method, str) and method != DEFAULT
        result = _kde(str(method), problem, rng) if is_kde else _boosted(method, problem, rng)
    return result | {
        "true_log_likelihood": problem.true_log_likelihood,
        "warnings": [str(warning.message) for warning in caught],
        "cpu_seconds": time.process_time() - started,
    }
