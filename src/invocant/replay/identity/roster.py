"""Which recorded call of a run, if any, each call that the program makes now is."""

import os
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import chain
from typing import Any
from weakref import ref

from invocant.errors import OtherInputs
from invocant.journal.callid import NO_CALL, CallId
from invocant.journal.events import CallBegun, EffectEnded
from invocant.journal.journal import Journal
from invocant.replay.identity import circumstances, objects
from invocant.replay.identity.alterations import Alterations
from invocant.replay.identity.digests import Marks, differing, hash_of
from invocant.replay.identity.files import Files
from invocant.replay.identity.loops import Loop
from invocant.replay.identity.marks import (
    FORM,
    REST,
    FullReading,
    Identity,
    data_digest,
    digest_of,
    input_of,
    is_field,
    is_id,
)
from invocant.replay.identity.watch import Snapshot, Watch


@dataclass
class Arrival:
    """A call that the program is making."""

    identity: Identity
    title: str
    name: str | None  # from `CallName`
    digest_in_version_1: Callable[[], str]
    kept_body: str  # its source, if the call runs one
    watch: Watch | None = None  # unless it has finished and changed nothing
    variables: dict[str, Any] = field(default_factory=dict)  # of its callers
    circumstances: Marks | None = None  # once they have been needed

    @property
    def roots(self) -> list[str]:
        return list(dict.fromkeys(map(str, self.identity.paths)))

    @property
    def body_digest(self) -> bytes:
        return hash_of(self.kept_body.encode()) if self.kept_body else b""

    def changed_circumstances(self) -> set[str]:
        """What changes while a call runs is the run's own doing, and so says nothing of which call it is."""
        if not self.circumstances:
            return set()
        return differing(self.circumstances, circumstances.marks_of(self.variables, self.watch))


@dataclass(eq=False)
class Begun:
    """A call on record. Format version 1 kept no marks, and made the id from the inputs."""

    id: CallId
    seq: int
    title: str
    name: str | None
    marks: Marks
    gists: Marks | None
    replaced: list[str]  # the places that held other objects in the last call of this form
    unseen: list[str]  # the places of objects that hold more than their marks say
    circumstances: Marks
    body_digest: bytes

    @classmethod
    def of(cls, seq: int, event: CallBegun, circumstances: Marks) -> "Begun":
        evidence = event.marks, event.gists, event.replaced, event.unseen, circumstances
        return cls(event.key, seq, event.title, event.name, *evidence, event.kept_body)


