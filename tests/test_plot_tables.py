import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import fastbode
from fastbode import Density, Mixture, plot

pyplot = pytest.importorskip("matplotlib.pyplot")
dates = pytest.importorskip("matplotlib.dates")
pytestmark = pytest.mark.filterwarnings("error")

DEBT, LONG = "$debt_$", "a name that goes on " * 10 + "to its end"


@pytest.fixture(autouse=True)
def no_display():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def case():
    rng, size = np.random.default_rng(0), 1500
    height = rng.normal(size=size)
    table = pd.DataFrame(
        {
            "height": np.where(rng.random(size) < 0.2, np.nan, height),
            DEBT: np.where(rng.random(size) < 0.3, 0, rng.lognormal(3, 2, size)),
            "visits": rng.poisson(6 * np.exp(0.3 * height)),
            "town": [f"town {code}" for code in rng.zipf(1.2, size) % 300],
            "band": rng.choice(["$5_$", "a\x01b", None], size),
            LONG: rng.random(size) < 0.2,
            "day": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(rng.integers(0, 900, size), "D"),
            "wait": pd.to_timedelta(rng.gamma(3, 1000, size).round(), "s"),
            "rate": 3.5,
            "blank": np.nan,
        }
    )
    return fastbode.fit(table, min_count=1, effort=0.2, n_jobs=1, random_state=0), table


@pytest.fixture(scope="module")
def smooth():
    rows = np.random.default_rng(0).multivariate_normal([0, 5], [[1, 1.98], [1.98, 4]], 600)
    return fastbode.fit(pd.DataFrame(rows, columns=["a", "b"]), effort=0.1, n_jobs=1, random_state=0)


def bars(ax):
    """Each label's real and drawn shares."""
    is_flat = ax.containers[0].orientation == "horizontal"
    labels = [label.get_text() for label in (ax.get_yticklabels() if is_flat else ax.get_xticklabels())]
    return dict(zip(labels, np.transpose([own.datavalues for own in ax.containers]), strict=True))


def aside(ax):
    return bars(ax.figure.axes[ax.figure.axes.index(ax) + 1])


def test_every_kind_of_column_is_compared(case):
    model, table = case
    panels = dict(zip(table, plot.compare(model, table[table.columns[::-1]]), strict=True))
    draws = model.sample(20_000, random_state=0)

    def shares(is_in):
        return pytest.approx([is_in(table).mean(), is_in(draws).mean()])

    assert aside(panels["height"])["(gap)"] == shares(lambda t: t["height"].isna())
    assert aside(panels[DEBT])["0"] == shares(lambda t: t[DEBT] == 0) and panels[DEBT].get_xscale() == "log"
    assert bars(panels[LONG])["True"] == shares(lambda t: t[LONG])
    assert bars(panels["band"])["(gap)"] == shares(lambda t: t["band"].isna())
    assert bars(panels["rate"])["3.5"] == pytest.approx(1) and bars(panels["blank"])["(gap)"] == pytest.approx(1)
    towns = bars(panels["town"])
    assert len(towns) == 12 and sum(towns.values()) == pytest.approx(1)
    assert next(iter(towns.items())) == ("town 1", shares(lambda t: t["town"] == "town 1"))
    for steps, rows in zip(panels["visits"].patches, (table, draws), strict=True):
        heights, edges, _ = steps.get_data()
        assert edges[0] == -0.5 and heights[4] == pytest.approx((rows["visits"] == 4).mean())
    for name, numbers in (("day", dates.date2num(table["day"])), ("wait", table["wait"].dt.total_seconds() / 60)):
        heights, edges, _ = panels[name].patches[0].get_data()
        np.testing.assert_allclose(heights, np.histogram(numbers, edges)[0] / len(table))
    with pyplot.rc_context({"svg.fonttype": "none"}):
        panels["day"].figure.savefig(text := io.StringIO(), format="svg")
    for shown in (f">{DEBT}<", ">$5_$<", r">a\x01b<", "to its end<", ">wait (minutes)<", ">2021<"):
        assert shown in text.getvalue()


