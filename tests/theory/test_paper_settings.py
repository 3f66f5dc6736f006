"""The paper's training procedure can be set exactly, and learns its ring."""

import numpy as np
import pytest
from pytest import approx

from benchmarks.paper import problems
from benchmarks.paper.__main__ import main
from benchmarks.paper.kde import KERNELS, KernelDensity
from benchmarks.paper.measure import coverage
from benchmarks.paper.studies import Paper
from fastbode import MLP, Density, theory
from fastbode._classifier.features import fit_input_map
from fastbode._classifier.learner import Classes, train_network
from fastbode._core.devices import open_device
from fastbode._joint import boosting


def train(learner, training, held_out):
    input_map = fit_input_map("raw", np.concatenate(training))
    return train_network(learner, input_map, open_device(), training, held_out, np.random.default_rng(0))


def adam_logits(z, n_steps, rate=1e-3, beta1=0.9, beta2=0.999):
    """Plain Adam on a linear classifier, for a positive at z[0] and a negative at z[1]."""
    inputs, (weights, mean, square) = np.column_stack([z, [1, 1]]), np.zeros((3, 2))
    for step in range(1, n_steps + 1):
        gradient = (1 / (1 + np.exp(-inputs @ weights)) - [1, 0]) @ inputs / 2
        mean, square = beta1 * mean + (1 - beta1) * gradient, beta2 * square + (1 - beta2) * gradient**2
        weights = weights - rate * mean / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + 1e-8)
    return inputs @ weights


def test_the_default_optimiser_is_the_papers_adam():
    # With one row in each class, every batch is the same and the whole run can be followed.
    rows, frame = np.array([[3.0], [0.5]]), np.linspace(-1, 1, 9)[:, None]
    input_map, classes = fit_input_map("raw", frame), Classes(rows[:1], rows[1:])
    learner = MLP((), bound=None, n_steps=2000, batch_size=50)
    network = train_network(learner, input_map, open_device(), classes, classes, np.random.default_rng(0))
    _, centre, inverse_scale = input_map.columns[0]
    z = (rows - centre) * inverse_scale
    assert network(rows) == approx(adam_logits(z, 2000), abs=1e-4)
    for other in ({"rate": 1.1e-3}, {"beta1": 0.8}, {"beta2": 0.99}):
        assert network(rows) != approx(adam_logits(z, 2000, **other), abs=1e-4)


def test_rows_and_draws_are_split_75_to_25(monkeypatch):
    seen = []

    def spy(learner, input_map, device, training, held_out, *rest):
        seen.extend(zip(training, held_out, strict=True))
        return train_network(learner, input_map, device, training, held_out, *rest)

    monkeypatch.setattr(boosting, "train_network", spy)
    rows = problems.ring(0).train
    Paper(n_rounds=2, epochs=2).estimator(*rows.shape).set_params(n_jobs=1, random_state=0).fit(rows)
    assert [(len(training), len(held_out)) for training, held_out in seen] == [(750, 250)] * 4
    assert np.array_equal(np.sort(np.concatenate(seen[0]), axis=0), np.sort(rows, axis=0))


@pytest.mark.parametrize("threshold", [0.03, 0.2])
def test_training_stops_at_the_first_check_past_the_relative_gap(threshold):
    rows = np.random.default_rng(0).normal(size=(4, 200, 4))
    training, held_out = Classes(rows[0] + 0.3, rows[1]), Classes(rows[2] + 0.3, rows[3])

    def loss(network, classes):
        return np.logaddexp(0, [-network(classes.positives), network(classes.negatives)]).mean()

    for n_steps in range(100, 5000, 100):
        expected = train(MLP((10, 10), bound=None, n_steps=n_steps), training, held_out)
        if 1 - loss(expected, training) / loss(expected, held_out) > threshold:
            break
    assert 100 < n_steps < 4900
    stopped = train(MLP((10, 10), bound=None, n_steps=5000, early_stop=threshold), training, held_out)
    assert stopped(rows[3]) == approx(expected(rows[3]), abs=1e-3)


def grid(reach, n_cells):
    axis = (np.arange(n_cells) + 0.5) * 2 * reach / n_cells - reach
    return np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2), (2 * reach / n_cells) ** 2


def test_the_rings_true_kl_falls_to_under_a_tenth():
    problem, (points, cell) = problems.ring(0), grid(16, 200)
    estimator = Paper().estimator(*problem.train.shape).set_params(n_jobs=1, random_state=0)
    assert estimator.learner.n_steps == 3000 * 750 // 50
    density = estimator.fit(problem.train).density_
    p, q = Density(problems.RING, [], []).pdf(points), density.pdf(points)
    assert q.sum() * cell == approx(1, abs=0.02)
    assert theory.kl(p, q) < theory.kl(p, density.truncate(0).pdf(points)) / 10
    assert not estimator.history_["assumptions_met"].any()


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kde_is_normalised_and_covers_95_percent_of_itself(kernel):
    rng, (points, cell) = np.random.default_rng(0), grid(12, 150)
    model = KernelDensity(rng.normal(size=(60, 2)), kernel)
    scores = model.logpdf(points)
    masses = np.exp(scores) * cell
    assert masses.sum() == approx(1, abs=0.005)
    assert coverage(model, rng.choice(scores, 10_000, p=masses / masses.sum()), rng) == approx(0.95, abs=0.015)


@pytest.mark.parametrize(("name", "cause"), [("absent.npz", "No such file"), ("other.npz", "array 'test'")])
def test_a_bad_adagan_file_is_refused_before_any_fit(name, cause, tmp_path, monkeypatch, capsys):
    np.savez(tmp_path / "other.npz", train=np.zeros((1, 9, 2)))
    monkeypatch.setattr("sys.argv", ["paper", "--quick", "--adagan", str(tmp_path / name)])
    with pytest.raises(SystemExit):
        main()
    assert cause in capsys.readouterr().err
