"""What tells calls with equal inputs apart: the variables of their callers, and the globals that their tools name.

Matched only in order, a loop that skips some items would get the results of others. These marks keep a call from the
record of another. They are too loose to prove that a call is new.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from invocant.replay.identity.callers import ITEM
from invocant.replay.identity.digests import DRAWN, MAX_LABELS, Marks, is_secret, mark_of
from invocant.replay.identity.objects import attributes, is_open
from invocant.replay.identity.watch import Watch
from invocant.values.secrets import is_credential

GLOBAL = "the global "  # starts the place of one
PASS = ""  # the place of a mark that each pass of the program draws
_LABELS = (str, bytes, Number, UUID, date, PurePath, Enum)
_IDS = ("id", "_id", "pk", "uuid")


def marks_of(variables: dict[str, Any], watch: Watch | None) -> Marks:
    named = {GLOBAL + place: value for place, value in watch.variables().items()} if watch else {}
    marks: Marks = {}
    for place, value in (variables | named).items():
        with suppress(Exception):  # another thread is changing it, or it is a proxy with nothing behind it
            marks.update(_marks_of(place, value))
    return marks


def varying(equals: Iterable[Marks]) -> set[str]:
    """The places in which these calls differ. Between two passes only items count, since a setting may have changed."""
    seen = defaultdict(set)
    for marks in equals:
        for place, mark in marks.items():
            seen[place, None if place.startswith(ITEM) else marks[PASS]].add(mark)
    return {place for (place, _), values in seen.items() if len(values) > 1}


def of_only_round(calls: list[Marks]) -> set[str]:
    """The places of loops' items, unless one got to a second round, which shows whether the inputs vary too."""
    places = {place for marks in calls for place in marks if place.startswith(ITEM)}
    return places if all(calls) and places.isdisjoint(varying(calls)) else set()


def handed_to_tools(marks: Marks) -> set[str]:
    """The places of the globals that hold a loop's item."""
    items = {mark for place, mark in marks.items() if place.startswith(ITEM)}
    return {place for place, mark in marks.items() if place.startswith(GLOBAL) and mark in items}


def _marks_of(place: str, value: Any) -> Iterator[tuple[str, bytes]]:
    name = place.replace(".", " ").split()[-1]
    is_reading = isinstance(value, float | datetime) and not place.startswith(ITEM)  # of a clock, as a rule
    if is_reading or _is_secret(name, value):
        return
    if isinstance(value, _LABELS):
        yield place, _mark_of(value)
        return
    fields = _fields_of(value, is_item=place.startswith(ITEM))
    ids = {key: fields[key] for key in _IDS if key in fields}
    for key, field in (ids or fields).items():
        if isinstance(field, _LABELS) and not _is_secret(str(key), field):
            mark = _mark_of(field)
            if ids or not (isinstance(field, float) or mark.startswith(DRAWN)):
                yield f"{place}.{key}", mark


def _fields_of(value: Any, is_item: bool) -> dict[Any, Any]:
    """Nothing for a client or a table, nor for a list that may only be gathering results."""
    if state := getattr(value, "__dict__", {}).get("_sa_instance_state"):
        return {"id": repr(state.identity)}
    if isinstance(value, dict):
        is_record = len(value) <= MAX_LABELS and all(type(key) is str and key.isidentifier() for key in value)
        return value if is_record else {}
    if isinstance(value, tuple) or (is_item and isinstance(value, Sequence)):  # such as a database's row
        return dict(zip(range(MAX_LABELS), value, strict=False))
    return dict(attributes(value)) if is_open(type(value)) else {}


def _is_secret(name: str, value: Any) -> bool:
    return is_secret(name, value) or is_credential(name, value)


def _mark_of(label: Any) -> bytes:
    return mark_of(ascii(label).encode(), label)
