"""Put a fitted density inside Numba functions, SciPy's integrators, or a C, C++ or Fortran program.

`logpdf`, `grad_logpdf`, `rvs` and `metropolis` take a packed density. They can be called from Python, and
from `numba.njit` functions with no Python in between, on any number of threads at once.
In a table model's row, a category is its code and a gap is NaN; `codes` gives the codes, and each time's unit.

>>> import numba
>>> from fastbode import Density, Mixture
>>> normal = Density(Mixture([1], [[0]], [[[1]]]), [], [])
>>> @numba.njit
... def log_ratio(packed, a, b):
...     return logpdf(packed, a) - logpdf(packed, b)
>>> log_ratio(pack(normal), 0.0, 2.0)
2.0
"""

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload
from numpy.typing import ArrayLike

from fastbode_kernels.language.simd.ir_calls import on_stack
from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.joint import entries
from fastbode_kernels.models.packing import Packed, PackedTable

from ._core import checks
from ._density.base import checked
from ._joint.density import Density

if TYPE_CHECKING:
    from scipy import LowLevelCallable

    from ._table.density import TableDensity

__all__ = ["codes", "grad_logpdf", "logpdf", "low_level_callable", "metropolis", "pack", "rvs", "to_c"]

_MAX_SEED = 2**63 - 1
_JUMP_PROBABILITY = 0.1
_NO_GRADIENT = np.empty(0)
_NO_CHAINS = "metropolis takes only the joint model. A table model needs no chain, since rvs draws from it exactly"


def pack(density: "Density | TableDensity") -> Packed | PackedTable:
    """The density as one read-only value that compiled functions can take as an argument.

    It can be pickled, and `dim`, the number of columns, is its only public field. Each kind of model has one
    Numba type, so a function compiled for one density serves all of its kind.

    >>> from fastbode import Mixture
    >>> pack(Density(Mixture([1], [[0, 0]], [np.eye(2)]), [], [])).dim
    2
    """
    return checked(density)._for_points()


def codes(density: "Density | TableDensity") -> dict[Any, Any]:
    """What the numbers in a row stand for, in each column that does not hold plain numbers.

    A category has the list of its levels, and a level's code is its position. Any other level is -1.
    A time has (origin, unit), in NumPy's types, and the number x stands for origin + x * unit.

    >>> import fastbode
    >>> codes(fastbode.fit({"size": ["small", "large"] * 50}, effort=0.1))
    {'size': ['large', 'small']}
    """
    return checked(density)._notes().codes


def logpdf(packed: Packed | PackedTable, x: ArrayLike) -> float:
    """log q(x) at one point of shape (dim,): -inf outside the bounds, and NaN if `x` is not finite.

    Values are taken by position, in the order of `Density.columns`. When dim is 1, `x` may be a number.
    A table model scores a gap, NaN, in a column that had gaps. It gives NaN for any other gap, or for a wrong code.

    >>> from fastbode import Mixture
    >>> round(logpdf(pack(Density(Mixture([1], [[0]], [[[1]]]), [], [])), [0.0]), 4)
    -0.9189
    """
    return _entries(type(packed)).evaluate()(packed.memory, _point(x, packed.dim), _NO_GRADIENT, False)


def grad_logpdf(packed: Packed | PackedTable, x: ArrayLike, out: Doubles) -> float:
    """Write the gradient of log q at `x` to `out`, a float64 array of shape (dim,), and return log q(x).

    The gradient is 0 outside the bounds, and NaN if `x` is not finite. A table model raises ValueError unless every
    column is real.

    >>> from fastbode import Mixture
    >>> slope = np.empty(1)
    >>> round(grad_logpdf(pack(Density(Mixture([1], [[0]], [[[1]]]), [], [])), [2.0], slope), 4), slope
    (-2.9189, array([-2.]))
    """
    return _entries(type(packed)).evaluate()(
        packed.memory, _point(x, packed.dim), _output("out", out, packed.dim, 1), True
    )


