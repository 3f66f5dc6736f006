"""What every device must do, against the float64 reference. `contract(...)` makes the test class for one."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastbode import Density, Mixture, Network
from fastbode._core.devices import open_device
from fastbode._mixture.scoring import log_base
from fastbode_kernels.layout import ACTIVATION_NAMES, FEATURE_NAMES
from fastbode_kernels.seam import DENSITY, LOG_BASE, LOG_DENSITY, TILT, Adam, Moves, NonFiniteError

from .. import reference
from ..models import random_mixture, random_model, random_network


def contract(device_name, *, examples=40, max_rows=300, max_dim=64, max_width=70, many_draws=2_000_000):
    dims = st.integers(1, min(9, max_dim)) | st.integers(1, max_dim)
    row_counts = st.integers(1, max_rows)
    seeds = st.integers(0, 2**63 - 1)
    kinds = st.fixed_dictionaries(
        {
            "hidden": st.lists(st.integers(1, min(13, max_width)) | st.integers(1, max_width), max_size=3),
            "activation": st.sampled_from(ACTIVATION_NAMES),
            "features": st.sampled_from(FEATURE_NAMES),
            "bound": st.sampled_from([None, 0.5, 4.0]),
        }
    )

    @st.composite
    def models(draw, ceilings=(np.inf, 0.4)):
        rng, dim = np.random.default_rng(draw(seeds)), draw(dims)
        networks = [random_network(rng, dim, **kind) for kind in draw(st.lists(kinds, max_size=3))]
        networks += networks[-1:] * draw(st.booleans())  # neighbours with one input map share their features
        ceiling = draw(st.sampled_from(ceilings))
        return random_model(rng, dim, networks, draw(st.integers(1, 5)), ceiling, draw(st.booleans())), rng

    def each(*strategies):
        return lambda test: settings(max_examples=examples)(given(*strategies)(test))

    def evaluate(model, x, part):
        device = open_device(device_name)
        return device.download(device.evaluate(model, device.upload(x), part))

    class Contract:
        @each(models(), row_counts)
        def test_log_density(self, case, n):
            model, rng = case
            x, packed = rng.normal(0, 1.5, (n, model.base.dim)), model.packed._replace(log_z=0.25)
            expected = reference.log_unnormalised(model, x) - 0.25
            assert_allclose(evaluate(packed, x, LOG_BASE), reference.log_base(model.base, x), 1e-6, 1e-5)
            assert_allclose(evaluate(packed, x, TILT), reference.tilt(model, x), 2e-5, 2e-5)
            assert_allclose(evaluate(packed, x, LOG_DENSITY), expected, 2e-5, 2e-5)
            assert_allclose(evaluate(packed, x, DENSITY), np.exp(expected), 2e-4, 1e-300)

        @pytest.mark.parametrize("activation", ACTIVATION_NAMES)
        def test_activations_over_their_whole_range(self, activation):
            network = Network([([[1.0]], [0.0]), ([[1.0]], [0.0])], activation=activation)
            half = np.float32(np.geomspace(1e-6, 1e4, max_rows)).astype(float)
            x = np.r_[-half, 0, half][:, None]
            assert_allclose(evaluate(network._alone, x, TILT), reference.output(network, x), 6e-7, 1e-9)

        @each(models(), row_counts)
        def test_a_score_does_not_depend_on_its_batch(self, case, n):
            model, rng = case
            x, picks = rng.normal(size=(n, model.base.dim)), rng.integers(n, size=rng.integers(1, n + 1))
            assert_array_equal(
                evaluate(model.packed, x[picks], LOG_DENSITY), evaluate(model.packed, x, LOG_DENSITY)[picks]
            )

        @each(seeds, dims, st.integers(2, 6), st.sampled_from([None, np.inf, 1e4]), row_counts)
        def test_rows_near_and_far_side_by_side(self, seed, dim, size, df, n):
            rng, device = np.random.default_rng(seed), open_device(device_name)
            base, weights = random_mixture(rng, dim, size, df), np.ones(n)
            x = rng.normal(size=(n, dim)) * rng.choice([0.01, 1, 5, 15, 1e3, 1e17, 1e30], (n, 1))
            found = log_base(base, device, device.upload(x))
            assert_allclose(found, reference.log_base(base, x), 1e-6, 1e-5)
            assert_array_equal(log_base(base, device, device.upload(x[-1:])), found[-1:])
            x = np.clip(x, -15, 15)
            totals = device.expect(base._packed, device.upload(x), weights).totals
            assert_allclose(totals, reference.moments(base, x, weights)[1], 1e-3, 1e-4 * n)

        def test_far_and_narrow_components_keep_their_accuracy(self):
            base = Mixture([1, 1], [[0.0], [1e7]], [[[1.0]], [[1e-4]]], df=[3, np.inf])
            x, device = np.array([[1e7 + 0.013], [1e7 - 0.02], [1e60], [-0.5]]), open_device(device_name)
            assert_allclose(log_base(base, device, device.upload(x)), reference.log_base(base, x), 1e-6, 1e-5)

        @each(models(), st.integers(1, min(max_rows, 140)))
        def test_gradient_matches_finite_differences(self, case, n):
            (model, rng), device = case, open_device(device_name)
            x = rng.normal(size=(n, model.base.dim))
            found = device.download(device.gradient(model.packed, device.upload(x)))
            inside = np.isfinite(reference.tilt(model, x))
            assert (found[~inside] == 0).all()
            assume(inside.any())
            x, found = x[inside], found[inside]
            for direction in rng.normal(size=(2, *x.shape)):
                low, centre, high = (reference.log_unnormalised(model, x + h * direction) for h in (-2e-6, 0, 2e-6))
                smooth = np.abs(high - 2 * centre + low) < 1e-9  # not across a kink or a bound
                slopes = (found * direction).sum(1)[smooth]
                assert_allclose(slopes, ((high - low) / 4e-6)[smooth], 1e-3, 1e-3)
                assert smooth.mean() > 0.5 or len(x) < 10

        @pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
        def test_the_first_non_finite_row_is_reported(self, bad):
            rng, device = np.random.default_rng(0), open_device(device_name)
            model, x = random_model(rng, 2, [random_network(rng, 2)]).packed, np.zeros((max_rows, 2))
            x[-3:, 1] = bad
            for operation in (
                lambda rows: device.evaluate(model, rows, TILT),
                lambda rows: device.gradient(model, rows),
            ):
                with pytest.raises(NonFiniteError) as caught:
                    operation(device.upload(x))
                assert caught.value.row == max_rows - 3

        @each(seeds, dims, st.integers(1, 6), row_counts)
        def test_em_sums(self, seed, dim, size, n):
            rng, device = np.random.default_rng(seed), open_device(device_name)
            base, x, weights = random_mixture(rng, dim, size), rng.normal(size=(n, dim)), rng.uniform(0, 2, n)
            found = device.expect(base._packed, device.upload(x), weights)
            likelihood, totals, products = reference.moments(base, x, weights)
            for ours, expected in zip(
                (*found[:2], np.tril(found[2])), (likelihood, totals, np.tril(products)), strict=True
            ):
                assert_allclose(ours, expected, 1e-4, 2e-5 * n)

        @each(seeds, dims, kinds, row_counts)
        def test_training(self, seed, dim, kind, batch_size):
            rng, device = np.random.default_rng(seed), open_device(device_name)
            network = random_network(rng, dim, **kind)
            classes = rng.normal(0.5, 1, (37, dim)), rng.normal(0, 1, (61, dim))
            adam, rates = Adam(batch_size, 0.8, 0.95, 0.1, seed, 3), np.array([1e-3, 2e-3, 5e-4])
            state = np.stack([network._weights, 0 * network._weights, 0 * network._weights])
            buffers, shape = [device.upload(rows) for rows in classes], network._alone.ensemble
            device.train(shape, state, *buffers, adam, rates[:1])
            first = reference.train(network, *classes, adam, rates[:1])
            assert_allclose(state[1], first[1], 1e-3, 2e-5 * np.abs(first[1]).max() + 1e-8)
            device.train(shape, state, *buffers, adam._replace(first_step=4), rates[1:])
            expected = reference.train(network, *classes, adam, rates)
            # Adam divides by the gradient's size, so it magnifies the rounding of gradients near zero.
            firm = np.sqrt(first[2]) > 1e-5
            assert_allclose(state[0][firm], expected[0][firm], 0, 3e-5)
            assert_allclose(state[0], expected[0], 0, 2 * rates.sum())
            assert_allclose(state[2], expected[2], 2e-2, 1e-3 * expected[2].max() + 1e-14)

        @each(models(ceilings=(0.4,)), row_counts, seeds)
        def test_rejection_draws(self, case, n, seed):
            (model, _), device = case, open_device(device_name)
            expected = reference.rejection_draws(model, seed, n)
            assume(len(expected))
            found = device.download(device.draw(model.packed, len(expected), seed))
            assert_allclose(found, expected, 1e-3, 1e-4)

        @each(models(), st.integers(1, min(max_rows, 150)), st.sampled_from([0.0, 0.5, 1.0]), st.integers(1, 3), seeds)
        def test_metropolis(self, case, n, jump_probability, thin, seed):
            (model, rng), device = case, open_device(device_name)
            dim, moves = model.base.dim, Moves(5, thin, jump_probability, seed, 7)
            start, factor = rng.uniform(-1, 1, (n, dim)), np.tril(rng.normal(size=(dim, dim))) / dim
            states = device.take(device.upload(start), np.arange(n))
            draws, counts = device.metropolis(model.packed, states, factor, moves)
            expected_draws, expected_counts = reference.metropolis(model, start, factor, moves)
            assert_array_equal(counts, expected_counts)
            assert_allclose(device.download(draws), expected_draws, 1e-3, 1e-4)
            last = reference.metropolis(model, start, factor, moves._replace(thin=5))[0][:, 0]
            assert_allclose(device.download(states), last, 1e-3, 1e-4)

        @pytest.mark.parametrize("df", [np.inf, 4.0])
        def test_draws_and_jumps_are_finer_than_float32(self, df):
            device, model = open_device(device_name), Density(Mixture([1], [[0]], [[[1]]], df), [], [])._packed
            states = device.take(device.upload(np.zeros((1, 1))), np.zeros(many_draws, np.int64))
            jumps = device.metropolis(model, states, np.eye(1), Moves(1, 1, 1.0, 1, 0))[0]
            for draws in map(device.download, (device.draw(model._replace(ceiling=0.0), many_draws, 0), jumps)):
                assert len(np.unique(draws)) >= many_draws - 1
                assert (draws != np.float32(draws)).mean() > 0.99

        def test_take(self):
            device, x, picks = open_device(device_name), np.arange(15.0).reshape(5, 3), np.array([4, 4, 0, 2])
            assert_array_equal(device.download(device.take(device.upload(x), picks)), x[picks])

        def test_join(self):
            device, x = open_device(device_name), np.arange(15.0).reshape(5, 3)
            parts = [device.upload(part) for part in np.split(x, [1, 1, 4])]
            assert_array_equal(device.download(device.join(parts)), x)

    return Contract
