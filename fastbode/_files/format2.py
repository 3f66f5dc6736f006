"""Format 2, read as the sections of format 3. Frozen: files in this format exist."""

import numpy as np

from .sections import Section, Sections, take


def _links(section: Section) -> Section:
    """Every network reads all the earlier features, and has two hidden layers and the order's number of Gaussians."""
    each = np.ones(len(take(section, "hidden", "<i8", None)) // 2, "<i8")
    n_gaussians = take(section, "n_gaussians", "<i8", 1) * each
    gathers = {"most_indicators": np.array([1024], "<i8"), "n_gathers": 0 * each, "gathers": each[:0]}
    return section | {"n_gaussians": n_gaussians, "n_inputs": -each, "inputs": each[:0], "n_hidden": 2 * each} | gathers


def _no_rules(dim: int) -> Section:
    """The least value that a column's draws had becomes its limit."""
    counts = ("slacks", "n_terms", "shapes", "columns", "n_entries")
    numbers = ("orders", "unruled", "formulas", "misses", "weights", "entries")
    return {
        "most": np.full(dim, np.inf),
        "periods": np.zeros(dim),
        "n_runs": np.ones(dim, "<i8"),
        "runs": np.tile([0.0, 1.0], dim),
        "words": np.zeros(dim, "S1"),
        **dict.fromkeys(("n_orders", "n_formulas"), np.zeros(dim, "<i8")),
        **dict.fromkeys(counts, np.zeros(0, "<i8")),
        **dict.fromkeys(numbers, np.zeros(0)),
    }


def migrate(sections: Sections) -> Sections:
    if "table" not in sections:
        return sections
    dim = len(take(sections["table"], "n_levels", "<i8", None))
    plain_forms = {
        "forms": np.empty(0, np.uint8),
        "forms_sizes": np.zeros(5 * dim, "<i8"),
        "form_details": np.tile(np.array([0, -1, 0], "<i8"), (dim, 1)),
    }
    links = {title: _links(section) for title, section in sections.items() if title.startswith("links_")}
    margins = sections.get("margins", {}) | {"least_common": np.ones(dim)}
    none = np.zeros(1, "<i8")
    orders = sections.get("orders", {}) | {"has_folds": none, "n_rows": none, "given": none[:0]}
    changed = {"table": sections["table"] | plain_forms, "margins": margins, "rules": _no_rules(dim), "orders": orders}
    one_sign = {"levels": np.zeros(1), "gains": np.ones(1), "origins": np.zeros(dim), "scales": np.zeros(dim)}
    changed["calibration"] = sections.get("calibration", {}) | one_sign | {"points": np.zeros(0)}
    return sections | links | changed
