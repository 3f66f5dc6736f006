"""Format 2, read as the sections of format 3. Frozen: files in this format exist."""

import numpy as np

from .sections import Sections, take


def migrate(sections: Sections) -> Sections:
    if "table" not in sections:
        return sections
    dim = len(take(sections["table"], "n_levels", "<i8", None))
    plain_forms = {
        "forms": np.empty(0, np.uint8),
        "forms_sizes": np.zeros(5 * dim, "<i8"),
        "form_details": np.tile(np.array([0, -1, 0], "<i8"), (dim, 1)),
    }
    return sections | {"table": sections["table"] | plain_forms}