class Roster:
    def __init__(self, journal: Journal, taken: set[str], same_inputs: bool, package: str) -> None:
        """`taken` holds the ids that this pass of the program has had already, and is added to. It is in `package`."""
        objects.programs.update({package.partition(".")[0]} - {"", "invocant"} - sys.stdlib_module_names)
        self.files = Files(journal)
        self.alterations = Alterations(journal)
        self._unrestored: set[CallId] = set()  # taken, and yet to have their changes put back
        self._readings: dict[int, FullReading] = {}  # of the last call's large fields
        self._journal = journal
        self._taken = taken
        self._same_inputs = same_inputs
        begins = [(logged.seq, logged.event) for logged in journal.of_run if isinstance(logged.event, CallBegun)]
        self._pass = {circumstances.PASS: os.urandom(8)}
        self._last_circumstances: Marks = {}
        self._recorded = [self._read(seq, event) for seq, event in begins]
        is_at_rest = all(journal.has_finished(begun.id) for begun in self._recorded)  # so a loop may skip its round
        rounds = [begun.circumstances for begun in self._recorded] if is_at_rest else []
        self._of_only_round = circumstances.of_only_round(rounds)
        self._bodies = {begun.body_digest for begun in self._recorded}
        self._is_fresh = all(event.is_fresh for _, event in begins)
        self.overlapped = any(event.beside for _, event in begins)  # so they may come in any order
        self._by_id = {begun.id: begun for begun in self._recorded}
        self._free = {begun.id: begun for begun in self._recorded if begun.id not in taken}
        # Only a call that got under way has effects that a changed twin could repeat.
        self._expected = OrderedDict(item for item in self._free.items() if self._got_under_way(item[1]))
        self._forms = Counter(begun.marks.get(FORM) for begun in self._expected.values())
        self._data = Counter(data_digest(begun.marks) for begun in self._expected.values())
        self._names = Counter((begun.name, begun.marks.get(FORM)) for begun in self._expected.values())
        self._reached = 0  # the seq of the latest recorded call that the program has made again, or gone past
        self._occurrences: Counter[str] = Counter()
        self._loops: dict[tuple[bytes, bool], Loop] = {}
        self._last_objects: dict[bytes, list[tuple[str, Callable[[], Any]]]] = {}
        self._index()

    @property
    def has_matched(self) -> bool:
        return self._reached > 0

    def find(self, arrival: Arrival, first: Arrival) -> Begun | None:
        """The recorded call that this one is, which is then taken. `first` is that of its batch."""
        checks = arrival is first and self._is_fresh
        self._readings = arrival.identity.complete(self._readings, self._journal.changing, checks)
        marks = arrival.identity.marks
        candidates = self._by_key[self._key(marks, arrival.name)]
        if not candidates and arrival.name is not None:
            candidates = self._by_key[self._key(marks, None)]
        if not candidates and self._same_inputs:
            candidates = self._by_data[data_digest(marks)]
        if not candidates:
            return None
        fitting = (begun for begun in candidates.values() if not self._other_circumstances(begun, first))
        begun = next(chain(fitting, candidates.values()))
        if not self._same_inputs and begun.id not in self._taken:
            self._check_distinct(begun)
            self._check_iterators(begun, arrival)
            self._check_body(begun, arrival)
        if arrival.roots and not self._same_inputs:
            begun = next((c for c in chain([begun], fitting) if self.files.are_as_found(arrival.roots, c.seq)), begun)
            if changed := self.files.changed(arrival.roots, begun.seq):
                if begun.id in self._taken or not self._got_under_way(begun):
                    return None
                raise self._refusal(f"{_listed(changed)} changed since its call {begun.title!r}")
        if self._other_circumstances(begun, first):
            if begun.id in self._taken:  # cut short in this pass, so as new work it could repeat its effects
                raise self._other_item(begun, first)
            return None
        self._take(begun)
        self._replaced(arrival.identity)  # or a new call after this one would seem to have other objects
        return begun

    def find_in_version_1(self, arrivals: list[Arrival]) -> list[CallId] | None:
        """The ids of these calls, if release 0.1.0 recorded them. It knew a batch as a whole, and no host object."""
        if not (self._recorded and not self._recorded[0].marks):
            return None
        digest = sha256(" ".join(arrival.digest_in_version_1() for arrival in arrivals).encode()).hexdigest()
        for occurrence in (self._occurrences[digest] or 1, self._occurrences[digest] + 1):
            if begun := self._free.get(CallId(sha256(f"{digest} {occurrence}".encode()).hexdigest()[:16])):
                if len(arrivals) == 1 and not self._same_inputs:
                    self._check_ids_read(begun, arrivals[0])
                self._occurrences[digest] = occurrence
                self._take(begun)
                self.reach(begun)
                return [begun.id] if len(arrivals) == 1 else list(map(begun.id.item, range(len(arrivals))))
        return None

    def take_up(self, arrivals: list[Arrival], ids: list[CallId | None]) -> None:
        """Note how the objects of these calls stand, and then put back what those on record had changed in them."""
        self.alterations.forget_the_oldest()
        self.alterations.settle()
        snapshot = Snapshot()
        for arrival, id in zip(arrivals, ids, strict=True):
            if arrival.identity.objects and (id is None or self.alterations.needs_watch(id)):
                arrival.watch = Watch(snapshot, arrival.identity.objects, arrival.identity.glance)
        for arrival, id in zip(arrivals, ids, strict=True):
            if id and arrival.watch and not self._same_inputs:
                self.alterations.check_transactions(id, arrival.watch)
            if id and id.batch in self._unrestored:
                began_with = self._by_id[id.batch].marks
                self.alterations.take_up(id, began_with, arrival.identity, arrival.watch, self._same_inputs)
        self._unrestored -= {id.batch for id in ids if id}
        is_over = all(id and self._journal.has_finished(id) for id in ids)
        arrivals[0].circumstances = (
            None if is_over else circumstances.marks_of(arrivals[0].variables, arrivals[0].watch)
        )

    def reach(self, begun: Begun) -> None:
        self._reached = max(self._reached, begun.seq)

    def is_new(self, arrival: Arrival, in_loop: bool, in_any_order: bool) -> bool:
        """Whether a call that is not on record is new work, and not a recorded one with other inputs."""
        marks = arrival.identity.marks
        last = next(reversed(self._expected.values()), None)
        if last is None:
            return True
        rivals = (arrival.name, marks[FORM]), (None, marks[FORM]), (None, None)
        if arrival.name is not None and not any(self._names[rival] for rival in rivals):
            return True
        has_kin = self._forms[marks[FORM]] > 0
        if not has_kin and arrival.name is None and all(begun.name is not None for begun in self._expected.values()):
            return True
        if has_kin and in_loop and self._goes_on_with(arrival.identity):
            self.reach(self._recorded[-1])
            return True
        if in_any_order and self.has_matched and not self._data[data_digest(marks)]:
            return True
        return last.seq <= self._reached and not (has_kin and any(map(is_field, marks)))

    def begin(self, arrival: Arrival, first: Arrival, beside: int) -> Begun:
        identity = arrival.identity
        marks = self._pass | (first.circumstances or {})
        event = CallBegun(
            key=CallId.new(),
            title=arrival.title,
            beside=beside,
            name=arrival.name,
            marks=identity.marks,
            gists=identity.gists,
            replaced=self._replaced(identity),
            unseen=sorted({place for place, _ in identity.unseen}),
            is_fresh=self._is_fresh,
            circumstances=None if marks == self._last_circumstances else marks,
            kept_body=arrival.body_digest,
        )
        begun = self._read(self._journal.append(NO_CALL, event).seq, event)
        self._taken.add(begun.id)
        self._by_id[begun.id] = begun
        return begun

    def give_back(self, ids: Iterable[CallId]) -> None:
        """These calls were cut short. If the program makes them again, they go on."""
        for id in ids:
            begun = self._by_id[id.batch]
            self._free[begun.id] = begun
            self._file(begun, first=True)

    def note_changing(self, places: set[str]) -> None:
        if self._journal.note_changing(places):
            self._index()

    def last_like(self, arrival: Arrival) -> str | None:
        """A recorded call that spent something and has not been made again: the last of this form, or else any."""
        form = arrival.identity.marks[FORM] if self._forms[arrival.identity.marks[FORM]] else None
        alike = (begun.id for begun in reversed(self._expected.values()) if form in (None, begun.marks.get(FORM)))
        return next((id for id in alike if id in self._journal.bills.of_call), None)

    def other_inputs(self, arrival: Arrival, first: Arrival) -> OtherInputs:
        for equal in self._by_key[self._key(arrival.identity.marks, None)].values():
            if self._other_circumstances(equal, first):
                return self._other_item(equal, first)
        marks = self._telling(arrival.identity.marks)

        def differences(begun: Begun) -> set[str]:
            return {place.removesuffix(REST) for place in differing(marks, self._telling(begun.marks))}

        nearest = min(self._expected.values(), key=lambda begun: len(differences(begun)))
        places = differences(nearest)
        if FORM in places:
            return self._refusal(f"its next call was {next(iter(self._expected.values())).title!r}")
        fields = set(filter(is_field, places))
        names = sorted(fields | (places - set(map(input_of, fields))))
        return self._refusal(f"{_listed([f'`{name}`' for name in names])} changed since its call {nearest.title!r}")

    def _refusal(self, cause: str) -> OtherInputs:
        return OtherInputs(
            f"The run {self._journal.id!r} was started with other inputs: {cause}. To resume it, give the same task, "
            "return type and inputs, or pass Run(..., same_inputs=True) if only files or the state of objects differ "
            "and you accept that. For other work, use a new id. To keep several calls in one run, put them in "
            "`with Run(...)`, and if a restart skips some of them, give each a CallName(...)."
        )

    def _other_item(self, begun: Begun, arrival: Arrival) -> OtherInputs:
        place = self._other_circumstances(begun, arrival)[0]
        return OtherInputs(
            f"The run {self._journal.id!r} has a call {begun.title!r} with these inputs, but {place} had another value "
            "then, so it may be another item's. If this is that call, pass Run(..., same_inputs=True). If the program "
            "has skipped finished calls, make them again: they return at once. Otherwise use a new id, and give each "
            "call a CallName(...)."
        )

    def _read(self, seq: int, event: CallBegun) -> Begun:
        self._last_circumstances = event.circumstances or self._last_circumstances
        return Begun.of(seq, event, self._last_circumstances)

    def _other_circumstances(self, begun: Begun, arrival: Arrival) -> list[str]:
        """The places which show that the program was at another item when it made this recorded call."""
        if self._same_inputs or begun.name is not None:
            return []
        if is_retry := begun.id in self._taken:  # the loop may be one of attempts
            telling = circumstances.handed_to_tools(begun.circumstances)
        else:
            telling = self._varying[self._key(begun.marks, None)] | self._of_only_round
        telling -= self._journal.changing
        if telling and arrival.circumstances is None:
            identity = arrival.identity
            watch = Watch(Snapshot(), identity.objects, identity.glance) if is_retry or self._globals_tell else None
            arrival.circumstances = circumstances.marks_of(arrival.variables, watch)
        then, now = begun.circumstances, arrival.circumstances or {}
        return sorted(place for place in telling & then.keys() & now.keys() if then[place] != now[place])

    def _check_ids_read(self, begun: Begun, arrival: Arrival) -> None:
        """All that format version 1 knows of an object is what model code read from it."""
        marks = arrival.identity.marks
        if not any(map(is_id, marks)):
            return
        for read in self._journal.stored(EffectEnded, call=begun.id):
            place = read.name
            is_of_id = is_id(place) and place in marks and read.status == "part"
            if is_of_id and not marks[place].endswith(hash_of(read.body)):
                raise self._refusal(f"`{place}` changed since its call {begun.title!r}")

    def _check_distinct(self, begun: Begun) -> None:
        """Equal calls are matched in order. That is unsafe if they were given different things that look alike."""
        if begun.name is not None or self._key(begun.marks, None) not in self._ambiguous:
            return
        raise OtherInputs(
            f"The run {self._journal.id!r} has several calls {begun.title!r} that cannot be told apart: they were "
            f"given different objects as `{self._ambiguous[self._key(begun.marks, None)]}`, with no field that says "
            "which is which. If the program makes all of them again in the same order, pass "
            "Run(..., same_inputs=True). Otherwise use a new id, and give each call a CallName(...)."
        )

    def _check_iterators(self, begun: Begun, arrival: Arrival) -> None:
        if arrival.name is None and self._got_under_way(begun) and (places := arrival.identity.iterators):
            raise OtherInputs(
                f"The run {self._journal.id!r} cannot tell whether the iterator `{places[0]}` has the items that its "
                f"call {begun.title!r} had. If it has, pass Run(..., same_inputs=True) or give the call a "
                "CallName(...). A list in its place can be compared."
            )

    def _check_body(self, begun: Begun, arrival: Arrival) -> None:
        """A body that the run went on to use, as after it had learned again, is the run's own doing."""
        if begun.body_digest and arrival.kept_body and arrival.body_digest not in self._bodies:
            raise OtherInputs(
                f"The run {self._journal.id!r} has results from another version of this function's kept body. Use a "
                "new id to work them out again, or pass Run(..., same_inputs=True) to keep them."
            )

    def _got_under_way(self, begun: Begun) -> bool:
        return not begun.marks or begun.id in self._journal.records

    def _take(self, begun: Begun) -> None:
        if begun.id not in self._taken:
            self._unrestored.add(begun.id)
        self._taken.add(begun.id)
        del self._free[begun.id]
        self._by_key[self._key(begun.marks, begun.name)].pop(begun.id)
        self._by_data[data_digest(begun.marks)].pop(begun.id)
        if self._expected.pop(begun.id, None):
            self._forms[begun.marks.get(FORM)] -= 1
            self._data[data_digest(begun.marks)] -= 1
            self._names[begun.name, begun.marks.get(FORM)] -= 1

    def _index(self) -> None:
        self._by_key: defaultdict[str, OrderedDict[str, Begun]] = defaultdict(OrderedDict)
        self._by_data: defaultdict[str, OrderedDict[str, Begun]] = defaultdict(OrderedDict)
        self._ambiguous: dict[str, str] = {}  # by key, the input that makes it so
        self._loops.clear()
        for begun in sorted(self._free.values(), key=lambda begun: begun.seq):
            self._file(begun)
        equals = defaultdict(list)
        for begun in self._recorded:
            equals[self._key(begun.marks, begun.name)].append(begun)
        self._varying = defaultdict[str, set[str]](set)  # by key, the circumstances in which its calls differ
        for key, (first, *later) in equals.items():
            if later:
                self._varying[key] = circumstances.varying(begun.circumstances for begun in (first, *later))
            for begun in later:
                fields = differing(first.marks, begun.marks)
                for place in begun.replaced:
                    if place in begun.unseen or any(name.startswith(f"{place}.") for name in fields):
                        self._ambiguous[key] = place
        varying = set[str]().union(*self._varying.values()) - self._journal.changing
        self._globals_tell = any(place.startswith(circumstances.GLOBAL) for place in varying)  # they are dear to find

    def _file(self, begun: Begun, first: bool = False) -> None:
        for index, key in (self._by_key, self._key(begun.marks, begun.name)), (self._by_data, data_digest(begun.marks)):
            calls = index[key]
            calls[begun.id] = begun
            if first and next(iter(calls.values())).seq > begun.seq:
                index[key] = OrderedDict(sorted(calls.items(), key=lambda item: item[1].seq))

    def _key(self, marks: Marks, name: str | None) -> str:
        return digest_of(self._telling(marks)) if name is None else f"{data_digest(marks)} {name}"

    def _telling(self, marks: Marks) -> Marks:
        changing = self._journal.changing
        return {place: mark for place, mark in marks.items() if place.removesuffix(REST) not in changing}

    def _goes_on_with(self, identity: Identity) -> bool:
        """Whether it is the next item of a loop. An old item that is spelt otherwise, as in lower case, is not."""
        form, marks = identity.marks[FORM], identity.marks
        if not self._loop(form, loosely=False).goes_on_with(self._telling(marks)):
            return False
        if self._recorded[0].gists is None:
            return True
        return self._loop(form, loosely=True).goes_on_with(self._telling(marks | identity.gists))

    def _loop(self, form: bytes, loosely: bool) -> Loop:
        if (form, loosely) not in self._loops:
            calls = [begun for begun in self._recorded if begun.marks.get(FORM) == form]
            marks = [begun.marks | (begun.gists or {}) if loosely else begun.marks for begun in calls]
            self._loops[form, loosely] = Loop(list(map(self._telling, marks)))
        return self._loops[form, loosely]

    def _replaced(self, identity: Identity) -> list[str]:
        """The places that held other objects in the last call of this form."""
        given = [(place, getattr(item, "__self__", item)) for place, item in identity.objects + identity.unseen]
        before = self._last_objects.get(identity.marks[FORM], [])
        self._last_objects[identity.marks[FORM]] = [(place, _reference(item)) for place, item in given]
        known = {(place, id(reference())) for place, reference in before}
        return sorted({place for place, item in given if (place, id(item)) not in known})


def _reference(item: Any) -> Callable[[], Any]:
    try:
        return ref(item)
    except TypeError:
        return lambda: item


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
