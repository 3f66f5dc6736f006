"""JAX and PyTorch on a GPU: whole batches in float32, with the data already on the device.

A network is a list of (weights[in, out], bias[out]). Each `scorers`, `samplers` and `trainers` gives variants
of one workload, as functions without arguments that wait for their result; the fastest one counts.
"""

import functools
import itertools
import math
import os

import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave memory for the others


def random_network(widths, rng):
    return [
        (np.float32(rng.normal(size=(i, o)) * (2 / i) ** 0.5), np.float32(rng.normal(size=o) / 10))
        for i, o in itertools.pairwise(widths)
    ]


class Jax:
    name = "JAX"

    def __init__(self):
        import jax

        jax.config.update("jax_default_matmul_precision", "float32")  # not TF32, which has 10 bits
        self.jax, self.jnp, self.has_gpu = jax, jax.numpy, jax.default_backend() == "gpu"
        self._train = jax.jit(self._adam, static_argnums=(3, 4))
        self._compiled_output = jax.jit(self._by_products)

    def to_host(self, result):
        return np.asarray(result)

    def _ready(self, function, *arguments):
        compiled, arguments = self.jax.jit(function), self.jax.device_put(arguments)
        return lambda: self.jax.block_until_ready(compiled(*arguments))

    def _by_products(self, network, x):
        for weights, bias in network[:-1]:
            x = self.jnp.maximum(x @ weights + bias, 0)
        return (x @ network[-1][0] + network[-1][1])[:, 0]

    def _by_units(self, network, x):
        """Elementwise operations alone, which XLA fuses into one kernel. For small networks."""
        units = list(x.T)
        for depth, (weights, bias) in enumerate(network, 1):
            sums = [
                sum((w * h for w, h in zip(column, units, strict=True)), b)
                for column, b in zip(weights.T, bias, strict=True)
            ]
            units = sums if depth == len(network) else [self.jnp.maximum(total, 0) for total in sums]
        return units[0]

    def _densities(self, networks, alpha):
        def density(output, x):
            return alpha * sum(output(network, x) for network in networks) - 0.5 * (x * x).sum(1)

        is_small = sum(weights.size for weights, _ in networks[0]) < 200
        return [functools.partial(density, form) for form in (self._by_products, self._by_units)[: 1 + is_small]]

    def scorers(self, networks, alpha, x):
        return [self._ready(density, np.float32(x)) for density in self._densities(networks, alpha)]

    def samplers(self, networks, alpha, start, n_steps, scale):
        jnp, random = self.jnp, self.jax.random

        def run(density, x, key):
            def step(state, key):
                (x, level), (a, b) = state, random.split(key)
                proposal = x + scale * random.normal(a, x.shape)
                proposed = density(proposal)
                accept = jnp.log(random.uniform(b, level.shape)) < proposed - level
                return (jnp.where(accept[:, None], proposal, x), jnp.where(accept, proposed, level)), None

            return self.jax.lax.scan(step, (x, density(x)), random.split(key, n_steps))[0][0]

        forms = self._densities(networks, alpha)
        return [self._ready(functools.partial(run, form), np.float32(start), random.key(0)) for form in forms]

    def _adam(self, network, positives, negatives, batch, n_steps, rate):
        jax, jnp, each = self.jax, self.jnp, self.jax.tree.map
        signs = np.repeat(np.float32([-1, 1]), batch)

        def loss(network, x):
            return jax.nn.softplus(signs * self._by_products(network, x)).mean()

        def step(state, t):
            (network, mean, square), keys = state, jax.random.split(jax.random.fold_in(jax.random.key(0), t))
            picks = [
                rows[jax.random.randint(key, (batch,), 0, len(rows))]
                for rows, key in zip((positives, negatives), keys, strict=True)
            ]
            gradient = jax.grad(loss)(network, jnp.concatenate(picks))
            mean = each(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
            square = each(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)
            stride, correction = rate / (1 - 0.9**t), 1 / (1 - 0.999**t)
            network = each(lambda w, m, v: w - stride * m / (jnp.sqrt(v * correction) + 1e-8), network, mean, square)
            return (network, mean, square), None

        zeros = each(jnp.zeros_like, network)
        return jax.lax.scan(step, (network, zeros, zeros), jnp.arange(1, n_steps + 1))[0][0]

    def trainers(self, network, positives, negatives, batch, n_steps, rate):
        placed = self.jax.device_put((network, np.float32(positives), np.float32(negatives)))
        return [lambda: self.jax.block_until_ready(self._train(*placed, batch, n_steps, rate))]

    def place(self, rows):
        return self.jax.device_put(np.float32(rows))

    def normals(self, shape, seed):
        return self.jax.random.normal(self.jax.random.key(seed), shape)

    def resample(self, rows, log_weights, seed):
        key, shares = self.jax.random.key(seed), self.jax.nn.softmax(log_weights)
        return rows[self.jax.random.choice(key, len(rows), (len(rows),), p=shares)]

    def train(self, *arguments):
        return self._train(*arguments)

    def output(self, network, x):
        return self._compiled_output(network, x)


class Torch:
    name = "PyTorch"

    def __init__(self):
        import torch

        self.torch, self.has_gpu = torch, torch.cuda.is_available()
        self.device = "cuda" if self.has_gpu else "cpu"

    def to_host(self, result):
        return result.cpu().numpy()

    def place(self, rows):
        return self.torch.tensor(np.float32(rows), device=self.device)

    def _placed(self, network):
        return [[self.place(part) for part in layer] for layer in network]

    def _waiting(self, function):
        def run():
            result = function()
            if self.has_gpu:
                self.torch.cuda.synchronize()
            return result

        return [run]

    def output(self, network, x):
        for weights, bias in network[:-1]:
            x = self.torch.addmm(bias, x, weights).relu_()
        return self.torch.addmm(network[-1][1], x, network[-1][0])[:, 0]

    def _density(self, networks, alpha):
        placed = [self._placed(network) for network in networks]
        return lambda x: alpha * sum(self.output(network, x) for network in placed) - 0.5 * (x * x).sum(1)

    def scorers(self, networks, alpha, x):
        return self._waiting(functools.partial(self._density(networks, alpha), self.place(x)))

    def samplers(self, networks, alpha, start, n_steps, scale):
        torch, density, first = self.torch, self._density(networks, alpha), self.place(start)

        def run():
            x, level = first, density(first)
            for _ in range(n_steps):
                proposal = torch.add(x, torch.randn_like(x), alpha=scale)
                proposed = density(proposal)
                accept = torch.rand_like(level).log_() < proposed - level
                x, level = torch.where(accept[:, None], proposal, x), torch.where(accept, proposed, level)
            return x

        return self._waiting(run)

    def train(self, network, positives, negatives, batch, n_steps, rate):
        torch, network = self.torch, self._placed(network)
        optimiser = torch.optim.Adam([p.requires_grad_() for layer in network for p in layer], rate, fused=True)
        labels = self.place(np.repeat([1, 0], batch))
        for _ in range(n_steps):
            picks = [rows[torch.randint(len(rows), (batch,), device=self.device)] for rows in (positives, negatives)]
            logits = self.output(network, torch.cat(picks))
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
            optimiser.step()
        return [[part.detach() for part in layer] for layer in network]

    def trainers(self, network, positives, negatives, *settings):
        classes = self.place(positives), self.place(negatives)
        return self._waiting(lambda: self.train(network, *classes, *settings))

    def normals(self, shape, seed):
        self.torch.manual_seed(seed)
        return self.torch.randn(shape, device=self.device)

    def resample(self, rows, log_weights, seed):
        self.torch.manual_seed(seed)
        return rows[self.torch.multinomial(log_weights.softmax(0), len(rows), replacement=True)]


def fit(peer, rows, test, widths, n_rounds, alpha, n_draws, batch, n_steps, rate):
    """Boost a Gaussian with importance-resampled negatives, and return the mean log-density of `test`."""
    rng, centre = np.random.default_rng(0), rows.mean(axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(rows.T)))
    whitener = np.linalg.inv(root).T
    positives, z, networks = peer.place((rows - centre) @ whitener), (test - centre) @ whitener, []

    def tilt(x):
        return sum((alpha * peer.output(network, x) for network in networks), 0 * x[:, 0])

    for round_ in range(n_rounds):
        draws, network = peer.normals((n_draws, len(centre)), 2 * round_), random_network(widths, rng)
        network[-1] = tuple(0 * part for part in network[-1])
        negatives = peer.resample(draws, tilt(draws), 2 * round_ + 1)
        networks.append(peer.train(network, positives, negatives, batch, n_steps, rate))
    on_draws = peer.to_host(tilt(peer.normals((n_draws, len(centre)), 2 * n_rounds)))
    log_z = np.logaddexp.reduce(on_draws, dtype=np.float64) - math.log(n_draws)
    log_base = -0.5 * (z * z).sum(1) - np.log(np.diag(root) * math.sqrt(math.tau)).sum()
    return float(np.mean(log_base + peer.to_host(tilt(peer.place(z)))) - log_z)
