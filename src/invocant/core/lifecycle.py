"""What every call goes through, whether it is the host's, a session's message or one that model code made."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any

from invocant.core import loop
from invocant.core.frame import Frame
from invocant.core.placing import check_guards
from invocant.core.settings import Settings
from invocant.core.spending import take_over_spending
from invocant.errors import Cancelled, GaveUp, InvocantError, StoreError, Suspended
from invocant.hooks.base import Call, wrap
from invocant.journal.callid import CallId
from invocant.journal.event import Counts
from invocant.journal.events import Ended
from invocant.journal.journal import Journal
from invocant.stop import Stop
from invocant.values.channel import Closed
from invocant.values.history import History, HistoryEntry, entries_of


class Lifecycle(ABC):
    """`run` is the whole of it. A subclass says where the call's inputs come from, and where its result goes."""

    def __init__(self, call: Call, settings: Settings, journal: Journal, stops: Iterable[Stop]) -> None:
        self.call = call
        self.id = CallId(call.id)
        self.settings = settings
        self.journal = journal
        self._stops = stops

    def run(self) -> Any:
        take_over_spending(self.call, self.settings, self.journal)
        if self.has_finished():
            return self.recorded_result()
        try:
            value = self._through_hooks()
            result = self.deliver(value)
        except Closed:  # the sandbox is gone, and the call goes on in the next
            raise
        except BaseException as error:
            self.on_failure(error)
            with suppress(StoreError):
                self.end(self.ending(str(error), final=isinstance(error, GaveUp), error=type(error).__name__))
            raise
        self.end(self.success(value))
        return result

    @abstractmethod
    def has_finished(self) -> bool:
        """Whether the record has its result already."""

    @abstractmethod
    def recorded_result(self) -> Any:
        """What `run` gave, or raised, when it finished. No hook sees this."""

    @abstractmethod
    def frame_for(self, call: Call, attempt: CallId) -> AbstractContextManager[Frame]:
        """A frame for one attempt, for as long as that lasts."""

    @abstractmethod
    def open(self, frame: Frame, attempt: CallId) -> None:
        """Record the inputs, unless they are on record, and bring the namespace up to date."""

    @abstractmethod
    def success(self, value: Any) -> Ended | None:
        """The entry that says that it finished, if one is wanted."""

    def play(self, frame: Frame) -> Any:
        return loop.run(frame)

    def deliver(self, value: Any) -> Any:
        """The value, as the hooks left it, in the form that the caller needs."""
        return value

    def on_failure(self, error: BaseException) -> None:  # noqa: B027 - most have nothing to do
        pass

    def end(self, ended: Ended | None) -> None:
        if ended and self.journal.writer:
            self.journal.append(self.id, ended)

    def ending(self, text: str, final: bool = True, **more: Any) -> Ended | None:
        if not self.journal.writer:  # adding up the usage loads prices
            return None
        return Ended(self.id, Counts.of(self.call.usage), text, final, **more)

    def _through_hooks(self) -> Any:
        """A hook may proceed more than once. Each time is an attempt with an id, and a record, of its own."""
        call, attempts = self.call, self.id.attempts()

        def proceed(edited: Call) -> Any:
            try:
                return self._attempt(edited, next(attempts))
            finally:
                call.history = edited.history
                call.turns = edited.turns

        try:
            with call.stop.follow(*self._stops):
                value = wrap(call.hooks, "invoke", proceed)(call)
            if isinstance(call.stop.error, Suspended):  # a hook has taken it for a failure, and would end the call
                raise call.stop.error
            return value
        except InvocantError as error:
            _annotate(error, call)
            raise

    def _attempt(self, call: Call, attempt: CallId) -> Any:
        def work(frame: Frame) -> Any:
            check_guards(frame)
            self.open(frame, attempt)
            call.history = history_of(self.journal, frame.id)
            value = self.play(frame)
            if frame.record.open_questions:
                from invocant.core.suspension import withdraw_strays

                withdraw_strays(frame, but=[])
            return value

        with self.frame_for(call, attempt) as frame:
            return drive(frame, work)


def drive(frame: Frame, work: Callable[[Frame], Any]) -> Any:
    """Do `work`, with the sandbox's requests routed to the frame and the call's stop tied to it."""
    call, record = frame.call, frame.record
    frame.shared.frames[frame.id] = frame
    try:
        with frame.stop.follow(call.stop):
            return work(frame)
    except InvocantError as error:
        _annotate(error, call)
        raise
    finally:
        del frame.shared.frames[frame.id]
        call.turns = record.spent_turns + record.final
        call.measured = (None, [], 0)
        if frame.namespace.waits.count:  # threads of model code have outlived it
            frame.stop.set(Cancelled("The call that made this one has ended."))


def stop_everything(call: Call, error: BaseException) -> None:
    """A broken guard or a fault of the infrastructure is for the user, and never for model code to catch."""
    *_, root = call.lineage()
    root.stop.set(error)


def history_of(journal: Journal, id: CallId) -> History:
    """The turns of a call, through all its hand-overs. They are read when somebody looks."""

    def entries(known: int) -> list[HistoryEntry]:
        return entries_of(journal.turns(id, known, journal.records[id].turn_count), known)

    return History(source=entries)


def _annotate(error: InvocantError, call: Call) -> None:
    if not (call.parent and error is call.parent.stop.error):  # then it is the parent's to describe
        error.history = call.history
        error.usage = call.usage
