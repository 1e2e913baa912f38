"""Splitting text into rows. The standard library's sniffer proposes a separator, and its reader tests the proposal."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from invocant.values.files.cells import NOTATIONS
from invocant.values.files.report import Unfit, note, quoted
from invocant.values.files.text import MAX_CHARACTERS, Sample

_SEPARATORS = "\t;|,"  # of two that are in every row, the comma is the likelier to be part of a value
_SNIFFED = 3000  # characters; the sniffer's time grows faster than its input
_TRIED = 200  # lines


@dataclass
class Split:
    rows: list[list[str]]
    separator: str
    options: dict[str, Any]  # those that `csv.reader` and `pd.read_csv` name alike
    rivals: str  # other separators that would do as well


def split(sample: Sample) -> Split:
    with _long_fields():
        separator, *rivals = _separators(sample.lines[:_TRIED])
        spaces = {"skipinitialspace": True} if f"{separator} " in sample.text else {}
        quotings: list[dict[str, Any]] = [{}, {"escapechar": "\\"}, {"quoting": csv.QUOTE_NONE}]
        for quoting in quotings:
            with suppress(csv.Error):
                options = spaces | quoting
                return Split(_rows(sample, separator, options), separator, options, "".join(rivals))
    raise Unfit(note("unreadable", kind="a table", error=quoted("its quotes do not match")))


@contextmanager
def _long_fields() -> Iterator[None]:
    before = csv.field_size_limit(MAX_CHARACTERS + 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _separators(lines: list[str]) -> list[str]:
    """Those that split the most rows evenly, with the sniffer's choice first. One that splits none, for one column."""
    lines = [line for line in lines if line.strip()]
    even = {separator: _even_share(lines, separator) for separator in _SEPARATORS}
    best = max(even.values())
    if not best or _is_one_column(lines):
        return [min(",;\t|", key=lambda separator: _is_splitting(lines, separator))]
    sniffed = _sniff("".join(lines)[:_SNIFFED])
    return sorted((separator for separator in even if even[separator] == best), key=lambda found: found != sniffed)


def _sniff(text: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(text, _SEPARATORS).delimiter
    except csv.Error:
        return ""


def _widths(lines: list[str], separator: str) -> list[int]:
    return [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def _is_splitting(lines: list[str], separator: str) -> bool:
    return max(_widths(lines, separator)) > 1


def _even_share(lines: list[str], separator: str) -> float:
    """The share of rows that it splits into the commonest number of cells."""
    widths = _widths(lines, separator)
    split = Counter(width for width in widths if width > 1)
    is_plausible = split.total() * 2 >= len(widths) or widths[0] > 1
    return max(split.values()) / len(widths) if is_plausible else 0


def _is_one_column(lines: list[str]) -> bool:
    """One name over numbers such as 1,5."""
    if any(separator in lines[0] for separator in _SEPARATORS):
        return False
    return any(all(notation.pattern.fullmatch(line.strip()) for line in lines[1:]) for notation in NOTATIONS)


def _rows(sample: Sample, separator: str, options: dict[str, Any]) -> list[list[str]]:
    """Strictly, since a stray quote would swallow the rows up to the next one."""
    lines = (line.rstrip(" \r\n") + "\n" if line.rstrip(" \r\n").endswith('"') else line for line in sample.lines)
    reader = csv.reader(lines, delimiter=separator, strict=True, **options)
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except csv.Error:
        if sample.is_whole or reader.line_num < len(sample.lines) or not rows:  # else the sample ends within quotes
            raise
    return rows