def rvs(packed: Packed | PackedTable, seed: int, out: Doubles) -> None:
    """Fill `out`, a float64 array of shape (n, dim) or (dim,), with exact, independent draws.

    One seed always gives the same draws, so give each call its own; 0, 1, 2, ... will do. The joint model's
    method is rejection from the base. Where that would keep under 1 proposal in 10,000, as with unbounded networks
    and no ceiling, this raises ValueError: use `metropolis`.

    A table model's `given` columns are read from `out`, and stay as they are. A row whose given values have no finite
    score, through a gap, a wrong code or a bound, gets NaN in its other columns.

    >>> from fastbode import Mixture
    >>> draws = np.empty((10_000, 1))
    >>> rvs(pack(Density(Mixture([1], [[5]], [[[1]]]), [], [])), 0, draws)
    >>> draws.mean(axis=0).round(1)
    array([5.])
    """
    own, rows = _entries(type(packed)), np.atleast_2d(_output("out", out, packed.dim, 2))
    own.draw()(packed.memory, checks.integer("seed", seed, 0, _MAX_SEED), rows)


def metropolis(
    packed: Packed,
    states: Doubles,
    n_steps: int,
    scale: ArrayLike,
    seed: int,
    jump_probability: float = _JUMP_PROBABILITY,
) -> float:
    """Advance chains in place by `n_steps` Metropolis steps, and return the share of proposals accepted.

    `states` is a float64 array of shape (n_chains, dim) or (dim,), inside the bounds. A step proposes a draw
    of the base with `jump_probability`, and otherwise x + scale * N(0, I). `scale` is a number, or one for
    each column, and is never adapted. Give each call its own seed.

    >>> from fastbode import Mixture
    >>> states = np.zeros((2000, 1))
    >>> acceptance = metropolis(pack(Density(Mixture([1], [[5]], [[[1]]]), [], [])), states, 100, 2.4, 0)
    >>> states.mean(axis=0).round(1)
    array([5.])
    """
    if _entries(type(packed)) is not entries:
        raise TypeError(_NO_CHAINS)
    return entries.walk()(
        packed.memory,
        np.atleast_2d(_output("states", states, packed.dim, 2)),
        checks.integer("n_steps", n_steps, 1, _MAX_SEED),
        checks.finite_array("scale", np.atleast_1d(scale), 1),
        checks.integer("seed", seed, 0, _MAX_SEED),
        checks.number("jump_probability", jump_probability, 0, 1, ends="[]"),
    )


def low_level_callable(density: "Density | TableDensity") -> "LowLevelCallable":
    """The density itself, not its log, as an integrand for `scipy.integrate.quad` and `nquad`.

    Its arguments are the columns in order. Any other number of arguments gives NaN.

    >>> from scipy.integrate import quad
    >>> from fastbode import Mixture
    >>> round(quad(low_level_callable(Density(Mixture([1], [[0]], [[[1]]]), [], [])), -1, 1)[0], 4)
    0.6827
    """
    from scipy import LowLevelCallable

    # The pointer keeps its array alive, and the callable keeps the pointer.
    pointer = (packed := pack(density)).memory.ctypes.data_as(ctypes.c_void_p)
    return LowLevelCallable(_entries(type(packed)).integrand().ctypes, pointer)


def to_c(density: "Density | TableDensity", name: str = "density", *, part: str = "source") -> str:
    """The text of one thread-safe C99 file, which needs only the C maths library. It defines:

        int    NAME_dim(void);
        double NAME_logpdf(const double *x);
        double NAME_grad_logpdf(const double *x, double *gradient);   /* returns the log-density */
        void   NAME_logpdf_batch(size_t n, const double *x, double *out);   /* x is [n][dim] */
        int    NAME_rvs(uint64_t seed, size_t n, double *out);   /* exact draws; returns 0 on success */

    `name` is a letter, then up to 49 letters, digits or underscores. `part` is "source" for that file, "header"
    for its declarations in C and C++, or "fortran" for the same as the module NAME_module. Each starts with a
    comment that lists the columns, their `codes`, and which are given. NAME_rvs reads those from `out`, as `rvs` does.

    >>> from fastbode import Mixture
    >>> "double prior_logpdf(const double *x)" in to_c(Density(Mixture([1], [[0]], [[[1]]]), [], []), "prior")
    True
    """
    return checked(density).to_c(name, part=part)


def _entries(kind: type) -> Any:
    """The module of compiled functions for a class of packed density."""
    if kind is Packed:
        return entries
    if kind is not PackedTable:
        raise TypeError(f"packed must come from pack(density), not be a {kind.__name__}")
    from fastbode_kernels.models.table import point

    return point


# The arguments of calls from Python.


def _point(x: ArrayLike, dim: int) -> Doubles:
    point = np.asarray(checks.real_array(x, "x"), np.float64, order="C")
    if point.ndim > 1 or point.size != dim:
        raise ValueError(f"x must be one point, of shape ({dim},), but has shape {point.shape}")
    return point if point.ndim else point[None]


