"""From the estimator's parameters and the size of the table to every choice that a fit will make."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from .._core import checks
from .._mixture.mixture import Mixture
from . import recipe
from .learner import MLP
from .population import Adaptive, ExactFirst, PaperChains, Sampler, Thinning
from .steps import StepSize, check_step_size
from .tilted import check_ceiling

_MOST_ROUNDS = 50  # with the user's own learners, when n_rounds is None


@dataclasses.dataclass(frozen=True)
class Options:
    """The estimator's parameters, checked. None stands for "auto", and inf for no ceiling."""

    n_rounds: int | None
    base: str | Mixture
    learners: Sequence[MLP] | None
    step_size: StepSize
    sampler: str
    n_draws: int | None
    ceiling: float | None
    verbose: bool


def check_options(given: Any, dim: int) -> Options:
    base, learners, ceiling = given.base, None, None
    if not isinstance(base, Mixture):
        checks.choice("base, unless it is a Mixture,", base, ("mixture", "gaussian"))
    elif base.dim != dim:
        raise ValueError(f"the base has {base.dim} column(s), but X has {dim}")
    if not checks.is_auto(given.learner):
        learners = list(given.learner) if isinstance(given.learner, Sequence) else [given.learner]
        if not learners or not all(isinstance(learner, MLP) for learner in learners):
            raise ValueError(f'learner must be "auto", an MLP or a sequence of them, not {given.learner!r}')
    if not checks.is_auto(given.ceiling):
        ceiling = check_ceiling(given.ceiling)
    return Options(
        None if given.n_rounds is None else checks.integer("n_rounds", given.n_rounds, 0),
        base,
        learners,
        check_step_size(given.step_size),
        checks.choice("sampler", given.sampler, ("auto", "importance", "metropolis")),
        None if checks.is_auto(given.n_draws) else checks.integer("n_draws", given.n_draws, 20, 10**8),
        ceiling,
        bool(given.verbose),
    )


@dataclasses.dataclass(frozen=True)
class Plan:
    learners: Sequence[MLP]
    n_rounds: int | None
    most_rounds: int
    step_size: StepSize
    thrift: recipe.Thrift
    is_base_fresh: bool  # the held-out rows had no part in choosing the base
    refits_base: bool  # on all rows, beside the rounds
    sampler: type[Sampler]
    n_draws: int
    stays_on_base: bool  # the ceiling will be so low that the base's draws reach all the mass


def _sampler(options: Options) -> type[Sampler]:
    if options.sampler != "auto":
        return Sampler if options.sampler == "importance" else PaperChains
    # Searched steps of the default learners move the model towards the data, which no mixture fits better than the
    # base does. So a refitted proposal cannot help.
    if options.base == "mixture" and options.learners is None and options.step_size == "search":
        return Thinning
    return ExactFirst if options.step_size == "adabode" else Adaptive


def make_plan(options: Options, n_rows: float, dim: int) -> Plan:
    is_default, sampler = options.learners is None, _sampler(options)
    return Plan(
        learners=options.learners or recipe.default_learners(n_rows, dim),
        n_rounds=0 if options.n_rounds is None and n_rows < recipe.FEWEST_ROWS else options.n_rounds,
        most_rounds=options.n_rounds or (recipe.MOST_ROUNDS if is_default else _MOST_ROUNDS),
        step_size=options.step_size,
        thrift=recipe.THRIFT if is_default else recipe.OWN_LEARNERS_THRIFT,
        is_base_fresh=options.base != "mixture",
        refits_base=is_default,
        sampler=sampler,
        n_draws=options.n_draws or recipe.default_draws(n_rows, dim),
        stays_on_base=sampler is Thinning and options.ceiling is None,
    )
