"""Whether data has changed, at any size and at the speed of C. A fingerprint means nothing outside its process."""

import array
import pickle
import sys
import zlib
from contextlib import suppress
from typing import Any

from invocant.replay.identity.objects import CONTAINERS
from invocant.values import codec, kinds

LARGE_TABLE = 10_000  # cells


class Fingerprint:
    """Of a value's data, and of which objects it holds. It keeps those, so that no others get their ids."""

    __slots__ = ("_sum", "objects")

    def __init__(self, value: Any, tables_apart: int = 0) -> None:
        """The first so many tables in a container count as objects, and not as its data."""
        self.objects: list[Any] = []
        checksum = _Checksum()
        self._sum = None
        with suppress(Exception):  # another thread is changing it, or it is too deep: it then equals nothing
            _Reader(checksum, self.objects, 0 if is_table(type(value)) else tables_apart).dump(value)
            self._sum = checksum.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self._sum is not None and self._sum == other._sum


def is_table(kind: type) -> bool:
    """Whether it is data that can change and is no container: an array, a table or an image."""
    is_changeable = kind.__hash__ is None and not issubclass(kind, CONTAINERS) and kinds.library(kind) != "pyarrow"
    return is_changeable and (kinds.is_data(kind) or kind is array.array)


class _Checksum:
    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(pickle.PickleBuffer(data).raw(), self.value)


class _Reader(pickle.Pickler):
    """Pickle serves only to go through built-in data quickly. What it writes is never loaded."""

    def __init__(self, checksum: _Checksum, objects: list[Any], tables_apart: int) -> None:
        super().__init__(checksum, protocol=5)
        self._objects = objects
        self._tables_apart = tables_apart

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if item is list:
            return NotImplemented
        if issubclass(kind, CONTAINERS) and kinds.is_data(kind):
            return list, (list(item.items() if isinstance(item, dict) else item),)
        if is_table(kind):
            if not self._tables_apart:
                return list, (self._contents(item),)
            self._tables_apart -= 1
        self._objects.append(item)
        return list, (id(item),)

    def _contents(self, table: Any) -> Any:
        if kinds.is_a(table, "numpy", "ndarray") and table.dtype.hasobject:
            return table.tolist()
        if kinds.library(type(table)) == "pandas":
            if table.size > LARGE_TABLE and hasattr(table, "_mgr") and _copies_on_write():
                return self._blocks(table)
            with suppress(codec.Untransferable):  # its pickle also holds what pandas has cached
                return codec.encode(table, id)
        checksum = _Checksum()
        pickle.Pickler(checksum, protocol=5, buffer_callback=checksum.write).dump(table)
        return checksum.value

    def _blocks(self, table: Any) -> Any:
        """While a shallow copy lives, pandas replaces each block that it writes to. So no cell need be read."""
        blocks = [block.values for block in table._mgr.blocks]
        self._objects.append((table.copy(deep=False), blocks, table.axes))
        cells = [block.tolist() for block in blocks if block.dtype == object]
        return list(map(id, blocks + table.axes)), [list(axis.names) for axis in table.axes], cells


def _copies_on_write() -> bool:
    return int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3
