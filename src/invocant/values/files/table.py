"""The call of pandas that reads a table rightly, with no argument that it does not need.

The call is run before it is advised, and the preview describes what it gave.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from invocant.values.files import dates, frames
from invocant.values.files.cells import PANDAS_GAPS, Notation
from invocant.values.files.columns import Column, ambiguities, columns_of, notation_of, oddities
from invocant.values.files.layout import Layout, Row, extent
from invocant.values.files.report import Report, Unfit, first_notes, label, note, quoted

_MAX_COLUMNS = 2000
_MAX_CELLS = 4_100_000
_MAX_EXPRESSION = 4000


def check_size(rows: Sequence[Row]) -> None:
    """One long row among many short ones makes a table far larger than its file."""
    width = max(map(len, rows))
    if width > _MAX_COLUMNS or width * len(rows) > _MAX_CELLS:
        raise Unfit(note("too_large"))


@dataclass
class Table:
    layout: Layout
    is_whole: bool
    notations: Sequence[Notation]
    unsure_marks: str  # which of the point and the comma may be either a decimal mark or a thousands separator
    margin: int = 0  # empty columns to the left, which the layout's rows are without

    def __post_init__(self) -> None:
        body = self.layout.body
        self.width = max(map(extent, [self.layout.names, *body]))
        self.columns = columns_of(body, self.width)
        self.notation = notation_of(self.columns, self.notations, self.unsure_marks)

    def notes(self, names: Sequence[object]) -> Iterator[str]:
        """The likeliest to change an answer come first."""
        yield from self.layout.notes
        body = self.layout.body
        if self.width > 1 and (repeats := len(body) - len(set(map(tuple, body)))):
            yield note("duplicates", count=repeats)
        named = dict(zip(names, self.columns, strict=True))
        yield from ambiguities(named, self.notation, self.unsure_marks)
        for name, column in named.items():
            yield from oddities(name, column, self.notation)

    def gap_notes(self, names: Sequence[object]) -> Iterator[str]:
        for name, column in zip(names, self.columns, strict=True):
            for word in column.kept_words:
                yield note("kept_word", column=label(name), word=quoted(word))
        if marks := sorted({cell.strip() for column in self.columns for cell in column.gaps} - {""}):
            yield note("gap_marks", marks=", ".join(map(quoted, marks)))


@dataclass
class Call:
    """A call of one of pandas' readers."""

    function: str
    path: Path
    options: dict[str, Any]

    def run(self, **overrides: object) -> Any:
        import pandas as pd

        try:
            return getattr(pd, self.function)(self.path, **self.options | overrides)
        except ValueError as error:
            raise Unfit(note("unreadable", kind="a table", error=quoted(error, 160))) from error

    def text(self, name: str) -> str:
        arguments = [name, *(f"{key}={value!r}" for key, value in self.options.items())]
        return f"pd.{self.function}({', '.join(arguments)})"


def describe(table: Table, call: Call, name: str) -> Report:
    """`call` comes with the options of its format. Those for the table's layout and values are added here."""
    call.options |= _layout_options(table, skips_blank_lines=call.function == "read_csv")
    call.options |= _notation_options(table.notation)
    limit = {} if table.is_whole else {"nrows": len(table.layout.data)}
    names = list(call.run(nrows=1).columns)
    if len(names) != len(table.columns):
        raise Unfit
    named = dict(zip(names, table.columns, strict=True))
    call.options |= _gap_options(named, table.is_whole)
    frame = call.run(**limit)
    if texts := [key for key, column in named.items() if _is_lost(column, frame[key], table.notation)]:
        call.options["dtype"] = dict.fromkeys(texts, "str") if len(texts) < len(names) else "str"
        frame = call.run(**limit)
    _check(frame, table.layout)
    if call.options.get("skipinitialspace") and _is_same_without_spaces(call, frame, limit):
        del call.options["skipinitialspace"]

    expression = call.text(name)
    if _has_padded_names(names):
        expression += ".rename(columns=str.strip)"
        frame = frame.rename(columns=str.strip)
    if len(expression) > _MAX_EXPRESSION:
        raise Unfit
    names = list(frame.columns)
    has_date_type = call.function == "read_excel"
    found = [table.notes(names), _unconverted(table, frame), dates.of_frame(frame, has_date_type)]
    notes = first_notes(chain(*found, table.gap_notes(names)))
    summary = frames.size(len(frame), table.width, table.is_whole)
    return Report(summary, frames.column_lines(frame), notes, expression)


