"""A density before it is normalised."""

import dataclasses
import math
from typing import Any

import numpy as np

from fastbode_kernels.layout import Doubles, Model
from fastbode_kernels.seam import TILT, Buffer, Device

from .._classifier.network import Network, pack_networks
from .._core import checks
from .._core.lazy import lazy
from .._mixture.mixture import Mixture, packed_base

INFINITE_Z = (
    "this density may have no finite integral: an unbounded network tilts a Student-t base with no ceiling. "
    "Give the networks a bound, set a ceiling, or use a Gaussian base"
)
_LOWEST_CEILING = -1e9  # float64 then rounds a log-density by 1e-7, well under the networks' own 1e-5


@dataclasses.dataclass(frozen=True, eq=False)
class Tilted:
    """q0(x) exp(min(sum of alpha c(x), ceiling)) inside the limits."""

    base: Mixture
    limits: Doubles
    networks: tuple[Network, ...] = ()
    alphas: tuple[float, ...] = ()
    ceiling: float = math.inf

    @lazy
    def packed(self) -> Model:
        ensemble = pack_networks(self.networks, self.alphas)
        return Model(packed_base(self.base), ensemble, checks.frozen(self.limits), float(self.ceiling), 0.0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tilted, (self.base, self.limits, self.networks, self.alphas, self.ceiling)

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    @property
    def reach(self) -> float:
        """A bound on the size of the uncapped tilt over the whole space; inf if there is none."""
        pairs = zip(self.networks, self.alphas, strict=True)
        return sum((abs(alpha) * (network.bound or math.inf) for network, alpha in pairs if alpha), 0.0)

    @property
    def envelope(self) -> float:
        """A bound on the capped tilt from above."""
        return min(self.ceiling, self.reach)

    def but(self, **changes: Any) -> "Tilted":
        return dataclasses.replace(self, **changes)

    def prefix(self, n_rounds: int) -> "Tilted":
        return self.but(networks=self.networks[:n_rounds], alphas=self.alphas[:n_rounds])

    def with_round(self, network: Network, alpha: float) -> "Tilted":
        return self.but(networks=(*self.networks, network), alphas=(*self.alphas, alpha))

    def tilt(self, device: Device, rows: Buffer) -> Doubles:
        """The capped tilt, and -inf outside the limits."""
        return device.download(device.evaluate(self.packed, rows, TILT))

    def uncapped_tilt(self, device: Device, rows: Buffer) -> Doubles:
        return self.but(ceiling=math.inf).tilt(device, rows)

    @property
    def has_heavy_tails(self) -> bool:
        """Networks grow at most linearly, which a Gaussian tail outweighs and a Student-t tail does not."""
        return bool(np.isfinite(self.base.df).any() and not np.isfinite(self.limits).all())

    def check_normalisable(self) -> None:
        if self.has_heavy_tails and self.envelope == math.inf:
            raise ValueError(INFINITE_Z)


def check_ceiling(ceiling: object) -> float:
    """A user's ceiling as a number, with inf for None."""
    cap = math.inf if ceiling is None else checks.number("ceiling", ceiling, ends="(]")
    if cap < _LOWEST_CEILING:
        raise ValueError(
            f"ceiling must be at least {_LOWEST_CEILING:g}, not {cap:g}, which would round the log-density away. "
            "For the base alone, use no rounds"
        )
    return cap
