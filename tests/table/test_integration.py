"""The example of adaptive integration."""

import numpy as np

from examples import integrate


def test_the_integral_is_right_and_its_error_small():
    """Uniform points have a variance of 126 a call, and no product of one-column densities has under 7."""
    rng, size = np.random.default_rng(0), 20_000
    model = integrate.adapt(integrate.two_peaks, 4, rng, n_rounds=3, n_calls=2000)
    value, error = integrate.integrate(integrate.two_peaks, model, size, rng)
    assert abs(value - 1) < 4 * error and error**2 * size < 0.5