def test_real_rows_that_the_model_would_never_draw_are_shown(case):
    from matplotlib.figure import Figure

    rows = pl.DataFrame({"band": ["new", "$5_$", "new"], "visits": [500, None, 2], "rate": [3.5, 4.0, 4.0]})
    band, visits, rate = plot.compare(case[0], rows, rows.columns, weights=[1, 2, 1], figure=Figure())
    assert bars(band)["(unseen)"] == pytest.approx([0.5, 0]) and bars(rate)["4"] == pytest.approx([0.75, 0])
    assert aside(visits)["(gap)"] == pytest.approx([0.5, 0]) and visits.get_xlim()[1] > 500
    assert not pyplot.get_fignums()


def test_a_joint_model_is_compared_too():
    (ax,) = plot.compare(Density(Mixture([1], [[0]], [[[1]]]), [], []), np.linspace(0, 1, 400))
    heights, edges, _ = ax.patches[1].get_data()
    np.testing.assert_allclose(heights, np.diff(stats.norm.cdf(edges)), atol=0.01)


@pytest.fixture
def few_draws(monkeypatch):
    monkeypatch.setattr("fastbode.plot._grids._MOST", 20_000)


def test_curves_of_gaps_counts_point_masses_and_dates(case, few_draws):
    model, table = case
    draws, day = model.sample(20_000, random_state=1), pd.Timestamp("2021-02-03", tz="Asia/Tokyo")
    panels = plot.corner(model, ["height", DEBT, "visits", "day"], data=table, truths={"day": day})
    x, y = panels[0, 0].lines[0].get_data()
    below = np.searchsorted(np.sort(draws["height"].dropna()), x) / draws["height"].count()
    np.testing.assert_allclose(np.cumsum(y) * (x[1] - x[0]), below, atol=0.02)
    x, y = panels[1, 1].lines[0].get_data()
    heights, edges, _ = panels[1, 1].patches[0].get_data()
    assert y.sum() * (x[1] - x[0]) == pytest.approx(draws[DEBT].between(1e-99, x[-1]).mean(), abs=0.02)
    assert heights @ np.diff(edges) == pytest.approx(table[DEBT].between(1e-99, edges[-1]).mean())
    assert panels[1, 1].texts[1].get_text().endswith("% at 0")
    x, y = panels[2, 2].lines[0].get_data()
    np.testing.assert_allclose(y, draws["visits"].value_counts(normalize=True)[np.rint(x)], atol=0.012)
    curve, truth = panels[3, 3].lines
    assert np.interp(dates.date2num(day), *curve.get_data()) == pytest.approx(1 / 900, rel=0.3)
    assert truth.get_xdata()[0] == pytest.approx(dates.date2num(day), abs=1e-6)
    assert len(panels[2, 0].collections[-1].get_offsets()) == table["height"].count()


def test_a_stand_in_date_is_named_and_does_not_stretch_the_axis(few_draws):
    days = np.datetime64("2020-01-01") + np.random.default_rng(0).integers(0, 900, 600)
    table = pl.DataFrame({"end": np.r_[days[200:], [np.datetime64("9999-12-31")] * 200]})
    model = fastbode.fit(table, effort=0.1, n_jobs=1, random_state=0)
    (panel,), ax = plot.compare(model, table), plot.curve(model, data=table)
    assert aside(panel)["9999-12-31"][0] == pytest.approx(1 / 3) and ax.texts[1].get_text().endswith("at 9999-12-31")
    assert np.ptp(panel.get_xlim()) < 2000 and np.ptp(ax.get_xlim()) < 2000


def held(ax, points):
    from matplotlib.path import Path

    outlines = [path.to_polygons() for path in ax.collections[1].get_paths()]
    return [np.mean(sum(Path(piece).contains_points(points) for piece in pieces) % 2) for pieces in outlines]


