"""What every call goes through, whether the host or model code made it."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple
from typing import Any

from invocant.core import loop
from invocant.core.frame import Frame
from invocant.errors import Cancelled, GaveUp, InvocantError
from invocant.hooks.base import Call, wrap
from invocant.journal.journal import Journal
from invocant.stop import Stop
from invocant.values.history import History, HistoryEntry


def through_hooks(call: Call, stops: Iterable[Stop], attempt: Callable[[Call, str], Any]) -> Any:
    """A hook may proceed more than once. Each time is an attempt with an id, and a record, of its own."""
    ids = attempt_ids(call.id)

    def proceed(edited: Call) -> Any:
        try:
            return attempt(edited, next(ids))
        finally:
            call.history, call.turns = edited.history, edited.turns

    try:
        with call.stop.follow(*stops):
            return wrap(call.hooks, "invoke", proceed)(call)
    except InvocantError as error:
        _annotate(error, call)
        raise


def attempt_ids(call: str) -> Iterator[str]:
    return itertools.chain([call], (f"{call}+{n}" for n in itertools.count(1)))


def drive(frame: Frame, prepare: Callable[[], None], play: Callable[[Frame], Any] = loop.run) -> Any:
    """Run a frame, with the sandbox's requests routed to it and the call's stop tied to it."""
    call, record = frame.call, frame.record
    frame.tree.frames[frame.id] = frame
    try:
        with frame.stop.follow(call.stop):
            prepare()
            call.history = history_of(frame.journal, frame.id)
            return play(frame)
    except InvocantError as error:
        _annotate(error, call)
        raise
    finally:
        del frame.tree.frames[frame.id]
        call.turns = record.spent_turns + record.final
        call.measured = (None, [], 0)
        if frame.waits:  # threads of model code have outlived it
            frame.stop.set(Cancelled("The call that made this one has ended."))


def record_end(journal: Journal, record: str, call: Call, outcome: BaseException | str, **more: Any) -> None:
    """`outcome` is an error, or a preview of the result."""
    if isinstance(outcome, BaseException):
        more["error"] = type(outcome).__name__
    final = isinstance(outcome, str | GaveUp)
    journal.append("end", record, id=call.id, usage=list(astuple(call.usage)), text=str(outcome), final=final, **more)


def stop_everything(call: Call, error: BaseException) -> None:
    """A broken guard or a fault of the infrastructure is for the user, and never for model code to catch."""
    *_, root = call.lineage()
    root.stop.set(error)


def history_of(journal: Journal, id: str) -> History:
    """The turns of a call, through all its hand-overs. They are read when somebody looks."""

    def entries(known: int) -> list[HistoryEntry]:
        rows = journal.turns(id, known, journal.records[id].turn_count)
        return [HistoryEntry(index, *row) for index, row in enumerate(rows, known)]

    return History(source=entries)


def _annotate(error: InvocantError, call: Call) -> None:
    if not (call.parent and error is call.parent.stop.error):  # then it is the parent's to describe
        error.history, error.usage = call.history, call.usage
