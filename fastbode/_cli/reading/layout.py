"""Work out, from the first lines of a text table, its delimiter and where its header and rows are."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from fastbode._data.text.numbers import is_missing, is_number, is_text, loose

from .table import ReadOptions

SPACE = " "
_DELIMITERS = ("\t", ";", "|", ",")
_COMMENT = re.compile(r"\s*#(?!\w| of )")  # Not a colour, a tag, or "# of beds".


class Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]
    is_comment: bool = False  # It starts with #, outside quotes.


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
    n_lines_above: int  # Lines before the first row: titles, comments and the header.
    numeric: Sequence[int]  # The columns that hold mostly numbers.
    units: list[str] | None = None  # A row of words right under the header.


def records(lines: Iterable[str], delimiter: str, *, offset: int = 0, strict: bool = False) -> Iterator[Record]:
    """Split lines into cells. A space as the delimiter stands for any run of blanks."""
    if delimiter == SPACE:
        lines = (line.replace("\t", SPACE).strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = offset + 1
    try:
        for cells in reader:
            yield Record(line, offset + reader.line_num, cells)
            line = offset + reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(
                f"line {line} has a misplaced or unclosed quote ({error}); mend it, or check --delimiter"
            ) from None


def is_rule(text: str) -> bool:
    """Whether it is a line drawn with dashes or the like, or Markdown's fence."""
    return bool(re.fullmatch(r"[-=_*~`:+ ]*[-=_*~`]{3}[-=_*~`:+ ]*", text[:200]))


def find_layout(lines: Sequence[str], options: ReadOptions) -> Layout:
    """Describe the table that starts with `lines`, guessing its delimiter and header line unless they are given."""
    delimiter, header_line, is_mixed = options.delimiter, options.header_line, options.is_mixed
    if header_line is None and (wanted := set(map(loose, options.names))):
        counts = [len(wanted.intersection(map(loose, re.split(r'[,;|\t"]', line)))) for line in lines[:200]]
        header_line = 1 + counts.index(max(counts)) if 2 * max(counts) > len(wanted) else None
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0])  # Excel's own convention.
    if declared:
        delimiter, lines = delimiter or declared[1], ["\n", *lines[1:]]
    lines = ["\n" if line.startswith("```") else line for line in lines]
    if header_line:
        if header_line > len(lines) or not lines[header_line - 1].strip():
            raise ValueError(f"--header-line {header_line} names an empty line, or one past the table's top")
        lines = ["\n"] * (header_line - 1) + list(lines[header_line - 1 :])
    delimiter = delimiter or _guess_delimiter(lines[(header_line or 1) - 1 :][:200], is_mixed)
    rows = _filled(records(lines, delimiter))
    rows = [row._replace(is_comment=bool(_COMMENT.match(lines[row.line - 1]))) for row in rows]
    if not rows:
        raise ValueError("the file is empty")
    if header_line != 0 and _lacks_row_name_heading(rows):
        rows[0].cells.insert(0, "")
    numeric = _numeric_columns(rows[1:] or rows)
    if header_line:
        return _under_header(rows[0], rows[1:], numeric, delimiter)
    first = next((i for i, row in enumerate(rows) if _is_data(row, numeric)), None)
    if first is None:
        if header_line is None:
            # With no numbers to go by, a title is told by its few cells.
            sizes = [0 if row.is_comment else sum(map(bool, row.cells)) for row in rows] if is_mixed else [0]
            top = next((i for i, size in enumerate(sizes) if size >= max(max(sizes) - 1, 2)), 0)
            return _under_header(rows[top], rows[top + 1 :], numeric, delimiter)
        first = 0
    above, body = rows[:first], rows[first:]
    if header_line is None:
        header = _guess_header(above, body, numeric, delimiter)
        if header:
            return _under_header(header, [row for row in rows if row.line > header.line], numeric, delimiter)
    # Rows with gaps or stray text may come before the first full one.
    while above and len(above[-1].cells) == _width(body):
        if any(map(is_text, _pick(above[-1], numeric))) and _signs_of_data(above[-1], body, numeric) < 2:
            break
        body.insert(0, above.pop())
    return Layout(delimiter, None, _width(body), body[0].line - 1, numeric)


def _filled(rows: Iterable[Record]) -> list[Record]:
    return [row for row in rows if any(cell.strip() for cell in row.cells)]


