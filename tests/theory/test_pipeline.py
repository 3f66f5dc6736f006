"""Real fits on a known density, against edges and KL from quadrature."""

import functools
import math
from typing import NamedTuple

import numpy as np
import pytest
from pytest import approx

from fastbode import MLP, BoostedDensity, Density, Mixture, Network, theory


class Truth:
    """Equal Gaussians of variance 1/2, and a midpoint grid that holds all but a trace of every model here."""

    def __init__(self, means, n_cells):
        self.means = np.array(means, float)
        self.dim = self.means.shape[1]
        axis = (np.arange(n_cells) + 0.5) * 24 / n_cells - 12
        self.grid = np.stack(np.meshgrid(*[axis] * self.dim), -1).reshape(-1, self.dim)
        self.cell = (24 / n_cells) ** self.dim
        self.p = np.exp(-((self.grid[:, None] - self.means) ** 2).sum(-1)).sum(-1)
        self.p /= self.p.sum()
        self.base = Mixture([1], np.zeros((1, self.dim)), [4 * np.eye(self.dim)])

    def rows(self, size, rng):
        return rng.choice(self.means, size) + rng.normal(0, 0.5**0.5, (size, self.dim))

    def masses(self, density):
        return density.pdf(self.grid) * self.cell

    def kl(self, density):
        return theory.kl(self.p, self.masses(density))


LINE, PLANE = Truth([[-2], [2]], 2400), Truth([[-2, -1], [2, -1], [0, 2]], 200)
OFF_CENTRE = Mixture([1], [[3, 3]], [4 * np.eye(2)])  # so poor that edges stay large


def learner(bound, **changes):
    return MLP((12, 12), bound=bound, **{"n_steps": 400, "learning_rate": 0.01} | changes)


def fit(truth=LINE, n_rounds=3, n_rows=8000, sample_weight=None, **changes):
    settings = {
        "base": truth.base, "learner": learner(1.0), "step_size": "adabode", "n_draws": n_rows // 2,
        "ceiling": None, "resolution": None, "validation_fraction": 0.5, "n_jobs": 1, "random_state": 0,
    }  # fmt: skip
    rows = truth.rows(n_rows, np.random.default_rng(1))
    return BoostedDensity(n_rounds, **settings | changes).fit(rows, sample_weight=sample_weight)


CASES = {
    "adabode": (LINE, {"learner": learner(2.0)}),
    "adabode in 2-D": (PLANE, {"learner": learner(2.0), "n_rounds": 4}),
    "clamped": (PLANE, {"learner": learner(0.3), "base": OFF_CENTRE}),
    "fixed": (LINE, {"step_size": 0.5, "sampler": "importance"}),
    "fixed by Metropolis": (PLANE, {"step_size": 0.5, "sampler": "metropolis"}),
    "scheduled": (LINE, {"step_size": lambda t: 1 / (2 * t)}),
    "searched": (PLANE, {"step_size": "search", "learner": learner(4.0), "n_rounds": 8}),
    "searched under a ceiling": (LINE, {"step_size": "search", "learner": learner(4.0), "ceiling": 0.5}),
}
UNCAPPED = [case for case in CASES if "ceiling" not in case]


class TrueRound(NamedTuple):
    reported: dict
    c: np.ndarray
    q: np.ndarray  # the model before the round
    mu: float
    nu: float
    decrease: float


def true_rounds(truth, model):
    density, history = model.density_, model.history_
    rounds = []
    for count, row in enumerate(np.flatnonzero(history["kept"])):
        before, after = density.truncate(count), density.truncate(count + 1)
        c, q = density.networks[count](truth.grid), truth.masses(before)
        edges = theory.edges(c, c, density.networks[count].bound, truth.p, q)
        reported = {name: column[row] for name, column in history.items()}
        rounds.append(TrueRound(reported, c, q / q.sum(), *edges, truth.kl(before) - truth.kl(after)))
    assert rounds
    return rounds


@functools.cache
def fitted(case):
    truth, changes = CASES[case]
    model = fit(truth, **changes)
    return truth, model, true_rounds(truth, model)


@pytest.mark.parametrize("case", UNCAPPED)
def test_every_round_is_the_exact_update_and_meets_the_sharp_bound(case):
    truth, model, rounds = fitted(case)
    for r, alpha in zip(rounds, model.density_.alphas, strict=True):
        assert alpha == r.reported["alpha"]
        assert r.decrease == approx(alpha * truth.p @ r.c - theory.tilt(r.q, r.c, alpha)[1], abs=1e-5)
        assert r.decrease >= theory.one_step_bound(alpha, r.mu, r.nu, r.reported["c_star"]) - 1e-5
    assert sum(r.decrease for r in rounds) > 0.25 * truth.kl(model.density_.truncate(0))


