"""Where a tool returns part of its arguments, model code gets its own object back, and not a second copy."""

from collections import deque
from typing import Any

from invocant.repl import copies, references
from invocant.values import codec, records
from invocant.values.sharing import Path, Places

_ABSENT = object()


def with_own_parts(result: Any, arguments: tuple[Any, ...], links: list[tuple[Path, Path]]) -> Any:
    """A part stays a copy if an annotation or a hook has made it differ from what model code gave."""
    places = Places()
    parts: dict[int, dict[Any, Any]] = {}  # by the id of their holder
    for place, path in links:
        own: Any = arguments
        for step in path:
            if id(own) not in parts:
                parts[id(own)] = _parts(own)
            own = parts[id(own)].get(step, _ABSENT)
        if own is not _ABSENT and _content(own) == _content(places.get(result, place)):
            result = places.put(result, place, own)
    return result


def _parts(holder: Any) -> dict[Any, Any]:
    kind = type(holder)
    if references.is_record(kind):
        return dict(records.contents(holder))
    if issubclass(kind, dict):
        return dict(enumerate(holder.values()))
    return dict(enumerate(holder)) if issubclass(kind, list | tuple | deque) else {}


def _content(value: Any) -> bytes:
    def refer(item: Any) -> Any:
        if references.is_record(type(item)):  # without its marks, which each crossing gives anew
            return id(type(item)), _unlocked(records.contents(item))
        return references.refer(item)

    return codec.encode(_unlocked(value), refer)


def _unlocked(value: Any) -> Any:
    """To compare, since a locked part is encoded in its own way."""
    value = copies.thaw(value) if issubclass(type(value), copies.ReadOnly) else value
    kind = type(value)
    if kind in (list, tuple, deque):
        return kind(map(_unlocked, value))
    return {key: _unlocked(item) for key, item in value.items()} if kind is dict else value
