"""Kernel density estimates. Coverage needs draws, which scikit-learn gives for few of its kernels."""

import math

import numpy as np
from scipy.spatial.distance import cdist

# Each kernel's profile k(r), and the radius beyond which it is negligible.
KERNELS = {
    "Gaussian": (lambda r: np.exp(-r * r / 2), 12.0),
    "exponential": (lambda r: np.exp(-r), 50.0),
    "Epanechnikov": (lambda r: np.maximum(1 - r * r, 0), 1.0),
    "triangular": (lambda r: np.maximum(1 - r, 0), 1.0),
}


class KernelDensity:
    """The bandwidth maximises the leave-one-out likelihood."""

    def __init__(self, rows: np.ndarray, kernel: str) -> None:
        self._rows, (self._profile, reach) = rows, KERNELS[kernel]
        n_rows, dim = rows.shape
        self._radii, step = np.linspace(0, reach, 20_001, retstep=True)
        shells = self._profile(self._radii) * self._radii ** (dim - 1)
        self._shell_shares = shells / shells.sum()
        self._volume = shells.sum() * step * 2 * math.pi ** (dim / 2) / math.gamma(dim / 2)
        distances = cdist(rows, rows)[~np.eye(n_rows, dtype=bool)].reshape(n_rows, -1)
        # Rows beyond the nearest 200 add next to nothing at any width that could win.
        nearest = np.sort(distances, axis=1)[:, :200]
        widths = np.median(nearest[:, 0]) * np.geomspace(0.1, 20, 60)
        self.bandwidth = max(widths, key=lambda width: self._log_sum(nearest, width).mean())

    def _log_sum(self, distances: np.ndarray, width: float) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._profile(distances / width).sum(axis=1) / width ** self._rows.shape[1])

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        chunks = np.array_split(x, -(-len(x) // 100))
        sums = [self._log_sum(cdist(chunk, self._rows), self.bandwidth) for chunk in chunks]
        return np.concatenate(sums) - math.log(len(self._rows) * self._volume)

    def rvs(self, size: int, rng: np.random.Generator) -> np.ndarray:
        directions = rng.normal(size=(size, self._rows.shape[1]))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        radii = rng.choice(self._radii, (size, 1), p=self._shell_shares)
        return rng.choice(self._rows, size) + self.bandwidth * radii * directions
