"""The table model's operations on a GPU."""

from collections.abc import Callable, Sequence

from ..cpu.device import Cpu
from ..cpu.table_device import CpuTables
from ..layout import Floats
from ..seam import Item, Result
from ..table_seam import Course, Trial
from . import table_scorer, table_trainer
from .resident import Kept
from .rows import GpuRows
from .runtime import DEFAULT_BUDGET, SIMULATED, Budget, Workspace


class GpuTables:
    """Scalars reach kernels as int and float, and sizes are run-time values, so each is compiled only once."""

    courses_at_once = 256  # a block each, which is about two for each multiprocessor of an A100 or an H100
    chunk_factor = 16  # up to 65,536 rows, or four blocks for each of those multiprocessors

    def __init__(self, budget: Budget = DEFAULT_BUDGET) -> None:
        self._held = Kept(), Workspace(), budget
        rows = CpuTables(Cpu(1)) if SIMULATED else GpuRows(budget)  # the simulator cannot run C
        self.score, self.gradient, self.draw = rows.score, rows.gradient, rows.draw

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [function(item) for item in items]

    def assess(self, trials: Sequence[Trial]) -> list[Floats]:
        found = dict[int, Floats]()
        for table in dict.fromkeys(id(trial.inputs.features) for trial in trials):
            own = {place: trial for place, trial in enumerate(trials) if id(trial.inputs.features) == table}
            found.update(zip(own, table_scorer.score([*own.values()], *self._held), strict=True))
        return [found[place] for place in range(len(trials))]

    def train_heads(self, courses: Sequence[Course]) -> None:
        if courses:
            table_trainer.train(courses, *self._held)
