"""What is said about the columns of a pandas DataFrame: their names, types, gaps and values."""

from typing import Any

from invocant.values.files.report import counted, fitting, label, quoted

MAX_DETAILED = 24  # columns that get a line each
_KINDS = {"i": "int", "u": "int", "f": "float", "b": "bool", "M": "datetime"}


def size(rows: int, width: int, is_whole: bool) -> str:
    return f"a table of {'' if is_whole else 'at least '}{counted(rows, 'row')} and {counted(width, 'column')}"


def column_lines(frame: Any) -> list[str]:
    if frame.shape[1] <= MAX_DETAILED:
        return [f"{label(name)} {_kind(series)}{_gaps(series)}{_values(series)}" for name, series in frame.items()]
    return [grouped([(name, _kind(series) + _gaps(series, exact=False)) for name, series in frame.items()])]


def grouped(columns: list[tuple[object, str]]) -> str:
    """Names and types in their order, on one line. A run of columns of one type names it once."""
    items = [
        label(name) if at and kind == columns[at - 1][1] else f"{kind}: {label(name)}"
        for at, (name, kind) in enumerate(columns)
    ]
    return ", ".join(fitting(items, len(items)))


def _kind(series: Any) -> str:
    import pandas as pd

    if not series.count():
        return "empty"
    if series.dtype.kind in _KINDS:
        return _KINDS[series.dtype.kind]
    inferred = str(pd.api.types.infer_dtype(series))
    return {"string": "str", "boolean": "bool"}.get(inferred, inferred)


def _gaps(series: Any, exact: bool = True) -> str:
    missing = len(series) - series.count()
    if missing in (0, len(series)):
        return ""
    return f", {missing} missing" if exact else " with gaps"


def _values(series: Any) -> str:
    present = series.dropna()
    if present.empty:
        return ""
    different = present.unique()
    if series.dtype.kind in "iufM" and len(different) > 3:
        return f": {_short(present.min())} to {_short(present.max())}"
    shown = [_short(value) for value in different[:6]]
    if len(different) <= 6 and sum(map(len, shown)) <= 80:
        return f": {', '.join(shown)}"
    return f": {', '.join(shown[: 2 if len(shown[0]) < 16 else 1])}, ... ({len(different)} different)"


def _short(value: Any) -> str:
    """Digits cost tokens, so a long number is rounded, and marked as that."""
    if not isinstance(value, float):
        return quoted(value) if isinstance(value, str) else quoted(value).removesuffix(" 00:00:00")
    exact = repr(float(value)).removesuffix(".0")
    if len(exact) <= 6 or (value.is_integer() and len(exact) <= 12):
        return exact
    return f"~{value:.0f}" if 100 <= abs(value) < 1e9 else f"~{value:.3g}"
