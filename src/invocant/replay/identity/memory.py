"""What tool calls change in the memory of their host objects. They are not made again, so a restart must put it back.

Each field that is seen to change gets a trail of patches: first its whole value, then what each tool call did to it.
Calls that share an object share its trails.
"""

import re
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from invocant.journal.callid import CallId
from invocant.journal.events import Patch
from invocant.replay.identity import contents
from invocant.replay.identity.digests import without_passing_values
from invocant.replay.identity.edits import Edit, apply, differences, is_like, likeness
from invocant.replay.identity.fields import Address, shallow_mark
from invocant.replay.identity.fingerprints import is_table
from invocant.replay.identity.objects import ABSENT, CONTAINERS, is_client, is_open, plain
from invocant.replay.identity.slots import VALUE, Slot
from invocant.replay.identity.watch import GIST, Field, Watch
from invocant.values import codec, kinds

MAX_FOLLOWED = 1_000  # fields, besides those of the calls in progress. One that is forgotten starts a new trail.
MAX_TABLE_BYTES = 2**28  # of the trail of an array or a table, which is stored whole at each change
ROOT = (0,)
_CACHE = r"(?i)cache|(?<![a-z])memo(?![a-z])"
_POOL = r"(?i)pool|conn|client|session|engine"


@dataclass
class _Followed:
    """A field as it stood after the first `length` patches of its trail."""

    slot: Slot
    trail: int
    length: int
    value: Any
    likeness: list[Any]  # in a list, for edits to start at. Empty once a patch could not be stored.
    size: int = 0  # of the patches
    is_left: bool = False  # the value was loaded on first use and cannot be stored, so it has no trail


@dataclass
class _Share:
    """What one call has to do with one trail."""

    first: Patch
    length: int  # of the trail after the call's last patch


class Memory:
    def __init__(self) -> None:
        self._trails: list[list[tuple[CallId, Patch]]] = []  # by number
        self._shares: defaultdict[CallId, dict[int, _Share]] = defaultdict(dict)
        self._followed: OrderedDict[tuple[int, str], _Followed] = OrderedDict()
        self._reader = contents.Reader()

    def add(self, id: CallId, patch: Patch) -> None:
        while patch.trail >= len(self._trails):
            self._trails.append([])
        trail = self._trails[patch.trail]
        trail.append((id, patch))
        self._shares[id].setdefault(patch.trail, _Share(patch, 0)).length = len(trail)

    def has_patches(self, id: CallId) -> bool:
        return id in self._shares

    def begin(self, id: CallId, watch: Watch) -> Iterator[Patch]:
        """A patch says what differs from the one before, so a trail must take in what the program did meanwhile."""
        holders = {holder for holder, _ in self._followed}
        for field in watch.fields_around(holders) if holders else ():
            if not (followed := self._followed.get(field.slot.key)) or not followed.likeness:
                continue
            value = followed.slot.get()
            if is_like(followed.likeness, [value]):
                continue
            is_edited = value is followed.value and isinstance(value, CONTAINERS)
            if is_edited and (data := self._advance(followed, field, watch)):
                yield self._patch(id, followed, field, watch, data)
            elif not (is_edited and followed.likeness):
                del self._followed[field.slot.key]

    def note(self, id: CallId, watch: Watch, changed: list[Field]) -> Iterator[Patch]:
        """Adds and gives what is new."""
        for field in changed:
            followed = self._followed.get(field.slot.key)
            if followed and followed.is_left and followed.slot.get() is followed.value:
                continue
            if not followed or followed.is_left:
                followed = _Followed(field.slot, -1, 0, field.value, [])
            if (data := self._advance(followed, field, watch)) is not None:
                yield self._patch(id, followed, field, watch, data)

    def forget_the_oldest(self) -> None:
        while len(self._followed) > MAX_FOLLOWED:
            self._followed.popitem(last=False)

    def restore(self, id: CallId, watch: Watch) -> list[str]:
        """Bring the call's objects to where it left them. Gives the places where that cannot be done."""
        lost = []
        for number, share in self._shares.get(id, {}).items():
            address = Address(share.first.place, share.first.occurrence)
            if re.search(_CACHE, place_of(share.first)) and not all(patch.edits for _, patch in self._trails[number]):
                continue  # it fills again, and a part of it might be out of date
            try:
                if field := watch.field_at(address, share.first.name):
                    self._catch_up(id, number, share, field, watch)
                elif watch.has_other_items_at(address):
                    lost.append(place_of(share.first))
            except Exception:  # it was not stored, or it no longer fits the program's classes
                lost.append(place_of(share.first))
        return lost

    def _patch(self, id: CallId, followed: _Followed, field: Field, watch: Watch, data: bytes) -> Patch:
        followed.trail = followed.trail if followed.length else len(self._trails)
        followed.length += 1
        self._follow(followed)
        place, occurrence = watch.address_of(field.holder) or Address("", 0)
        patch = Patch(followed.trail, place, occurrence, field.name, field.marks[-1], data)
        self.add(id, patch)
        return patch

    def _advance(self, followed: _Followed, field: Field, watch: Watch) -> bytes | None:
        """The field's new edits, encoded: None if there are none, and empty if they cannot be stored."""
        if followed.length and not followed.likeness:
            return None
        value = ABSENT
        try:
            value = followed.slot.get()
            if _is_clock_reading(value) or not (edits := _edits_of(followed, value)):
                return None
            followed.value = value
            followed.likeness = followed.likeness or [None]
            for edit in edits:
                how = "put" if edit.how == "fill" else edit.how
                name = (field.name or followed.slot.name) if edit.path == ROOT else edit.path[-1]
                apply(followed.likeness, Edit(how, edit.path, *likeness({name: edit.content}).values()))
            data = contents.encode(edits, watch)
            followed.size += len(data)
            if is_table(type(value)) and followed.size > MAX_TABLE_BYTES:
                raise codec.Untransferable("it changes too often for its size")
            return data
        except Exception:
            followed.likeness = []
            if followed.length:
                return b""
            if _is_made_on_first_use(field, value):
                self._follow(_Followed(field.slot, -1, 0, value, [], is_left=True))
                return None
            return None if _has_only_a_new_credential(field, value) else b""

    def _catch_up(self, id: CallId, number: int, share: _Share, field: Field, watch: Watch) -> None:
        trail, slot = self._trails[number], field.slot
        box = [slot.get()]
        followed = self._followed.get(slot.key)
        followed = followed if followed and followed.trail == number else None
        is_as_before = share.first.was in field.marks or (not followed and trail[0][1].was in field.marks)
        if not (is_as_before or (followed and is_like(followed.likeness, box))):
            return  # the change has lasted, or the program has given the field another value
        done = followed.length if followed else 0
        for maker, patch in trail[done : share.length]:
            for edit in self._reader.decode(patch.edits, watch if maker == id else None):
                apply(box, edit)
        if box[0] is not slot.get():
            slot.set(box[0])
        self._follow(_Followed(slot, number, max(done, share.length), box[0], likeness(box)))

    def _follow(self, followed: _Followed) -> None:
        self._followed[followed.slot.key] = followed
        self._followed.move_to_end(followed.slot.key)


