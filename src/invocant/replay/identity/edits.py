"""How a value differs from an earlier likeness of it, as edits that are no larger than the change."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from invocant.replay.identity.fingerprints import Fingerprint, is_table
from invocant.replay.identity.objects import CONTAINERS, state_of
from invocant.values import codec, kinds, secrets

STRETCH = 256  # items that are compared at once


class Edit(NamedTuple):
    """Making one twice does no harm. `path` is of indices and keys, and starts in a list that holds the value."""

    how: Literal["put", "fill", "delete", "tail", "add", "discard"]
    path: tuple[Any, ...]
    content: Any = None


class _Object:
    """Equal to that object for as long as its attributes stay as they are."""

    def __init__(self, item: Any, above: tuple[int, ...]) -> None:
        self._item = item
        self._state = None if id(item) in above else likeness(state_of(item), (*above, id(item)))

    def __eq__(self, other: object) -> bool:
        return other is self._item and (self._state is None or self._state == state_of(other))


class _Table:
    """For arrays and tables, whose own `==` gives no plain answer."""

    def __init__(self, item: Any) -> None:
        self.item = item
        self._fingerprint = Fingerprint(item)

    def __eq__(self, other: object) -> bool:
        return self._fingerprint == Fingerprint(other)


def likeness(value: Any, above: tuple[int, ...] = ()) -> Any:
    """What equals `value` until that changes. One that holds a credential is refused, since it must not be stored."""
    kind = type(value)
    if kind in kinds.ATOMS:
        if secrets.is_credential(None, value):
            raise codec.Untransferable("it holds a secret")
        return value
    if isinstance(value, dict):
        pairs = list(value.items())
        if any(secrets.is_credential(key, item) for key, item in pairs):
            raise codec.Untransferable("it holds a secret")
        return {key: likeness(item, above) for key, item in pairs}
    for base in (list, deque, tuple):
        if isinstance(value, base):
            return base(likeness(item, above) for item in list(value))
    if isinstance(value, set):
        return set(value)
    if kinds.is_data(kind):
        return _Table(value) if kind.__hash__ is None else value
    return _Object(value, above)


def is_like(old: Any, value: Any) -> bool:
    with suppress(Exception):  # an array has taken the place of something else
        return (old == value) is True
    return False


def differences(old: Any, value: Any, path: tuple[Any, ...]) -> Iterator[Edit]:
    """The edits that make `value` of what `old` is a likeness of."""
    if is_like(old, value):
        return
    if type(old) is _Table and old.item is value and is_table(type(value)):
        yield Edit("fill", path, value)
    elif type(old) is type(value) is tuple and _differ_only_within(old, value):
        yield from _in_list(list(old), list(value), path)
    elif type(old) not in CONTAINERS or not isinstance(value, type(old)):
        yield Edit("put", path, value)
    elif isinstance(old, dict):
        yield from _in_dict(old, dict(value), path)
    elif isinstance(old, set):
        yield Edit("discard", path, old - value)
        yield Edit("add", path, set(value) - old)
    else:
        yield from _in_list(list(old), list(value), path)


def _differ_only_within(old: tuple[Any, ...], new: tuple[Any, ...]) -> bool:
    """Whether the changes are in containers that the tuple holds, and that other variables may hold too."""
    unlike = _unlike(list(old), list(new))
    return len(old) == len(new) and all(type(old[at]) in CONTAINERS and type(new[at]) is type(old[at]) for at in unlike)


def _in_dict(old: dict[Any, Any], new: dict[Any, Any], path: tuple[Any, ...]) -> Iterator[Edit]:
    for key in old.keys() - new.keys():
        yield Edit("delete", (*path, key))
    kept = [key for key in old if key in new]
    for index in _unlike(list(map(old.get, kept)), list(map(new.get, kept))):
        yield from differences(old[kept[index]], new[kept[index]], (*path, kept[index]))
    if added := {key: new[key] for key in new if key not in old}:
        yield Edit("add", path, added)


def _in_list(old: list[Any], new: list[Any], path: tuple[Any, ...]) -> Iterator[Edit]:
    if len(old) == len(new):
        for index in _unlike(old, new):
            yield from differences(old[index], new[index], (*path, index))
        return
    common = min(len(old), len(new))
    start = next(_unlike(old[:common], new[:common]), common)
    yield Edit("tail", (*path, start), new[start:])


def _unlike(old: list[Any], new: list[Any]) -> Iterator[int]:
    for start in () if is_like(old, new) else range(0, len(old), STRETCH):
        stretch = slice(start, start + STRETCH)
        if not is_like(old[stretch], new[stretch]):
            yield from (index for index in range(len(old))[stretch] if not is_like([old[index]], [new[index]]))


def apply(box: list[Any], edit: Edit) -> None:
    holder: Any = box
    for step in edit.path[:-1]:
        holder = holder[step]
    last = edit.path[-1]
    match edit.how:
        case "put":
            holder[last] = edit.content
        case "fill" if is_table(type(edit.content)):
            holder[last] = _overwritten(holder[last], edit.content)
        case "fill":
            for smaller in list(differences(likeness(holder[last]), edit.content, edit.path)):
                apply(box, smaller)
        case "delete":
            holder.pop(last, None)
        case "tail":
            while len(holder) > last:
                holder.pop()
            holder.extend(edit.content)
        case "add" if isinstance(edit.content, dict):
            for key, item in edit.content.items():  # a Counter's `update` would add them up
                holder[last][key] = item
        case "add":
            holder[last].update(edit.content)
        case "discard":
            holder[last].difference_update(edit.content)


def _overwritten(old: Any, new: Any) -> Any:
    """`old` with the content of `new`, since other variables may hold it too. `new` itself where that cannot be."""
    if type(old) is not type(new):
        return new
    if isinstance(old, bytearray):
        old[:] = new
    elif kinds.is_a(old, "numpy", "ndarray"):
        if (old.shape, old.dtype) != (new.shape, new.dtype) or not old.flags.writeable:
            return new
        old[...] = new
    elif kinds.is_a(old, "pandas", "DataFrame", "Series"):
        old._update_inplace(new)
    elif kinds.library(type(old)) in ("polars", "PIL"):
        vars(old).update(vars(new))
    else:
        return new
    return old
