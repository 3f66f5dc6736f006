"""The demo: both models and two usual methods on the same earthquakes."""

import sys
from argparse import Namespace
from importlib.resources import files

import numpy as np

import fastbode
from fastbode import BoostedDensity, TableDensity
from fastbode._data.io.frames import NamedRows

from .output import note
from .peers import LogDensity, fit_kde, fit_mixture
from .pictures import new_figure, save_figure

_STEPS = {"lat": 0.01, "long": 0.01, "depth": 1.0, "mag": 0.1}
_N_TRAINING = 750


def earthquakes() -> tuple[np.ndarray, np.ndarray]:
    """Return training and test rows, spread evenly over their rounding steps so that no method can
    gain by learning the lattice."""
    rng = np.random.default_rng(0)
    with (files("fastbode.data") / "quakes.csv").open() as file:
        table = np.genfromtxt(file, delimiter=",", names=True)
    rows = np.column_stack([table[name] for name in _STEPS])
    rows = rng.permutation(rows + rng.uniform(-0.5, 0.5, rows.shape) * list(_STEPS.values()))
    return rows[:_N_TRAINING], rows[_N_TRAINING:]


def _show_answers(model: TableDensity, test: np.ndarray) -> None:
    names = list(_STEPS)
    depths = test[:, names.index("depth")]
    low, high = model.predict(test, names.index("depth"), random_state=0).interval(0.9)
    covered, width = np.mean((low <= depths) & (depths <= high)), np.median(high - low)
    print("The table model, which also takes text, dates and gaps, answers questions about the held-out rows:")
    print(f"- Its 90% intervals for depth, given the rest, hold {covered:.0%} of them, at a median {width:.0f} km wide")
    oddest = test[[model.logpdf(test).argmin()]]
    cells = ", ".join(f"{name} {value:.1f}" for name, value in zip(names, oddest[0], strict=True))
    culprit = names[model.explain(oddest)[0].argmax()]
    print(f"- The oddest is {cells} (p = {model.pvalues(oddest)[0]:.2g}), and its most surprising cell is {culprit}")


def demo(arguments: Namespace) -> None:
    try:
        figure = new_figure(arguments.output, (6.4, 6.4))
    except ImportError as error:
        figure = None
        note(f"no picture will be saved; {error}")
    training, test = earthquakes()
    settings = {"resolution": None, "device": arguments.device, "n_jobs": arguments.jobs, "random_state": 0}
    settings["verbose"] = int(sys.stderr.isatty())
    density = BoostedDensity(**settings).fit(NamedRows(training, tuple(_STEPS))).density_
    model = fastbode.fit(training, **settings)
    methods: dict[str, LogDensity] = {
        "table model": model.logpdf,
        "joint model": density.logpdf,
        "Gaussian mixture": fit_mixture(training),
        "KDE": fit_kde(training),
    }
    print(f"Earthquakes near Fiji ({', '.join(_STEPS)}): {len(training)} to fit, {len(test)} held out")
    print("Held-out negative log-likelihood, in nats per row (lower is better):")
    for name, logpdf in methods.items():
        print(f"  {name:<18}{-np.mean(logpdf(test)):.3f}", flush=True)
    _show_answers(model, test)
    if figure is None:
        return

    from fastbode.plot import contours

    axes = contours(density, (1, 0), data=np.vstack([training, test]), ax=figure.subplots())
    axes.set(xlabel="Longitude (°E)", ylabel="Latitude (°N)", title="Earthquakes near Fiji: the joint model")
    save_figure(figure, arguments.output)
    print(f"Saved the picture to {arguments.output}")
