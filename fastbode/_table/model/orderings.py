"""One order of the columns."""

import dataclasses
from collections.abc import Sequence

from ..._core.lazy import lazy
from .encoding import Encoder
from .experts import Boosted
from .gate import Gate
from .marginals import SCORES
from .mixtures import MixtureExpert


def blended_ranks(networks: Sequence[Boosted], mixtures: Sequence[MixtureExpert]) -> list[int]:
    """Those with more than one expert, which are the gate's."""
    mixed = (rank for mixture in mixtures for rank in mixture.ranks)
    return sorted({*mixed, *(expert.rank for expert in networks if expert.transform != SCORES)})


@dataclasses.dataclass(frozen=True, eq=False)
class Ordering:
    """The experts are numbered as the gate has them: the two transforms' networks, then the mixtures.

    Every conditional has a network on normal scores, though a constant column's has no stages.
    """

    order: list[int]  # each conditional's column
    encoder: Encoder
    networks: tuple[Boosted, ...]
    mixtures: tuple[MixtureExpert, ...]
    gate: Gate

    @lazy
    def blended(self) -> list[int]:
        return blended_ranks(self.networks, self.mixtures)

    @property
    def n_rounds(self) -> int:
        return max(expert.n_rounds for expert in self.networks)

    def truncate(self, n_rounds: int) -> "Ordering":
        return dataclasses.replace(self, networks=tuple(expert.truncate(n_rounds) for expert in self.networks))