def _width(rows: Sequence[Record]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _pick(row: Record, columns: Sequence[int]) -> list[str]:
    return [row.cells[j] for j in columns if j < len(row.cells)]


def _lacks_row_name_heading(rows: Sequence[Record]) -> bool:
    """Recognise R's write.table, which starts each row with a label that the header does not name."""
    header, body = rows[0].cells, rows[1:]
    if len(header) < 2 or len(header) + 1 != _width(body) or not all(map(is_text, header)):
        return False
    labelled = all(is_text(row.cells[0]) or row.cells[0] == str(i) for i, row in enumerate(body, 1))
    return labelled and all(is_number(row.cells[-1]) for row in body[:1]) and header[0] != "#"


def _guess_delimiter(lines: Sequence[str], is_mixed: bool) -> str:
    """Pick the delimiter that leaves the most digits inside well-formed numbers."""

    def merit(delimiter: str) -> tuple[int, bool, int]:
        rows = _filled(records(lines, delimiter))
        width = _width(rows)
        counts = [sum(sum(map(str.isdigit, cell)) for cell in row.cells if is_number(cell)) for row in rows]
        first = next((i for i, count in enumerate(counts) if count), 0)
        return sum(counts), first == 0 or len(rows[first - 1].cells) == width, width

    merits = {delimiter: merit(delimiter) for delimiter in reversed(_DELIMITERS)}
    best = max(merits, key=merits.__getitem__)
    # Blanks also part the words of text cells, so they must win clearly.
    spaced, (digits, _, width) = merit(SPACE), merits[best]
    if is_mixed and digits == 0 and width > 1:
        return best
    all_digits = sum(sum(map(str.isdigit, line)) for line in lines)
    if spaced > merits[best] and (width == 1 or digits == 0 or digits < spaced[0] == all_digits):
        return SPACE if spaced[0] and spaced[2] > 1 else best
    return best


def _numeric_columns(rows: Sequence[Record]) -> list[int]:
    sample = rows[-100:]
    columns = ([row.cells[j] for row in sample if j < len(row.cells)] for j in range(_width(sample)))
    return [
        j
        for j, cells in enumerate(columns)
        if (n := sum(map(is_number, cells))) and n >= sum(map(is_text, cells)) and 2 * n >= len(cells) // 2
    ]


def _is_data(row: Record, numeric: Sequence[int]) -> bool:
    return not _COMMENT.match(row.cells[0]) and 2 * sum(map(is_number, _pick(row, numeric))) > len(numeric)


def _signs_of_data(row: Record, body: Sequence[Record], numeric: Sequence[int]) -> int:
    """How many things show that a line with text where numbers belong, such as "about 21.5", is a row."""
    cells, data = _pick(row, numeric), [other.cells for other in body if _is_data(other, numeric)]
    labels = [(j, cell) for j, cell in enumerate(row.cells) if j not in numeric and is_text(cell)]
    is_amount = len(texts := list(filter(is_text, cells))) == 1 and re.search(r"(?<![\w^/])\d", texts[0])
    recurs = any(other[j : j + 1] == [cell] for j, cell in labels for other in data)
    return bool(is_amount) + recurs + any(map(is_number, cells))


def _uncommented(row: Record, delimiter: str) -> Record:
    """Drop the sign that numpy.savetxt puts before a header. A lone # names a column."""
    first, *rest = row.cells
    if first == "#" and delimiter == SPACE:
        return row._replace(cells=rest)
    return row._replace(cells=[first.removeprefix("# "), *rest]) if row.is_comment else row


def _guess_header(
    above: Sequence[Record], body: Sequence[Record], numeric: Sequence[int], delimiter: str
) -> Record | None:
    def names_columns(row: Record) -> bool:
        cells = _pick(row, numeric)
        named = sum(bool(cell.strip()) for cell in cells)
        needed = max(len(numeric) - 1, min(len(numeric), 2))  # An index column may have no name.
        return len(cells) == len(numeric) and named >= needed and any(map(is_text, cells))

    above = [row for row in above if not is_rule("".join(row.cells))]
    plain = [row for row in above if not row.cells[0].startswith("#") or row.cells[0].startswith("# of ")]
    candidates = [row for row in plain if names_columns(row)]
    if not candidates:
        commented = (_uncommented(row, delimiter) for row in above if row not in plain)
        candidates = [row for row in commented if names_columns(row) and len(row.cells) == _width(body)][-1:]
    candidates = [row for row in candidates if len(row.cells) == _width(body)] or candidates
    while candidates and _signs_of_data(candidates[-1], body, numeric) > (len(candidates) == 1):
        candidates.pop()
    if len(candidates) > 1 and _width(body) > 1 and candidates[-2].last_line + 1 == candidates[-1].line:
        upper, lower = candidates[-2:]
        if upper.cells != lower.cells:
            raise ValueError(
                f"line {lower.line} has {next(filter(is_text, _pick(lower, numeric)))!r} above numbers, "
                f"so the header may be that line or line {upper.line}; choose with --header-line"
            )
    if candidates:
        return candidates[-1]

    choice = "pass --header-line with the header's line number, or 0 if there is none"
    worded = [row for row in plain if any(map(is_text, _pick(row, numeric)))]
    if worded:
        if len(worded[-1].cells) == _width(body) == 2 and not worded[-1].cells[0]:  # A pandas series.
            return worded[-1]
        raise ValueError(
            f"line {worded[-1].line} does not name the {_width(body)} columns of line {body[0].line}; "
            f"check --delimiter, or {choice}"
        )
    top = [cell.strip() for cell in _pick(body[0], numeric) if not is_missing(cell)]
    steps = {int(b) - int(a) for a, b in pairwise(top)} if all(map(str.isdecimal, top)) else set()
    has_fractions = not all(cell.isdecimal() for row in body[1:] for cell in _pick(row, numeric))
    if steps == {1} and top[0] == "0" and has_fractions:
        return body[0]  # The names that pandas gives to unnamed columns.
    is_series = len(top) > 2 and min(steps, default=0) > 0 and has_fractions  # Such as years, or wavelengths.
    if steps == {1} or is_series or any(map(is_text, top)):
        raise ValueError(f"line {body[0].line} could be a header or a row; {choice}")
    return None


def _under_header(header: Record, below: Sequence[Record], numeric: Sequence[int], delimiter: str) -> Layout:
    if delimiter != SPACE or len(header.cells) > _width(below):
        header = _uncommented(header, delimiter)
    names = [" ".join(cell.split()) for cell in header.cells]
    if delimiter == SPACE and below and len(names) != _width(below):
        raise ValueError(
            f"line {header.line} has {len(names)} names for {_width(below)} columns; "
            "quote names that hold blanks, or pass --header-line 0"
        )
    cells = _pick(below[0], numeric) if below else []
    has_units = 2 * sum(map(is_text, cells)) >= len(cells) > 1 and not _signs_of_data(below[0], below, numeric)
    has_units = has_units or (len(names) > 1 and bool(below) and is_rule("".join(below[0].cells)))
    units, numeric = below[0].cells if has_units else None, [j for j in numeric if j < len(names)]
    return Layout(delimiter, names, len(names), header.last_line, numeric, units)
