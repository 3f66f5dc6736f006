"""The figures of docs/paper.md. Lines are medians over the repeats, and bands the quartiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .report import Results, Runs, final, kl_by_round
from .studies import DEFAULT, DIMENSIONS

_KL = "KL (nats)"


def _band(axes: Axes, values: Any, label: str, first: int = 0) -> Any:
    low, middle, high = np.nanquantile(values, [0.25, 0.5, 0.75], axis=0)
    rounds = first + np.arange(len(middle))
    colour = axes.plot(rounds, middle, marker=".", label=label)[0].get_color()
    axes.fill_between(rounds, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("round")
    return colour


def _kl_curves(axes: Axes, methods: dict[str, Runs], title: str) -> None:
    for label, runs in methods.items():
        if label != DEFAULT:
            _band(axes, kl_by_round(runs), label)
    axes.axhline(np.median(final(methods[DEFAULT])["kl"]), color="black", linestyle="--", label=DEFAULT)
    axes.set(title=title, ylabel=_KL, yscale="log")
    axes.legend(fontsize="small")


def _error(panels: Any, results: Results) -> None:
    _kl_curves(panels[0], results["error"], "The ring")
    _band(panels[1], [run["accuracy"] for run in results["error"]["paper"]], "paper", first=1)
    panels[1].axhline(0.5, color="grey", linewidth=0.8)
    panels[1].set(title="Each round's classifier", ylabel="held-out accuracy")


def _networks(panels: Any, results: Results) -> None:
    _kl_curves(panels[0], results["activations"], "Activations, 5x5")
    _kl_curves(panels[1], results["topologies"], "Topologies")


def _dimensions(panels: Any, results: Results) -> None:
    left, right = panels
    for dim in DIMENSIONS:
        methods = results[f"dimension{dim}"]
        colour = _band(left, kl_by_round(methods["paper"]), f"d = {dim}")
        left.axhline(np.median(final(methods[DEFAULT])["kl"]), color=colour, linestyle="--")
    left.set(title="Dimensions (dashed: default)", ylabel=_KL, yscale="log")
    left.legend(fontsize="small")
    kls = {label: final(runs)["kl"] for label, runs in results["kde"].items()}
    finite = {label: values for label, values in kls.items() if np.isfinite(np.median(values))}
    for position, values in enumerate(finite.values()):
        right.plot(position + np.linspace(-0.15, 0.15, len(values)), values, ".", color="C0")
    right.set_xticks(range(len(finite)), [label.replace(" ", "\n") for label in finite])
    right.set(title="Against KDE, d = 4: every run", ylabel=_KL, yscale="log")


def _adagan(axes: Axes, methods: dict[str, Runs], stored: np.ndarray) -> None:
    _band(axes, [run["log_likelihood"] for run in methods["paper"]], "paper")
    _band(axes, stored.T, "AdaGAN, not rerun", first=1)
    best = np.median(final(methods[DEFAULT])["log_likelihood"])
    axes.axhline(best, color="black", linestyle="--", label=DEFAULT)
    # AdaGAN's first rounds lie far below everything else.
    axes.set(title="AdaGAN's data", ylabel="log-likelihood", ylim=(best - 6, best + 0.5))
    axes.legend(fontsize="small")


@contextmanager
def _panels(folder: Path, name: str, count: int) -> Iterator[Any]:
    figure = Figure((4.5 * count, 3.4), layout="constrained")
    yield figure.subplots(1, count)
    figure.savefig(folder / f"paper-{name}.png", dpi=85)


def draw(results: Results, adagan: dict[str, np.ndarray] | None, folder: Path) -> None:
    for name, fill in [("error", _error), ("networks", _networks), ("dimensions", _dimensions)]:
        with _panels(folder, name, 2) as panels:
            fill(panels, results)
    with _panels(folder, "mixtures", 1) as axes:
        _kl_curves(axes, results["mixtures"], "AdaGAN-style mixtures")
    if adagan is not None:
        with _panels(folder, "adagan", 1) as axes:
            _adagan(axes, results["adagan"], adagan["adagan_log_likelihood"])
