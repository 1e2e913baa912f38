"""What calls did to their host objects, so that it can be done again to the objects of a restarted program.

A recorded tool call is not made again. So a change that lived only in the old process's memory would be gone, though
the call counts as made.
"""

import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from invocant.errors import OtherInputs
from invocant.journal.callid import NO_CALL, CallId
from invocant.journal.events import Altered, Assignment, Patch
from invocant.journal.journal import Journal
from invocant.replay.identity.digests import Marks, is_secret
from invocant.replay.identity.marks import Identity
from invocant.replay.identity.memory import Memory, place_of
from invocant.replay.identity.transactions import Transactions, Writes
from invocant.replay.identity.watch import Watch
from invocant.values import codec

QUICK = 0.005  # CPU seconds. A look that takes less follows every tool call.
ALLOWANCE = 2.0  # seconds that slower looks may take in a burst
SHARE = 0.25  # of the time that passes, which the allowance earns back


@dataclass
class _Call:
    identity: Identity
    watch: Watch
    transactions: Transactions
    cost: float | None = None  # of its last look, once it has used a tool


class Alterations:
    def __init__(self, journal: Journal, only: set[CallId] | None = None) -> None:
        """It covers the calls that the program makes, or `only` these, which a tool makes at once."""
        self._journal = journal
        self._memory = Memory()
        self._calls: dict[CallId, _Call] = {}  # in progress
        self._places: dict[CallId, list[str]] = {}
        self._unchecked: dict[CallId, bool | None] = {}
        self._uncommitted: dict[CallId, Writes] = {}
        self._left_open: dict[CallId, Transactions] = {}  # by finished calls, for the program to commit
        self._assigned: defaultdict[CallId, dict[tuple[int, str], Assignment]] = defaultdict(dict)
        self._allowance = ALLOWANCE
        self._earned_until = time.monotonic()
        self._lock = threading.RLock()
        has_past = only is None or any(id in journal.records for id in only)
        for logged in journal.of_run if has_past else ():
            if isinstance(event := logged.event, Altered) and (event.key in only if only else not event.key.is_by_tool):
                self._apply(event)
                for patch in event.patches:
                    self._memory.add(event.key, patch)

    def needs_watch(self, id: CallId) -> bool:
        return self._memory.has_patches(id) or id in self._uncommitted or not self._journal.has_finished(id)

    def take_up(self, id: CallId, began_with: Marks, identity: Identity, watch: Watch | None, may_lose: bool) -> None:
        """A recorded call is made again. Put back what it had changed, or refuse."""
        self._name_unrecorded(id, began_with, identity)
        if self._unchecked.get(id) and not may_lose:
            raise self._refusal(
                f"was killed amid tool calls, and what {_listed(place for place, _ in identity.objects)} can reach is "
                "too large to check after each. So what the last of them changed in memory is not known. If they only "
                "read, or to go on without their changes"
            )
        with self._lock:
            lost = self._memory.restore(id, watch) if watch else []
        # Earlier releases looked at many rows only now and then.
        may_lack_some = self._unchecked.get(id) is None and identity.is_large and not self._journal.has_finished(id)
        for item in self._assigned.get(id, {}).values():
            place, row = identity.objects[item.row]
            if not _put_back(row, item) or may_lack_some:
                lost.append(f"{place}.{item.column}")
        if lost and not may_lose:
            raise self._refusal(
                f"changed {_listed(lost)} in memory before it was restarted, and that cannot be put back. "
                "To go on without it"
            )

    def check_transactions(self, id: CallId, watch: Watch) -> None:
        """A recorded call is made again, here or after a restart. Refuse if its writes may have been rolled back."""
        if id in self._uncommitted and (gone := watch.transactions().without(self._uncommitted[id])):
            raise self._refusal(
                f"has tool calls that wrote to {_listed(gone)} in a transaction, which was not seen to commit. "
                "They will not be made again. If it did commit, or to go on without their writes"
            )

    def settle(self, is_over: bool = False) -> None:
        """The program has gone on past finished calls, so it has dealt with the transactions that have ended."""
        with self._lock:
            for id, transactions in list(self._left_open.items()):
                if not (is_over or transactions.without(self._uncommitted[id])):
                    return  # the later ones can wait for it
                del self._left_open[id]
                self._write(Altered(id, [], [], unchecked=False, uncommitted={}))

    def begin(self, id: CallId, identity: Identity, watch: Watch) -> None:
        with self._lock:
            self._calls[id] = _Call(identity, watch, watch.transactions())
            if patches := list(self._memory.begin(id, watch)):
                self._write(Altered(id, [], [], patches, unchecked=False))

    def after_tool(self, id: CallId) -> set[str]:
        """Gives the large fields that were found to change. If there is no time to look, the journal says so."""
        with self._lock:
            if id in self._calls and self._is_due(self._calls[id]):
                return self._look(id)
            if id in self._calls and not self._unchecked.get(id):
                self._write(Altered(id, [], [], unchecked=True))
            return set()

    def catch_up(self, id: CallId) -> set[str]:
        with self._lock:
            return self._look(id) if id in self._calls and self._unchecked.get(id) else set()

    def end(self, id: CallId) -> set[str]:
        with self._lock:
            call = self._calls.get(id)
            is_due = call and call.cost is not None and (self._unchecked.get(id) or self._is_due(call))
            places = self._look(id) if is_due else set()
            self._calls.pop(id, None)
            if call and id in self._uncommitted and self._journal.has_finished(id):
                self._left_open[id] = call.transactions
            return places

    def forget_the_oldest(self) -> None:
        with self._lock:
            self._memory.forget_the_oldest()

    def _is_due(self, call: _Call) -> bool:
        now = time.monotonic()
        self._allowance = min(ALLOWANCE, self._allowance + SHARE * (now - self._earned_until))
        self._earned_until = now
        return (call.cost or 0) < QUICK or self._allowance > 0

    def _look(self, id: CallId) -> set[str]:
        call, began = self._calls[id], time.thread_time()
        patches = list(self._memory.note(id, call.watch, call.watch.changes()))
        assigned = []
        for item in _unsaved(call.identity):
            known = self._assigned[id].get((item.row, item.column))
            if not known or known.value != item.value:
                assigned.append(item._replace(was=(known or item).was))
        call.cost = time.thread_time() - began
        self._allowance -= call.cost if call.cost >= QUICK else 0
        before = self._uncommitted.get(id, {})
        uncommitted = call.transactions.still_holding(before) | call.transactions.added_to()
        if patches or assigned or uncommitted != before or self._unchecked.get(id):
            self._write(Altered(id, [], assigned, patches, unchecked=False, uncommitted=uncommitted))
        return {place for patch in patches for place in _large_fields_of(patch, call.identity)}

    def _write(self, event: Altered) -> None:
        self._apply(self._journal.append(NO_CALL, event).event)
        self._journal.commit()

    def _refusal(self, cause: str) -> OtherInputs:
        return OtherInputs(
            f"The run {self._journal.id!r} {cause}, pass Run(..., same_inputs=True). Otherwise use a new id, "
            "and have a call return what must last, or have its tools save it."
        )

    def _name_unrecorded(self, id: CallId, began_with: Marks, identity: Identity) -> None:
        """Format version 2 kept which fields had changed, but not how."""
        if gone := [place for place in self._places.get(id, []) if identity.marks.get(place) == began_with.get(place)]:
            message = (
                f"Calls of the run {self._journal.id!r} changed {', '.join(gone[:5])} in memory, and those changes are "
                "gone: the release that stored them kept no copy. If the program needs them, use a new id."
            )
            warnings.warn(message, stacklevel=1)

    def _apply(self, event: Altered) -> None:
        if event.places:
            self._places[event.key] = event.places
        self._unchecked[event.key] = event.unchecked
        if event.uncommitted:
            self._uncommitted[event.key] = event.uncommitted
        elif event.uncommitted is not None:
            self._uncommitted.pop(event.key, None)
        for item in event.assigned:
            self._assigned[event.key][item.row, item.column] = item


