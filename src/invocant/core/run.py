"""`Run`: calls that go on where they stopped."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct

from invocant.blocks import entered
from invocant.core.home import handed_over
from invocant.core.settings import Settings
from invocant.core.spending import take_over_pools
from invocant.errors import BudgetExceeded, Cancelled, StoreError, Suspended, UsageError
from invocant.journal.callid import NO_CALL, CallId
from invocant.journal.events import Command
from invocant.journal.journal import Journal
from invocant.journal.location import Location
from invocant.options import Option

if TYPE_CHECKING:
    from invocant.journal.store import Writer
    from invocant.replay.identity.callers import Block
    from invocant.replay.identity.roster import Arrival, Begun

PATIENCE = 2  # seconds that an unknown call waits for the recorded ones that may be starting beside it


def finish(writer: Writer, error: BaseException | None) -> None:
    """Note how it ended, for listings, and give up the lease. The first error is the one to report."""
    try:
        with writer:
            writer.update(status=status_of(error), error=str(error or "")[:500])
    except StoreError:
        if error is None:
            raise


def status_of(error: BaseException | None) -> str:
    if error is None:
        return "finished"
    if isinstance(error, Suspended):
        return "waiting"
    return "failed" if isinstance(error, Exception) and not isinstance(error, Cancelled | BudgetExceeded) else "stopped"


def _suspension_in(journal: Journal) -> Suspended | None:
    """A call that will come back to a question. It may also have been stopped, as when its stream was left there."""
    ends = (record.end for record in list(journal.records.values()) if record.open_questions)
    return next((Suspended(end.text) for end in ends if end and not end.final), None)


class CallName(Option):
    """Says which call of a `Run` this is, in place of the fields of the objects that it is given.

    `name` is text or a number, or a function from a call's inputs to one.
    """

    guards = False

    def __init__(self, name: str | int | Callable[[Mapping[str, Any]], str | int]) -> None:
        self.name = name

    def of(self, inputs: Mapping[str, Any]) -> str:
        name = self.name(inputs) if callable(self.name) else self.name
        if not isinstance(name, str | int):
            raise UsageError(f"A CallName is text or a whole number, not a {type(name).__name__}.")
        return str(name)


class Place(Struct, frozen=True):
    """Where a call is recorded."""

    journal: Journal
    id: CallId
    after_tool: Callable[[], object] | None = None
    after_cell: Callable[[], object] | None = None


class Run(Option):
    """Makes the calls that it covers durable. `store` is a SQLite path or a PostgreSQL URL.

    `key` keys the hash chain. `meta` is kept for listings, and `command` in the chain, to say how to run it again.
    With `same_inputs`, files and host objects are taken to be those of the recorded calls, and are not compared.
    """

    def __init__(
        self,
        id: str,
        *,
        store: Location = None,
        key: str | bytes | None = None,
        meta: dict[str, Any] | None = None,
        command: Command | None = None,
        same_inputs: bool = False,
    ) -> None:
        self.id = id
        self._store = store
        self._key = key
        self._meta = meta or {}
        self._command = command
        self._same_inputs = same_inputs
        self._package = sys._getframe(1).f_globals.get("__package__") or ""
        self._lock = threading.Condition()
        self._users = 0  # blocks and calls that hold the lease
        self._blocks = 0
        self._outermost: Block | None = None  # of the blocks that are open
        self._live = 0  # calls that are running
        self._taken: set[str] = set()  # by this pass of the program, whose threads may outlast its block

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def __enter__(self) -> Self:
        from invocant.replay.identity.callers import Block

        caller = sys._getframe(1)
        with self._lock:
            self._acquire(is_new_pass=True)
            self._outermost = self._outermost or Block(id(caller), caller.f_code, caller.f_lasti)
            self._blocks += 1
        return super().__enter__()

    def __exit__(self, *exc_info: Any) -> None:
        super().__exit__()
        with self._lock:
            self._blocks -= 1
            self._outermost = self._outermost if self._blocks else None
            self._release(exc_info[1])

    def variables_of_callers(self) -> dict[str, Any]:
        """Those that may say which item the program is at, since the block began."""
        from invocant.replay.identity.callers import variables_since

        block = self._outermost
        return handed_over.get({}).get(self, {}) | variables_since(block) if block else {}

    @contextmanager
    def claim(self, arrivals: list[Arrival], settings: Settings) -> Iterator[list[Place]]:
        """The place of each of these calls, which is the same each time the program runs."""
        arrivals[0].variables = self.variables_of_callers()
        in_block = self in entered.get()
        self._acquire(is_new_pass=not in_block)
        error = None
        try:
            with self._lock:
                ids = self._identify(arrivals, settings, in_loop=in_block or self._blocks > 0 or len(arrivals) > 1)
                had_finished = set(filter(self._journal.has_finished, ids))
                self._start_work()
            try:
                yield [self._place(arrival, id) for arrival, id in zip(arrivals, ids, strict=True)]
            finally:
                with self._lock, suppress(StoreError):  # then the calls report it
                    self._end_work(arrivals, ids, had_finished)
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._release(error)

    def _identify(self, arrivals: list[Arrival], settings: Settings, in_loop: bool) -> list[CallId]:
        roster = self._roster
        roster.files.forget_listings()
        if ids := roster.find_in_version_1(arrivals):
            self._lock.notify_all()
            roster.take_up(arrivals, list(ids))
            return ids
        found: list[Begun | None] = []
        try:
            found.extend(roster.find(arrival, arrivals[0]) for arrival in arrivals)
            roster.take_up(arrivals, [begun.id if begun else None for begun in found])
            for arrival, begun in zip(arrivals, found, strict=True):
                roster.reach(begun) if begun else self._check_new(arrival, arrivals[0], in_loop)
        except BaseException:
            roster.give_back(begun.id for begun in found if begun)
            raise
        self._lock.notify_all()
        if not self._journal.of_run:
            self._writer.update(title=arrivals[0].title)
        roots = [root for arrival in arrivals for root in arrival.roots]
        roster.files.use(roots, writable=settings.backend.writable_parts(roots))
        ids = []
        for arrival, begun in zip(arrivals, found, strict=True):
            ids.append((begun or roster.begin(arrival, arrivals[0], beside=self._live)).id)
            like = ids[-1] if ids[-1] in self._journal.bills.of_call else roster.last_like(arrival)
            take_over_pools(self._journal, settings, ids[-1], like)
        return ids

    def _check_new(self, arrival: Arrival, first: Arrival, in_loop: bool) -> None:
        in_any_order = self._roster.overlapped or self._live > 0
        patience = PATIENCE if in_any_order else 0
        if not self._lock.wait_for(lambda: self._roster.is_new(arrival, in_loop, in_any_order), patience):
            raise self._roster.other_inputs(arrival, first)

    def _start_work(self) -> None:
        self._writer.update(status="running")
        self._worked = True
        if self._command:
            self._journal.append(NO_CALL, self._command)
            self._journal.commit()
        self._live += 1

    def _place(self, arrival: Arrival, id: CallId) -> Place:
        if not arrival.watch or self._journal.has_finished(id):
            return Place(self._journal, id)
        roster = self._roster
        roster.alterations.begin(id, arrival.identity, arrival.watch)

        def note(changing: set[str]) -> None:
            with self._lock:
                if self._users:
                    roster.note_changing(changing)

        def after_tool() -> None:
            note(arrival.identity.changed() | roster.alterations.after_tool(id))

        return Place(self._journal, id, after_tool, after_cell=lambda: note(roster.alterations.catch_up(id)))

    def _end_work(self, arrivals: list[Arrival], ids: list[CallId], had_finished: set[CallId]) -> None:
        self._live -= 1
        roster = self._roster
        for arrival, id in zip(arrivals, ids, strict=True):
            if id not in had_finished:
                changed = arrival.identity.changed(at_last=True) | arrival.changed_circumstances()
                roster.note_changing(changed | roster.alterations.end(id))
        if not all(map(self._journal.has_finished, ids)):
            roster.give_back(ids)
            roster.files.forget_listings()
            roster.files.note({root for arrival in arrivals for root in arrival.roots})

    def _acquire(self, is_new_pass: bool) -> None:
        from invocant.journal.store import Store
        from invocant.replay.identity.roster import Roster

        with self._lock:
            if not self._users:
                if is_new_pass:
                    self._taken = set()
                store = Store.open(self._store, key=self._key)
                self._writer = store.writer(self.id, "run", meta=self._meta, wait=1)
                try:
                    self._journal = Journal(self.id, store, self._writer)
                    self._roster = Roster(self._journal, self._taken, self._same_inputs, self._package)
                except BaseException:
                    self._writer.close()
                    raise
                self._was_resumed = bool(self._journal.of_run)
                self._worked = not self._was_resumed  # otherwise, a program with other inputs leaves no mark
            self._users += 1

    def _release(self, error: BaseException | None) -> None:
        with self._lock:
            self._users -= 1
            if self._users:
                return
            journal, roster = self._journal, self._roster
            del self._journal, self._roster
            if not self._worked:
                self._writer.close()
                return
            error = error or _suspension_in(journal)  # the program may have caught it
            try:
                with suppress(StoreError):  # `finish` reports it
                    roster.files.close()
                    if error is None:
                        roster.alterations.settle(is_over=True)
                    if self._was_resumed and error is None and journal.store:
                        from invocant.hooks.pending import withdraw

                        withdraw(journal.store, self.id)
            finally:
                finish(self._writer, error)
