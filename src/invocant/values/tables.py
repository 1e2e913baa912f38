"""The top of a pandas, polars or Arrow table, read the same way for each."""

from typing import Any, NamedTuple

from invocant.values import kinds

ROWS = 20
COLUMNS = 10_000


class Table(NamedTuple):
    kind: str  # With its library, since each has other methods.
    names: list[Any]  # Of the first columns.
    value: Any


class Column(NamedTuple):
    kind: str
    dtype: str
    head: list[Any]


class Index(NamedTuple):
    names: list[Any]
    column: Column


def table(value: Any) -> Table | None:
    if not (found := kinds.table_name(type(value))):
        return None
    library, name = found
    names = value.column_names if library == "pyarrow" else value.columns
    return Table(f"{library} {name}", list(names[:COLUMNS]), value)


def column(value: Any) -> Column | None:
    """A polars or Arrow column. A pandas Series also has labels, and is described with those."""
    if not kinds.is_column(type(value)):
        return None
    if kinds.is_a(value, "polars", "Series"):
        return Column("polars Series", str(value.dtype), value.head(ROWS).to_list())
    name = "ChunkedArray" if kinds.is_a(value, "pyarrow", "ChunkedArray") else "Array"
    return Column(f"pyarrow {name}", str(value.type), value.slice(0, ROWS).to_pylist())


def corner(table: Table, at: int) -> Column:
    """The top of the column at this position."""
    if table.kind == "pandas DataFrame":
        series = table.value.iloc[:ROWS, at]
        return Column("pandas Series", str(series.dtype), list(series))
    found = column(table.value.to_series(at) if table.kind == "polars DataFrame" else table.value.column(at))
    assert found
    return found


def index(table: Table) -> Index | None:
    """The labels of a pandas table's rows, unless they only count them."""
    if table.kind != "pandas DataFrame":
        return None
    labels = table.value.index
    head = list(labels[:ROWS])
    is_count = labels.dtype.kind == "i" and head == list(range(len(head)))
    if not head or (is_count and labels.name is None):
        return None
    names = [name for name in labels.names if name is not None]
    return Index(names, Column("pandas Index", str(labels.dtype), head))
