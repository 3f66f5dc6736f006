"""Plain NumPy float64 versions of everything the kernels compute."""

import itertools

import numpy as np
from scipy import special, stats

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(np.minimum(x, 0))),
    "softplus": lambda x: np.logaddexp(0, x),
    "sigmoid": special.expit,
    "tanh": np.tanh,
}
SLOPES = {
    "relu": lambda x: 1.0 * (x > 0),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, 1, 1.6732632423543772 * np.exp(np.minimum(x, 0))),
    "softplus": special.expit,
    "sigmoid": lambda x: special.expit(x) * special.expit(-x),
    "tanh": lambda x: 1 - np.tanh(x) ** 2,
}


def features(input_map, x):
    source, centre, inverse_scale = input_map.columns.T
    z = (np.where(source >= 0, x[:, source.astype(int)], 0) - centre) * inverse_scale
    kind, table = ("raw", "whitened", "fourier", "hats")[input_map.kind], input_map.table.astype(float)
    if kind == "raw":
        return z
    if kind == "hats":
        peaks = np.eye(table.shape[2])
        return np.stack([np.interp(v, t[0], peak) for v, t in zip(z.T, table, strict=True) for peak in peaks], 1)
    both = np.c_[z, z @ table]
    both /= np.sqrt(1 + both**2 / 25)
    if kind == "whitened":
        return both
    angles = both[:, : z.shape[1], None] * 2.0 ** np.arange(6)
    return np.c_[both, np.stack([np.sin(angles), np.cos(angles)], -1).reshape(len(x), -1) / 2]


