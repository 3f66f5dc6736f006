"""The table model's operations on the CPU. Its callers keep each call short, and run them side by side."""

from collections.abc import Callable, Sequence

import numpy as np

from ..layout import Doubles, Ensemble, Floats
from ..links import PADDING, Course, Distances, Head, Inputs, Lessons, Marks, Prefixes, Trial, Unfolded, average_shares
from ..seam import Device, Item, Result
from . import heads, link_networks, prefixes
from .device import training_stretches


class CpuLinks:
    courses_at_once = chunk_factor = 1

    def __init__(self, device: Device) -> None:
        self._device = device

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return self._device.map(function, items)

    def outputs(self, network: Ensemble, inputs: Inputs) -> Floats:
        out = np.empty((network.widths[-1], len(inputs.extra)), np.float32)
        link_networks.link_outputs(network, inputs, out)
        return out

    def add_input_slopes(self, network: Ensemble, inputs: Inputs, by_outputs: Floats, slopes: Inputs) -> None:
        link_networks.add_input_slopes(network, inputs, by_outputs, slopes)

    def head(self, head: Head, outputs: Floats, targets: Floats) -> Floats:
        out = np.empty((1 + len(targets), targets.shape[1]), np.float32)
        heads.evaluate_head(head, outputs, targets, out)
        return out

    def states(self, head: Head, outputs: Floats, states: Floats, uniforms: Floats) -> Floats:
        out = np.empty((3, len(states)), np.float32)
        heads.choose_states(head, outputs, states, uniforms, out)
        return out

    def assess(self, trials: Sequence[Trial]) -> list[list[Marks]]:
        return [self._assess(*trial) for trial in trials]

    def _assess(
        self, network: Ensemble, head: Head, inputs: Inputs, lessons: Lessons, gains: Sequence[float]
    ) -> list[Marks]:
        outputs, (targets, states) = self.outputs(network, inputs), lessons
        return [
            Marks(
                self.head(head, scaled, targets) if head.shapes_number else None,
                self.states(head, scaled, states, states) if len(head.priors) else None,
            )
            for scaled in (outputs if gain == 1 else np.float32(gain) * outputs for gain in gains)
        ]

    def head_slopes(self, head: Head, outputs: Floats, targets: Floats, by_results: Floats) -> tuple[Floats, Floats]:
        slopes = np.empty_like(outputs), np.empty_like(targets)
        heads.head_slopes(head, outputs, targets, by_results, *slopes)
        return slopes

    def quantiles(self, head: Head, outputs: Floats, shares: Floats) -> Floats:
        out = np.empty_like(shares)
        heads.quantiles(head, outputs, shares, out)
        return out

    def train_heads(self, courses: Sequence[Course]) -> None:
        for course in courses:
            (network, state, head, inputs, lessons, picks, adam, lasso, rates, _), shares = (
                course,
                average_shares(course),
            )
            for steps in training_stretches(len(rates), picks.shape[1] * state.shape[1]):
                later = adam._replace(first_step=adam.first_step + steps.start)
                link_networks.train_head(
                    network, state, head, inputs, lessons, picks[steps], later, lasso, rates[steps], shares[steps]
                )

    def marginals(self, mixture: Prefixes, points: Doubles) -> Doubles:
        out = np.empty_like(points)
        prefixes.marginals(mixture, points, out)
        return out

    def conditionals(self, mixture: Prefixes, points: Doubles, reaches: Floats) -> Doubles:
        out = np.empty_like(points)
        prefixes.conditionals(mixture, points, reaches, out)
        return out

    def next_conditional(
        self, mixture: Prefixes, points: Doubles, reaches: Floats, column: int, distances: Distances, uniforms: Floats
    ) -> Unfolded:
        if distances is None:
            distances = np.zeros((len(uniforms) // PADDING, len(mixture.base.means), PADDING), np.float32)
        logs, found = np.empty(len(uniforms)), np.empty_like(uniforms)
        prefixes.next_conditional(mixture, points, reaches, column, distances, uniforms, logs, found)
        picks = found.astype(np.int64)
        places = picks.reshape(-1, PADDING) + distances.shape[1] * np.arange(len(distances))[:, None]
        return Unfolded(logs, picks, distances.take(PADDING * places + np.arange(PADDING)).ravel(), distances)

    def marginal_slopes(self, mixture: Prefixes, points: Doubles, marginals: Doubles, by_marginals: Doubles) -> Doubles:
        out = np.zeros_like(points)
        prefixes.marginal_slopes(mixture, points, marginals, by_marginals, out)
        return out
