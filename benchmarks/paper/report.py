"""Summaries of the runs, as Markdown."""

from typing import Any

import numpy as np

from .studies import Study

Runs = list[dict[str, Any]]
Results = dict[str, dict[str, Runs]]  # by study, then by method


def kl_by_round(runs: Runs) -> np.ndarray:
    """[run, round], for a method with a fixed number of rounds."""
    return np.array([run["true_log_likelihood"] - np.array(run["log_likelihood"]) for run in runs])


def final(runs: Runs, at: int = -1) -> dict[str, np.ndarray]:
    reached = np.array([run["log_likelihood"][at] for run in runs])
    truth = np.array([run["true_log_likelihood"] for run in runs])
    return {"log_likelihood": reached, "kl": truth - reached, "relative_nll": reached / truth}


def _median(values: Any, digits: int = 3) -> str:
    middle = np.median(values)
    return "" if np.isnan(middle) else f"{middle:.{digits}f}"


def _row(runs: Runs) -> list[str]:
    end = final(runs)
    # Order statistics, since interpolating between infinite values gives NaN.
    low, high = np.quantile(end["kl"], [0.25, 0.75], method="nearest")
    return [
        _median(final(runs, 0)["kl"]) if "accuracy" in runs[0] else "",
        _median(end["kl"]),
        "" if np.isnan(low) else f"{low:.3f} to {high:.3f}",
        _median(end["relative_nll"]),
        _median(end["log_likelihood"]),
        _median([run["coverage"] for run in runs]),
        str(sum(bool(run["warnings"]) for run in runs)),
    ]


def table(studies: dict[str, Study], results: Results, adagan: dict[str, np.ndarray] | None) -> str:
    header = "Study, Method, KL of base, KL, KL quartiles, Relative NLL, Log-likelihood, Coverage, Warned"
    rows = [header.split(", "), ["---"] * 9]
    for name, methods in results.items():
        rows += [[studies[name].title, label, *_row(runs)] for label, runs in methods.items()]
    if adagan is not None:
        stored = [_median(adagan[f"adagan_{measure}"][-1]) for measure in ("log_likelihood", "coverage")]
        rows.append([studies["adagan"].title, "AdaGAN, not rerun", *[""] * 4, *stored, ""])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
