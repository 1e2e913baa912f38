"""Previews of JSON and JSON Lines: each key, with the types, gaps and first values found under it."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from invocant.values.files import dates
from invocant.values.files.cells import PLAIN
from invocant.values.files.columns import Column, oddities
from invocant.values.files.report import MAX_NOTES, Report, Unfit, counted, fitting, label, note, quoted
from invocant.values.files.text import Sample

SUFFIXES = (".json", ".jsonl", ".ndjson", ".geojson")
_MAX_DEPTH = 5
_MAX_KEYS = 200  # a dict with more maps names to values, and is no record
_MAX_DETAILED = 24  # keys of one dict that get examples
_MAX_LINES = 2000


def describe(sample: Sample, name: str, suffix: str) -> Report:
    is_lines = suffix in (".jsonl", ".ndjson")
    if is_lines and not sample.is_whole and len(sample.lines) == 1:
        return Report("JSON Lines", notes=[note("too_large")], expression=_lines_expression(sample, name, True))
    readers = (_by_line, _as_one) if is_lines else (_as_one, _by_line)
    failures = []
    for read in readers:
        try:
            return read(sample, name)
        except Unfit as unfit:
            failures.append(unfit)
    raise failures[0]


def _as_one(sample: Sample, name: str) -> Report:
    try:
        value = json.loads(sample.text) if sample.is_whole else _start_of(sample.text)
    except (ValueError, RecursionError) as error:
        raise Unfit(note("unreadable", kind="JSON", error=quoted(error, 160))) from error
    return _report("JSON", value, sample, f"json.loads({sample.read(name)})")


def _start_of(text: str) -> Any:
    from pydantic_core import from_json

    with suppress(json.JSONDecodeError):
        _, end = json.JSONDecoder().raw_decode(text.lstrip())
        if text.lstrip()[end:].strip():
            raise ValueError("more follows the first value")
    value = from_json(text, allow_partial=True)
    return value[:-1] if isinstance(value, list) and len(value) > 1 else value  # the last item is cut short


def _by_line(sample: Sample, name: str) -> Report:
    values = []
    bad = []
    for at, line in enumerate(sample.lines):
        try:
            values += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError):
            bad.append(at)
    if bad:
        raise Unfit(note("bad_lines", count=len(bad), number=bad[0] + 1, row=quoted(sample.lines[bad[0]].strip(), 80)))
    may_have_blanks = not sample.is_whole or len(values) < len(sample.lines)
    return _report("JSON Lines", values, sample, _lines_expression(sample, name, may_have_blanks))


def _lines_expression(sample: Sample, name: str, skips_blanks: bool) -> str:
    return f"[json.loads(line) for line in {sample.opened(name)}{' if line.strip()' if skips_blanks else ''}]"


def _report(form: str, value: Any, sample: Sample, expression: str) -> Report:
    notes: list[str] = []
    lines = list(islice(_children([value], 0, notes), _MAX_LINES))
    summary = f"{form}, {_about([value], is_detailed=True, is_whole=sample.is_whole)}"
    return Report(summary, fitting(lines, len(lines), 4000), notes, expression)


def _types(values: list[Any]) -> str:
    return " | ".join(dict.fromkeys("None" if value is None else type(value).__name__ for value in values))


def _items(values: list[Any]) -> list[Any]:
    return [item for value in values if isinstance(value, list) for item in value]


def _about(values: list[Any], is_detailed: bool, is_whole: bool = True) -> str:
    """The types of what is found at one place, and examples."""
    items = _items(values)
    text = _types(values).replace("list", f"list[{_types(items)}]" if items else "list")
    if len(values) == 1 and isinstance(values[0], list | dict):
        size = counted(len(values[0]), "item" if isinstance(values[0], list) else "key")
        text += f" of {'' if is_whole else 'at least '}{size}"
    scalars = (value for value in [*values[:200], *items[:200]] if not isinstance(value, list | dict | None))
    examples = list(dict.fromkeys(quoted(value, 40) for value in scalars))
    if not examples or not is_detailed:
        return text
    shown = examples[: 3 if len(examples[0]) < 16 else 1]
    return f"{text}: {', '.join(shown)}{', ...' if len(examples) > len(shown) or len(values + items) > 200 else ''}"


def _children(values: list[Any], depth: int, notes: list[str]) -> Iterator[str]:
    """A line for each key of the dicts among `values`, or in lists among them. Their oddities go to `notes`."""
    records = [value for value in [*values, *_items(values)] if isinstance(value, dict)]
    if not records or depth > _MAX_DEPTH:
        return
    indent = "  " * depth
    keys = Counter(key for record in records for key in record)
    if len(keys) > _MAX_KEYS or _is_mapping(records):
        found = [value for record in records for value in record.values()]
        yield f"{indent}{len(keys)} keys such as {', '.join(map(quoted, islice(keys, 3)))}, each {_about(found, True)}"
        yield from _children(found, depth + 1, notes)
        return
    for key, count in keys.items():
        found = [record[key] for record in records if key in record]
        absent = f" (absent from {len(records) - count})" if count < len(records) else ""
        yield f"{indent}{label(key)}{absent} {_about(found, len(keys) <= _MAX_DETAILED)}"
        if len(found) > 1 and len(notes) <= MAX_NOTES:
            notes += _oddities(key, found)
        yield from _children(found, depth + 1, notes)


def _oddities(key: str, values: list[Any]) -> Iterator[str]:
    column = Column(value for value in values if isinstance(value, str))
    if column.is_number(PLAIN):
        yield note("quoted_numbers", column=label(key))
    yield from oddities(key, column, PLAIN)
    yield from dates.of_texts(key, column.values)


def _is_mapping(records: list[dict[str, Any]]) -> bool:
    """One dict of many records that are alike, such as users by their id."""
    values = list(records[0].values())
    if len(records) > 1 or len(values) <= 12 or not all(isinstance(value, dict) for value in values):
        return False
    return all(value.keys() == values[0].keys() for value in values)
