"""A Gaussian mixture tilted by exp(w . x) is another.

Each mean m moves by S w, and its weight gains a factor exp(w . m + w S w / 2).
"""

import numpy as np
from scipy import integrate, special, stats

from fastbode import Density, Mixture, Network


class Gaussians:
    def __init__(self, log_weights, means, covariances):
        self.log_weights = np.asarray(log_weights) - special.logsumexp(log_weights)
        self.means, self.covariances = np.array(means, float), np.array(covariances, float)

    def _terms(self, x):
        pairs = zip(self.means, self.covariances, strict=True)
        return np.stack([stats.multivariate_normal(*pair).logpdf(x) for pair in pairs], -1) + self.log_weights

    def logpdf(self, x):
        return special.logsumexp(self._terms(x), axis=-1)

    def marginal(self, columns):
        return Gaussians(self.log_weights, self.means[:, columns], self.covariances[:, columns][:, :, columns])

    def conditional(self, given):
        fixed, values = list(given), np.array(list(given.values()))
        free = [column for column in range(self.means.shape[1]) if column not in given]
        cross, seen = self.covariances[:, free][:, :, fixed], self.marginal(fixed)
        slopes = cross @ np.linalg.inv(seen.covariances)
        return Gaussians(
            seen._terms(values),
            self.means[:, free] + np.einsum("kij,kj->ki", slopes, values - seen.means),
            self.marginal(free).covariances - slopes @ cross.transpose(0, 2, 1),
        )

    def between(self, column, low, high):
        normal = stats.norm(self.means[:, column], np.sqrt(self.covariances[:, column, column]))
        masses = np.where(low > normal.mean(), normal.sf(low) - normal.sf(high), normal.cdf(high) - normal.cdf(low))
        return np.exp(self.log_weights) @ masses

    def rectangle(self, first, second):
        """The probability that columns 0 and 1 lie in these intervals, of which the first is finite."""
        across = self.marginal([0])

        def strip(x):
            return np.exp(across.logpdf(x)) * self.conditional({0: x}).between(0, *second)

        return integrate.quad(strip, *first, epsabs=0, epsrel=1e-5)[0]

    def tilted(self, slope, **options):
        """The density as fastbode builds it, its closed form, and the true log Z."""
        slope, weights = np.array(slope, float), np.exp(self.log_weights)
        network = Network([(2 * slope[:, None], [0.0])])
        density = Density(Mixture(weights, self.means, self.covariances), [network], [0.5], **options)
        shifts = self.covariances @ slope
        log_weights = self.log_weights + (self.means + shifts / 2) @ slope
        truth = Gaussians(log_weights, self.means + shifts, self.covariances)
        return density, truth, special.logsumexp(log_weights)
