"""Where the table is among the rows of a file or a sheet: its header and data, apart from titles and totals.

Every row that is left out is quoted in a note, so that a wrong choice shows.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from invocant.values.files.cells import GAPS, NOTATIONS, PANDAS_GAPS, YEAR, form_of, is_datum
from invocant.values.files.report import note, row_text

Row = Sequence[str]
Typed = dict[int, set[str]]  # the columns of numbers, dates and the like, and the forms that their cells have

_TOP = 40  # rows among which the header is sought
_MAX_FOOTER = 10
_TOTAL = re.compile(r"(?i)\W*(?:(?:grand |sub-? ?)?totals?|sum|summe|gesamt(?:summe)?|totaal|totale|итого|合计|合計)\b")


@dataclass
class Layout:
    rows: Sequence[Row]
    header: int | None  # this and the next are positions in `rows`
    data: list[int]
    typed: Typed
    notes: list[str] = field(default_factory=list)

    @property
    def start(self) -> int:
        return self.data[0] if self.header is None else self.header

    @property
    def body(self) -> list[Row]:
        return [self.rows[at] for at in self.data]

    @property
    def names(self) -> Row:
        return [] if self.header is None else self.rows[self.header]

    @property
    def ends_early(self) -> bool:
        return bool(self.data) and any(len(row) > 1 or filled(row) for row in self.rows[self.data[-1] + 1 :])

    def holes(self) -> list[int]:
        """The rows between the start and the last of the data that are not data."""
        return sorted(set(range(self.start + 1, self.data[-1] if self.data else 0)) - set(self.data))


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def extent(row: Row) -> int:
    """The length without empty cells at the end."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def _cell(row: Row, column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def find(rows: Sequence[Row], is_whole: bool) -> Layout:
    """`rows` must hold at least one cell that is not empty."""
    used = [at for at, row in enumerate(rows) if "".join(row).strip()]
    top = used[: 2 * _TOP]
    lower = [rows[at] for at in top[max(1, len(top) // 3) :]]
    layout = Layout(rows, None, used, _typed_columns(lower))
    _take_header(layout, lower)
    if layout.header is not None:
        _take_units(layout)
        _take_repeated_headers(layout)
    if is_whole:
        _take_footer(layout)
        _take_total(layout)
    _note_totals_within(layout)
    return layout


def _typed_columns(rows: list[Row]) -> Typed:
    typed = {}
    for column in range(max(map(len, rows), default=0)):
        forms = [form_of(cell) for row in rows if (cell := _cell(row, column)) not in GAPS]
        if forms and forms.count("") * 2 <= len(forms):
            typed[column] = set(forms) - {""}
    return typed


def _take_header(layout: Layout, lower: list[Row]) -> None:
    rows = layout.rows
    start = _start(layout, lower)
    if above := [rows[at] for at in layout.data if at < start]:
        layout.notes.append(note("above", rows=_listed(above)))
    layout.data = [at for at in layout.data if at >= start]
    first = rows[start]
    below = [rows[at] for at in layout.data[1:_TOP]]
    is_certain = bool(_words(first, layout.typed)) or not below
    if not is_certain and not _may_be_header(first, below, layout.typed):
        layout.notes.append(note("no_header"))
        return
    if not is_certain:
        layout.notes.append(note("doubtful_header"))
    layout.header = layout.data.pop(0)


def _start(layout: Layout, lower: list[Row]) -> int:
    """The first row that is not a title, a comment or a row of group names."""
    rows = layout.rows
    top = layout.data[:_TOP]
    usual = max(map(filled, lower), default=0)
    start = next((at for at in top[:-1] if not _is_title(rows[at], usual, layout.typed)), top[0])
    # A row of names overrules that if it is fuller than all above it, or is set apart from them.
    fullest = 0
    for at in top[:-1]:
        row = rows[at]
        is_set_apart = at > 0 and not filled(rows[at - 1]) and not _words(rows[start], layout.typed)
        if at > start and _is_only_names(row, layout.typed) and (filled(row) > fullest or is_set_apart):
            return at
        fullest = max(fullest, filled(row) + (not _cell(row, 0)))  # an index has no name
    return start


def _is_title(row: Row, usual: int, typed: Typed) -> bool:
    if filled(row) == 1 and usual > 1:
        return bool(_cell(row, 0)) or (usual > 2 and not _words(row, typed))
    return not typed and filled(row) * 2 <= usual and extent(row) < usual


def _words(row: Row, typed: Typed) -> list[str]:
    """The cells that are not of their column's form: a name over numbers, or a month, or "2nd"."""
    cells = ((_cell(row, column), forms) for column, forms in typed.items())
    return [cell for cell, forms in cells if cell not in GAPS and form_of(cell) not in {*forms, "number"}]


def _is_only_names(row: Row, typed: Typed) -> bool:
    cells = [cell for column in typed if (cell := _cell(row, column))]
    words = set(_words(row, typed))
    return (bool(words) or len(cells) > 1) and all(cell in words or YEAR.fullmatch(cell) for cell in cells)


def _may_be_header(first: Row, below: list[Row], typed: Typed) -> bool:
    """For a first row that has no word over a column of numbers."""
    cells = [cell for column in typed if (cell := _cell(first, column))]
    if not cells:  # a name does not come again among its own values
        others = [row for row in below if row != first]
        return not any(cell.strip() == _cell(row, at) != "" for at, cell in enumerate(first) for row in others)
    under = [cell for row in below for column in typed if (cell := _cell(row, column))]
    are_years = all(map(YEAR.fullmatch, cells)) and not all(map(YEAR.fullmatch, under))
    are_positions = len(cells) > 2 and cells == [str(at) for at in range(len(cells))]  # as pandas names columns
    is_corner_empty = not _cell(first, 0) and all(_cell(row, 0) for row in below)
    return are_years or are_positions or is_corner_empty


def _take_units(layout: Layout) -> None:
    if len(layout.data) < 2 or not layout.typed:
        return
    row = layout.rows[layout.data[0]]
    cells = [_cell(row, column) for column in layout.typed]
    if any(map(is_datum, cells)) or all(cell in PANDAS_GAPS for cell in cells):
        return
    has_text = any(cell.strip() not in GAPS for at, cell in enumerate(row) if at not in layout.typed)
    if has_text and len(set(_words(row, layout.typed))) < 2:
        return
    if len(layout.names) > 1:
        layout.notes.append(note("units", row=row_text(row)))
        del layout.data[0]


def _take_repeated_headers(layout: Layout) -> None:
    names = layout.names
    data = [at for at in layout.data if layout.rows[at] != names]
    if layout.typed and len(data) < len(layout.data):
        layout.notes.append(note("repeated_header", count=len(layout.data) - len(data)))
        layout.data = data


def _take_footer(layout: Layout) -> None:
    """Lone cells at the end, such as "Source: ...". A row of data that has only its first cell is not one."""
    rows = layout.rows
    width = extent(rows[layout.start])
    footer: list[Row] = []
    for count, at in enumerate(reversed(layout.data[1:][-_MAX_FOOTER:]), 1):
        row = rows[at]
        if width < 2 or filled(row) > 1 or is_datum("".join(row)):
            break
        is_sentence = re.search(r": |^\s*[#*`(]", "".join(row))
        if is_sentence or not filled(rows[at - 1]) or extent(row) - 1 in layout.typed:
            footer = [rows[at] for at in layout.data[-count:]]
    if footer and len(footer) < _MAX_FOOTER:
        layout.notes.append(note("below", rows=_listed(footer)))
        del layout.data[-len(footer) :]


def is_labelled_total(row: Row) -> bool:
    return any(_is_total_label(cell.strip()) for cell in row[:3])


def is_plainly_total(row: Row) -> bool:
    return any(_TOTAL.fullmatch(cell.strip(" :")) for cell in row[:3])


def _take_total(layout: Layout) -> None:
    """It takes two signs of three, since a firm may be called Total and a number may be a sum by chance."""
    if len(layout.data) < 3:
        return
    *above, last = layout.body
    always_filled = (at for at in range(len(above[0])) if not _cell(last, at) and all(_cell(row, at) for row in above))
    lacks_a_cell = any(at == 0 or at not in layout.typed for at in always_filled)
    is_labelled = is_labelled_total(last)
    lacks_a_cell |= is_labelled and 0 in layout.typed and not is_datum(last[0])  # the label took an id's place
    if (is_labelled and lacks_a_cell) or ((is_labelled or lacks_a_cell) and _adds_up(last, above, layout.typed)):
        layout.notes.append(note("total", row=row_text(last)))
        layout.data.pop()


def _adds_up(total: Row, above: list[Row], typed: Typed) -> bool:
    """Whether some column does, with or without repeated rows and subtotals."""
    parts = [row for row in above if not is_labelled_total(row)]
    for rows in (parts, set(map(tuple, parts))):
        for column in list(typed)[:10]:
            for notation in NOTATIONS:
                if claimed := notation.number(_cell(total, column)):
                    numbers = [number for row in rows if (number := notation.number(_cell(row, column)))]
                    if len(numbers) > 1 and math.isclose(claimed, sum(numbers), rel_tol=1e-6):
                        return True
    return False


def _note_totals_within(layout: Layout) -> None:
    if not layout.typed:
        return
    totals = list(filter(is_labelled_total, layout.body))
    if totals and len(totals) < len(layout.data):
        layout.notes.append(note("totals_within", count=len(totals), row=row_text(totals[0])))


def _is_total_label(cell: str) -> bool:
    return len(cell) < 40 and bool(_TOTAL.match(cell) or cell.lower().endswith((" total", " subtotal")))


def _listed(rows: list[Row]) -> str:
    shown = ", ".join(map(row_text, rows[:4]))
    return f"{shown} {note('more', count=len(rows) - 4)}" if len(rows) > 4 else shown
