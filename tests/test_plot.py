import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fastbode import Density, Mixture, plot
from tests.api.closed_form import Gaussians

pyplot = pytest.importorskip("matplotlib.pyplot")
pytestmark = pytest.mark.filterwarnings("error")

BASE = Gaussians([0, 0], [[-2, 0, 10], [2, 1, 12]], [np.eye(3) + 0.5, np.diag([0.3, 1, 4])])


@pytest.fixture(autouse=True)
def no_display():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def case():
    return BASE.tilted([0.3, -0.5, 0.2], columns=["a", "b", "$c_$"], random_state=0)[:2]


def test_a_curve_is_the_marginal_density(case):
    density, truth = case
    ax = pyplot.subplots()[1]
    assert plot.curve(density, "b", ax=ax) is ax and ax.get_xlabel() == "b"
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, np.exp(truth.marginal([1]).logpdf(x)), atol=0.02 * y.max())
    assert 0.997 < truth.between(1, *ax.get_xlim()) < 1 - 1e-5


def test_a_curve_of_the_only_column_is_exact(case):
    density = case[0].conditional({"a": 0, "b": 0}, random_state=0)
    x, y = plot.curve(density).lines[0].get_data()
    np.testing.assert_array_equal(y, density.pdf(x))


def test_a_marginal_does_not_sag_at_a_bound():
    normal = Mixture([1], [[0, 0]], [np.eye(2)])
    ax = plot.curve(Density(normal, [], [], bounds={0: (0, None), 1: (0, 1)}, random_state=0))
    x, y = ax.lines[0].get_data()
    assert ax.get_xlim()[0] == 0
    np.testing.assert_allclose(y, stats.halfnorm.pdf(x), atol=0.03)


@pytest.mark.parametrize("given", [{}, {"b": 0.0}], ids=["marginal", "exact"])
def test_contours_hold_the_stated_probability(case, given):
    density = case[0].conditional(given, random_state=0)
    truth = case[1].conditional({1: 0.0}).marginal([1, 0]) if given else case[1].marginal([2, 0])
    ax = plot.contours(density, ("$c_$", "a"))
    heights = np.exp(truth.logpdf(density.rvs(20_000, random_state=0)[:, [-1, 0]]))
    held = [(heights > level).mean() for level in ax.collections[1].levels]
    np.testing.assert_allclose(held, [0.99, 0.95, 0.8, 0.5, 0.2], atol=0.02)
    for level, path in zip(ax.collections[1].levels, ax.collections[1].get_paths(), strict=True):
        assert np.median(np.abs(truth.logpdf(path.vertices) - np.log(level))) < 0.1
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["20%", "50%", "80%", "95%", "99%"]
    ax.figure.canvas.draw()  # a name that is no valid formula


def test_data_are_matched_by_name(case):
    rows = case[0].rvs(50, random_state=0)
    frame = pd.DataFrame(rows, columns=case[0].columns).iloc[:, ::-1]
    points = plot.contours(case[0], (1, 0), data=frame).collections[-1].get_offsets()
    assert sorted(points.tolist()) == sorted(rows[:, [1, 0]].tolist())


def test_heavy_tails_and_outliers_do_not_stretch_the_axes():
    cauchy = Density(Mixture([1], [[0, 0]], [np.eye(2)], df=1), [], [])
    rows = np.r_[cauchy.rvs(2000, random_state=0), [[1e300, 1e12]]]
    ax = plot.contours(cauchy, data=rows)
    assert all(10 < abs(end) < 30 for end in (*ax.get_xlim(), *ax.get_ylim()))
    heights, edges, _ = plot.curve(cauchy, data=rows).patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(np.diff(stats.cauchy.cdf(edges)).sum(), abs=0.01)


def test_bars_follow_a_rounded_column(case):
    rows = np.round(case[0].rvs(5000, random_state=0) * 2) / 2
    edges = plot.curve(case[0], data=rows).patches[0].get_data()[1]
    np.testing.assert_allclose(edges % 0.5, 0.25)


def test_a_corner_plot(case):
    panels = plot.corner(case[0], data=case[0].rvs(100, random_state=0))
    assert [[ax.get_visible() for ax in row] for row in panels] == np.tri(3, dtype=bool).tolist()
    assert [ax.get_xlabel() for ax in panels[2, :2]] + [panels[1, 0].get_ylabel()] == ["a", "b", "b"]
    assert panels[1, 1].get_xlim() == panels[2, 1].get_xlim() == panels[1, 0].get_ylim()
    assert plot.corner(case[0], ["b"]).shape == (1, 1)


def test_a_corner_plot_on_shared_axes(case):
    axes = pyplot.subplots(2, 2, sharex="col", sharey="row")[1]
    assert plot.corner(case[0], [0, 2], axes=axes) is axes
    assert axes[1, 0].get_ylim() == axes[1, 1].get_xlim()


@pytest.mark.parametrize("count", [0, 3])
def test_history_adds_up_the_kept_rounds(count):
    table = {"round": [1, 2, 3], "kept": [True, False, True], "gain": [0.5, 0.1, 0.25], "gain_error": [0.1] * 3}
    ax = plot.history({name: np.array(column)[:count] for name, column in table.items()})
    assert list(ax.lines[-1].get_ydata()) == [0, 0.5, 0.5, 0.75][: count + 1]
    assert len(ax.patches) == count


def test_history_takes_a_fitted_estimator():
    from fastbode import BoostedDensity

    model = BoostedDensity(2, random_state=0)
    with pytest.raises(TypeError, match="fitted"):
        plot.history(model)
    bars = plot.history(model.fit(np.random.default_rng(0).normal(size=(100, 1)))).patches
    assert sorted(bar.get_height() for bar in bars) == pytest.approx(sorted(model.history_["gain"]))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda d: plot.curve(d, "z"), "no column 'z'"),
        (lambda d: plot.contours(d, (0, 1, 2)), "need 2 columns"),
        (lambda d: plot.contours(d, (0, "a")), "twice"),
        (lambda d: plot.contours(d, data=np.zeros((5, 2))), "3 column"),
        (lambda d: plot.corner(d, axes=np.empty((2, 2), object)), r"shape \(3, 3\)"),
    ],
)
def test_bad_arguments_leave_no_figure(case, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(case[0])
    assert not pyplot.get_fignums()


def test_matplotlib_is_needed_only_to_draw():
    code = (
        "import sys; sys.modules['matplotlib'] = None; from fastbode import plot; "
        "plot.history(dict.fromkeys(['round', 'kept', 'gain', 'gain_error'], []))"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60).stderr
    assert said.splitlines()[-1] == "ImportError: pictures need matplotlib: pip install matplotlib"


def test_curves_share_axes():
    wide, narrow = (Density(Mixture([1], [[0]], [[[variance]]]), [], []) for variance in (1, 0.04))
    ax = plot.curve(narrow, ax=plot.curve(wide, label="wide"), label="narrow")
    assert ax.get_ylim()[1] > narrow.pdf(0) and ax.get_xlim()[1] > 3
    assert [line.get_label() for line in ax.lines] == ["wide", "narrow"]
    assert ax.lines[0].get_color() != ax.lines[1].get_color()


def test_a_bound_cuts_the_bar_of_a_rounded_value():
    counts = np.random.default_rng(0).poisson(2, (2000, 1))
    density = Density(Mixture([1], [[2]], [[[2]]]), [], [], bounds={0: (0, None)}, random_state=0)
    heights, edges, _ = plot.curve(density, data=counts).patches[0].get_data()
    assert list(edges[:2]) == [0, 0.5] and heights[0] == pytest.approx(2 * np.mean(counts == 0))
