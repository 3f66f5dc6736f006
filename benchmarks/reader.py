"""`fastbode score` of a joint model, beside pandas reading and rewriting the CSV. Whole processes, in turns. Unix only.

python -m benchmarks.reader [ROWS]
"""

import os
import subprocess
import sys
import tempfile
import time

from .timing import print_table

_ROUNDS = 5
_STYLES = {"full precision": "%.17g", "4 decimals": "%.4f"}
# In a process of its own, because a child's peak memory starts from its parent's.
_MAKE = """
import sys, numpy as np
rng = np.random.default_rng(0)
rows = rng.normal(size=(int(sys.argv[1]), 2))
rows[:, 1] += rows[:, 0] ** 2
for name, part in ("data.csv", rows), ("few.csv", rows[:5000]):
    np.savetxt(name, part, sys.argv[2], ",", header="a,b", comments="")
"""
_RIVALS = {
    "pandas": ["-c", "import pandas; pandas.read_csv('data.csv').to_csv('out.csv', index=False)"],
    "fastbode score": ["-m", "fastbode", "score", "model.npz", "data.csv", "-o", "out.csv"],
}


def run(folder: str, *arguments: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes of one Python process."""
    # Both run from cached bytecode, as installed packages do, even in a checkout that has none.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": os.path.join(folder, "bytecode")}
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], cwd=folder, env=env, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(said.decode())
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes


def main(n_rows: int) -> None:
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for style, form in _STYLES.items():
            run(folder, "-c", _MAKE, str(n_rows), form)
            run(folder, "-m", "fastbode", "fit", "few.csv", "-o", "model.npz", "--model", "joint", "--seed", "0")
            rounds = [[run(folder, *command) for command in _RIVALS.values()] for _ in range(_ROUNDS)]
            best = [[min(figures) for figures in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)]
            for name, (wall, cpu, peak) in zip(_RIVALS, best, strict=True):
                table.append([style, name, f"{wall:.2f}", f"{cpu:.2f}", f"{peak:.0f}", f"{best[0][0] / wall:.2f}"])
    print(f"{n_rows:,} rows of 2 columns, best of {_ROUNDS}")
    print_table(["numbers", "program", "wall s", "CPU s", "peak MB", "times pandas' speed"], table)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
