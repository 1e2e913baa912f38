"""Dates stay as they are written. Those that would sort or parse wrongly get a note of their format."""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from invocant.values.files.cells import DATE
from invocant.values.files.report import label, note, quoted

_MAX_TRIED = 2000  # different dates that a format is tried on
_NAMED_AS_DATE = re.compile(r"(?i:(\b|_)(date|day\b|at\b|timestamp))|[a-z](Date|At\b)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_SHORT_YEAR = re.compile(r"\d\d?(?P<mark>[-/. ])(?:\d\d?|(?P<month>[A-Za-z]{3}))(?P=mark)\d\d")


def of_frame(frame: Any, has_date_type: bool) -> Iterator[str]:
    """In a format that has a type for dates, any date that is text comes as a surprise."""
    for name, series in frame.items():
        if series.dtype.kind == "O":
            values = [value.strip() for value in series.dropna().unique() if isinstance(value, str)]
            yield from of_texts(name, values, is_iso_usual=not has_date_type)
        elif _NAMED_AS_DATE.search(str(name)) and _may_be_serial_days(series):
            yield note("serial_dates", column=label(name))


def _may_be_serial_days(series: Any) -> bool:
    return series.dtype.kind in "iuf" and bool(20_000 < series.min() <= series.max() < 60_000)


def of_texts(name: object, values: list[str], is_iso_usual: bool = True) -> Iterator[str]:
    if not values or not all(map(DATE.fullmatch, values[:3])) or not find_spec("pandas"):
        return
    others = [value for value in values if not _ISO.match(value)]
    if is_iso_usual and not others:
        return
    tried = [*values[:: len(values) // _MAX_TRIED + 1], *others[:1]]
    failures = {form: _failures(tried, form) for form in _formats(values[:20])}
    right = [form for form, failed in failures.items() if not failed]
    if len({form.find("%d") for form in right}) > 1:
        yield note("ambiguous_dates", column=label(name))
    elif right:
        yield note("date_format", column=label(name), format=repr(right[0]))
    elif failures and len(fewest := min(failures.values(), key=len)) < len(tried):
        yield note("mixed_dates", column=label(name), examples=quoted(fewest[0]))
        if 0 < len(others) < len(values):
            yield note("some_iso", column=label(name))


def _formats(values: list[str]) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if short := _SHORT_YEAR.fullmatch(values[0]):  # pandas makes no guess at a year of two digits
        orders = [("%d", "%b", "%y")] if short["month"] else [("%d", "%m", "%y"), ("%m", "%d", "%y")]
        return [short["mark"].join(order) for order in orders]
    day_first = [False] if values[0][:4].isdigit() else [False, True]
    return sorted({guess_datetime_format(value, dayfirst=first) for value in values for first in day_first} - {None})


def _failures(values: list[str], form: str) -> list[str]:
    import pandas as pd

    failed = pd.to_datetime(values, format=form, errors="coerce", utc=True).isna()
    return [value for value, has_failed in zip(values, failed, strict=True) if has_failed]
