"""The fitted density."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.joint import entries
from fastbode_kernels.models.packing import Packed
from fastbode_kernels.seam import DENSITY, LOG_DENSITY, Buffer

from .. import theory
from .._classifier.network import Network
from .._classifier.points import at_points
from .._core import checks
from .._core.checks import RandomState
from .._core.devices import on_host, open_device
from .._core.lazy import lazy
from .._core.limits import inside
from .._core.weights import normalised
from .._data.schema import Bounds, Key, Schema
from .._density.base import Distribution, checked
from .._density.chains import WATCHED_CHAINS, Chains, Settings, check_start
from .._export import interface
from .._mixture.conditionals import Slicer
from .._mixture.mixture import Mixture
from .._mixture.scoring import draw_base
from . import conditioning, files, importance, sampling
from .chains import run_chains
from .conditioning import Estimate
from .coverage import covering
from .tilted import Tilted, check_ceiling


class Density(Distribution):
    """A normalised density. Immutable, and safe to share between threads.

        log q(x) = log q0(x) + min(sum_t alphas[t] * networks[t](x), ceiling) - log_z

    inside the bounds, and -inf outside. The constructor estimates log Z by importance sampling.

    Parameters
    ----------
    base : Mixture
        q0.
    networks : sequence of Network
    alphas : sequence of numbers, one for each network
    ceiling : number, or None for no cap
    bounds : {column name or index: (low, high)}, with None for an open side
    columns : sequence of names
        With names, a data frame's columns are picked by name, in any order.
    random_state : int, Generator or RandomState

    Examples
    --------
    Tilting N(0, 1) by exp(x) gives N(1, 1), with log Z = 1/2.

    >>> shifted = Density(Mixture([1], [[0]], [[[1]]]), [Network([([[1]], [0])])], [1.0], random_state=0)
    >>> round(shifted.log_z, 1), shifted.grad_logpdf([0.0, 1.0, 2.0])
    (0.5, array([ 1.,  0., -1.]))
    """

    _FILES = files
    _saved: files.Saved

    def __init__(
        self,
        base: Mixture,
        networks: Iterable[Network],
        alphas: ArrayLike,
        *,
        ceiling: float | None = None,
        bounds: Bounds | None = None,
        columns: Sequence[Key] | None = None,
        random_state: RandomState = None,
    ) -> None:
        if not isinstance(base, Mixture):
            raise TypeError(f"base must be a Mixture, not {type(base).__name__}")
        networks, steps = tuple(networks), tuple(checks.finite_array("alphas", alphas, 1).tolist())
        if len(networks) != len(steps):
            raise ValueError(f"there are {len(networks)} networks but {len(steps)} alphas")
        for index, network in enumerate(networks):
            if not isinstance(network, Network):
                raise TypeError(f"networks[{index}] must be a Network, not {type(network).__name__}")
            if network.dim != base.dim:
                raise ValueError(f"networks[{index}] takes {network.dim} column(s), but the base has {base.dim}")
        schema = Schema.plain(base.dim, columns).with_bounds(bounds)
        model = Tilted(base, schema.limits, networks, steps, check_ceiling(ceiling))
        model.check_normalisable()
        size, rng = importance.default_size(base.dim), checks.generator(random_state)
        self._assign(files.Saved(model, importance.estimate_normalisers(model, size, open_device(), rng), schema))

    def _assign(self, saved: files.Saved, device: str = "cpu", n_jobs: int | None = None) -> None:
        self._saved, self._placement, self._device = saved, (device, n_jobs), open_device(device, n_jobs)
        self._model, self._schema, self._names = saved.model, saved.schema, saved.schema.names
        self._packed, self._dim = saved.packed, saved.schema.dim

    def _for_points(self) -> Packed:
        return self._saved.for_points

    def _notes(self) -> interface.Notes:
        return interface.joint_notes(self._names)

    def _c_source(self, name: str, notes: interface.Notes) -> str:
        from .._export.joint import joint_source

        return joint_source(self._packed, self._model.envelope, self._saved.acceptance, name, notes)

    @property
    def bounds(self) -> dict[Key, tuple[float | None, float | None]]:
        """(low, high) for each bounded column, by name if there are names."""
        return self._schema.bounds

    @property
    def base(self) -> Mixture:
        return self._model.base

    @property
    def networks(self) -> tuple[Network, ...]:
        return self._model.networks

    @property
    def alphas(self) -> Doubles:
        return checks.frozen(self._model.alphas)

    @property
    def ceiling(self) -> float | None:
        return None if self._model.ceiling == math.inf else self._model.ceiling

    @property
    def log_z(self) -> float:
        return float(self._saved.normalisers.values[-1])

    @property
    def log_z_error(self) -> float:
        """The standard error of `log_z`, and so of every log-density."""
        return float(self._saved.normalisers.errors[-1])

    def __repr__(self) -> str:
        ceiling = "no ceiling" if self.ceiling is None else f"ceiling {self.ceiling:.3g}"
        bounds = f", bounds {self.bounds}" if self.bounds else ""
        return self._describe(
            f"{len(self.base.weights)} base component(s), {len(self.networks)} round(s), "
            f"{ceiling}{bounds}, log Z {self.log_z:.4f} +- {self.log_z_error:.4f}"
        )

    @lazy
    def _at_point(self) -> Callable[[Doubles], float]:
        """A batch kernel would fill its vectors with copies of a lone point, and a GPU would wait for a launch."""
        return entries.scorer(self._saved.for_points.memory)

    def _placed(self, x: Any) -> Any:
        """Points on the device, where their results then stay."""
        if self._placement[0] == "cpu" or self._device.adopt(x) is not None:
            return x
        return self._device.upload(self._schema.values(x, "x"))

    def _evaluate(self, x: Any, part: int) -> Any:
        device = self._device
        if type(x) is not np.ndarray and device.adopt(x) is None:
            x = self._schema.values(x, "x")
        if type(x) is np.ndarray and x.size == self._dim and x.ndim < 2 and x.dtype.kind in "fiub":
            value = self._at_point(np.ascontiguousarray(x, np.float64))
            if value == value:  # or the point is not finite, and the batch route says where
                result: Any = np.float64(value) if part == LOG_DENSITY else np.exp(value)
                return result[None] if x.shape == (1,) else result
        return at_points(device, lambda rows: device.evaluate(self._packed, rows, part), x, self._schema)

    def logpdf(self, x: ArrayLike, *, on_device: bool = False) -> Any:
        """The log-density at points of shape (..., dim), as an array of shape (...).

        One point gives a scalar, which may differ by 1e-4 from its value in a batch. When dim is 1, shape (n,)
        is n points. On a GPU, the result stays there if `x` is there, or with `on_device`.
        """
        return self._evaluate(self._placed(x) if on_device else x, LOG_DENSITY)

    def pdf(self, x: ArrayLike, *, on_device: bool = False) -> Any:
        """The density, in the shapes of `logpdf`."""
        return self._evaluate(self._placed(x) if on_device else x, DENSITY)

    def grad_logpdf(self, x: ArrayLike, *, on_device: bool = False) -> Any:
        """The gradient of `logpdf`, in the shape of `x` and the order of `columns`; 0 out of bounds."""
        device, x = self._device, self._placed(x) if on_device else x
        return at_points(device, lambda rows: device.gradient(self._packed, rows), x, self._schema)

    @lazy
    def _proposal(self) -> importance.Proposal:
        """Not saved, so it has a fixed seed: a loaded density then draws as the original does."""
        model, rng = self._model, np.random.default_rng(0)
        first = covering(model, importance.first_proposal(model, self.log_z), 20_000, self._device, rng)
        return importance.good_draws(model, first, 20_000, self._device, rng)[1]

    @lazy
    def _acceptance(self) -> float:
        return sampling.confirmed_acceptance(self._model, self.log_z, self._device)

    def rvs(self, size: int = 1, random_state: RandomState = None, *, on_device: bool = False) -> Any:
        """Draws, of shape (size, dim). `on_device` leaves them on the GPU, if the density is on one.

        With a ceiling they are exact and independent, by rejection from the base. Without one, each is
        the end of a short Metropolis chain that starts from an importance-resampled point.
        """
        size, rng = checks.integer("size", size, 0), checks.generator(random_state)
        checks.result_fits(size, self._dim)
        draws = self._draw(size, rng)
        return draws if on_device else self._device.download(draws)

    def sample(self, n: int = 1, *, given: Mapping[Any, float] | None = None, random_state: RandomState = None) -> Any:
        """As `rvs`, with the columns of `given`, which is {column name or index: value}, held at those values."""
        rng = checks.generator(random_state)
        free = (self if given is None else self._given(given, rng, False)).rvs(checks.integer("n", n, 0), rng)
        fixed, rows = self._schema.indices(given or {}), np.empty((n, self._dim))
        rows[:, fixed], rows[:, np.delete(np.arange(self._dim), fixed)] = [*(given or {}).values()], free
        return rows

    def _draw(self, size: int, rng: "np.random.Generator") -> Buffer:
        if size == 0:
            return self._device.upload(np.empty((0, self._dim)))
        if self._acceptance >= sampling.MIN_ACCEPTANCE:
            return sampling.exact_draws(self._model, self.log_z, size, self._device, rng)
        if self.ceiling is not None:
            checks.warn(
                f"rejection would keep only {self._acceptance:.1e} of its proposals, so these draws "
                "come from Metropolis chains and are not exact"
            )
        return sampling.chain_draws(self._model, self._proposal, size, self._device, rng)

    def _check_exact(self) -> None:
        if self.ceiling is None and self.networks:
            raise ValueError("proposal has no ceiling, so its draws are not exact, and nor would the chains be")

    def _jumps(self, size: int, rng: "np.random.Generator") -> Doubles:
        return self.rvs(size, rng)

    def _start(self, start: ArrayLike | None, n_chains: int, rng: "np.random.Generator") -> Buffer:
        model, device = self._model, self._device
        if start is None:
            if self._acceptance >= 0.02:
                return sampling.exact_draws(model, self.log_z, n_chains, device, rng)
            return sampling.starting_points(model, self._proposal, n_chains, device, rng)
        return device.upload(check_start(self._schema, on_host(start, device), n_chains))

    def _run_chains(
        self, n_chains: int, start: Any, settings: Settings, rng: "np.random.Generator", on_device: bool
    ) -> tuple[Chains, Doubles]:
        device = self._device
        chains = run_chains(self._model, device, self._start(start, n_chains, rng), settings, rng)
        if on_device:
            watched = np.arange(0, n_chains, -(-n_chains // WATCHED_CHAINS))
            return chains, device.download(device.take(chains.draws, watched))
        draws = device.download(chains.draws)
        return Chains(draws, chains.acceptance), draws

    def conditional(self, given: Mapping[Any, float], random_state: RandomState = None) -> "Density":
        """The density of the other columns, in their order, given {column name or index: value}."""
        return self._given(given, checks.generator(random_state), True)

    def _given(self, given: Mapping[Any, float], rng: "np.random.Generator", will_score: bool) -> "Density":
        if not isinstance(given, Mapping):
            raise TypeError(f"given must be a dict, {{column: value}}, not {type(given).__name__}")
        if not (fixed := self._schema.indices(given)):
            return self
        if len(fixed) == self._dim:
            raise ValueError("every column is given, so none is left to have a density; use logpdf")
        values = np.array([checks.coordinate(f"the value of {key!r}", value) for key, value in given.items()])
        if not inside(values, self._model.limits[:, fixed]):
            raise ValueError(f"{dict(given)} lies outside the bounds {self.bounds}, where the density is zero")
        slicer = Slicer(self.base, fixed)
        model = conditioning.conditioned(self._model, slicer, values)
        rough = None if will_score else sampling.rough_normalisers(model, self._device, rng)
        size = importance.default_size(self._dim)
        normalisers = rough or importance.estimate_normalisers(model, size, self._device, rng)
        return self._of(files.Saved(model, normalisers, self._schema.select(slicer.free)), *self._placement)

    def marginal_logpdf(self, x: ArrayLike, columns: Key | Sequence[Key], random_state: RandomState = None) -> Estimate:
        """The log-density of `columns` alone, at points of shape (..., len(columns)).

        Returns an object with `value` and its Monte Carlo standard `error`, each of shape (...).
        """
        indices, rng = self._schema.indices(columns), checks.generator(random_state)
        if not indices:
            raise ValueError("columns is empty: name at least one")
        rows, shape = self._schema.select(indices).points(x, "x")
        if len(indices) == self._dim:
            values, errors = self.logpdf(rows[:, np.argsort(indices)]), np.zeros(len(rows))
        else:
            values, errors = conditioning.log_marginal(self._model, indices, rows, self._device, rng)
            values -= self.log_z
        return Estimate(values.reshape(shape)[()], np.hypot(errors, self.log_z_error).reshape(shape)[()])

    def probability(self, lower: Any, upper: Any, random_state: RandomState = None) -> Estimate:
        """The probability of the box from `lower` to `upper`, as `value` and its Monte Carlo `error`.

        A corner is a value for each column, or {column: value}. None, inf or no entry is an open side.
        """
        box, rng = conditioning.to_box(lower, upper, self._schema), checks.generator(random_state)
        return conditioning.box_probability(self._model, self._proposal, box, self._device, rng)

    def certify(self, X_fresh: ArrayLike, delta: float = 0.05, random_state: RandomState = None) -> float:
        """A lower bound on KL(P, base) - KL(P, this density) that holds with probability 1 - delta.

        `X_fresh` must be independent rows of P that had no part in the fit, not even in validation.
        The base counts as cut to the bounds and renormalised, so that only the rounds' gain is certified.
        """
        delta, rng = checks.number("delta", delta, 0, 1), checks.generator(random_state)
        model, device = self._model, self._device
        if model.reach == math.inf:
            raise ValueError(
                "a certificate needs a bound on every network over the whole space, and one has bound=None; "
                "a ceiling limits the tilt only from above. Fit with MLP(bound=...)"
            )
        rows, _ = self._schema.points(X_fresh, "X_fresh")
        if len(rows) < 2:
            raise ValueError("X_fresh must have at least 2 rows")
        if not (within := inside(rows, model.limits)).all():
            raise ValueError(f"row {within.argmin()} of X_fresh lies outside the bounds {self.bounds}")
        draws = draw_base(self.base, importance.default_size(self._dim), device, rng)
        low, high = min(-model.reach, model.envelope), model.envelope
        on_rows, on_draws = model.tilt(device, device.upload(rows)), model.tilt(device, draws)
        on_draws = on_draws[np.isfinite(on_draws)]
        if len(on_draws) < 2:
            raise ValueError(f"almost no draw of the base lies inside the bounds {self.bounds}, so none can certify")
        # float32 sums can pass the bound by a rounding error.
        return theory.certified_gain(np.clip(on_rows, low, high), np.clip(on_draws, low, high), low, high, delta)

    def truncate(self, n_rounds: int) -> "Density":
        """The density after at most `n_rounds` of its networks, under the same ceiling, with its stored log Z."""
        count = min(checks.integer("n_rounds", n_rounds, 0), len(self.networks))
        normalisers = importance.Normalisers(*(column[: count + 1] for column in self._saved.normalisers))
        return self._of(files.Saved(self._model.prefix(count), normalisers, self._schema), *self._placement)


def parts(density: Any) -> files.Saved:
    """What a user's density is made of."""
    return checked(density)._saved


def importance_sample(density: Density, size: int, rng: "np.random.Generator") -> tuple[Doubles, Doubles]:
    """Points on the host, and their weights, which sum to 1."""
    draws = importance.good_draws(density._model, density._proposal, size, density._device, rng)[0]
    return density._device.download(draws.points), normalised(draws.log_weights)
