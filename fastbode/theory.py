"""The guarantees of boosted density estimation, as plain functions.

A round tilts the model Q by a classifier c with |c| <= c_star, to Q' = exp(alpha c) Q / Z. Its
*decrease* is KL(P, Q) - KL(P, Q'), in nats. Results are numbered as in the supplement of Cranko and
Nock, "Boosted Density Estimation Remastered" (ICML 2019), and corrected where docs/paper.md says so.
"""

import math
from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "Edges",
    "Round",
    "adabode",
    "certified_gain",
    "contraction_rate",
    "edge_sample_size",
    "edges",
    "estimated_decrease",
    "ewla_sample_size",
    "guaranteed_decrease",
    "is_properly_scaled",
    "is_regular",
    "kl",
    "one_step_bound",
    "proper_scale",
    "rounds_needed",
    "step_size",
    "tilt",
]

_Vector = NDArray[np.float64]

# Networks compute in float32, so their values may pass a true bound by this share of it.
_ROUNDING = 1e-5


class Edges(NamedTuple):
    """A classifier's edges, mu = E_P[c] / c_star and nu = E_Q[-c] / c_star, both in [-1, 1]."""

    mu: float
    nu: float


class Round(NamedTuple):
    """A round of `adabode`. `log_z` is this round's own; `q` and `kl` are those after it."""

    c: _Vector
    c_star: float
    mu: float
    nu: float
    alpha: float
    log_z: float
    q: _Vector
    kl: float


def edges(
    c_p: ArrayLike, c_q: ArrayLike, c_star: float, p: ArrayLike | None = None, q: ArrayLike | None = None
) -> Edges:
    """The edges mu = E_P[c] / c_star and nu = E_Q[-c] / c_star; both are 0 if c_star is.

    `c_p` (n,) and `c_q` (m,) hold the classifier's values on the atoms or draws of P and of Q.
    `p` (n,) and `q` (m,) are their weights, in any unit, and equal if omitted.

    >>> edges([2, 2, 2, -2], [2, -2], 2, q=[1, 7])
    Edges(mu=0.5, nu=0.75)
    """
    c_star = _number("c_star", c_star, 0)
    on_p, on_q = _bounded("c_p", c_p, -c_star, c_star), _bounded("c_q", c_q, -c_star, c_star)
    mean_p = np.average(on_p, weights=None if p is None else _distribution("p", p, on_p.size))
    mean_q = np.average(-on_q, weights=None if q is None else _distribution("q", q, on_q.size))
    if c_star == 0:
        return Edges(0.0, 0.0)
    return Edges(*np.clip([mean_p / c_star, mean_q / c_star], -1, 1).tolist())


def step_size(nu: float, c_star: float) -> float:
    """The paper's step, alpha = min(1, atanh(nu) / c_star), or 0 if nu <= 0 or c_star = 0.

    >>> round(step_size(0.5, 2), 4), step_size(1, 2), step_size(-0.5, 2)
    (0.2747, 1.0, 0.0)
    """
    regular = is_regular(nu, c_star)
    if nu <= 0 or c_star == 0:
        return 0.0
    return math.atanh(nu) / float(c_star) if regular else 1.0


def is_regular(nu: float, c_star: float) -> bool:
    """Whether nu < tanh(c_star), so that the step is not clamped at 1.

    >>> is_regular(0.5, 2), is_regular(0.5, 0.1)
    (True, False)
    """
    nu, c_star = _number("nu", nu, -1, 1), _number("c_star", c_star, 0)
    return nu < 0 or (nu < 1 and math.atanh(nu) < c_star)


def one_step_bound(alpha: float, mu: float, nu: float, c_star: float) -> float:
    """The least decrease at any step alpha >= 0: t mu - log(cosh t - nu sinh t), t = alpha c_star.

    A classifier with values +-c_star attains it. A rounding error in nu grows by up to exp(2 t).

    >>> round(one_step_bound(step_size(0.1, 1), 0.1, 0.1, 1), 4)
    0.0151
    """
    theta = _number("alpha", alpha, 0) * _number("c_star", c_star, 0)
    mu, nu = _number("mu", mu, -1, 1), _number("nu", nu, -1, 1)
    return theta * mu - _log_mean_exp(np.array([theta, -theta]), np.array([1 - nu, 1 + nu]) / 2)