@pytest.mark.parametrize(
    ("case", "regime"), [("adabode", "regular"), ("adabode in 2-D", "regular"), ("clamped", "clamped")]
)
def test_adabode_takes_the_papers_step_and_keeps_its_promise(case, regime):
    for r in fitted(case)[2]:
        mu, nu, c_star = (r.reported[name] for name in ("mu", "nu", "c_star"))
        assert r.reported["regime"] == regime
        assert r.reported["alpha"] == approx(min(1, math.atanh(nu) / c_star))
        assert r.reported["promised_gain"] == theory.estimated_decrease(mu, nu, c_star)
        assert r.decrease >= r.reported["promised_gain"] > 0


@pytest.mark.parametrize("case", ["adabode", "adabode in 2-D", "clamped"])
def test_trained_classifiers_meet_theorems_15_and_17_at_the_exact_step(case):
    truth, _, rounds = fitted(case)
    for r in rounds:
        c_star = r.reported["c_star"]
        tilted = theory.tilt(r.q, r.c, theory.step_size(r.nu, c_star))[0]
        decrease = theory.kl(truth.p, r.q) - theory.kl(truth.p, tilted)
        assert decrease >= theory.guaranteed_decrease(r.mu, r.nu, c_star) > 0


def test_a_whole_run_meets_theorems_18_and_19():
    truth, model, rounds = fitted("clamped")  # its estimated step is the exact one, 1
    kls = [truth.kl(model.density_.truncate(count)) for count in range(len(rounds) + 1)]
    gammas = min(r.mu for r in rounds), min(r.nu for r in rounds)
    assert gammas[1] > math.tanh(0.3)
    assert theory.rounds_needed(kls[0] - kls[-1], *gammas, 0.3) >= len(rounds)
    dominance = max(kl / 0.3 - r.mu for kl, r in zip(kls, rounds, strict=False))
    assert kls[-1] <= (1 - theory.contraction_rate(*gammas, 0.3, dominance)) ** len(rounds) * kls[0]


def test_adabode_stops_when_the_edge_is_gone():
    model = fit(base=Mixture([1, 1], LINE.means, [[[0.5]]] * 2), n_rounds=30, n_rows=400)
    history = model.history_
    assert history["kept"].tolist() == [True] * len(model.density_.networks) + [False]
    assert min(history["mu"][-1], history["nu"][-1]) <= 0
    assert history["alpha"][-1] == 0 and np.isnan(history["promised_gain"][-1])


@pytest.mark.parametrize(("case", "alphas"), [("fixed", [0.5] * 3), ("scheduled", [1 / 2, 1 / 4, 1 / 6])])
def test_given_steps_are_taken_and_promise_nothing(case, alphas):
    model = fitted(case)[1]
    assert model.density_.alphas.tolist() == alphas
    assert np.isnan(model.history_["promised_gain"]).all()


def test_search_finds_the_best_step_and_rejects_rounds_within_the_noise():
    truth, model, rounds = fitted("searched")
    for r in rounds:
        gains = [a * truth.p @ r.c - theory.tilt(r.q, r.c, a)[1] for a in np.linspace(0, 1.5, 31)]
        assert r.decrease > max(gains) - 0.005
    history = model.history_
    assert (history["kept"] == (history["gain"] > 1.5 * history["gain_error"])).all()
    assert not history["kept"].all()
    rejected = np.flatnonzero(~history["kept"])
    assert (history["log_z"][rejected] == history["log_z"][rejected - 1]).all()


@pytest.mark.parametrize("case", CASES)
def test_history_estimates_the_true_quantities(case):
    truth, model, rounds = fitted(case)
    history, density = model.history_, model.density_
    assert history["round"].tolist() == list(range(1, model.n_rounds + 1))
    assert (history["features"] == "raw").all() and (history["c_star"] == model.learner.bound).all()
    tilt, base = 0.0, truth.masses(Density(density.base, [], []))
    for r in rounds:
        reported = r.reported
        # Each mean is of about 4,000 values in [-1, 1], so 0.05 is over three standard errors.
        assert (reported["mu"], reported["nu"]) == approx((r.mu, r.nu), abs=0.05)
        assert reported["accuracy"] == approx((truth.p @ (r.c > 0) + r.q @ (r.c <= 0)) / 2, abs=0.025)
        assert reported["gain"] == approx(r.decrease, abs=4 * reported["gain_error"])
        tilt = tilt + reported["alpha"] * r.c
        log_z = math.log(base @ np.exp(np.minimum(tilt, density.ceiling or math.inf)))
        assert reported["log_z"] == approx(log_z, abs=4 * reported["log_z_error"])
        assert reported["log_z_error"] < 0.01


@pytest.mark.parametrize("case", ["adabode", "fixed"])
def test_gain_error_is_the_standard_error_of_both_samples(case):
    truth, model, rounds = fitted(case)
    for r in rounds:
        step = r.reported["alpha"] * r.c
        ratio = np.exp(step) / (r.q @ np.exp(step))
        weight = r.q / truth.masses(model.density_.truncate(0)) if case == "fixed" else 1
        variance = truth.p @ (step - truth.p @ step) ** 2 + r.q @ (weight * (ratio - 1) ** 2)
        assert r.reported["gain_error"] == approx(math.sqrt(variance / 4000), rel=0.1)


