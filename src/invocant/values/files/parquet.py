"""Previews of Parquet files, from the schema and the statistics in their footer. No data is unpacked."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from invocant.values.files import frames
from invocant.values.files.report import Report, cut, label, quoted

_MAX_GROUPS = 1000  # of rows, whose statistics are added up


def describe(path: Path, name: str) -> Report:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        schema = file.schema_arrow
        footer = file.metadata
    # pandas makes its index of these again, so they are no columns.
    index = [key for key in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(key, str)]
    fields = [field for field in schema if not field.name.startswith("__index_level_")]
    types = [(field.name, cut(str(field.type).removeprefix("large_"), 200)) for field in fields]
    if len(types) <= frames.MAX_DETAILED:
        lines = [f"{label(column)} {kind}{_statistics(footer, column)}" for column, kind in types]
    else:
        lines = [frames.grouped([*types])]
    expression = ""
    if find_spec("pandas"):
        has_named_index = any(field.name in index for field in fields)
        expression = f"pd.read_parquet({name}){'.reset_index()' if has_named_index else ''}"
    elif find_spec("polars"):
        expression = f"pl.read_parquet({name})"
    return Report(frames.size(footer.num_rows, len(fields), is_whole=True), lines, expression=expression)


def _statistics(footer: Any, column: str) -> str:
    places = [at for at in range(footer.num_columns) if footer.schema.column(at).path == column]
    if not places or not 0 < footer.num_row_groups <= _MAX_GROUPS:
        return ""
    groups = [footer.row_group(at).column(places[0]).statistics for at in range(footer.num_row_groups)]
    if not all(group is not None and group.has_null_count for group in groups):
        return ""
    missing = sum(group.null_count for group in groups)
    text = f", {missing} missing" if missing else ""
    if all(group.has_min_max for group in groups):
        text += f": {quoted(min(group.min for group in groups))} to {quoted(max(group.max for group in groups))}"
    return text