def guaranteed_decrease(mu: float, nu: float, c_star: float) -> float:
    """The decrease that the paper's step guarantees, from the true edges. With tau = tanh(c_star):

    - regular (Theorem 15, strengthened): mu atanh(nu) - log(1 - nu^2) / 2
    - clamped (Theorem 17): mu c_star + tau^2 / 2 + tau (nu - tau) / (1 - tau^2)

    It is 0 where no step is taken, and may be negative if mu is.

    >>> round(guaranteed_decrease(0.5, 0.5, 2), 4), round(guaranteed_decrease(0.5, 0.5, 0.1), 4)
    (0.4185, 0.0953)
    """
    mu = _number("mu", mu, -1, 1)
    if step_size(nu, c_star) == 0:
        return 0.0
    if is_regular(nu, c_star):
        return mu * math.atanh(nu) - (math.log1p(nu) + math.log1p(-nu)) / 2
    return mu * c_star + math.tanh(c_star) ** 2 / 2 + _clamp_excess(nu, c_star)


def estimated_decrease(mu: float, nu: float, c_star: float) -> float:
    """Theorem 23's decrease, from positive edges estimated on fresh draws. With tau = tanh(c_star):

    - regular: mu atanh(nu) / 8
    - clamped: mu c_star / 2 + tau^2 / 4 + tau (nu - tau) / (1 - tau^2)

    It holds with probability 1 - delta if each edge comes from `ewla_sample_size` draws.

    >>> round(estimated_decrease(0.5, 0.5, 2), 4)
    0.0343
    """
    mu, nu, c_star = _positive("mu", mu, 1), _positive("nu", nu, 1), _positive("c_star", c_star)
    if is_regular(nu, c_star):
        return mu * math.atanh(nu) / 8
    return mu * c_star / 2 + math.tanh(c_star) ** 2 / 4 + _clamp_excess(nu, c_star)


def rounds_needed(decrease: float, gamma_p: float, gamma_q: float, c_star: float) -> int:
    """Rounds that lower KL by `decrease` if every round has mu >= gamma_p and nu >= gamma_q.

    Theorem 18, corrected: decrease / (min(c_star, gamma_q) (gamma_p + gamma_q / 2)), rounded up,
    where `c_star` is the *smallest* over the rounds.

    >>> rounds_needed(1.0, 0.1, 0.1, 1)
    67
    """
    return math.ceil(_number("decrease", decrease, 0) / _least_decrease(gamma_p, gamma_q, c_star))


def contraction_rate(gamma_p: float, gamma_q: float, c_star: float, dominance: float) -> float:
    """The r of Theorem 19, strengthened: KL(P, Q_T) <= (1 - r)^T KL(P, Q_0).

    r = (gamma_p + gamma_q / 2) min(1, gamma_q / c_star) / (1 + dominance), where `c_star` is the
    *largest* over the rounds. Every round needs mu >= gamma_p, nu >= gamma_q, and a KL before it
    of at most its own c_star times (mu + dominance).

    >>> round(contraction_rate(0.2, 0.2, 1, 2), 4)
    0.02
    """
    rate = _least_decrease(gamma_p, gamma_q, c_star) / c_star / (1 + _number("dominance", dominance, 0))
    if rate > 1:
        raise ValueError(f"no round has such edges with dominance {dominance}: KL would fall below 0")
    return rate


def edge_sample_size(error: float, n_rounds: int, delta: float = 0.05) -> float:
    """Fresh draws per side and round that put every edge within `error`, with probability 1 - delta.

    Lemma 20, corrected: 2 log(4 n_rounds / delta) / error^2, rounded up; inf if that overflows.

    >>> edge_sample_size(0.05, 1)
    3506.0
    """
    error, delta = _number("error", error, 0), _positive("delta", delta, 1)
    size = 2 * (math.log(4 * _count("n_rounds", n_rounds, 1)) - math.log(delta))
    return float(np.ceil(size / error / error)) if error else math.inf


def ewla_sample_size(gamma: float, c_star: float, n_rounds: int, delta: float = 0.05) -> float:
    """Fresh draws per side and round that Theorem 23 needs for estimated edges of at least gamma.

    It is `edge_sample_size` at the error gamma tau (1 - tau) / 2, with tau = tanh(c_star): twice the
    printed size. It is inf if that overflows, or if gamma <= 0 or c_star = 0, where none is enough.

    >>> ewla_sample_size(0.3, 1, 10), ewla_sample_size(0.3, 500, 10)
    (18024.0, inf)
    """
    gamma, c_star = _number("gamma", gamma, -1, 1), _number("c_star", c_star, 0)
    tail = math.exp(-2 * c_star)  # 1 - tau would cancel
    return edge_sample_size(max(gamma, 0) * math.tanh(c_star) * tail / (1 + tail), n_rounds, delta)


