"""The `prange` example. It has its own process, as OpenMP's threads would break later tests that fork."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import fastbode

SCRIPT = """
import runpy, sys
import numpy as np
example = runpy.run_path(sys.argv[1], run_name="__main__")
example["density"].save("prior.npz")
np.savez("found.npz", **{name: example[name] for name in ("draws", "measured", "STATIONS", "NOISE")})
"""


def test_the_sampler_finds_the_posterior(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "prior.py"
    subprocess.run([sys.executable, "-c", SCRIPT, example], cwd=tmp_path, check=True)
    found = np.load(tmp_path / "found.npz")
    grid = np.stack(np.meshgrid(np.linspace(-32, -8, 300), np.linspace(170, 194, 300)), -1).reshape(-1, 2)
    errors = np.linalg.norm(grid[:, None] - found["STATIONS"], axis=2) - found["measured"]
    weights = fastbode.load(tmp_path / "prior.npz").pdf(grid) * np.exp(-0.5 * (errors**2).sum(1) / found["NOISE"] ** 2)
    mean = np.average(grid, axis=0, weights=weights)
    spread = np.sqrt(np.average((grid - mean) ** 2, axis=0, weights=weights))
    assert (np.abs(found["draws"].mean(axis=0) - mean) < 4 * spread / np.sqrt(len(found["draws"]))).all()
    np.testing.assert_allclose(found["draws"].std(axis=0), spread, rtol=0.15)
