"""PyTorch, BlackJAX and emcee on the workloads of `tuned_jax`. Each gives no variants if it is not installed."""

import importlib.util
import itertools

import numpy as np

from . import tuned_jax


def installed(package):
    return importlib.util.find_spec(package) is not None


def torch_trainers(network, positives, negatives, batch, n_steps):
    if not installed("torch"):
        return []
    import torch

    widths = [len(network[0][0]), *(len(bias) for _, bias in network)]
    layers = [part for pair in itertools.pairwise(widths) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    model, rows = torch.nn.Sequential(*layers[:-1]), torch.as_tensor(np.r_[positives, negatives])
    labels = (torch.arange(2 * batch) < batch).float()
    picks = torch.randint(len(positives), (n_steps, 2 * batch)) + len(positives) * (labels == 0)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)

    def train():
        for pick in picks:
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(model(rows[pick])[:, 0], labels).backward()
            optimiser.step()

    return [train]


def torch_evaluators(networks, points):
    if not installed("torch"):
        return []
    import torch

    stacked = [
        [torch.as_tensor(np.stack([np.atleast_2d(layer[i]).T for layer in layers])) for i in (0, 1)]
        for layers in zip(*networks, strict=True)
    ]

    @torch.inference_mode()
    def evaluate(size):
        parts = []
        for x in torch.as_tensor(points).split(size):
            h = x.T.expand(len(networks), -1, -1)
            for index, (weights, bias) in enumerate(stacked):
                h = torch.baddbmm(bias, weights, h.relu_() if index else h)
            parts.append(tuned_jax.ALPHA * h.sum((0, 1)) - 0.5 * (x * x).sum(1))
        return torch.cat(parts)

    return [lambda size=size: evaluate(size) for size in (256, 1024)]


def blackjax_samplers(log_density, start, n_steps, scale, keep=False):
    """`log_density` takes [feature, point]. With `keep`, a variant returns draws as [chain, draw, column]."""
    if not installed("blackjax"):
        return []
    import blackjax
    import jax

    walk = blackjax.normal_random_walk(lambda x: log_density(x[:, None])[0], scale * np.ones(start.shape[1], "f4"))

    def group(arguments):
        def step(states, key):
            states = jax.vmap(walk.step)(jax.random.split(key, len(states.position)), states)[0]
            return states, states.position if keep else None

        last, draws = jax.lax.scan(step, jax.vmap(walk.init)(arguments[0]), jax.random.split(arguments[1], n_steps))
        return draws.swapaxes(0, 1) if keep else last.position[:, None]

    def chunked(size):
        def run(x, key):
            draws = jax.lax.map(group, (x.reshape(-1, size, x.shape[1]), jax.random.split(key, len(x) // size)))
            return draws.reshape(len(x), -1, x.shape[1])

        return tuned_jax.ready(run, start, jax.random.key(0))

    return [chunked(size) for size in sorted({min(256, len(start)), len(start)})]


def emcee_samplers(log_density, start, n_steps, keep=False):
    """emcee's stretch move, on the compiled JAX density."""
    if not installed("emcee"):
        return []
    import emcee
    import jax

    compiled = jax.jit(lambda x: log_density(x.T))

    def run():
        sampler = emcee.EnsembleSampler(*start.shape, lambda x: np.asarray(compiled(x.astype("f4"))), vectorize=True)
        sampler.random_state = np.random.RandomState(0).get_state()
        sampler.run_mcmc(start.astype(float), n_steps, store=keep, skip_initial_state_check=True)
        return sampler.get_chain().swapaxes(0, 1) if keep else None

    return [run]
