"""All that a call's tools can reach in memory, at any size and depth, and which of its fields have changed."""

import functools
from collections import Counter, deque
from collections.abc import Container, Iterator
from contextlib import suppress
from operator import is_
from typing import Any, NamedTuple

from invocant.replay.identity.digests import gist_of_item, is_secret, without_passing_values
from invocant.replay.identity.fields import Address, Fields, shallow_mark
from invocant.replay.identity.fingerprints import Fingerprint, is_table
from invocant.replay.identity.objects import ABSENT, CONTAINERS, plain
from invocant.replay.identity.slots import INDIRECT, VALUE, Slot, reader_of, slot_of
from invocant.replay.identity.transactions import Database, Transactions, kinds_of_database
from invocant.replay.identity.variables import Namespace, Variable, reached_from
from invocant.values import kinds

MAX_PLACE = 200  # characters. Deeper objects share a place.
TABLES_APART = 100  # of one field. Each is put back in place, since other variables may hold it too.
GIST = "#"  # in the place of an item of a collection, it comes before what tells that item from the others
_NONE: frozenset[str] = frozenset()


class Field(NamedTuple):
    """As it was when the call began."""

    holder: Any
    name: str
    value: Any
    marks: tuple[bytes, ...]  # of the value, the same in each process. The last forgives most.

    @property
    def slot(self) -> Slot:
        return slot_of(self.holder, self.name, self.value)


class _Data(NamedTuple):
    """The value of a field, if it can change in place."""

    marks: tuple[bytes, ...]
    fingerprint: Fingerprint


class _Node:
    """One object's fields."""

    __slots__ = ("_data", "_first", "_last", "_moving", "_read", "below", "holder")

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self.below: list[tuple[str | None, _Node]] = []  # each with what it adds to the place; None for code
        self._read = None
        self._first: dict[str, Any] = {}
        with suppress(Exception):  # a proxy with nothing behind it, say
            if read := reader_of(holder):
                self._first, self._read = read(holder), read
        self._last = self._first
        self._moving = _NONE  # fields that have changed, and may do so again in place
        self._data = {
            name: _Data(_marks_of(content), Fingerprint(content, TABLES_APART))
            for name, value in self._first.items()
            if _can_change(content := _content(name, value))
        }

    def objects(self) -> Iterator[tuple[str | None, Any]]:
        for name, value in self._first.items():
            if type(value) not in kinds.ATOMS and not self._is_secret(name, None):
                step = f".{name}" if name else ""
                held = self._data[name].fingerprint.objects if name in self._data else [value]
                yield from ((step if item is value else f"{step}[]", item) for item in held)
        with suppress(Exception):
            yield from ((None, item) for item in reached_from(self.holder))

    def field(self, name: str) -> Field:
        value = self._first.get(name, ABSENT)
        return Field(self.holder, name, value, self._data[name].marks if name in self._data else _marks_of(value))

    def fields(self) -> Iterator[Field]:
        return map(self.field, self._first)

    @property
    def gist(self) -> str:
        return gist_of_item(self._first)

    def changes(self) -> list[Field]:
        """The fields that differ from the last look, by any call, and all that are moving."""
        if not self._read:
            return []
        try:
            last, now = self._last, self._read(self.holder)
        except ValueError:  # a stream that has been closed
            return []
        if not (self._data or self._moving) and list(now) == list(last) and all(map(is_, now.values(), last.values())):
            return []
        changed = [name for name in last | now if self._differs(name, last.get(name, ABSENT), now.get(name, ABSENT))]
        if changed:
            self._last = now
            self._moving |= {name for name in changed if name in self._data or type(now.get(name)) not in kinds.ATOMS}
        return [self.field(name) for name in changed if not self._is_secret(name, now.get(name))]

    def _differs(self, name: str, last: Any, now: Any) -> bool:
        if name in self._moving:
            return True
        if name in self._data:
            return Fingerprint(_content(name, now), TABLES_APART) != self._data[name].fingerprint
        return now is not last and not (type(now) is type(last) and type(now) in kinds.ATOMS and now == last)

    def _is_secret(self, name: str, value: Any) -> bool:
        return is_secret(name or self.holder.name, value)


class Snapshot:
    """Of objects as a call begins. The calls of a batch share one, since they may share much."""

    def __init__(self) -> None:
        self.databases: list[Any] = []
        self._kinds_of_database = kinds_of_database()
        self._nodes: dict[object, _Node] = {}

    def add(self, item: Any) -> _Node:
        waiting: list[_Node] = []
        root = self._node(item, waiting)
        while waiting:
            node = waiting.pop()
            node.below = [(step, self._node(item, waiting)) for step, item in node.objects() if _is_object(item)]
        return root

    def of(self, holder: Any) -> _Node | None:
        return self._nodes.get(_key(holder))

    def _node(self, item: Any, waiting: list[_Node]) -> _Node:
        if not (node := self.of(item)):
            node = self._nodes[_key(item)] = _Node(item)
            waiting.append(node)
            if issubclass(type(item), self._kinds_of_database):
                self.databases.append(item)
        return node


