"""Previews of the data of numpy, pandas, polars and Arrow."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from invocant.values import kinds, literals, tables
from invocant.values.fitting import Preview, fullest
from invocant.values.kinds import is_a
from invocant.values.literals import HEAD, MAX_NUMBERS, cut, start
from invocant.values.tables import Column, Table

MAX_SAMPLED = 100  # columns whose first values are worth their tokens


def describe(value: Any, room: int) -> Preview | None:
    """None for other data."""
    if table := tables.table(value):
        return fullest(_table(table, room), room)
    if is_a(value, "numpy", "ndarray"):
        return fullest(_array(value, room), room)
    if is_a(value, "pandas", "Series"):
        return fullest(_series(value, room), room)
    if column := tables.column(value):
        return fullest(_column(column, len(value), room), room)
    if is_a(value, "pyarrow", "Scalar"):
        return fullest([f"pyarrow Scalar of {value.type}: {start(value.as_py(), HEAD)}"], room)
    if is_a(value, "pyarrow", "Schema"):
        fields = ", ".join(f"{field.name!r} ({field.type})" for field in islice(value, room))
        return fullest([f"pyarrow Schema: {fields}"], room)
    if is_a(value, "pyarrow", "DataType") or is_a(value, "polars", "DataType", "Schema"):
        return fullest([f"{kinds.library(type(value))} {value}"], room)
    return None


def _array(array: Any, room: int) -> Iterator[str | None]:
    title = f"numpy array of {array.dtype}, shape {array.shape}"
    is_small = 0 < array.size <= MAX_NUMBERS and array.nbytes <= 4 * room
    yield _whole(title, array.tolist(), room) if is_small else None
    yield f"{title}, which starts {start(array.flat[:13].tolist(), HEAD)}"


def _series(series: Any, room: int) -> Iterator[str | None]:
    title = f"pandas Series of {len(series)} {series.dtype}"
    is_small = len(series) <= tables.ROWS and series.index.is_unique
    yield _whole(title, dict(series.items()), room) if is_small else None
    yield f"{title}, which starts {start(dict(series.iloc[:5].items()), HEAD)}"


def _column(column: Column, length: int, room: int) -> Iterator[str | None]:
    title = f"{column.kind} of {length} {column.dtype}"
    yield _whole(title, column.head, room) if length <= tables.ROWS else None
    yield f"{title}, which starts {start(column.head, HEAD)}"


def _whole(title: str, items: Any, room: int) -> str | None:
    text = literals.whole(items, room)
    return text and f"{title}: {text}"


def _table(table: Table, room: int) -> Iterator[str | None]:
    """The names of the columns are the last thing to go, since code cannot be written without them."""
    rows, width = table.value.shape
    title = f"{table.kind} of {rows} rows and {width} columns"
    names = [literals.whole(name, HEAD * 4) or start(name, HEAD) for name in table.names[: room // 4]]
    if width > MAX_SAMPLED or width > room // 10:
        yield None
    if width <= room // 10:
        columns = [tables.corner(table, at) for at in range(width)]
        typed = [f"{name} ({cut(column.dtype, HEAD)})" for name, column in zip(names, columns, strict=True)]
        if width <= MAX_SAMPLED:
            yield from _with_values(table, title, typed, columns, room)
        yield f"{title}: {', '.join(typed)}"
    yield f"{title}: {', '.join(names)}" if len(names) == width else None
    yield f"{title}, shown in part: {cut(', '.join(names), HEAD * 4)}"


def _with_values(table: Table, title: str, typed: list[str], columns: list[Column], room: int) -> Iterator[str | None]:
    rows = len(table.value)
    labels = typed
    if index := tables.index(table):
        named = "".join(f" {start(name, HEAD)}" for name in index.names)
        labels = [f"Its index{named} ({index.column.dtype})", *typed]
        columns = [index.column, *columns]
    is_small = rows <= tables.ROWS and literals.whole([column.head for column in columns], room)
    yield _lines(title, labels, (_cells(column, room) for column in columns)) if is_small else None
    yield _lines(title, labels, (_sample(column, rows) for column in columns))


def _cells(column: Column, room: int) -> str:
    return ", ".join(literals.whole(cell, room) or "..." for cell in column.head)


def _sample(column: Column, rows: int) -> str:
    """Distinct values, so that a column of labels shows more than one of them."""
    values = [*dict.fromkeys(start(cell, 40) for cell in column.head)][:3]
    return ", ".join(values if len(values) == rows else [*values, "..."])


def _lines(title: str, labels: list[str], cells: Iterator[str]) -> str:
    return "\n  ".join([f"{title}:", *(f"{label}: {text}" for label, text in zip(labels, cells, strict=True))])