def proper_scale(gamma_p: float, gamma_q: float) -> float:
    """A c_star up to which edges of at least gamma_p and gamma_q make a classifier properly scaled.

    Theorem 12, corrected: min(log(2) / 2, gamma_p / 2 + 2 gamma_q). No bound here needs the scaling.

    >>> proper_scale(0.1, 0.1)
    0.25
    """
    return min(math.log(2) / 2, _positive("gamma_p", gamma_p, 1) / 2 + 2 * _positive("gamma_q", gamma_q, 1))


def is_properly_scaled(p: ArrayLike, q: ArrayLike, c: ArrayLike) -> bool:
    """Whether exp(2 max|c|) <= 2 + E_P c and log E_Q exp(c) <= E_P c / 4. All shapes are (atoms,).

    >>> is_properly_scaled([0.55, 0.45], [0.45, 0.55], [0.25, -0.25])
    True
    """
    values = _bounded("c", c)
    mean = float(_distribution("p", p, values.size) @ values)
    log_z = tilt(q, values)[1]
    return log_z <= mean / 4 and mean > -2 and 2 * float(np.abs(values).max()) <= math.log(2 + mean)


def certified_gain(f_p: ArrayLike, f_q: ArrayLike, low: float, high: float, delta: float = 0.05) -> float:
    """A lower bound, with probability 1 - delta, on the KL gained by a tilt: E_P f - log E_Q exp(f).

    `f_p` (n,) is f on fresh rows of P, and `f_q` (m,) on i.i.d. draws of Q, with -inf for draws
    outside the model's support. Elsewhere f must lie in [low, high] over the *whole space*: a
    sample's extremes are no such bounds. Each mean moves against the gain by Maurer and Pontil's
    empirical Bernstein radius, sqrt(2 variance L / n) + 7 range L / (3 (n - 1)), L = log(4 / delta).

    >>> f_p, f_q = np.repeat([1, -1], [8000, 2000]), np.repeat([1, -1], [2000, 8000])
    >>> round(certified_gain(f_p, f_q, -1, 1), 3)  # the plain estimate is 0.777
    0.715
    """
    low = _number("low", low)
    high, delta = _number("high", high, low), _positive("delta", delta, 1)
    rows, draws = _bounded("f_p", f_p, low, high), _vector("f_q", f_q)
    inside = draws != -np.inf
    draws = _bounded("f_q", np.where(inside, draws, high), low, high)
    if min(rows.size, draws.size) < 2:
        raise ValueError(f"f_p and f_q need at least 2 values each, got {rows.size} and {draws.size}")
    # Both means are of values in [0, 1], measured down from `high` so that nothing overflows.
    width = high - low
    shortfall = _upper_mean((high - rows) / width, delta / 2) if width else 0.0
    return -width * shortfall - math.log(_upper_mean(np.exp(draws - high) * inside, delta / 2))


def kl(p: ArrayLike, q: ArrayLike) -> float:
    """KL(P, Q) = sum p log(p / q) in nats, for weights of shape (atoms,) in any unit.

    >>> round(kl([9, 1], [1, 9]), 4)
    1.7578
    """
    target = _distribution("p", p)
    return _kl(target, _log(_distribution("q", q, target.size)))


def tilt(q: ArrayLike, c: ArrayLike, alpha: float = 1.0) -> tuple[_Vector, float]:
    """The update exp(alpha c) Q / Z, and log Z. `q` and `c` have shape (atoms,).

    >>> tilted, log_z = tilt([0.5, 0.5], [math.log(3), 0])
    >>> tilted.round(4), round(log_z, 4)
    (array([0.75, 0.25]), 0.6931)
    """
    exponent = _number("alpha", alpha) * _bounded("c", c)
    weights = _distribution("q", q, exponent.size)
    log_z = _log_mean_exp(exponent, weights)
    return np.exp(_log(weights) + exponent - log_z), log_z