def _layout_options(table: Table, skips_blank_lines: bool) -> dict[str, Any]:
    layout = table.layout
    options: dict[str, Any] = {}
    holes = layout.holes()
    if skips_blank_lines:
        holes = [at for at in holes if len(layout.rows[at]) > 1 or extent(layout.rows[at])]
    if holes or layout.start:
        options["skiprows"] = [*range(layout.start), *holes] if holes else layout.start
    if layout.header is None:
        options["header"] = None
    if layout.ends_early and table.is_whole:
        options["nrows"] = len(layout.data)
    if table.margin or table.width < max(map(len, [layout.names, *layout.body])):
        options["usecols"] = range(table.margin, table.margin + table.width)
    return options


def _notation_options(notation: Notation) -> dict[str, Any]:
    options = {}
    if notation.decimal != ".":
        options["decimal"] = notation.decimal
    if notation.thousands:
        options["thousands"] = notation.thousands
    if not notation.thousands.isascii():  # the quick engine takes one byte
        options["engine"] = "python"
    return options


def _gap_options(named: dict[object, Column], is_whole: bool) -> dict[str, Any]:
    keeps_words = any(column.kept_words for column in named.values())
    known = frozenset() if keeps_words else PANDAS_GAPS
    blank = {""} if keeps_words and not is_whole else set()  # any column may have a gap further down
    gaps = {name: (column.gaps | blank) - known for name, column in named.items()}
    every = set().union(*gaps.values())
    options: dict[str, Any] = {"keep_default_na": False} if keeps_words else {}
    if any(mark in column.counts for column in named.values() for mark in every - column.gaps):
        options["na_values"] = {name: sorted(marks) for name, marks in gaps.items() if marks}
    elif every:
        options["na_values"] = sorted(every)
    return options


def _is_lost(column: Column, series: Any, notation: Notation) -> bool:
    """Whether pandas made numbers of what are none, such as 01234, or 1.2.2026 where points group thousands."""
    import pandas as pd

    has_numbers = pd.api.types.infer_dtype(series).startswith(("integer", "floating", "mixed"))
    return bool(column.values) and has_numbers and not column.is_number(notation)


def _unconverted(table: Table, frame: Any) -> Iterator[str]:
    """Numbers that pandas leaves as text, as it does in a column that shares its name with one of codes."""
    for (name, series), column in zip(frame.items(), table.columns, strict=True):
        if series.dtype.kind == "O" and column.is_number(table.notation):
            yield note("quoted_numbers", column=label(name))


def _check(frame: Any, layout: Layout) -> None:
    """pandas splits some odd files otherwise than the rows that were examined. Then its call is not advised."""
    written = [cell.strip() for cell in layout.names]
    is_same_header = all(
        str(name).strip().startswith(cell) or not isinstance(name, str)
        for name, cell in zip(frame.columns, written, strict=False)
    )
    if len(frame) != len(layout.data) or not is_same_header:
        raise Unfit


def _is_same_without_spaces(call: Call, frame: Any, limit: dict[str, int]) -> bool:
    try:
        return bool(frame.equals(call.run(**limit, skipinitialspace=False)))
    except Unfit:
        return False


def _has_padded_names(names: list[Any]) -> bool:
    if not all(isinstance(name, str) for name in names):
        return False
    stripped = [name.strip() for name in names]
    return stripped != names and len(set(stripped)) == len(names)
