"""Notice what a tool does to the copies that it is given."""

import operator
from collections import deque
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from invocant.sandbox.boundary import classes, private
from invocant.sandbox.boundary.lending import Boundary
from invocant.sandbox.boundary.private import Private
from invocant.values import kinds, records
from invocant.values.kinds import ATOMS
from invocant.values.sharing import DICTS, Path
from invocant.values.specs import Change

_MISSING = object()


class _Part(Struct):
    value: Any
    path: Path
    shape: str
    before: Any
    private: Private | None = None  # of a record, before


def can_change(arguments: Iterable[Any]) -> bool:
    return not ATOMS.issuperset(map(type, arguments))


class Snapshot:
    """The state of each part of a call's arguments. Host objects among them need none: they are not copies."""

    def __init__(self, boundary: Boundary, arguments: tuple[Any, ...]) -> None:
        self._boundary = boundary
        self._parts: dict[int, _Part] = {}
        self._visit_all(enumerate(arguments), ())

    def changes(self) -> list[tuple[Any, ...]]:
        return [tuple(self._change(part)) for part in self._parts.values() if self._has_changed(part)]

    def _visit_all(self, children: Iterable[tuple[Any, Any]], path: Path) -> None:
        for step, child in children:
            if type(child) not in ATOMS and id(child) not in self._parts:
                self._visit(child, (*path, step))

    def _visit(self, value: Any, path: Path) -> None:
        kind = type(value)
        if kind in (list, tuple, deque):
            shape = "items"
        elif kind in DICTS:
            shape = "pairs"
        elif kind.__hash__ is None and kinds.is_data(kind):
            shape = "whole"
        elif kinds.field_names(kind) is not None and not self._boundary.is_lent(value):
            shape = "fields"
        else:
            return
        before = self._state(value, shape)
        part = self._parts[id(value)] = _Part(value, path, shape, before)
        if shape == "fields":
            part.private = private.held_by(value, before)
            self._visit_all(before.items(), path)
        elif shape != "whole" and can_change(children := value.values() if shape == "pairs" else value):
            self._visit_all(enumerate(children), path)

    def _state(self, value: Any, shape: str) -> Any:
        if shape == "items":
            return list(value)
        if shape == "pairs":
            return [*value, *value.values()]
        return records.contents(value) if shape == "fields" else self._boundary.fingerprint(value)

    def _has_changed(self, part: _Part) -> bool:
        now = self._state(part.value, part.shape)
        if part.shape == "whole":
            return bool(now != part.before)
        if part.shape == "fields":
            if private.differ(part.private, private.held_by(part.value, now)):
                return True
            return any(item is not part.before.get(name, _MISSING) for name, item in now.items())
        return len(now) != len(part.before) or not all(map(operator.is_, now, part.before))

    def _change(self, part: _Part) -> Change:
        content: Any
        if part.shape == "whole":
            return Change(part.path, part.shape, part.value, [])
        if part.shape == "fields":
            fields = records.contents(part.value)
            if classes.has_validators(type(part.value)):
                self._boundary.vouch_for(part.value)
            content = {name: item for name, item in fields.items() if item is not part.before.get(name, _MISSING)}
            if private.differ(part.private, held := private.held_by(part.value, fields)):
                content[records.PRIVATE] = held
        else:
            content = list(part.value) if part.shape == "items" else dict(part.value)
        children = enumerate(content) if part.shape == "items" else content.items()
        kept = [(place, self._parts[id(child)].path) for place, child in children if id(child) in self._parts]
        for place, _ in kept:
            content[place] = None
        return Change(part.path, part.shape, content, kept)