def adabode(p: ArrayLike, q: ArrayLike, learner: Callable[[_Vector, _Vector], ArrayLike], n_rounds: int) -> list[Round]:
    """Algorithm 1, exactly, on a finite space: boost `q` towards `p`, positive weights of shape (atoms,).

    `learner(p, q)` gets the target and the current model, and returns c on each atom. Each round
    tilts by c at the paper's step, with c_star = max|c|. The run ends early once nu <= 0.

    >>> rounds = adabode([0.9, 0.1], [0.1, 0.9], lambda p, q: 0.5 * np.sign(p - q), 2)
    >>> [round(r.kl, 3) for r in rounds]
    [1.016, 0.452]
    """
    target = _distribution("p", p)
    model = _distribution("q", q, target.size)
    if not np.minimum(target, model).all():
        raise ValueError(f"p and q must be positive, but one is 0 at {np.minimum(target, model).argmin()}")
    log_q = np.log(model)  # an atom too light for a float must be able to come back
    rounds = []
    for _ in range(_count("n_rounds", n_rounds, 0)):
        c = _bounded("the learner's output", learner(target.copy(), model.copy()))
        if c.size != target.size:
            raise ValueError(f"the learner returned {c.size} values for {target.size} atoms")
        c_star = float(np.abs(c).max())
        mu, nu = edges(c, c, c_star, target, model)
        if nu <= 0:
            break
        alpha = step_size(nu, c_star)
        if nu > 0.5:  # 1 - nu cancels, so take atanh(nu) as half the log ratio of its two masses
            log_ratio = _log_mean_exp(log_q, c_star - c) - _log_mean_exp(log_q, c_star + c)
            alpha = min(1.0, log_ratio / (2 * c_star))
        log_z = float(np.logaddexp.reduce(log_q + alpha * c))
        log_q = log_q + alpha * c - log_z
        model = np.exp(log_q)
        rounds.append(Round(c, c_star, mu, nu, alpha, log_z, model, _kl(target, log_q)))
    return rounds


def _clamp_excess(nu: float, c_star: float) -> float:
    """tau (nu - tau) / (1 - tau^2) for nu >= tau = tanh(c_star), also where tau rounds to 1."""
    tau = math.tanh(c_star)
    gap_ratio = 0.0 if nu == 1 else (1 - nu) * (1 + math.exp(2 * c_star)) / 2  # (1 - nu) / (1 - tau)
    return tau / (1 + tau) * (1 - gap_ratio)


def _least_decrease(gamma_p: float, gamma_q: float, c_star: float) -> float:
    gamma_p, gamma_q = _positive("gamma_p", gamma_p, 1), _positive("gamma_q", gamma_q, 1)
    return min(_positive("c_star", c_star), gamma_q) * (gamma_p + gamma_q / 2)


def _upper_mean(x: _Vector, delta: float) -> float:
    """The empirical Bernstein upper bound on the mean of a variable in [0, 1]."""
    level = math.log(2) - math.log(delta)
    radius = math.sqrt(2 * x.var(ddof=1) * level / x.size) + 7 * level / (3 * (x.size - 1))
    return min(1.0, float(x.mean()) + radius)


def _log(x: _Vector) -> _Vector:
    with np.errstate(divide="ignore"):
        return np.log(x)


def _log_mean_exp(x: _Vector, weights: _Vector) -> float:
    return float(np.logaddexp.reduce(x + _log(weights)))


def _kl(p: _Vector, log_q: _Vector) -> float:
    support = p > 0
    return max(0.0, float(p[support] @ (np.log(p[support]) - log_q[support])))


def _number(name: str, value: float, low: float = -math.inf, high: float = math.inf) -> float:
    if not (math.isfinite(value) and low <= value <= high):
        raise ValueError(f"{name} must be finite and in [{low}, {high}], got {value}")
    return float(value)


def _positive(name: str, value: float, high: float = math.inf) -> float:
    if not (math.isfinite(value) and 0 < value <= high):
        raise ValueError(f"{name} must be finite and in (0, {high}], got {value}")
    return float(value)


def _count(name: str, value: int, low: int) -> int:
    if not isinstance(value, Integral) or value < low:
        raise ValueError(f"{name} must be an integer of at least {low}, got {value!r}")
    return int(value)


def _vector(name: str, values: ArrayLike) -> _Vector:
    x = np.asarray(values, dtype=np.float64)
    if x.ndim != 1 or x.size == 0:
        raise ValueError(f"{name} must be a non-empty 1-D array, got shape {x.shape}")
    return x


def _bounded(name: str, values: ArrayLike, low: float = -math.inf, high: float = math.inf) -> _Vector:
    """A finite copy of `values` within [low, high]. Only rounding is clipped; more is an error."""
    x = _vector(name, values)
    slack = _ROUNDING * max(abs(low), abs(high))
    good = np.isfinite(x) & (x >= low - slack) & (x <= high + slack)
    if not good.all():
        index = good.argmin()
        raise ValueError(f"{name} must be finite and in [{low}, {high}], but is {x[index]} at {index}")
    return np.clip(x, low, high)


def _distribution(name: str, weights: ArrayLike, size: int | None = None) -> _Vector:
    x = _bounded(name, weights)
    if size is not None and x.size != size:
        raise ValueError(f"{name} has {x.size} weights for {size} values")
    if x.min() < 0:
        raise ValueError(f"{name} must not be negative, but is {x.min()} at {x.argmin()}")
    if x.max() == 0:
        raise ValueError(f"{name} is 0 everywhere")
    x /= x.max()  # so that the sum cannot overflow
    return x / x.sum()
