import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fastbode import Density, Mixture, Network, plot
from fastbode.plot._grids import Grids
from fastbode.plot._subjects import subject_of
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


def test_nor_at_a_bound_that_leaves_most_of_the_base_inside():
    normal = Mixture([1], [[0, 0, 0]], [np.eye(3)])
    density = Density(normal, [], [], bounds={0: (-0.5, 1), 1: (None, 0.8)}, random_state=0)
    panels, truths = plot.corner(density, [0, 1]), (stats.truncnorm(-0.5, 1), stats.truncnorm(-np.inf, 0.8))
    for column, truth in enumerate(truths):
        for ax in (plot.curve(density, column), panels[column, column]):
            x, y = ax.lines[0].get_data()
            np.testing.assert_allclose(y, truth.pdf(x), atol=0.03)
    x, y, values, _ = Grids(subject_of(density), [0, 1]).surface([0, 1], [0.5], 150)
    np.testing.assert_allclose(values, truths[0].pdf(x) * truths[1].pdf(y), atol=0.03)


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


def outlines(ax):
    """The closed pieces of each level's outline."""
    return [path.to_polygons() for path in ax.collections[1].get_paths()]


def held(pieces, points):
    from matplotlib.path import Path

    return np.mean(sum(Path(piece).contains_points(points) for piece in pieces) % 2)


@pytest.mark.parametrize(("dim", "rho", "df"), [(2, 0.9999, np.inf), (3, 0.9999, np.inf), (3, -0.999999, 20)])
def test_a_thin_ridge_has_whole_outlines(dim, rho, df):
    scale = np.array([[1, 100 * rho, 0.3], [100 * rho, 1e4, 30 * rho], [0.3, 30 * rho, 1]])[:dim, :dim]
    tilt = Network([(np.eye(dim)[:, -1:] * 0.3 / np.sqrt(scale[-1, -1]), [0])], bound=4.0)
    density = Density(Mixture([1], [np.full(dim, 50)], [scale], df), [tilt], [1], random_state=0)
    points = density.rvs(5000, random_state=1)[:, :2]
    for ax in (plot.contours(density), plot.corner(density, [0, 1])[1, 0]):
        assert [len(pieces) for pieces in outlines(ax)] == [1] * 5
        shares = [held(pieces, points) for pieces in outlines(ax)]
        np.testing.assert_allclose(shares, [0.99, 0.95, 0.8, 0.5, 0.2], atol=0.02)


def test_ridges_that_cross_hold_their_shares():
    scales = [[[1, rho], [rho, 1]] for rho in (0.9999, -0.9999)]
    density = Density(Mixture([1, 1], [[0, 0], [0, 0]], scales), [], [])
    points = density.rvs(2000, random_state=1)
    shares = [held(pieces, points) for pieces in outlines(plot.contours(density, levels=(0.5, 0.95)))]
    np.testing.assert_allclose(shares, [0.95, 0.5], atol=0.03)


def test_a_marginal_under_tight_bounds():
    normal = Mixture([1], [[0, 0]], [[[1, 0.8], [0.8, 1]]])
    x, y = plot.curve(Density(normal, [], [], bounds={1: (6, None)}, random_state=0)).lines[0].get_data()
    truth = stats.norm.pdf(x) * stats.norm.sf((6 - 0.8 * x) / 0.6) / stats.norm.sf(6)
    np.testing.assert_allclose(y, truth, atol=0.05 * truth.max())


def test_a_marginal_shows_a_rare_component_that_the_tilt_lifts():
    rare = Gaussians([0, -20], [[-3, 0], [3, 200]], [np.eye(2)] * 2)
    density, truth, _ = rare.tilted([0, 0.1], random_state=0)
    x, y = plot.curve(density).lines[0].get_data()
    np.testing.assert_allclose(y, np.exp(truth.marginal([0]).logpdf(x)), atol=0.01)


