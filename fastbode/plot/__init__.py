"""Pictures of a model and of its fit. They need the `plot` extra.

Each function takes either model, draws where it is told or on a new pyplot figure, and returns the axes. A column is
a name or an index. Columns that are not drawn are integrated out by Monte Carlo, with a fixed seed. The axes cover the
bulk, so far tails may be cut off.

Real rows hold all of a `Density`'s columns; for a `TableDensity`, a frame needs only those that are drawn, and
the given ones. A conditional model needs real rows, and its picture is of its draws for their given values.
"""

from ._compare import compare
from ._history import history
from ._marginals import contours, corner, curve

__all__ = ["compare", "contours", "corner", "curve", "history"]