def test_ess_is_that_of_the_rounds_draws():
    truth, model, rounds = fitted("fixed")
    base = truth.masses(model.density_.truncate(0))
    assert model.history_["ess"] == approx([4000 / (r.q**2 / base).sum() for r in rounds], rel=0.03)
    assert fitted("adabode")[1].history_["ess"] == approx(4000)
    assert np.isnan(fitted("fixed by Metropolis")[1].history_["ess"]).all()


def test_edges_do_not_come_from_the_training_rows():
    """Counterexample I: with P = Q, a classifier that memorises its rows has large edges on them alone."""
    rows, base = np.random.default_rng(0).normal(size=(200, 8)), Mixture([1], [np.zeros(8)], [np.eye(8)])
    model = BoostedDensity(
        1, base=base, learner=MLP((32, 32), learning_rate=0.01), step_size=0.01, n_draws=200, n_jobs=1,
        random_state=0,
    ).fit(rows[:100], X_val=rows[100:])  # fmt: skip
    network, history = model.density_.networks[0], model.history_
    assert network(rows[:100]).mean() / 4 > 0.8
    assert history["mu"][0] == approx(network(rows[100:]).mean() / 4)
    assert abs(history["mu"][0] + history["nu"][0]) < 0.4


AMPLE = {"truth": PLANE, "n_rounds": 2, "n_rows": 50_000, "learner": learner(0.5), "base": OFF_CENTRE}


def test_theorem_23_holds_where_its_assumptions_are_met():
    model = fit(**AMPLE)
    assert model.history_["assumptions_met"].tolist() == [True, True]
    for r in true_rounds(PLANE, model):
        kappa = math.tanh(0.5) * (1 - math.tanh(0.5)) / 2
        assert (r.mu, r.nu) == approx((r.reported["mu"], r.reported["nu"]), rel=kappa)
        assert r.decrease >= r.reported["promised_gain"] > 0


@pytest.mark.parametrize(
    ("changes", "met"),
    [
        ({"sampler": "metropolis"}, [False, False]),
        ({"sampler": "importance", "n_draws": 50_000}, [True, False]),  # only the base's draws are unweighted
        ({"learner": learner(0.5, early_stop="best")}, [False, False]),
        ({"ceiling": 0.4}, [False, False]),
        ({"step_size": 0.3}, [False, False]),
        ({"sample_weight": np.linspace(0.9, 1, 50_000)}, [False, False]),
    ],
)
def test_ample_samples_do_not_make_up_for_another_assumption(changes, met):
    history = fit(**AMPLE | changes).history_
    assert history["enough_samples"].all()
    assert history["assumptions_met"].tolist() == met


def test_an_unbounded_learner_never_meets_the_assumptions():
    rows = np.random.default_rng(0).normal(1.5, 1, (60_000, 1))
    model = BoostedDensity(
        1, base=Mixture([1], [[-1.5]], [[[1]]]), step_size="adabode", n_draws=50_000, ceiling=None,
        learner=MLP((4,), activation="tanh", bound=None, n_steps=100), n_jobs=1, random_state=0,
    ).fit(rows[:10_000], X_val=rows[10_000:])  # fmt: skip
    history, network = model.history_, model.density_.networks[0]
    assert np.abs(network(rows[10_000:])).max() <= history["c_star"][0]
    assert history["c_star"][0] <= np.abs(network(LINE.grid)).max()
    assert history["enough_samples"][0] and history["promised_gain"][0] > 0
    assert not history["assumptions_met"][0]


@pytest.mark.parametrize("scarce", [{"n_draws": 200}, {"validation_fraction": 0.004}])
def test_either_side_can_be_too_small(scarce):
    history = fit(**AMPLE | scarce).history_
    assert not history["enough_samples"].any() and not history["assumptions_met"].any()


def certifiable(name):
    if name == "overfitted":  # the base is the truth, so every tilt loses
        return fit(base=Mixture([1, 1], LINE.means, [[[0.5]]] * 2), n_rows=100, step_size=0.2).density_
    return fitted(name)[1].density_


@pytest.mark.parametrize(("name", "delta"), [("searched under a ceiling", 0.05), ("overfitted", 0.5)])
def test_certify_misses_no_more_often_than_delta(name, delta):
    density, rng = certifiable(name), np.random.default_rng(2)
    base = Density(density.base, [], [])
    gain = LINE.kl(base) - LINE.kl(density)
    samples = [LINE.rows(10_000, rng) for _ in range(200)]
    bounds = np.array([density.certify(rows, delta, rng) for rows in samples])
    assert np.mean(bounds > gain) <= delta
    assert np.median(bounds) > gain - 0.06
    assert (gain < 0) == (name == "overfitted")


def test_certify_refuses_an_unbounded_network_even_under_a_ceiling():
    density = Density(LINE.base, [Network([([[0.1]], [0])])], [1.0], ceiling=1.0, random_state=0)
    with pytest.raises(ValueError, match="bound=None"):
        density.certify(LINE.rows(100, np.random.default_rng(0)))
