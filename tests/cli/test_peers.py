import numpy as np
import pytest
from scipy.stats import gaussian_kde, multivariate_normal

from benchmarks import exact_kde
from fastbode._cli.peers import fit_kde, fit_mixture


def test_the_kernel_sum_is_exact_far_from_the_rows_too():
    rows = np.random.default_rng(0).normal(size=(3000, 1))
    points = np.linspace(-30, 30, 201)[:, None]
    expected = gaussian_kde(rows.T, 0.2).logpdf(points.T)
    np.testing.assert_allclose(exact_kde._kde_logpdf(points, rows, 0.2 * rows.std(ddof=1)), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "fit", [exact_kde.fit_kde, lambda rows: fit_kde(rows).logpdf, lambda rows: fit_mixture(rows).logpdf]
)
def test_a_peer_comes_close_to_the_truth_in_the_rows_units(fit):
    truth = multivariate_normal([1e4, 0], [[400, 59], [59, 9]], seed=0)
    logpdf, test = fit(truth.rvs(1500)), truth.rvs(2000)
    assert -0.01 < np.mean(truth.logpdf(test) - logpdf(test)) < 0.06


@pytest.mark.parametrize("fit", [fit_kde, fit_mixture])
def test_a_peer_draws_in_the_rows_units(fit):
    rows = np.random.default_rng(0).normal([1e4, 0], [20, 3], (500, 2))
    draws = fit(rows).rvs(4000, 0)
    np.testing.assert_allclose([draws.mean(0), draws.std(0)], [rows.mean(0), rows.std(0)], rtol=0.15, atol=0.3)
