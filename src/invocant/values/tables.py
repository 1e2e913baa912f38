"""The top of a pandas, polars or Arrow table, read the same way for each."""

import sys
from typing import Any, NamedTuple

ROWS = 20
COLUMNS = 60


class Table(NamedTuple):
    kind: str  # With its library, since each has other methods.
    names: list[Any]  # Of the first columns.
    value: Any


class Column(NamedTuple):
    kind: str
    dtype: str
    head: list[Any]


def table(value: Any) -> Table | None:
    if kind := _kind(value, "pandas DataFrame", "polars DataFrame"):
        return Table(kind, list(value.columns[:COLUMNS]), value)
    if kind := _kind(value, "pyarrow Table", "pyarrow RecordBatch"):
        return Table(kind, value.column_names[:COLUMNS], value)
    return None


def column(value: Any) -> Column | None:
    """A polars or Arrow column. A pandas Series also has labels, and is described with those."""
    if kind := _kind(value, "polars Series"):
        return Column(kind, str(value.dtype), value.head(ROWS).to_list())
    if kind := _kind(value, "pyarrow Array", "pyarrow ChunkedArray"):
        return Column(kind, str(value.type), value.slice(0, ROWS).to_pylist())
    return None


def corner(table: Table, at: int) -> Column:
    """The top of the column at this position."""
    if table.kind == "pandas DataFrame":
        series = table.value.iloc[:ROWS, at]
        return Column("pandas Series", str(series.dtype), list(series))
    found = column(table.value.to_series(at) if table.kind == "polars DataFrame" else table.value.column(at))
    assert found
    return found


def _kind(value: Any, *kinds: str) -> str | None:
    """The first of these that `value` is, found without importing its library."""
    for kind in kinds:
        module, name = kind.split()
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return kind
    return None
