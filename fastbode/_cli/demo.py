"""The demo: a quick benchmark on the earthquakes, then some answers and a picture."""

from argparse import Namespace

import numpy as np

from fastbode import TableDensity

from .bench import STEPS, compare, earthquakes, usable_devices
from .output import note
from .pictures import new_figure, save_figure
from .rates import Timer

_SECONDS = 0.1  # for each rate


def _show_answers(model: TableDensity, test: np.ndarray) -> None:
    names = list(STEPS)
    depths = test[:, names.index("depth")]
    low, high = model.predict(test, names.index("depth"), random_state=0).interval(0.9)
    covered, width = np.mean((low <= depths) & (depths <= high)), np.median(high - low)
    print("\nThe table model, which also takes text, dates and gaps, answers questions about the held-out rows:")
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
    fitted = compare(usable_devices(arguments.device), arguments.jobs, Timer(_SECONDS))
    training, test = earthquakes()
    _show_answers(fitted["table model"], test)
    if figure is None:
        return

    from fastbode.plot import contours

    axes = contours(fitted["joint model"], (1, 0), data=np.vstack([training, test]), ax=figure.subplots())
    axes.set(xlabel="Longitude (°E)", ylabel="Latitude (°N)", title="Earthquakes near Fiji: the joint model")
    save_figure(figure, arguments.output)
    print(f"Saved the picture to {arguments.output}")
