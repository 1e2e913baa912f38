"""Previews of SQLite databases."""

import sqlite3
from contextlib import closing
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from invocant.values.files.report import Report, counted, fitting, label, quoted

_MAX_COUNTED = 100_000  # rows of a table
_MAX_TABLES = 100
_MAX_WITH_EXAMPLES = 8
_TABLES = (
    "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite^_%' ESCAPE '^'"
)


def describe(path: Path, name: str) -> Report:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=1)) as db:
        db.text_factory = lambda data: data.decode(errors="replace")
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000_000)
        kinds = dict(db.execute(_TABLES))
        # A view is a query, which may take any time, so its rows are not read.
        counts = {table: _count(db, table) for table in islice(kinds, _MAX_TABLES) if kinds[table] == "table"}
        has_examples = len(kinds) <= _MAX_WITH_EXAMPLES
        lines = [
            _line(db, table, kinds[table], counts.get(table), has_examples) for table in islice(kinds, _MAX_TABLES)
        ]
    summary = f"a SQLite database of {counted(len(kinds), 'table')}"
    largest = max((table for table in counts if counts[table] is not None), key=lambda t: counts[t] or 0, default=None)
    return Report(summary, fitting(lines, len(kinds)), expression=_expression(name, largest, counts.get(largest)))


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _count(db: sqlite3.Connection, table: str) -> int | None:
    """None for a table that cannot be read, such as one that needs an extension."""
    try:
        query = f"SELECT count(*) FROM (SELECT 1 FROM {_identifier(table)} LIMIT {_MAX_COUNTED + 1})"
        return int(db.execute(query).fetchone()[0])
    except sqlite3.Error:
        return None


def _line(db: sqlite3.Connection, table: str, kind: str, count: int | None, has_example: bool) -> str:
    title = f"{kind} {label(table)}"
    if count is not None:
        title += f" of {counted(count, 'row') if count <= _MAX_COUNTED else f'over {_MAX_COUNTED} rows'}"
    try:
        columns = db.execute("SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden != 1", [table]).fetchall()
        parents = dict(db.execute('SELECT "from", "table" FROM pragma_foreign_key_list(?)', [table]))
    except sqlite3.Error:
        return title
    examples = _first_row(db, table) if count and has_example else []
    parts = []
    for at, (column, declared) in enumerate(columns):
        parent = f"-> {label(parents[column])}" if column in parents else ""
        example = f"({quoted(examples[at])})" if examples else ""
        parts.append(" ".join(filter(None, [label(column), declared[:30], parent, example])))
    return f"{title}: {', '.join(fitting(parts, len(parts), 4000))}"


def _first_row(db: sqlite3.Connection, table: str) -> list[object]:
    try:
        return list(db.execute(f"SELECT * FROM {_identifier(table)} LIMIT 1").fetchone())
    except sqlite3.Error:  # a value is over the limit of length
        return []


def _expression(name: str, table: str | None, count: int | None) -> str:
    connection = f"sqlite3.connect({name})"
    if table is None or (count or 0) > _MAX_COUNTED:  # loading it whole may not fit in memory
        return connection
    query = f"SELECT * FROM {_identifier(table)}"
    if find_spec("pandas"):
        return f"pd.read_sql({query!r}, {connection})"
    return f"{connection}.execute({query!r}).fetchall()"