def layers(widths, flat):
    """Each layer as a matrix [in + 1, out]."""
    shapes = [(n_in + 1, n_out) for n_in, n_out in itertools.pairwise(widths)]
    parts = np.split(np.asarray(flat, float), np.cumsum([a * b for a, b in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _forward(network, flat, x):
    inputs, sums = [], []
    for matrix in layers(network._widths, flat):
        h = ACTIVATIONS[network.activation](sums[-1]) if sums else features(network._map, x)
        inputs.append(np.c_[h, np.ones(len(h))])
        sums.append(inputs[-1] @ matrix)
    output = sums[-1][:, 0]
    return inputs, sums, network.bound * np.tanh(output / network.bound) if network.bound else output


def output(network, x):
    return _forward(network, network._weights, x)[2]


def loss_gradient(network, flat, x, labels):
    inputs, sums, logit = _forward(network, flat, x)
    slope = 1 - (logit / network.bound) ** 2 if network.bound else 1
    delta, parts = ((special.expit(logit) - labels) * slope / len(x))[:, None], []
    for index, matrix in reversed(list(enumerate(layers(network._widths, flat)))):
        parts.insert(0, (inputs[index].T @ delta).ravel())
        if index:
            delta = delta @ matrix[:-1].T * SLOPES[network.activation](sums[index - 1])
    return np.concatenate(parts)


def philox(counter, key):
    a, b, c, d = (np.asarray(word, np.uint64) for word in np.broadcast_arrays(*counter))
    low, high, mask = key % 2**32, key >> 32, np.uint64(2**32 - 1)
    for _ in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b = (second >> np.uint64(32)) ^ b ^ np.uint64(low), second & mask
        c, d = (first >> np.uint64(32)) ^ d ^ np.uint64(high), first & mask
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return np.stack([a, b, c, d], -1)


def train(network, positives, negatives, adam, rates):
    """The weights and both moments after AdamW."""
    weights = network._weights.astype(float)
    mean, square, size = 0 * weights, 0 * weights, adam.batch_size
    for step, rate in enumerate(rates, adam.first_step):
        words = philox((np.arange(size), 0, step, 0), adam.seed).ravel().astype(np.int64)
        x = np.r_[
            positives[words[:size] * len(positives) >> 32], negatives[words[size : 2 * size] * len(negatives) >> 32]
        ]
        gradient = loss_gradient(network, weights, x, np.repeat([1, 0], size))
        mean = adam.beta1 * mean + (1 - adam.beta1) * gradient
        square = adam.beta2 * square + (1 - adam.beta2) * gradient**2
        move = mean / (1 - adam.beta1 ** (step + 1)) / (np.sqrt(square / (1 - adam.beta2 ** (step + 1))) + 1e-8)
        weights = weights * (1 - rate * adam.weight_decay) - rate * move
    return np.stack([weights, mean, square])


def component_terms(base, x):
    """log(weight * density) for each row and component."""
    parts = zip(base.means, base.scale_matrices, base.df, strict=True)
    laws = [stats.multivariate_normal(m, s) if df == np.inf else stats.multivariate_t(m, s, df) for m, s, df in parts]
    return np.stack([np.reshape(law.logpdf(x), len(x)) for law in laws], 1) + np.log(base.weights)


def log_base(base, x):
    return special.logsumexp(component_terms(base, x), axis=1)


def tilt(model, x):
    total = sum((alpha * output(net, x) for net, alpha in zip(model.networks, model.alphas, strict=True)), 0 * x[:, 0])
    inside = ((x >= model.limits[0]) & (x <= model.limits[1])).all(1)
    return np.where(inside, np.minimum(total, model.ceiling), -np.inf)


def log_unnormalised(model, x):
    return log_base(model.base, x) + tilt(model, x)


def moments(base, x, weights):
    terms = component_terms(base, x)
    shares = special.softmax(terms, axis=1) * weights[:, None]
    offsets = x[:, None] - base.means
    distances = np.einsum("nki,kij,nkj->nk", offsets, np.linalg.inv(base.scale_matrices), offsets)
    pulls = (1 + base.dim / base.df) / (1 + distances / base.df)
    below_peak = terms - np.diag(component_terms(base, base.means))
    extended = np.concatenate([offsets, np.ones_like(offsets[..., :1])], -1)
    return (
        weights @ special.logsumexp(terms, axis=1),
        np.c_[shares.sum(0), (shares * below_peak).sum(0)],
        np.einsum("nk,nki,nkj->kij", shares * pulls, extended, extended),
    )


def _uniform(words):
    return ((words >> np.uint64(1)).astype(np.float32) + np.float32(0.5)).astype(float) / 2**31


def _normals(words):
    radius, angle = np.sqrt(-2 * np.log(_uniform(words[:, 0::2]))), 2 * np.pi * _uniform(words[:, 1::2])
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1).reshape(len(words), -1)


def noise(seed, items, step, dim):
    """Each item's normals, its log-uniform for acceptance, and its uniform for the component."""
    first, *rest = (philox((items, 0, step, block), seed) for block in range(dim // 4 + 2))
    normals = _normals(np.concatenate([first[:, :2], *rest], 1))[:, :dim]
    return normals, np.log(_uniform(first[:, 2])), (first[:, 3] + 0.5) / 2**32


def base_draws(base, seed, items, step):
    normals, _, picks = noise(seed, items, step, base.dim)
    component = np.searchsorted(np.cumsum(base.weights)[:-1], picks)
    stretch, pending = np.ones(len(items)), np.isfinite(base.df[component])
    shape = np.where(pending, base.df[component], 2) / 2
    shifted = shape + (shape < 1) - 1 / 3
    for attempt in range(50):
        if not pending.any():
            break
        words = philox((items, 0, step, 2**16 + attempt), seed)
        normal = _normals(words)[:, 0]
        cube = np.maximum(1 + normal / np.sqrt(9 * shifted), 1e-30) ** 3
        accept = pending & (np.log(_uniform(words[:, 2])) < normal**2 / 2 + shifted * (1 - cube + np.log(cube)))
        gamma = shifted * cube * np.where(shape < 1, _uniform(words[:, 3]) ** (1 / shape), 1)
        stretch, pending = np.where(accept, np.sqrt(shape / gamma), stretch), pending & ~accept
    stretch = stretch * (1 + (np.floor(picks * 2**32) % 2**24 - 2**23) / 2**47)
    factors = np.linalg.cholesky(base.scale_matrices)[component]
    return base.means[component] + stretch[:, None] * np.einsum("nij,nj->ni", factors, normals)


def rejection_draws(model, seed, n_proposals):
    items = np.arange(n_proposals)
    points = base_draws(model.base, seed, items, 0)
    return points[noise(seed, items, 0, 1)[1] + model.ceiling <= tilt(model, points)]


def metropolis(model, states, factor, moves):
    """The draws and the counts."""
    items, draws, counts = np.arange(len(states)), [], np.zeros((len(states), 3), int)
    for step in range(moves.first_step, moves.first_step + moves.n_steps):
        normals, thresholds, _ = noise(moves.seed, items, step, states.shape[1])
        jump = _uniform(philox((0, 0, step, 2**17), moves.seed))[0] <= moves.jump_probability
        proposals = base_draws(model.base, moves.seed, items, step) if jump else states + normals @ factor.T
        level = tilt if jump else log_unnormalised
        accept = thresholds < level(model, proposals) - level(model, states)
        states = np.where(accept[:, None], proposals, states)
        counts[:, int(jump)] += accept
        counts[:, 2] += jump
        draws.append(states)
    return np.stack(draws, 1)[:, moves.thin - 1 :: moves.thin], counts
