"""What tells one call from another: a digest of each input, and of each field of the host objects among them.

A mark is filed under its place: `order` for the data of an input, `order.id` for a field, `orders[].id` for that field
of every object in a collection.
"""

import hashlib
import io
import os
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from invocant.replay.identity.digests import CODEC, Marks, gists_of, is_secret, mark_of
from invocant.sandbox.boundary import classes
from invocant.values import codec, kinds, records
from invocant.values.kinds import Kind

FORM = ""  # the place of the inputs' names and the return type
REST = ".*"  # ends the place of all that a large field holds
_LABELS = ("str", "int", "float", "bool", "NoneType", "UUID")


class FullReading(NamedTuple):
    value: Any  # held, so that no other gets its id
    glance: bytes | None
    mark: bytes
    fingerprint: object


def is_field(place: str) -> bool:
    return "." in place


def is_id(place: str) -> bool:
    return place.endswith((".id", "._id", ".pk", ".uuid")) and "[]" not in place


def input_of(place: str) -> str:
    return re.split(r"[.\[]", place, maxsplit=1)[0]


def digest_of(marks: Mapping[str, bytes]) -> str:
    return hashlib.sha256(repr(sorted(marks.items())).encode()).hexdigest()[:24]


def data_digest(marks: Marks) -> str:
    """Of the inputs' data, whatever their objects hold."""
    return digest_of({place: mark for place, mark in marks.items() if not is_field(place)})


class Identity:
    """The marks of one call, taken before it runs."""

    def __init__(self, inputs: Mapping[str, Any], returns: str) -> None:
        from invocant.replay.identity.fields import Fields

        self.paths: list[Path] = []  # among the data, so their content is an input too
        self.objects: list[tuple[str, Any]] = []  # host objects among the data, with their places
        data = {FORM: mark_of(repr((sorted(inputs), returns)).encode())}
        self._labels: dict[str, Any] = {}
        for name, value in inputs.items():
            data[name] = mark_of(self._data(name, value))
            self._labels |= _labels(name, value)
        data |= {place: mark_of(codec.encode(label, repr), label) for place, label in self._labels.items()}
        self.glance = Fields(self.objects)
        self.marks: Marks = data | self.glance.marks()
        self.unseen = self.glance.unseen + self.glance.skimmed
        self.is_large = self.glance.is_large
        self._looks = 0

    @property
    def gists(self) -> Marks:
        return gists_of(self._labels | self.glance.scalars())

    @property
    def iterators(self) -> list[str]:
        """The places of inputs whose items cannot be seen without using them up."""
        unseen = {id(item) for _, item in self.glance.unseen if isinstance(item, Iterator)}
        return [place for place, item in self.objects if id(item) in unseen and not _is_seen_stream(item)]

    def complete(
        self, earlier: dict[int, FullReading], changing: Container[str], checks: bool
    ) -> dict[int, FullReading]:
        """Add marks for all of each large field. Many calls may share one, so give back what the next can reuse."""
        from invocant.replay.identity.fields import in_full
        from invocant.replay.identity.fingerprints import Fingerprint

        readings = {}
        for place, value in self.glance.skimmed:
            if place not in changing:
                glance, reading = self.marks.get(place), earlier.get(id(value))
                if not reading or reading.glance != glance or (checks and reading.fingerprint != Fingerprint(value)):
                    reading = FullReading(value, glance, in_full(value), Fingerprint(value))
                readings[id(value)] = reading
                self.marks[place + REST] = mark_of(self.marks.get(place + REST, b"") + reading.mark)
        return readings

    def changed(self, at_last: bool = False) -> set[str]:
        """The places whose marks differ from when the call began. Large objects are marked again ever more seldom."""
        self._looks += 1
        is_due = at_last or not self.is_large or self._looks.bit_count() == 1
        return self.glance.changes() if is_due else set()

    def skimmed_around(self, place: str) -> set[str]:
        """The large fields that this place is, or lies in."""
        return {large for large, _ in self.glance.skimmed if f"{place}.".startswith((f"{large}.", f"{large}["))}

    def _data(self, name: str, value: Any) -> bytes:
        def refer(item: Any) -> Any:
            cls = type(item)
            kind = kinds.of(cls)
            if kind is Kind.HISTORY:
                return records.pack_history(item)
            if kind in (Kind.RECORD, Kind.ENUM) or kinds.is_value(cls):
                return classes.path_of(cls), records.contents(item)
            self.objects.append((name if item is value else f"{name}[]", item))
            if path := _path_of_stream(item):
                self.paths.append(path)
            return None

        def on_path(path: Path) -> Path:
            self.paths.append(path.absolute())
            return self.paths[-1]

        try:
            return codec.encode(value, refer, on_path=on_path, version=CODEC)
        except codec.Untransferable:  # the call reports this
            return b""


def _path_of_stream(item: Any) -> Path | None:
    """The file that this object has open for reading."""
    if isinstance(item, io.IOBase) and not item.closed and not item.writable():
        name = getattr(item, "name", None)
        if isinstance(name, str | Path) and os.path.isfile(name):
            return Path(name).absolute()
    return None


def _is_seen_stream(item: Any) -> bool:
    """Whether its content is compared, or it is there to be written to."""
    if isinstance(item, io.IOBase):
        return item.closed or item.writable() or _path_of_stream(item) is not None
    return False


def _labels(name: str, value: Any) -> dict[str, Any]:
    """The simple fields of a small dict or a record, which may say what item it stands for."""
    if type(value) is not dict and kinds.field_names(type(value)) is None:
        return {}
    fields = value if type(value) is dict else records.contents(value)
    if not isinstance(fields, dict) or len(fields) > 100:
        return {}
    return {
        f"{name}.{key}": field
        for key, field in fields.items()
        if type(key) is str and not is_secret(key, field) and type(field).__name__ in _LABELS
    }
