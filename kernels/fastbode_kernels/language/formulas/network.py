"""Activations, the bound on a network's output, the loss and the optimiser."""

from collections.abc import Callable

from ...layout import ACTIVATION_NAMES
from ...seam import ADAM_EPSILON
from ..operations import Flag, Single, exp, expm1, log1p, maximum, minimum, select, sqrt, tanh

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772  # Klambauer and others (2017)


def sigmoid(x: Single) -> Single:
    return 1.0 / (1.0 + exp(minimum(-x, 80.0)))


# Each activation of x, then its slope in terms of its output h, which is what a forward pass keeps.
_PAIRS: dict[str, tuple[Callable[[Single], Single], Callable[[Single], Single]]] = {
    "relu": (lambda x: maximum(x, 0.0), lambda h: select(h > 0.0, 1.0, h)),
    "selu": (
        lambda x: _SELU_SCALE * select(x > 0.0, x, _SELU_ALPHA * expm1(minimum(x, 0.0))),
        lambda h: select(h > 0.0, _SELU_SCALE, h + _SELU_SCALE * _SELU_ALPHA),
    ),
    "softplus": (lambda x: maximum(x, 0.0) + log1p(exp(-abs(x))), lambda h: -expm1(-h)),
    "sigmoid": (sigmoid, lambda h: h * (1.0 - h)),
    "tanh": (tanh, lambda h: 1.0 - h * h),
}
# Both are indexed by a network's ACTIVATION.
ACTIVATIONS, ACTIVATION_SLOPES = zip(*(_PAIRS[name] for name in ACTIVATION_NAMES), strict=True)


def squash(output: Single, bound: Single) -> Single:
    """For a finite bound."""
    return bound * tanh(output * (1.0 / bound))


def squash_slope(squashed: Single, bound: Single) -> Single:
    """For any bound: it is 1 for an infinite one."""
    ratio = squashed * (1.0 / bound)
    return 1.0 - ratio * ratio


def loss_slope(logit: Single, is_positive: Flag) -> Single:
    """The derivative of the logistic loss."""
    probability = sigmoid(logit)
    return select(is_positive, probability - 1.0, probability)


def adam_moments(
    gradient: Single, mean: Single, square: Single, beta1: Single, beta2: Single, share1: Single, share2: Single
) -> tuple[Single, Single]:
    """Each share is 1 - beta, subtracted before rounding."""
    return mean * beta1 + gradient * share1, square * beta2 + gradient * gradient * share2


def adam_weight(
    weight: Single, mean: Single, square: Single, stride: Single, correction: Single, decay: Single
) -> Single:
    """`stride` is the rate over Adam's first bias correction, and `correction` the inverse of its second."""
    move = stride * mean / (sqrt(square * correction) + ADAM_EPSILON)
    return weight * decay - move
