"""From the estimator's parameters and the size of the table to every choice that a fit will make."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from .._classifier.mlp import MLP
from .._core import checks
from .._mixture.mixture import Mixture
from . import recipe
from .population import Adaptive, ExactFirst, PaperChains, Sampler, Thinning
from .steps import StepSize, check_step_size
from .tilted import check_ceiling

_MOST_ROUNDS = 50  # with the user's own learners, when n_rounds is None


@dataclasses.dataclass(frozen=True)
class Plan:
    base: str | Mixture
    learners: Sequence[MLP]
    n_rounds: int | None
    most_rounds: int
    step_size: StepSize
    thrift: recipe.Thrift
    refits_base: bool  # on all rows, beside the rounds
    sampler: type[Sampler]
    n_draws: int
    ceiling: float | None  # None stands for "auto", and inf for no ceiling
    verbose: bool

    @property
    def stays_on_base(self) -> bool:
        """Whether the ceiling will be so low that the base's draws reach all the mass."""
        return self.sampler is Thinning and self.ceiling is None


def _base(given: Any, dim: int) -> str | Mixture:
    if not isinstance(given, Mixture):
        return checks.choice("base, unless it is a Mixture,", given, ("mixture", "gaussian"))
    if given.dim != dim:
        raise ValueError(f"the base has {given.dim} column(s), but X has {dim}")
    return given


def _learners(given: Any) -> list[MLP]:
    learners = list(given) if isinstance(given, Sequence) else [given]
    if not learners or not all(isinstance(learner, MLP) for learner in learners):
        raise ValueError(f'learner must be "auto", an MLP or a sequence of them, not {given!r}')
    return learners


def _sampler(given: Any) -> type[Sampler]:
    if checks.choice("sampler", given.sampler, ("auto", "importance", "metropolis")) != "auto":
        return Sampler if given.sampler == "importance" else PaperChains
    # Searched steps of the default learners move the model towards the data, which no mixture fits better than the
    # base does. So a refitted proposal cannot help.
    if given.base == "mixture" and given.learner == "auto" and given.step_size == "search":
        return Thinning
    return ExactFirst if given.step_size == "adabode" else Adaptive


def make_plan(given: Any, n_rows: float, dim: int) -> Plan:
    """`given` is an estimator, whose parameters are checked here."""
    is_default = checks.is_auto(given.learner)
    n_rounds = None if given.n_rounds is None else checks.integer("n_rounds", given.n_rounds, 0)
    n_draws = None if checks.is_auto(given.n_draws) else checks.integer("n_draws", given.n_draws, 20, 10**8)
    return Plan(
        base=_base(given.base, dim),
        learners=recipe.default_learners(n_rows, dim) if is_default else _learners(given.learner),
        n_rounds=0 if n_rounds is None and n_rows < recipe.FEWEST_ROWS else n_rounds,
        most_rounds=n_rounds or (recipe.MOST_ROUNDS if is_default else _MOST_ROUNDS),
        step_size=check_step_size(given.step_size),
        thrift=recipe.THRIFT if is_default else recipe.OWN_LEARNERS_THRIFT,
        refits_base=is_default,
        sampler=_sampler(given),
        n_draws=n_draws or recipe.default_draws(n_rows, dim),
        ceiling=None if checks.is_auto(given.ceiling) else check_ceiling(given.ceiling),
        verbose=bool(given.verbose),
    )


def check_options(given: Any, dim: int) -> None:
    """Refuse bad parameters before the rows have been counted."""
    make_plan(given, 0, dim)
