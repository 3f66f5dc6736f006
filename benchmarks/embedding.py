"""The cost of one point by each route, on one core: python -m benchmarks.embedding [--quick]"""

import argparse
import ctypes
import shutil
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import numba
import numpy as np
from scipy import integrate

from fastbode import BoostedDensity, Density, Mixture, Network, embed

C_FLAGS = ("-O2", "-O3 -march=native")
_C_LOOP = """
void gradients(size_t n, const double *x, double *out) {
    for (size_t i = 0; i < n; i++) out[i] = model_grad_logpdf(x + i * DIM, out + n);
}
"""

Route = tuple[Callable[[], Any], int]  # a call, and how many points it handles


@numba.njit
def _values(packed: Any, x: Any, out: Any) -> None:
    for i in range(len(x)):
        out[i] = embed.logpdf(packed, x[i])


@numba.njit
def _gradients(packed: Any, x: Any, out: Any) -> None:
    gradient = out[len(x) :]
    for i in range(len(x)):
        out[i] = embed.grad_logpdf(packed, x[i], gradient)


def small_model() -> Density:
    """A Gaussian in 2 columns, tilted by five 2-5-5-1 networks."""
    rng, shapes = np.random.default_rng(0), ((2, 5), (5, 5), (5, 1))
    layers = [[(rng.normal(0, 0.4, shape), rng.normal(0, 0.4, shape[1])) for shape in shapes] for _ in range(5)]
    networks = [Network(each, bound=2.0) for each in layers]
    return Density(Mixture([1], [[0, 0]], [np.eye(2)]), networks, [0.5] * 5, ceiling=1.0, random_state=0)


def default_fit() -> Density:
    with (files("fastbode.data") / "quakes.csv").open() as file:
        quakes = np.genfromtxt(file, delimiter=",", names=True)
    return BoostedDensity(random_state=0).fit(quakes[["lat", "long", "depth", "mag"]]).density_


def _c_routes(density: Density, x: Any, out: Any, folder: Path, flags: str) -> dict[str, Route]:
    source = Path(tempfile.mkdtemp(dir=folder)) / "model.c"
    source.write_text(embed.to_c(density, "model") + _C_LOOP)
    subprocess.run(["cc", *flags.split(), "-shared", "-fPIC", source, "-o", f"{source}.so", "-lm"], check=True)
    library = ctypes.CDLL(f"{source}.so")
    arguments = ctypes.c_size_t(len(x)), x.ctypes, out.ctypes
    return {
        f"C logpdf, {flags}": (lambda: library.model_logpdf_batch(*arguments), len(x)),
        f"C grad_logpdf, {flags}": (lambda: library.gradients(*arguments), len(x)),
    }


def measure(density: Density, size: int, repeats: int, folder: Path) -> dict[str, float]:
    """Nanoseconds a point, as the best of several runs."""
    density, packed = density.to(n_jobs=1), embed.pack(density)
    x, out = density.rvs(size, random_state=0), np.empty(size + density.dim)
    scoring: dict[str, Route] = {
        "@njit logpdf": (lambda: _values(packed, x, out), size),
        "@njit grad_logpdf": (lambda: _gradients(packed, x, out), size),
    }
    for flags in C_FLAGS if shutil.which("cc") else ():
        scoring |= _c_routes(density, x, out, folder, flags)
    for name, (call, _) in scoring.items():
        out[:] = np.nan
        call()
        np.testing.assert_allclose(out[:size], density.logpdf(x), rtol=1e-5, atol=1e-4, err_msg=name)

    integrand, draws, few = embed.low_level_callable(density), x.copy(), list(x[:500])

    def quad() -> int:
        options = {"args": tuple(x[0, 1:]), "full_output": 1, "epsabs": 1e-300, "points": np.sort(x[:40, 0])}
        return integrate.quad(integrand, x[:, 0].min(), x[:, 0].max(), **options)[2]["neval"]

    routes = scoring | {
        "scipy.integrate.quad": (quad, quad()),
        "embed.rvs, a draw": (lambda: embed.rvs(packed, 0, draws), size),
        "embed.metropolis, a step": (lambda: embed.metropolis(packed, draws[0], size, x.std(axis=0) / 4, 0), size),
        "embed.logpdf from Python": (lambda: [embed.logpdf(packed, point) for point in few], len(few)),
        "Density.logpdf, one point": (lambda: [density.logpdf(point) for point in few], len(few)),
        "Density.logpdf, in a batch": (lambda: density.logpdf(x), size),
    }
    return {
        name: 1e9 * min(timeit.repeat(call, number=1, repeat=repeats)) / count for name, (call, count) in routes.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few points and repeats")
    size, repeats = (2000, 3) if parser.parse_args().quick else (20_000, 9)
    models = {"small": small_model(), "default fit": default_fit()}
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(model, size, repeats, Path(folder)) for model in models.values()]
    for name, model in models.items():
        print(f"{name}: {model!r}")
    print(f"\n{'nanoseconds a point':<36}" + "".join(f"{name:>14}" for name in models))
    for route in results[0]:
        print(f"{route:<36}" + "".join(f"{result[route]:>14,.0f}" for result in results))
    if not shutil.which("cc"):
        print("C was left out: there is no cc.")


if __name__ == "__main__":
    main()
