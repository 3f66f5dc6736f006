"""Reweighting beside hep_ml and LightGBM, and densities fitted with negative weights.

python -m benchmarks.reweighting [N_SEEDS]
"""
# ruff: noqa: E402

from .timing import pin_to_one_core, print_table, timed

pin_to_one_core()

import sys
from functools import partial

import lightgbm
import numpy as np
from hep_ml.reweight import GBReweighter
from scipy import stats
from sklearn.metrics import roc_auc_score

import fastbode

SIZE, FRESH_SIZE = 20_000, 100_000
SIMULATION, DATA, BACKGROUND = 0, 1, -2  # their shifts
_OFFSETS, _SCALES = np.array([8, 2, 0, 0, 4, -9]), np.array([0.8, 2, 1, 0.5, 0.5, 2.5])
_TREES = {"objective": "binary", "verbose": -1, "num_threads": 1}
RECIPE = fastbode.MLP(
    (32, 32), activation="tanh", features="scores", learning_rate=0.01, schedule="linear", early_stop="best"
)


def _hidden(shift):
    links = np.zeros((6, 6))
    links[0, 1], links[2, 3], links[0, 4] = 0.5 + 0.15 * shift, 0.2 * shift, 0.3
    spread = 1 + shift * np.array([-0.05, 0, 0.1, 0, 0.05, 0])
    mean = shift * np.array([0.2, 0.1, 0, -0.15, 0.2, 0])
    return stats.multivariate_normal(mean, (np.eye(6) + links + links.T) * np.outer(spread, spread))


def skewed_events(shift, size, rng):
    """Five log-normal columns and a flat one, with each event's log-density."""
    z = _hidden(shift).rvs(size, rng)
    events, log_slopes = np.exp(_OFFSETS + z * _SCALES), _OFFSETS + z * _SCALES + np.log(_SCALES)
    events[:, 2], log_slopes[:, 2] = 2 + 3 * stats.norm.cdf(z[:, 2]), np.log(3) + stats.norm.logpdf(z[:, 2])
    return events, _hidden(shift).logpdf(z) - log_slopes.sum(axis=1)


def peak(size, rng):
    signal = stats.multivariate_normal([3, 5], [0.3**2, 1])
    return (rows := signal.rvs(size, rng)), signal.logpdf(rows)


def continuum(size, rng):
    return np.c_[rng.exponential(3, size), rng.uniform(0, 10, size)], None


def subtracted(signal, background, size, ratio, rng):
    """The signal with `ratio` times as much background, less a second sample of that."""
    extra = round(ratio * size)
    rows, order = np.r_[signal(size, rng)[0], background(2 * extra, rng)[0]], rng.permutation(size + 2 * extra)
    return rows[order], np.repeat([1.0, -1.0], [size + extra, extra])[order]


def _labelled(data, simulation, data_weights, simulation_weights):
    weights = np.r_[data_weights / data_weights.sum(), simulation_weights / simulation_weights.sum()] * len(simulation)
    return np.r_[data, simulation], np.repeat([1, 0], [len(data), len(simulation)]), weights


def network(learner, data, weights, simulation, fresh):
    return np.exp(learner.train(data, simulation, positive_weights=weights, random_state=0)(fresh))


def hep_ml(data, weights, simulation, fresh):
    return GBReweighter().fit(simulation, data, target_weight=weights).predict_weights(fresh)


def trees(data, weights, simulation, fresh):
    rows, labels, weights = _labelled(data, simulation, weights, np.ones(len(simulation)))
    settings = _TREES | {"max_delta_step": 1}  # without which negative weights make it diverge
    model = lightgbm.train(settings, lightgbm.Dataset(rows, labels, weight=weights))
    return np.exp(model.predict(fresh, raw_score=True))


METHODS = {
    "No weights": lambda data, weights, simulation, fresh: np.ones(len(fresh)),
    "The manual's recipe": partial(network, RECIPE),
    "`MLP((32, 32))`": partial(network, fastbode.MLP((32, 32))),
    "hep_ml's GBReweighter": hep_ml,
    "LightGBM": trees,
}


def auc(data, simulation, weights):
    """Of a classifier that learns from half of the rows, on the others. 0.5 is best."""
    rows, labels, weights = _labelled(data, simulation, np.ones(len(data)), weights)
    judge = lightgbm.train(_TREES, lightgbm.Dataset(rows[::2], labels[::2], weight=weights[::2]))
    return roc_auc_score(labels[1::2], judge.predict(rows[1::2]), sample_weight=weights[1::2])


def _reweight(method, ratio, seed):
    rng, signal, background = np.random.default_rng(seed), *(partial(skewed_events, s) for s in (DATA, BACKGROUND))
    simulation, fresh = (skewed_events(SIMULATION, size, rng)[0] for size in (SIZE, FRESH_SIZE))
    judged, given = signal(FRESH_SIZE, rng)[0], subtracted(signal, background, SIZE, ratio, rng)
    weights, seconds = timed(lambda: method(*given, simulation, fresh))
    return auc(judged, fresh, weights), seconds


def report_reweighting(n_seeds):
    rows = []
    _reweight(METHODS["The manual's recipe"], 0.1, 0)  # loads the kernels
    for label, method in METHODS.items():
        found = [np.array([_reweight(method, ratio, seed) for seed in range(n_seeds)]) for ratio in (0, 0.5)]
        rows.append(
            [label, *(f"{own[:, 0].mean():.3f} ({own[:, 0].max():.3f}), {own[:, 1].mean():.2g} s" for own in found)]
        )
    print(
        f"The mean (and worst) AUC, and CPU time to train on {SIZE:,} rows a side and weight {FRESH_SIZE:,} others.\n"
    )
    print_table(["Method", "Pure data", "With half as much background, subtracted"], rows)


def _shortfalls(fit, signal, background, size, ratio, seed):
    rng = np.random.default_rng(seed)
    (rows, weights), (fresh, truth) = subtracted(signal, background, size, ratio, rng), signal(SIZE, rng)
    models = fit(signal(size, rng)[0], None), fit(rows, weights), fit(rows, weights.clip(0))
    return [(truth - model.logpdf(fresh)).mean() for model in models]


def report_densities(n_seeds):
    fits = {
        "Table": lambda rows, weights: fastbode.fit(rows, sample_weight=weights, random_state=0),
        "Joint": lambda rows, weights: fastbode.BoostedDensity(random_state=0).fit(rows, None, weights).density_,
    }
    problems = {
        "Skewed events, 6-D": (partial(skewed_events, DATA), partial(skewed_events, BACKGROUND), SIZE, 0.5),
        "A peak, 2-D": (peak, continuum, 5000, 1),
        "The same, with more background": (peak, continuum, 5000, 4),
    }
    rows = []
    for label, problem in problems.items():
        for model, fit in fits.items():
            found = np.mean([_shortfalls(fit, *problem, seed) for seed in range(n_seeds)], axis=0)
            rows.append([label, f"{problem[2]:,}", problem[3], model, *(f"{value:.3f}" for value in found)])
    print("Nats from the signal's own density.\n")
    print_table(["Signal", "Rows", "Background a row", "Model", "Pure signal", "Subtracted", "Not subtracted"], rows)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 3
    report_reweighting(count)
    report_densities(count)
