"""A tool call's place in the record, for those who ask a person about it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from invocant.hooks.base import Call, ToolCall
    from invocant.journal.events import Answered, Decision
    from invocant.journal.journal import Journal
    from invocant.stop import Stop


class Open(Protocol):
    """A question that waits in a store."""

    @property
    def id(self) -> str: ...

    @property
    def call(self) -> str: ...

    @property
    def question(self) -> str: ...


class Desk(Protocol):
    stored_questions: int  # that this use of a tool has asked so far

    @property
    def call(self) -> "Call": ...

    @property
    def journal(self) -> "Journal": ...

    @property
    def stop(self) -> "Stop": ...

    @property
    def only_asks(self) -> bool:
        """The tool is `ask_user`."""

    @property
    def on_record(self) -> "dict[str, Answered | None]":
        """The stored questions of its cell, by id, with their answers."""

    def is_repeatable(self, op: str) -> bool:
        """Doing it twice does no harm."""

    def note_question(
        self, tool_call: "ToolCall", id: str = "", question: str = "", schema: str = "", expires: float | None = None
    ) -> None: ...

    def note_answer(
        self, outcome: "Decision", id: str = "", value: str = "", reason: str = "", at: float | None = None
    ) -> "Answered": ...

    def wait(self, question: "Open", is_over: Callable[[], bool], may_suspend: bool) -> None:
        """Return once `is_over`, or raise what stopped the call, which may be `Suspended`."""


def desk_of(tool_call: "ToolCall") -> Desk | None:
    """None for one that a hook has made from nothing."""
    return tool_call.desk  # type: ignore[no-any-return]


running: ContextVar["ToolCall"] = ContextVar("invocant.running")  # set inside a tool
