"""The one record of what happened. It always lives in memory, and goes to a store if it has a writer."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import msgpack
import msgspec

from invocant.journal import events
from invocant.journal.bills import Bills
from invocant.journal.callid import NO_CALL, CallId
from invocant.journal.event import Counts, Logged
from invocant.journal.events import Opened, RunEvent, StoredMessage, TurnEnded
from invocant.journal.record import Checkpoint, OpenStep, Record, Snapshot
from invocant.values.attachments import File, FileRef
from invocant.values.history import TurnRow

if TYPE_CHECKING:
    from invocant.journal.contents import Contents
    from invocant.journal.store import Store, Writer

E = TypeVar("E", bound=RunEvent)
INDEXED_INSTRUCTION = 5_000  # characters by which a run is found
INDEXED_VALUE = 200  # the same, of the preview of an input or a result


class _Base(msgspec.Struct):
    """A session as of some entry, from which it is loaded. Without a `record`, it is loaded from its first."""

    call: CallId = CallId()
    record: Snapshot | None = None
    preamble: list[StoredMessage] = []
    total: Counts = Counts()


class _Saved(msgspec.Struct, array_like=True):
    """What the store keeps as a journal's checkpoint."""

    base: tuple[int, _Base]  # with the seq of that entry
    checkpoints: dict[str, Checkpoint]  # by call


