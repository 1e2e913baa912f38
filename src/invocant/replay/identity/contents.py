"""Edits as they are stored. An object in one is one of the call's own, or is rebuilt from its class and attributes."""

import enum
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from invocant.replay.identity.edits import Edit
from invocant.replay.identity.fields import Address
from invocant.replay.identity.objects import ABSENT, can_rebuild
from invocant.replay.identity.watch import Watch
from invocant.sandbox.boundary.classes import path_of
from invocant.values import codec

MAX_BYTES = 64 * 2**20  # of the edits to one field by one tool call


def encode(edits: list[Edit], watch: Watch) -> bytes:
    def refer(item: Any) -> Any:
        if item is ABSENT:
            return None
        address = watch.address_of(item)
        if address is None:
            return None, _recipe(item)
        with suppress(codec.Untransferable):  # another call may have to make this edit again
            return tuple(address), _recipe(item) if codec.encode(_recipe(item), _refuse) else None
        return tuple(address), None

    data = codec.encode(list(map(tuple, edits)), refer)
    if len(data) > MAX_BYTES:
        raise codec.Untransferable("it is too large")
    return data


def _recipe(item: Any) -> tuple[str, Any, Any]:
    kind: type = type(item)
    if isinstance(item, enum.Enum):
        return path_of(kind), item.value, None
    if not can_rebuild(kind):
        raise codec.Untransferable(f"it holds a {kind.__name__}")
    return path_of(kind), tuple(item) if isinstance(item, tuple) else None, item.__getstate__()


def _refuse(item: Any) -> Any:
    raise codec.Untransferable("not data")


class Reader:
    def __init__(self) -> None:
        self._classes: dict[str, Any] = {}

    def decode(self, data: bytes, watch: Watch | None) -> list[Edit]:
        """`watch` is on the inputs of the call that made these edits, if they are at hand."""

        def resolve(payload: Any) -> Any:
            if payload is None:
                return ABSENT
            address, recipe = payload
            known = watch.holder_at(Address(*address)) if watch and address else None
            return self._rebuild(*recipe) if known is None else known

        return [Edit(*edit) for edit in codec.decode(data, resolve)]

    def _rebuild(self, path: str, value: Any, state: Any) -> Any:
        """Nothing is imported, and no constructor runs."""
        if path not in self._classes:
            self._classes |= {path_of(kind): kind for kind in _below(object)}
        kind = self._classes[path]
        if issubclass(kind, enum.Enum):
            return kind(value)
        if not can_rebuild(kind):
            raise codec.Malformed(f"{path} cannot be rebuilt")
        item = tuple.__new__(kind, value) if issubclass(kind, tuple) else object.__new__(kind)
        if hasattr(item, "__setstate__"):
            item.__setstate__(state)
            return item
        for attributes in state if type(state) is tuple else [state]:
            for name, attribute in (attributes or {}).items():
                object.__setattr__(item, name, attribute)
        return item


def _below(base: type) -> Iterator[type]:
    """Oldest first, so that a class that was defined again is known by its latest."""
    kinds: list[type] = type.__subclasses__(base)
    for kind in kinds:
        yield kind
        yield from _below(kind)
