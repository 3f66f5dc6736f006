"""The export-c command."""

import os
from argparse import Namespace
from contextlib import ExitStack

from fastbode._loading import load_density

from .output import check_output, open_output


def export_c(arguments: Namespace) -> None:
    paths = {part: path for part in ("header", "fortran") if (path := getattr(arguments, part)) is not None}
    for part, path in paths.items():
        check_output(path, arguments.model, flag=f"--{part}")
    paths = {"source": "-" if arguments.output is None else arguments.output} | paths
    if len(set(map(os.path.realpath, paths.values()))) < len(paths):
        raise ValueError("-o, --header and --fortran must each name a file of its own")
    density = load_density(arguments.model)
    texts = {path: density.to_c(arguments.name, part=part) for part, path in paths.items()}
    with ExitStack() as files:  # none is replaced until all are written
        for path, text in texts.items():
            file = files.enter_context(open_output(path))
            file.write(text.encode())
            file.flush()
