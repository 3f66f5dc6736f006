"""The manual's recipe for `quad`, on columns of any place and scale."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from fastbode import Density, Mixture, embed

PAGE = (Path(__file__).parents[2] / "docs" / "embedding.md").read_text()
(RECIPE,) = (code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "quad(" in code)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("means", "scale", "correlation", "df"),
    [
        ([170], 9, 0.5, np.inf),
        ([5e7], 1e7, 0.5, 3),
        ([3e-6], 1e-8, 0, np.inf),
        ([170], 9, 0.999, np.inf),
        ([20, 900], 9, 0.5, np.inf),
    ],
    ids=["heights", "heavy amounts", "tiny", "a ridge", "far modes"],
)
def test_it_gives_the_other_columns_marginal(means, scale, correlation, df):
    matrix, count = [[scale**2, scale * correlation], [scale * correlation, 1]], len(means)
    density = Density(Mixture([1 / count] * count, [[mean, 0] for mean in means], [matrix] * count, df), [], [])
    exec(RECIPE, found := {"np": np, "embed": embed, "density": density})
    assert found["marginal"] == pytest.approx(stats.t.pdf(0.5, df), rel=1e-3)