def test_contours_hold_their_shares_of_the_rows_with_values(case, few_draws):
    draws = case[0].sample(5000, random_state=1).dropna(subset="height")
    points = np.c_[draws["wait"].dt.total_seconds() / 60, draws["height"]]
    ax = plot.contours(case[0], ("wait", "height"), levels=(0.5, 0.9))
    np.testing.assert_allclose(held(ax, points), [0.9, 0.5], atol=0.03)


def test_contours_of_all_the_columns_are_exact(smooth, few_draws):
    ax = plot.contours(smooth, ("b", "a"), levels=(0.5, 0.9))
    np.testing.assert_allclose(held(ax, smooth.sample(5000, random_state=1)[["b", "a"]]), [0.9, 0.5], atol=0.03)
    for level, path in zip(ax.collections[1].levels, ax.collections[1].get_paths(), strict=True):
        assert np.median(np.abs(smooth.logpdf(path.vertices[:, ::-1]) - np.log(level))) < 0.01


def test_a_corner_plot_leaves_out_columns_with_no_density(case, few_draws):
    labels = [ax.get_xlabel() for ax in plot.corner(case[0])[-1]]
    assert labels == ["height", r"\$debt_\$", "visits", "day", "wait (minutes)"]


def test_history_groups_the_rounds_by_column():
    turns = pd.DataFrame(np.random.default_rng(0).vonmises(0, 2, (600, 2)), columns=["a", "b"])
    model = fastbode.fit(turns, periods=dict.fromkeys("ab", (-np.pi, np.pi)), random_state=0)
    ax, history = plot.history(model), model.history
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b"]
    found = [bar.get_height() for bar in sorted(ax.patches, key=lambda bar: bar.get_x())]
    assert found == pytest.approx(history["gain"][np.argsort(history["column"], kind="stable")])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, table: plot.curve(model, "town"), "'town' is a category.*use compare"),
        (lambda model, table: plot.contours(model, ("height", "rate")), "'rate' is constant"),
        (lambda model, table: plot.corner(model, ["blank"]), "'blank' holds only gaps"),
        (lambda model, table: plot.history(model.truncate(0)), "no rounds"),
        (lambda model, table: plot.compare(model, table, ["z"]), "no column 'z'"),
        (lambda model, table: plot.compare(model, table, [0, "height"]), "twice"),
        (lambda model, table: plot.compare(model, table, []), "1 to 64 columns"),
        (lambda model, table: plot.compare(model, table.drop(columns="day")), "lacks column 'day'"),
        (lambda model, table: plot.compare(model, table[:0]), "no rows"),
        (lambda model, table: plot.compare(model, table.assign(height=np.inf)), "infinite at row 0, column 'height'"),
        (lambda model, table: plot.compare(model, table, weights=[1]), "each of the 1500 rows of table"),
        (lambda model, table: plot.compare(table, model), "needs a Density or a TableDensity"),
    ],
)
def test_what_has_no_picture_is_refused_and_leaves_no_figure(case, draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(*case)
    assert not pyplot.get_fignums()


def test_a_conditional_model_is_drawn_for_the_given_values_of_real_rows():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    table = pd.DataFrame({"x": x, "y": 3 * x + 0.5 * noise})
    model = fastbode.fit(table, given=["x"], bounds={"x": (-9, 9)}, effort=0.1, n_jobs=1, random_state=0)
    assert [ax.get_title("left") for ax in plot.compare(model, table)] == ["y"]
    places, heights = plot.curve(model, "y", data=table, weights=x > 0.5).lines[0].get_data()
    assert np.average(places, weights=heights) == pytest.approx(3 * x[x > 0.5].mean(), abs=0.2)
    for column, data, cause in [
        ("y", None, "conditional on column 'x'"),
        ("x", table, "'x' is given"),
        ("y", table[["y"]], "lacks column 'x'"),
        ("y", table + 9, "outside its bounds"),
    ]:
        with pytest.raises(ValueError, match=cause):
            plot.curve(model, column, data=data)
