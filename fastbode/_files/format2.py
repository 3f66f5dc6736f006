"""Format 2, read as the sections of format 3. Frozen: files in this format exist."""

import numpy as np

from .sections import Section, Sections, take


def _links(section: Section) -> Section:
    """Every network reads all the earlier features, and has two hidden layers and the order's number of Gaussians."""
    each = np.ones(len(take(section, "hidden", "<i8", None)) // 2, "<i8")
    n_gaussians = take(section, "n_gaussians", "<i8", 1) * each
    gathers = {"most_indicators": np.array([1024], "<i8"), "n_gathers": 0 * each, "gathers": each[:0]}
    return section | {"n_gaussians": n_gaussians, "n_inputs": -each, "inputs": each[:0], "n_hidden": 2 * each} | gathers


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
    return sections | links | {"table": sections["table"] | plain_forms, "margins": margins}