def _output(name: str, array: Doubles, dim: int, most_axes: int) -> Doubles:
    if not (isinstance(array, np.ndarray) and array.dtype == np.float64 and array.flags.writeable):
        raise TypeError(f"{name} must be a writable NumPy array of float64")
    if not 1 <= array.ndim <= most_axes or array.shape[-1] != dim:
        shapes = f"({dim},)" + f" or (n, {dim})" * (most_axes > 1)
        raise ValueError(f"{name} must have shape {shapes}, not {array.shape}")
    return np.asarray(array)


# Calls from compiled code. Types are checked here, as the caller compiles, and sizes when it runs. Numba
# wants each implementation to repeat its declaration's annotations, so both say Any.


def _require(packed: Any, **arguments: tuple[Any, str]) -> None:
    if getattr(packed, "instance_class", None) not in (Packed, PackedTable):
        raise TypingError(f"packed must come from pack(density), not be {packed}")
    for name, (kind, wanted) in arguments.items():
        is_array = isinstance(kind, types.Array)
        is_output = is_array and kind.mutable and kind.dtype == types.float64
        members = [kind.dtype] if is_array or isinstance(kind, types.List) else getattr(kind, "types", [kind])
        is_real = all(isinstance(member, types.Integer | types.Float) for member in members)
        is_right = {
            _INTEGER: isinstance(kind, types.Integer),
            _VALUES: is_real and (not is_array or kind.ndim == 1),
            _VECTOR: is_output and kind.ndim == 1,
            _POINTS: is_output and kind.ndim in (1, 2),
        }
        if not is_right[wanted]:
            raise TypingError(f"{name} must be {wanted}, not {kind}")


_INTEGER = "an integer"
_VALUES = "a number, or a 1-D array or tuple of numbers"
_VECTOR = "a writable 1-D array of float64"
_POINTS = "a writable 1-D or 2-D array of float64"


def _as_vector(values: Any, spare: Any) -> Any:
    """Float64 values in a 1-D array. `spare` has room for one."""
    raise TypeError("only compiled code can call this")


@overload(_as_vector)
def _compile_as_vector(values: Any, spare: Any) -> Any:
    def from_number(values: Any, spare: Any) -> Any:
        spare[0] = values
        return spare

    def from_sequence(values: Any, spare: Any) -> Any:
        return np.asarray(values, np.float64)

    return from_number if isinstance(values, types.Number) else from_sequence


@overload(logpdf)
def _compile_logpdf(packed: Any, x: Any) -> Any:
    _require(packed, x=(x, _VALUES))
    evaluate = _entries(packed.instance_class).evaluate()

    def call(packed: Any, x: Any) -> Any:
        spare = on_stack(1)
        return evaluate(packed.memory, _as_vector(x, spare), spare, False)

    return call


@overload(grad_logpdf)
def _compile_grad_logpdf(packed: Any, x: Any, out: Any) -> Any:
    _require(packed, x=(x, _VALUES), out=(out, _VECTOR))
    evaluate = _entries(packed.instance_class).evaluate()

    def call(packed: Any, x: Any, out: Any) -> Any:
        return evaluate(packed.memory, _as_vector(x, on_stack(1)), out, True)

    return call


@overload(rvs)
def _compile_rvs(packed: Any, seed: Any, out: Any) -> Any:
    _require(packed, seed=(seed, _INTEGER), out=(out, _POINTS))
    draw = _entries(packed.instance_class).draw()

    def call(packed: Any, seed: Any, out: Any) -> Any:
        draw(packed.memory, np.int64(seed), np.atleast_2d(out))

    return call


@overload(metropolis)
def _compile_metropolis(
    packed: Any, states: Any, n_steps: Any, scale: Any, seed: Any, jump_probability: Any = _JUMP_PROBABILITY
) -> Any:
    _require(
        packed, states=(states, _POINTS), n_steps=(n_steps, _INTEGER), scale=(scale, _VALUES), seed=(seed, _INTEGER)
    )
    if packed.instance_class is not Packed:
        raise TypingError(_NO_CHAINS)
    walk = entries.walk()

    def call(
        packed: Any, states: Any, n_steps: Any, scale: Any, seed: Any, jump_probability: Any = _JUMP_PROBABILITY
    ) -> Any:
        rows, spread = np.atleast_2d(states), _as_vector(scale, on_stack(1))
        return walk(packed.memory, rows, np.int64(n_steps), spread, np.int64(seed), float(jump_probability))

    return call
