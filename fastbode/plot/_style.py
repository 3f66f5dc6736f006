"""Colours, new figures, and users' text."""

from typing import Any

SHADES = ("#eaf2fa", "#cfe1f2", "#a3c8e6", "#6ba7d6", "#3b82c0")
LINE, POINTS, GREY, TRUTH = "#1f5fa0", "#23272e", "#c4c8ce", "#d9541e"


def new_figure(size: tuple[float, float] | None = None) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("pictures need matplotlib: pip install matplotlib") from None
    return pyplot.figure(figsize=size, layout="constrained")


def literal(text: str, longest: int) -> str:
    """Text that Matplotlib shows as it is. A long one loses its middle, since names often differ only at the end."""
    # Matplotlib reads text between dollar signs as a formula, and copies characters that XML forbids into an SVG.
    text = "".join(c if c.isprintable() or c in "\n\xa0" else repr(c)[1:-1] for c in text)
    if len(text) > longest:
        text = f"{text[: longest - 1 - longest // 3]}…{text[-(longest // 3) :]}"
    return text.replace("$", r"\$")


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.095 else f"{100 * share:.2g}%"
