"""The operations that a formula may use. These are NumPy's, and each other target registers its own."""

from collections.abc import Callable
from functools import singledispatch
from typing import Annotated, Any, TypeAlias

import numpy as np

Single: TypeAlias = Annotated[Any, "float32"]
Double: TypeAlias = Annotated[Any, "float64"]
Flag: TypeAlias = Annotated[Any, "bool"]


def _operation(on_arrays: Callable[..., Any]) -> Any:
    """The type of the first argument chooses the target."""
    return singledispatch(lambda *operands: on_arrays(*operands))


single, double = _operation(np.float32), _operation(np.float64)
sqrt, tanh, exp, expm1, log, log1p = map(_operation, (np.sqrt, np.tanh, np.exp, np.expm1, np.log, np.log1p))
exp_of_gap = _operation(exp)  # a shorter one, which is good to 3e-6 from -60 to 0
sincos = _operation(lambda turns: (np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)))

# select(condition, yes, no) computes both sides, so each must be harmless where it is not wanted.
select = _operation(np.where)
select.register(bool, lambda condition, yes, no: yes if condition else no)


def maximum(x: Any, floor: Any) -> Any:
    """A NaN in `x` comes through, here and in `minimum`."""
    return select(x < floor, floor, x)


def minimum(x: Any, limit: Any) -> Any:
    return select(x > limit, limit, x)
