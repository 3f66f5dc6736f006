"""A network expert: one column's normalised distribution, given the earlier columns."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastbode_kernels import layout
from fastbode_kernels.layout import NO_NETWORKS, Doubles, Ensemble, Floats, Integers
from fastbode_kernels.links import GAUSSIANS, KNOTS, N_KNOTS, PADDING, Head, Inputs, Lessons, LinkDevice, Trial

from .._core import checks
from .encoding import Encoded, Encoder, Slopes
from .margins import SCORE_VIEW

_NORMAL = statistics.NormalDist()
_NO_BASIS = checks.frozen(np.eye(N_KNOTS), np.float32)
_NO_STATES = checks.frozen([], np.float32)
# Even in normal scores, so that a tilt can reshape the tails; or even around a circle.
_KNOTS = checks.frozen([0, *map(_NORMAL.cdf, np.linspace(-3.3, 3.3, N_KNOTS - 2)), 1], np.float32)
_EVEN_KNOTS = checks.frozen(np.linspace(0, 1, N_KNOTS), np.float32)


def tilt_head(is_circular: bool) -> Head:
    return Head(KNOTS, 0.0, 1.0, _EVEN_KNOTS if is_circular else _KNOTS, _NO_BASIS, 0, _NO_STATES)


def first_head(encoder: Encoder, view: int, link: int, n_gaussians: int) -> Head:
    """The states, whose logits start from the column's own shares, belong to the expert in the view of the scores."""
    margin = encoder.margins[link]
    has_states, has_gaussians = (
        view == SCORE_VIEW and margin.n_states > 1,
        margin.has_number and not margin.column.is_circular,
    )
    priors = checks.frozen(np.log(margin.state_shares), np.float32) if has_states else _NO_STATES
    return Head(GAUSSIANS, *encoder.ends(view, link), _KNOTS, _NO_BASIS, n_gaussians * has_gaussians, priors)


class Stage(NamedTuple):
    network: Ensemble
    head: Head
    gathers: tuple[int, ...] = ()  # the links whose levels its table holds


_ONE_NETWORK = checks.frozen([[1, math.inf]])


def link_network(widths: Sequence[int], weights: ArrayLike, sources: ArrayLike | None = None) -> Ensemble:
    """It reads the features that `sources` name, or else the first ones."""
    row, columns = np.zeros((1, 9), np.int64), np.zeros((widths[0] - 1, 3))
    row[0, layout.ACTIVATION], row[0, layout.N_LAYERS] = layout.RELU, len(widths) - 1
    columns[:, layout.SOURCE] = np.arange(len(columns)) if sources is None else sources
    row.flags.writeable = columns.flags.writeable = False
    shape, numbers = checks.frozen(widths, np.int64), checks.frozen(weights, np.float32)
    return Ensemble(row, _ONE_NETWORK, shape, numbers, columns, NO_NETWORKS.tables)


class Results(NamedTuple):
    logs: Doubles  # of the number: a density in the column's own units, or its cell's probability
    shares: Floats  # the targets under the distribution function
    states: Floats | None  # as `LinkDevice.states` gives them


class Boosted(NamedTuple):
    """A network's states and Gaussians, or the uniform density on a circle, and then the rounds.

    Each stage reads the distribution function of the one before, which is uniform under the model so far. So a round
    multiplies the density by a function of the row whose integral is exactly 1.
    """

    view: int
    link: int
    stages: tuple[Stage, ...]

    @property
    def n_rounds(self) -> int:
        return sum(stage.head.kind == KNOTS for stage in self.stages)

    def then(self, stage: Stage) -> "Boosted":
        return self._replace(stages=(*self.stages, stage))

    def truncate(self, n_rounds: int) -> "Boosted":
        return self._replace(stages=self.stages[: len(self.stages) - self.n_rounds + n_rounds])

    def results(self, device: LinkDevice, rows: Encoded, wants_states: bool = True) -> Results:
        (targets, states), found = rows.lessons(self.view, self.link), None
        total = np.zeros(rows.n_rows)
        if rows.encoder.margins[self.link].has_number:
            total += rows.log_slopes[self.view, rows.encoder.slots[self.link]]
        for network, head, gathers in self.stages:
            inputs = rows.inputs(self.view, self.link, gathers)
            asked = head if wants_states else head._replace(priors=_NO_STATES)
            ((marks,),) = device.assess([Trial(network, asked, inputs, Lessons(targets, states))])
            found = found if marks.states is None else marks.states
            if marks.numbers is not None:
                total, targets = total + marks.numbers[0], marks.numbers[1:]
        return Results(total, targets, found)

    def add_slopes(self, device: LinkDevice, rows: Encoded, by_log: Doubles, slopes: Slopes) -> None:
        place, inputs = (self.view, self.link), rows.inputs(self.view, self.link)
        outputs, targets = (
            [device.outputs(stage.network, inputs) for stage in self.stages],
            [rows.lessons(*place).targets],
        )
        for stage, values in zip(self.stages[:-1], outputs, strict=False):
            targets.append(device.head(stage.head, values, targets[-1])[1:])
        by_results = np.stack([by_log, np.zeros_like(by_log)], dtype=np.float32)
        for (network, head, _), values, target in reversed(list(zip(self.stages, outputs, targets, strict=False))):
            by_outputs, by_results[1] = device.head_slopes(head, values, target[0], by_results)
            device.add_input_slopes(
                network, inputs, by_outputs, Inputs(slopes.features[self.view], slopes.extras[place])
            )
        slopes.targets[place] += by_results[1]
        slopes.log_slopes[place] += by_log

    def _prepare(
        self, stage: Stage, rows: Encoded, which: Integers, *values: Doubles
    ) -> tuple[Inputs, Integers, Floats]:
        """The inputs of these rows, or of all if they are most; their places there; and `values` spread to those."""
        inputs, places = rows.inputs(self.view, self.link, stage.gathers), which
        if len(which) < 0.8 * rows.n_rows:
            padded, places = np.resize(which, len(which) + -len(which) % PADDING), np.arange(len(which))
            inputs = Inputs(
                inputs.features[: rows.encoder.starts[self.link]].take(padded, axis=1),
                inputs.extra[padded],
                inputs.levels.take(padded, axis=1),
            )
        spread = np.full((len(values), len(inputs.extra)), 0.5, np.float32)
        spread[:, places] = values
        return inputs, places, spread

    def draw_states(
        self, device: LinkDevice, rows: Encoded, which: Integers, wanted: Doubles, uniforms: Doubles, count: int
    ) -> Integers:
        """Among the first `count`."""
        (network, head, _), (inputs, places, spread) = (
            self.stages[0],
            self._prepare(self.stages[0], rows, which, wanted, uniforms),
        )
        if count < len(head.priors):
            head = head._replace(priors=checks.frozen(head.priors - 1e9 * (np.arange(len(head.priors)) >= count), "f4"))
        return device.states(head, device.outputs(network, inputs), *spread)[0, places].astype(np.intp)

    def draw(self, device: LinkDevice, rows: Encoded, which: Integers, uniforms: Doubles) -> Doubles:
        targets = np.clip(uniforms, 2**-25, 1 - 2**-24).astype(np.float32)
        for stage in reversed(self.stages):
            if stage.head.shapes_number:
                inputs, places, (shares,) = self._prepare(stage, rows, which, targets)
                targets = device.quantiles(stage.head, device.outputs(stage.network, inputs), shares)[places]
        # Float32 values would repeat within a few thousand draws.
        return rows.values(self.view, self.link, targets + 2e-7 * (uniforms * 2**26 % 1 - 0.5), which)