def test_levels_are_shares_in_any_order():
    normal = Density(Mixture([1], [[0, 0]], [np.eye(2)]), [], [])
    ax = plot.contours(normal, levels=(0.95, 0.997, 0.68))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["68%", "95%", "99.7%"]
    for each in (ax, plot.corner(normal, levels=np.array([0.68, 0.95, 0.997]))[1, 0]):
        for (piece,), share in zip(outlines(each), (0.997, 0.95, 0.68), strict=True):
            np.testing.assert_allclose(np.hypot(*piece.T), stats.rayleigh.ppf(share), rtol=0.015)
    assert len(outlines(plot.contours(normal, levels=0.5))) == 1


def test_data_are_shown_by_weight():
    normal = Density(Mixture([1], [[0, 0]], [np.eye(2)]), [], [])
    rows = np.random.default_rng(0).uniform(-5, 5, (40_000, 2))
    weights = 1e300 * normal.pdf(rows)
    panels = plot.corner(normal, data=rows, weights=weights)
    for ax in (panels[0, 0], plot.curve(normal, data=rows, weights=weights)):
        heights, edges, _ = ax.patches[0].get_data()
        np.testing.assert_allclose(heights, np.diff(stats.norm.cdf(edges)) / np.diff(edges), atol=0.08)
    dots = panels[1, 0].collections[-1]
    assert np.average(dots.get_offsets()[:, 0] ** 2, weights=dots.get_sizes()) == pytest.approx(1, abs=0.08)
    dots = plot.contours(normal, data=[[0, 0], [1, 1], [2, 2]], weights=[1, 0, 3]).collections[-1]
    areas = dict(zip(dots.get_offsets()[:, 0], dots.get_sizes(), strict=True))
    assert areas == pytest.approx({0: areas[0], 2: 3 * areas[0]})


@pytest.mark.parametrize("truths", [(40, None), {"b": 40, "$c_$": 1}, {1: 40, 0: None}, pd.Series({"b": 40})], ids=str)
def test_truths_are_marked_and_in_view(case, truths):
    ax = plot.contours(case[0], ("b", "a"), truths=truths)
    assert [list(line.get_xdata()) for line in ax.lines] == [[40, 40]]
    assert ax.get_xlim()[0] < -3 and ax.get_xlim()[1] > 40


def test_truths_in_a_corner_plot(case):
    panels = plot.corner(case[0], ["b", "a"], truths=[0.5, -30])
    assert [list(panels[index, index].lines[-1].get_xdata()) for index in (0, 1)] == [[0.5, 0.5], [-30, -30]]
    assert panels[1, 0].lines[-1].get_xydata().tolist() == [[0.5, -30]]
    assert panels[1, 0].get_ylim() == panels[1, 1].get_xlim() and panels[1, 0].get_ylim()[0] < -30


@pytest.mark.parametrize("draw", [plot.contours, plot.corner])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": (68, 95)}, "0.68 for 68%.*not 68"),
        ({"levels": [0.5, 1]}, "levels"),
        ({"levels": [np.nan]}, "levels"),
        ({"levels": []}, "empty"),
        ({"weights": [1]}, "no data"),
        ({"data": np.zeros((2, 3)), "weights": [1]}, "each of the 2 rows"),
        ({"data": np.zeros((2, 3)), "weights": [1, -1]}, "negative"),
        ({"data": np.zeros((2, 3)), "weights": [0, 0]}, "all zero"),
        ({"data": np.zeros((2, 3)), "weights": [1, np.nan]}, "NaN"),
        ({"truths": [1, 2, 3]}, "each of the 2 plotted"),
        ({"truths": {"z": 1}}, "no column 'z'"),
        ({"truths": [1, np.inf]}, "truth of column 'b'"),
    ],
)
def test_bad_levels_weights_and_truths(case, draw, options, message):
    with pytest.raises(ValueError, match=message):
        draw(case[0], (0, 1), **options)
    assert not pyplot.get_fignums()