class Journal:
    def __init__(self, id: str = "", store: "Store | None" = None, writer: "Writer | None" = None) -> None:
        self.id = id
        self.store = store
        self.writer = writer
        self.records: defaultdict[CallId, Record] = defaultdict(Record)
        self.bills = Bills()
        self.of_run: list[Logged[RunEvent]] = []  # about the host's calls and their input files
        self.changing: set[str] = set()  # the places of `FieldsChange` events
        self.preamble: list[StoredMessage] = []
        self.has_version_1 = False  # some calls were opened by release 0.1.0
        self.last_time = 0.0  # of the last entry that was loaded
        self.length = writer.seq if writer else 0
        self._base = 0, _Base()
        self._trees: defaultdict[CallId, set[CallId]] = defaultdict(set)  # the calls under each root
        self._contents: Contents | None = None
        self._lock = threading.RLock()
        if store:
            self._load(store)

    def append(self, call: CallId, event: E) -> Logged[E]:
        with self._lock:
            if self.writer:
                entry = self.writer.append(event.kind, str(call), event.data())
                logged = Logged(entry.seq, call, entry.at, event)
            else:
                logged = Logged(self.length + 1, call, time.time(), event)
            self.length = logged.seq
            self._apply(logged)
            if self.writer:
                self._update_listing(self.writer, event)
        return logged

    def append_request(self, call: CallId, preamble: list[StoredMessage], request: events.Requested) -> None:
        """A request starts with the last preamble before it, so no other call's may come between the two."""
        with self._lock:
            if self.preamble != preamble:
                self.append(NO_CALL, events.Preamble(preamble))
            self.append(call, request)

    def note_changing(self, places: set[str]) -> bool:
        """Record that calls change these fields of host objects. Gives whether that is news."""
        if new := places - self.changing:
            self.append(NO_CALL, events.FieldsChange(sorted(new)))
            self.commit()
        return bool(new)

    def commit(self, sync: bool = False) -> None:
        if self.writer:
            self.writer.commit(sync)

    @property
    def contents(self) -> "Contents":
        from invocant.journal.contents import Spooled, Stored

        with self._lock:
            if not self._contents:
                self._contents = Stored(self.store, self.writer) if self.store and self.writer else Spooled()
            return self._contents

    def keep(self, file: File) -> None:
        self.contents.keep(file)

    def load(self, ref: FileRef) -> File:
        return self.contents.load(ref)

    def part(self, digest: bytes, number: int) -> bytes:
        return self.contents.part(digest, number) or b""

    def shown(self, call: CallId, turn: int) -> list[FileRef]:
        """The images of a turn."""
        in_memory = self.records[call].shown.get(turn) if call in self.records else None
        older = (image for done in self.stored(events.CellDone, call=call) for image in done.shown)
        return [image.ref for image in in_memory or older if image.turn == turn]

    def stored(self, kind: type[E], **which: Any) -> Iterator[E]:
        """Events of one kind that the store has. `which` is as for `Store.entries`."""
        return map(kind.of, self.store.entries(self.id, kinds=[kind.kind], **which) if self.store else ())

    def has_finished(self, call: CallId) -> bool:
        end = self.records[call].end if call in self.records else None
        return bool(end and end.final)

    def turns(self, call: CallId, first: int, last: int) -> list[TurnRow]:
        known = self.records[call].turns if call in self.records else {}
        older = min(last, next(iter(known), last)) if self.store else 0  # from before the base
        recent = [known[at] for at in range(max(first, older), min(last, older + len(known))) if at in known]
        if first >= older or not self.store:
            return recent
        stored = self.store.entries(self.id, kinds=[TurnEnded.kind], call=call, limit=older)
        return list(map(TurnEnded.row_of, stored))[first:] + recent

    def opening(self, root: CallId, seq: int) -> Opened | None:
        in_memory = (step.opened for step in self._opens(root) if step.seq == seq)
        return next(in_memory, None) or next(self.stored(Opened, call=root, after=seq - 1, upto=seq), None)

    def skipped_opens(self, root: CallId) -> Iterator[OpenStep]:
        """Those before the base. A session that has needed no sandbox has no checkpoint that holds their inputs."""
        seq, base = self._base
        if self.store and base.record and base.call == root:
            for entry in self.store.entries(self.id, kinds=[Opened.kind], call=root, upto=seq):
                yield OpenStep(entry.seq, Opened.of(entry))

    def input_of(self, root: CallId, name: str) -> bytes | None:
        """An input as the host last gave it, unless the call has handed over since."""
        in_memory = [step.opened for step in reversed(self._opens(root))]
        for opened in chain(in_memory, self.stored(Opened, call=root, reverse=True)):
            if opened.form == "handover":
                break
            if name in opened.inputs:
                return opened.inputs[name]
        return None

    def save(self, rebase: CallId | None = None) -> None:
        """Store the checkpoints. With `rebase`, a later load skips the entries so far."""
        if not self.writer:
            return
        with self._lock:
            if rebase:
                total = Counts.of(self.bills.total)
                self._base = self.length, _Base(rebase, self.records[rebase].snapshot(), self.preamble, total)
            checkpoints = {str(call): r.checkpoint for call, r in list(self.records.items()) if r.checkpoint}
            saved = msgspec.to_builtins(_Saved(self._base, checkpoints), builtin_types=(bytes,), enc_hook=str)
            self.writer.checkpoint(msgpack.packb(saved, unicode_errors="surrogatepass"))

    def forget_steps(self, root: CallId) -> None:
        """Free what only a replay from before the root's checkpoint would need."""
        with self._lock:
            for call in self._trees.get(root, ()):
                record = self.records[call]
                keeps_opens = call == root and not self.store  # to start from, should the checkpoint not load
                record.steps = {n: s for n, s in record.steps.items() if keeps_opens and isinstance(s, OpenStep)}

    def forget_tree(self, root: CallId) -> None:
        """Free all of a finished tree but how its calls ended."""
        with self._lock:
            for call in self._trees.pop(root, ()):
                old = self.records[call]
                turns = {} if self.store else old.turns
                self.records[call] = Record(turns=turns, turn_count=old.turn_count, end=old.end, version=old.version)

    def _update_listing(self, writer: "Writer", event: RunEvent) -> None:
        """What a list of runs shows of this one, and finds it by."""
        match event:
            case events.Spent():
                writer.update(usage=list(Counts.of(self.bills.total)))
                if event.is_unpriced:
                    writer.update(unpriced=True)
            case Opened(parent=None, quotes=list(quotes)):
                for quote in quotes:
                    room = INDEXED_INSTRUCTION if quote.is_instruction else INDEXED_VALUE
                    writer.index(event.prompt[quote.start : quote.stop][:room])
            case events.Ended(value=bytes()):
                writer.index(event.text[:INDEXED_VALUE])

    def _opens(self, root: CallId) -> list[OpenStep]:
        return [step for step in self.records[root].steps.values() if isinstance(step, OpenStep)]

    def _load(self, store: "Store") -> None:
        saved = _Saved(self._base, {})
        if found := store.checkpoint(self.id):
            data = msgpack.unpackb(found[1], unicode_errors="surrogatepass")
            saved = msgspec.convert(data, _Saved, builtin_types=(bytes,), dec_hook=lambda kind, text: kind(text))
        after, base = self._base = saved.base
        if base.record:
            self.records[base.call] = Record.of(base.record)
            self.preamble = base.preamble
            self.bills.total = base.total.usage()
        is_all_in_the_base = self.writer and self.writer.seq == after
        for entry in () if is_all_in_the_base else store.entries(self.id, after=after):
            self.last_time = entry.at
            if logged := events.parse(entry):
                self._apply(logged)
        for call, checkpoint in saved.checkpoints.items():
            if (record := self.records[CallId(call)]).count:  # it has not finished since
                record.checkpoint = checkpoint
        if self.writer:
            self._charge_lost_requests()

    def _charge_lost_requests(self) -> None:
        """The provider bills a request whether or not its sender lives to read the reply."""
        for call, requests in list(self.bills.in_flight.items()):
            for reserved in requests.copy():
                self.append(call, reserved)

    def _apply(self, logged: Logged[RunEvent]) -> None:
        call, event = logged.call, logged.event
        if not call:
            self._apply_to_whole(logged)
        elif isinstance(event, events.Spent):
            self.bills.add(call, event)
        elif isinstance(event, events.Requested):
            if event.reserved:
                self.bills.in_flight[call].append(event.reserved)
        else:
            self.records[call].apply(logged)
            self._apply_to_tree(call, event)

    def _apply_to_whole(self, logged: Logged[RunEvent]) -> None:
        match event := logged.event:
            case events.CallBegun() | events.Altered() | events.FilesNoted() | events.Sitting():
                self.of_run.append(logged)
            case events.FieldsChange():
                self.changing.update(event.places)
            case events.Inherited():
                self.bills.pools[event.budget] = event.pool
            case events.Preamble():
                self.preamble = event.messages

    def _apply_to_tree(self, call: CallId, event: RunEvent) -> None:
        if isinstance(event, Opened):
            self._trees[call.root].add(call)
            self.has_version_1 |= event.version == 1
        elif isinstance(event, events.ToolStarted) and event.op == "next":
            advanced = self.records[call.root].advanced
            if not call.has_made(event.object) and event.object not in advanced:
                advanced.append(event.object)
        elif isinstance(event, events.Asked) and event.id:
            self.records[call.root].open_questions.add(event.id)
        elif isinstance(event, events.Answered):
            self.records[call.root].open_questions.discard(event.id)
        elif isinstance(event, events.Ended) and event.final and event.id in self._trees:  # never a message
            self.forget_tree(call)