def _listed(places: Iterable[str]) -> str:
    return ", ".join(f"`{place}`" for place in list(dict.fromkeys(places))[:5])


def _large_fields_of(patch: Patch, identity: Identity) -> set[str]:
    """Those in which only a full reading could see this change."""
    place = place_of(patch)
    around = identity.skimmed_around(place)
    return around if patch.occurrence < 0 else around & {place}


def _unsaved(identity: Identity) -> Iterator[Assignment]:
    """What has been set on SQLAlchemy's rows among the inputs, and not yet sent to the database."""
    for number, (_, row) in enumerate(identity.objects):
        if state := getattr(row, "__dict__", {}).get("_sa_instance_state"):
            for column, was in list(state.committed_state.items()):
                if column in state.mapper.column_attrs and column in state.dict:
                    yield Assignment(number, column, _encoded(column, was), _encoded(column, state.dict[column]))


def _put_back(row: Any, assignment: Assignment) -> bool:
    """Whether the column now has that value, or one that was given to it later."""
    column, was, value = assignment.column, assignment.was, assignment.value
    with suppress(Exception):  # such as a row that has lost its session
        now = _encoded(column, getattr(row, column))
        if was and value and now == was:
            setattr(row, column, codec.decode(value, _refuse))
            return True
        return now == value or bool(was and now != was)
    return False


def _encoded(column: str, value: Any) -> bytes:
    """Empty for a secret, for what is not data, and for an old value that had not been loaded."""
    with suppress(codec.Untransferable):
        return b"" if is_secret(column, value) else codec.encode(value, _refuse)
    return b""


def _refuse(value: Any) -> NoReturn:
    raise codec.Untransferable(f"a {type(value).__name__} is not data")
