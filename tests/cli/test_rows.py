"""Which lines of a text table are its rows, and which are totals, notes or faults."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest

from fastbode._cli import main
from fastbode._cli.reading import sources
from fastbode._cli.reading.sources import ReadOptions, open_table
from fastbode._cli.reading.values import Values

RNG = np.random.default_rng(0)
REGIONS = RNG.choice(["North", "South", "East", "Average"], 400, p=[0.4, 0.3, 0.25, 0.05])
EXACT = np.c_[RNG.uniform(100, 900, 400), RNG.gamma(2, 30, 400), RNG.uniform(0, 1, 400)]
NUMBERS = np.c_[EXACT[:, 0].round(), EXACT[:, 1:].round(2)]
HEADER = "region,sales,cost,rate"


def row(label, numbers, form="{:.12g}"):
    return ",".join([label, *("" if np.isnan(x) else form.format(x) for x in numbers)])


ROWS = list(map(row, REGIONS, NUMBERS))
SUMS, MEANS = NUMBERS.sum(axis=0), NUMBERS.mean(axis=0)


@pytest.fixture(params=[200_000, 40], ids=["one block", "many blocks"])
def passed_over(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CELLS", request.param)
    monkeypatch.setattr(sources, "_HEAD_LINES", 60)

    def passed_over(lines, header=HEADER, **options):
        (tmp_path / "t").write_text("\n".join([header, *lines, ""]), "utf-8")
        with open_table(str(tmp_path / "t"), ReadOptions(is_mixed=True, **options)) as table:
            kept = set(table.whole().positions.tolist())
        return [line for number, line in enumerate(lines, 2) if number not in kept]

    return passed_over


@pytest.mark.parametrize(
    "footer",
    [
        [row("Total (all regions)", SUMS)],
        [row("", SUMS)],
        [row("Yhteensä", SUMS)],
        [row("全部", [SUMS[0], np.nan, np.nan])],
        [row("All", [SUMS[0], 61.5, 0.47])],
        [row("", EXACT.sum(axis=0), "{:.0f}")],
        [row("Kaikki", SUMS, "{:.3g}")],
        [row("Total", 1.3 * SUMS)],
        [row("", MEANS, "{:.2f}")],
        [row("Keskiarvo", MEANS, "{:.2f}")],
        [row("Total", SUMS), row("Mean", MEANS, "{:.1f}"), "Source: a survey,,,"],
        [row("Min", NUMBERS.min(axis=0)), row("Median", np.median(NUMBERS, axis=0)), row("Sum", SUMS)],
        ['"---"', "Caveats:", "Figures are provisional."],
        ['"---",,,', "Caveats:,,,", "Provisional,,,"],
        ["Notes", "Figures are provisional, and may change.", "Asked 1,234 people", "2"],
        ["Sales are net of tax, returns, and rebates, as before"],
        ["One, two, three, four, five and six"],
        ["```"],
    ],
    ids=lambda footer: footer[0][:20],
)
def test_a_footer_is_no_data(passed_over, footer):
    assert passed_over([*ROWS, *footer]) == footer


@pytest.mark.parametrize(
    "last",
    [
        row("Average", MEANS, "{:.2f}"),
        row("North", SUMS),
        row("Total", NUMBERS[0] + 1),
        row("Mean", [150, 20, 0.1]),
        row("Mars", [9e6, 20, 0.1]),
        row("", NUMBERS[0] + 1),
        "North,,,",
    ],
)
def test_an_honest_last_row_is_data(passed_over, last):
    assert passed_over([*ROWS, row("Average", NUMBERS[1]), last]) == []


@pytest.mark.parametrize("label", ["Subtotal", "Part {} total", "Välisumma", ""])
@pytest.mark.parametrize("size", [5, 50])
def test_subtotals_and_their_total_are_no_data(passed_over, label, size):
    lines, totals = [], []
    for start in range(0, 400, size):
        totals.append(row(label.format(start), NUMBERS[start : start + size].sum(axis=0)))
        lines += [*ROWS[start : start + size], totals[-1]]
        if (start + size) % 200 == 0:
            totals.append(row("Half", NUMBERS[start + size - 200 : start + size].sum(axis=0)))
            lines.append(totals[-1])
    assert passed_over([*lines, row("", SUMS)]) == [*totals, row("", SUMS)]


@pytest.mark.parametrize("footer", [["```"], ['"---"', "Caveats:", "Figures are provisional."]])
@pytest.mark.parametrize("cells", [REGIONS, NUMBERS[:, 1]], ids=["text", "numbers"])
def test_a_single_column_may_have_a_footer(passed_over, cells, footer):
    assert passed_over([*map(str, cells), *footer], "name") == footer


def test_dashes_under_the_header_are_no_data(passed_over):
    assert passed_over(["-,-,-,-", *ROWS]) == ["-,-,-,-"]


def test_a_total_may_lead(passed_over):
    assert passed_over([row("Total", SUMS), *ROWS]) == [row("Total", SUMS)]


def test_a_total_adds_up_over_gaps_and_local_spellings(passed_over):
    def spelled(label, x):
        return f"{label};" + ("n/a" if np.isnan(x) else f"{x:,.2f} €".translate(str.maketrans(",.", ".,")))

    amounts = np.where(np.arange(400) % 7, 30 * NUMBERS[:, 1], np.nan).round(2)
    total = spelled("Alle", np.nansum(amounts))
    assert passed_over([*map(spelled, REGIONS, amounts), total], "region;amount") == [total]


def test_a_total_needs_no_column_of_labels(passed_over):
    lines = [row("", numbers)[1:] for numbers in [*NUMBERS, SUMS]]
    assert passed_over(lines, "a,b,c") == lines[-1:]


@pytest.mark.parametrize(
    "values",
    [
        np.c_[2 ** np.arange(30), 3 * 2 ** np.arange(30)],
        [*([3 + i % 3, 4 - i % 2] for i in range(20)), [80, 71], [2, 5]],
        [[1, 10], [2, 20], [3, 30]],
        [[512.25, 7.125]] * 2 + [[1.5, 2]],
        np.random.default_rng(1).integers(-1, 2, (2000, 2)),
        np.random.default_rng(2).random((300, 2)) < 0.01,
        np.r_[(gains := np.tile([[3.17, 1, 5], [-4.01, 2, 6], [0.9, 4, 7]], (20, 1))), [[gains[:, 0].sum(), 1, 5]]],
    ],
    ids=["doubling", "near", "tiny", "copy", "walk", "sparse", "one column of three"],
)
def test_a_sum_by_chance_is_data(passed_over, values):
    values = np.array(values, float)
    assert passed_over([row("", numbers)[1:] for numbers in values], "a,b,c"[: 2 * values.shape[1] - 1]) == []


def test_a_level_that_adds_up_others_is_data(passed_over):
    triples = [(row("Men", a), row("Women", b), row("Total", a + b)) for a, b in NUMBERS.reshape(-1, 2, 3)]
    assert passed_over([line for triple in triples for line in triple]) == []


@pytest.mark.parametrize("share", [0.3, 1])
def test_a_level_may_start_with_a_number_sign(passed_over, share):
    lines = [row("# of beds", NUMBERS[i]) if i % 10 < 10 * share else ROWS[i] for i in range(400)]
    notes = ["# checked in May", "# one, two, three, and four", "# a,b,c,d,e"]
    assert passed_over([*lines[:99], *notes, *lines[99:]]) == notes


def test_a_name_may_start_with_a_number_sign(tmp_path):
    (tmp_path / "t").write_text("# of beds,cost\n4,1.5\n9,2.5\n")
    with open_table(str(tmp_path / "t"), ReadOptions()) as table:
        assert table.names == ["# of beds", "cost"]


@pytest.mark.parametrize("short", ["North,68,0.4", "North,68,", "68,4.5,0.4"])
@pytest.mark.parametrize("place", [0, 200, 400])
def test_a_row_that_may_lack_a_middle_cell_is_refused(passed_over, short, place):
    with pytest.raises(ValueError, match=f"line {place + 2} has . cells, but the table has 4 columns"):
        passed_over([*ROWS[:place], short, *ROWS[place:]])


def test_a_row_that_can_only_lack_its_last_cell_is_data(passed_over):
    assert passed_over([line + ",late" * (i % 3 == 0) for i, line in enumerate(ROWS)], HEADER + ",remark") == []


@pytest.mark.parametrize(
    ("header", "first", "rest"),
    [("t", "about 21.5", "{}"), ("t,n", "about 21.5,3", "{},4"), ("t,s", "warm,a", "{},a"), ("t,s", "~21,x", "{},s{}")],
)
def test_text_in_the_first_row_is_named(tmp_path, header, first, rest):
    (tmp_path / "t").write_text("\n".join([header, first, *(rest.format(i + 0.5, i) for i in range(40))]))
    message = f"line 2 has {first.split(',')[0]!r} in column 't'"
    with pytest.raises(ValueError, match=message), open_table(str(tmp_path / "t"), ReadOptions(is_mixed=True)) as table:
        Values(table, [0]).learn(table.whole(), {})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    data = tmp_path_factory.mktemp("rows") / "t.csv"
    data.write_text("\n".join([HEADER, *ROWS, row("Total (all regions)", SUMS)]))
    assert main(["fit", str(data), "-o", str(data.with_name("m")), "--effort", "0.05", "--seed", "0"]) == 0
    return data.with_name("m")


def answers(run, model, command, lines):
    Path("t.csv").write_text("\n".join([HEADER, *lines]))
    return list(csv.reader(io.StringIO(run(*command.split(), model, "t.csv").out)))[1:]


@pytest.mark.parametrize("command", ["score --p-values", "predict --column sales", "predict --column region"])
def test_the_other_rows_are_answered(run, model, command):
    lines = [*ROWS[:9], "North,1,oops,1", row("Total", SUMS), "Source: a survey"]
    assert [bool(cells[-1]) for cells in answers(run, model, command, lines)] == [True] * 9 + [False] * 3
    for lines in ["North,1,oops,1"], ["Source: a survey"]:
        assert [cells[-1] for cells in answers(run, model, command, lines)] == [""]
    assert answers(run, model, command, []) == []


def test_impute_fills_a_lone_level_and_no_footer(run, model):
    *_, total, filled, note = answers(run, model, "impute", [*ROWS[:9], "Total,5000,,", "East,,,", "Caveats:,,,"])
    assert all(filled) and total == ["Total", "5000", "", ""] and note == ["Caveats:", "", "", ""]


def test_a_level_of_the_model_is_data_whatever_its_numbers(run, model):
    lines = [*map(row, ["North"] * 9, NUMBERS), row("Average", NUMBERS[:9].mean(axis=0))]
    assert all(cells[-1] for cells in answers(run, model, "score", lines))