class Watch:
    """One call's part of a snapshot."""

    def __init__(self, snapshot: Snapshot, objects: list[tuple[str, Any]], glance: Fields) -> None:
        self._snapshot = snapshot
        self._roots = [(place, snapshot.add(item)) for place, item in objects]
        self._glance = glance

    def changes(self) -> list[Field]:
        return [field for node in self._nodes() for field in node.changes()]

    def variables(self) -> dict[str, Any]:
        """The globals and class attributes that the tools name, as they are now."""
        return {variable.place: Slot(*variable).get() for variable in self._variables}

    def transactions(self) -> Transactions:
        reached = [(self._addresses.get(id(handle)), handle) for handle in self._snapshot.databases]
        databases = [Database(address.place, handle) for address, handle in reached if address]
        return Transactions(databases, inputs={id(node.holder) for _, node in self._roots})

    def fields_around(self, holders: Container[int]) -> Iterator[Field]:
        """All fields whose slots may be in the objects with these ids."""
        for node in self._nodes():
            if id(node.holder) in holders or issubclass(type(node.holder), INDIRECT):
                yield from node.fields()

    def field_at(self, address: Address, name: str) -> Field | None:
        node = self._snapshot.of(self.holder_at(address))
        return node.field(name) if node else None

    def holder_at(self, address: Address) -> Any:
        return self._glance.holder_at(address) if address.occurrence >= 0 else self._holders.get(address)

    def address_of(self, item: Any) -> Address | None:
        return self._glance.address_of(item) or self._addresses.get(_key(item))

    def has_other_items_at(self, address: Address) -> bool:
        collection, is_item, _ = address.place.rpartition(GIST)
        return bool(is_item) and any(place.startswith(collection + GIST) for place, _ in self._holders)

    def _nodes(self) -> list[_Node]:
        nodes = [node for _, node in self._roots]
        seen = set(nodes)
        for node in nodes:
            for _, lower in node.below:
                if lower not in seen:
                    seen.add(lower)
                    nodes.append(lower)
        return nodes

    @functools.cached_property
    def _variables(self) -> list[Variable]:
        return [node.holder for node in self._nodes() if type(node.holder) is Variable]

    @functools.cached_property
    def _holders(self) -> dict[Address, Any]:
        """Counted down from -1, since the addresses of a glance count up."""
        found = {}
        counts: Counter[str] = Counter()
        waiting, seen = deque(self._roots), set()
        while waiting:
            place, node = waiting.popleft()
            if node in seen:
                continue
            seen.add(node)
            # Nothing compares these with the recorded ones, so their order is no evidence of which is which.
            place += GIST + node.gist if place.endswith("[]") else ""
            counts[place] -= 1
            found[Address(place, counts[place])] = node.holder
            for step, lower in node.below:
                waiting.append((_place_of(lower.holder) if step is None else place[:MAX_PLACE] + step, lower))
        return found

    @functools.cached_property
    def _addresses(self) -> dict[object, Address]:
        return {_key(holder): address for address, holder in self._holders.items()}


def _key(item: Any) -> object:
    if type(item) is Namespace:
        return id(item.owner), None
    return (id(item.owner), item.name) if type(item) is Variable else id(item)


def _place_of(code: Any) -> str:
    return code.place if type(code) in (Variable, Namespace) else str(getattr(code, "__qualname__", ""))


def _content(name: str, value: Any) -> Any:
    return plain(value) if name == VALUE else value


def _is_object(item: Any) -> bool:
    return is_table(type(item)) or not kinds.is_data(type(item))


def _can_change(value: Any) -> bool:
    kind = type(value)
    if kind in kinds.ATOMS:
        return False
    return is_table(kind) or (issubclass(kind, (*CONTAINERS, tuple, frozenset)) and kinds.is_data(kind))


def _marks_of(value: Any) -> tuple[bytes, ...]:
    if value is ABSENT:
        return (b"",)
    for _ in range(3):
        with suppress(Exception):  # another thread is changing it, or it holds a proxy with nothing behind it
            lasting = without_passing_values(value)
            return (shallow_mark(value),) if lasting is value else (shallow_mark(value), shallow_mark(lasting))
    return (b"",)
