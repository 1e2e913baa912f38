"""A part that occurs twice among a call's arguments, made one object for the tool too.

The sandbox says where the repeats are, and may lie. So a path leads only through copies, and a part only ever replaces
one that is equal to it.
"""

from collections import deque
from typing import Any

from invocant.sandbox.boundary.lending import Boundary
from invocant.values import codec, kinds, records
from invocant.values.sharing import DICTS, Path

_ABSENT = object()


class Joiner:
    def __init__(self, boundary: Boundary, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        self._boundary = boundary
        # By id. Each also holds the object, so that its id is not used again.
        self._keys: dict[int, tuple[Any, list[Any]]] = {}
        self._contents: dict[int, tuple[Any, bytes]] = {}

    def join(self, link: Any) -> None:
        match link:
            case tuple(repeat), tuple(first) if 0 < len(repeat) <= codec.MAX_DEPTH:
                copy = self._follow(repeat)
                part = self._follow(first)
            case _:
                raise codec.Malformed("not a repeated part")
        # An annotation may have made it into another type in one place. Nobody takes those for one object.
        if copy is part or type(copy) is not type(part):
            return
        if self._content(copy) != self._content(part):
            name = type(part).__name__
            raise TypeError(f"one {name} was given in two places that convert it differently. Give a copy in one")
        self.arguments = self._put(self.arguments, repeat, part)

    def _follow(self, path: Path) -> Any:
        value: Any = self.arguments
        for step in path:
            value = self._child(value, step)
        return value

    def _child(self, holder: Any, step: Any) -> Any:
        cls = type(holder)
        if cls in (list, tuple, deque) or cls in DICTS:
            if type(step) is not int or not 0 <= step < len(holder):
                return _ABSENT
            return holder[self._key(holder, step)]
        if type(step) is str and self._is_record(holder):
            return records.contents(holder).get(step, _ABSENT)
        return _ABSENT

    def _key(self, holder: Any, position: int) -> Any:
        if type(holder) not in DICTS:
            return position
        if id(holder) not in self._keys:
            self._keys[id(holder)] = holder, list(holder)
        return self._keys[id(holder)][1][position]

    def _put(self, holder: Any, path: Path, part: Any) -> Any:
        if not path:
            return part
        step = path[0]
        old = self._child(holder, step)
        new = self._put(old, path[1:], part)
        if new is old:
            return holder
        if isinstance(holder, tuple):
            at = type(holder)._fields.index(step) if isinstance(step, str) else step  # type: ignore[attr-defined]
            return tuple.__new__(type(holder), (*holder[:at], new, *holder[at + 1 :]))
        if isinstance(step, int):
            holder[self._key(holder, step)] = new
        elif step in (getattr(holder, "__pydantic_extra__", None) or ()):
            holder.__pydantic_extra__[step] = new
        else:
            object.__setattr__(holder, step, new)
        return holder

    def _is_record(self, value: Any) -> bool:
        return kinds.field_names(type(value)) is not None and not self._boundary.is_lent(value)

    def _content(self, value: Any) -> bytes:
        def refer(item: Any) -> Any:
            if self._is_record(item):
                return id(type(item)), records.contents(item)
            # What an annotation has built, such as a URL, is a new object in each place.
            return id(item) if self._boundary.is_lent(item) else (id(type(item)), repr(item))

        if id(value) not in self._contents:
            self._contents[id(value)] = value, codec.encode(value, refer)
        return self._contents[id(value)][1]
