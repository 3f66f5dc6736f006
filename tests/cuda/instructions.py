"""Instructions for each multiply-add in the compiled hot loops: `python -m tests.cuda.instructions`.

It needs CUDA's `nvdisasm` on the PATH. A hot loop is an innermost loop of the machine code that has 128-bit loads
and float32 multiply-adds, and no elementary function. All its instructions count, the loads, addresses and branch
included.
"""

import re
import subprocess
import tempfile

from .cubins import ARCHITECTURES, build, default_model, launches_for, link_launches

KERNELS = (
    "train_in_block",
    "spread_gradients",
    "spread_wide_gradients",
    "evaluate",
    "metropolis",
    "train_links",
    "score_links",
    "run_network",
)


def innermost_loops(listing):
    """The lines from a label to the last branch back to it, where they hold no other loop. For PTX and SASS."""
    lines = [line.strip() for line in listing.splitlines() if line.strip()]
    labels, ends = {}, {}
    for at, line in enumerate(lines):
        if line.endswith(":"):
            labels[line[:-1]] = at
        elif (branch := re.search(r"(?i)\bbra\b.*?([$.]L\w+)", line)) and branch[1] in labels:
            ends[labels[branch[1]]] = at
    spans = [(a, b) for a, b in ends.items() if not any(a < c and d <= b for c, d in ends.items())]
    return [[line for line in lines[a : b + 1] if ";" in line] for a, b in spans]


def tally(loop, pattern):
    return sum(bool(re.search(pattern, line)) for line in loop)


def main():
    launches = {launch.name: launch for launch in launches_for(default_model(3, width=48), wide=True) + link_launches()}
    print("kernel | GPU | spilled bytes | each hot loop: instructions / multiply-adds")
    for name in KERNELS:
        for cc in ARCHITECTURES:
            cubin = build(launches[name], cc)
            with tempfile.NamedTemporaryFile() as file:
                file.write(cubin.code)
                file.flush()
                listing = subprocess.run(["nvdisasm", "-c", file.name], capture_output=True, text=True, check=True)
            loops = [loop for loop in innermost_loops(listing.stdout) if tally(loop, r"\bLD[GS]?\b\S*\.128")]
            sizes = [(len(loop), tally(loop, r"\bFFMA\b")) for loop in loops if not tally(loop, r"\bMUFU\b")]
            ratios = ", ".join(f"{a}/{b} = {a / b:.2f}" for a, b in sizes if b)
            print(name, "sm_{}{}".format(*cc), cubin.spilled, ratios, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
