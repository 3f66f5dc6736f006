"""One order of the links."""

import dataclasses
from collections.abc import Sequence

from .._core.lazy import lazy
from .conditionals import Conditionals
from .encoding import Encoder
from .experts import Boosted
from .gate import Gate
from .margins import SCORE_VIEW


def blended_links(networks: Sequence[Boosted], mixtures: Sequence[Conditionals]) -> list[int]:
    """Those with more than one expert, which are the gate's."""
    mixed = range(max((mixture.dim for mixture in mixtures), default=0))
    return sorted({*mixed, *(expert.link for expert in networks if expert.view != SCORE_VIEW)})


@dataclasses.dataclass(frozen=True, eq=False)
class Links:
    """The experts are numbered as the gate has them: the two views' networks, then the mixtures.

    Every link has a network in the view of the scores, though a constant column's has no stages.
    """

    order: list[int]  # each link's column
    encoder: Encoder
    networks: tuple[Boosted, ...]
    mixtures: tuple[Conditionals, ...]
    gate: Gate

    @lazy
    def blended(self) -> list[int]:
        return blended_links(self.networks, self.mixtures)

    @property
    def n_rounds(self) -> int:
        return max(expert.n_rounds for expert in self.networks)

    def truncate(self, n_rounds: int) -> "Links":
        return dataclasses.replace(self, networks=tuple(expert.truncate(n_rounds) for expert in self.networks))