def place_of(patch: Patch) -> str:
    return re.sub(rf"{GIST}\w*", "", f"{patch.place}.{patch.name}").rstrip(".")


def _edits_of(followed: _Followed, value: Any) -> list[Edit]:
    can_fill = isinstance(value, CONTAINERS) or type(value) is tuple or is_table(type(value))
    if followed.slot.name == VALUE and not (can_fill or type(value) in kinds.ATOMS):
        raise codec.Untransferable("it cannot be set")
    is_in_place = can_fill and value is followed.value
    if not followed.length:
        return [Edit("fill", ROOT, plain(value)) if is_in_place else Edit("put", ROOT, value)]
    if is_in_place or not can_fill:
        return list(differences(followed.likeness[0], value, ROOT))
    return [Edit("put", ROOT, value)]


def _is_clock_reading(value: Any) -> bool:
    """`time.monotonic()` starts again with the machine, so an old reading could make a rate limiter wait for days."""
    return type(value) is float and 0 <= time.monotonic() - value < 60 and abs(value - round(value, 5)) > 1e-10


def _is_made_on_first_use(field: Field, value: Any) -> bool:
    """Whether it is a connection, a pool of them, or something that the program loads when it finds none."""
    holder, name = slot = field.slot
    if isinstance(value, dict) and re.search(_POOL, field.name or name):
        return all(map(is_client, list(value.values())))
    is_internal = name.startswith("_") or slot.is_cached or not is_open(type(holder))  # as a module's globals are
    return is_client(value) or (is_internal and (field.value is None or field.value is ABSENT))


def _has_only_a_new_credential(field: Field, value: Any) -> bool:
    is_flat = type(value) is dict and kinds.ATOMS.issuperset(map(type, value.values()))
    return is_flat and shallow_mark(without_passing_values(value)) == field.marks[-1]
