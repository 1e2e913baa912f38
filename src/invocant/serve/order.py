"""One piece of work, whichever endpoint it came from, and what came of it."""

import os
import time
from typing import Any, NamedTuple, Self

from msgspec import Struct, field

from invocant import History
from invocant.journal.entry import Entry
from invocant.journal.event import Counts, Event
from invocant.values.history import HistoryEntry

RECENT = 4_000  # characters of earlier messages that the prompt shows
TOKEN = 4  # bytes of UTF-8 that count as a token of an answer


def new_id(prefix: str) -> str:
    return prefix + os.urandom(16).hex()


def session_of(thread: str) -> str:
    return "sess_" + thread.partition("_")[2]


class Said(NamedTuple):
    role: str  # user or assistant
    text: str


class Question(Struct, frozen=True):
    message: str
    instructions: str
    earlier: list[Said]
    schema: str | None
    max_tokens: int | None = None  # of the answer's text

    def fit(self, answer: str) -> tuple[str, bool]:
        """As much of the answer as the client allows, and whether that is less than all."""
        whole = answer.encode(errors="replace")
        kept = whole[: self.max_tokens and self.max_tokens * TOKEN]
        return kept.decode(errors="ignore"), len(kept) < len(whole)

    def context(self) -> dict[str, Any]:
        """The earlier messages as inputs: the latest in the prompt, and all in a variable if some do not fit."""
        lines: list[str] = []
        room = RECENT
        whole = True
        for role, text in reversed(self.earlier):
            line = f"{role.title()}: {text}"
            lines.append(line if len(line) <= room else f"{line[:room]}…")
            if (room := room - len(line) - 1) < 0:
                whole = False
                break
        inputs: dict[str, Any] = {"said_before_this_message": "\n" + "\n".join(reversed(lines))} if lines else {}
        if not whole:
            inputs["conversation"] = History(
                HistoryEntry(i, text, "") if role == "assistant" else HistoryEntry(i, "", f"User: {text}")
                for i, (role, text) in enumerate(self.earlier)
            )
        return inputs


class Order(Event, frozen=True):
    kind = "order"
    id: str
    owner: str
    question: Question
    created: int = field(default_factory=lambda: int(time.time()))
    stored: bool = False
    background: bool = False
    previous: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    retry: str = ""  # the journal of its idempotency key
    thread: str = ""  # the conversation, or chain of responses, whose session it runs in
    ahead: tuple[str, ...] = ()  # responses that have that session first
    resumes: str = ""  # the response whose interrupted message this one goes on with


class Failure(NamedTuple):
    status: int  # of HTTP
    code: str
    message: str


class Result(Event, frozen=True):
    kind = "outcome"
    status: str  # completed, failed or cancelled
    text: str = ""
    usage: Counts = Counts()
    error: Failure | None = None
    resumable: bool = False  # by a retry with the same idempotency key
    end: int = 0  # the session's last entry of this message, where a branch starts
    cut: bool = False  # the text, at the client's limit

    @classmethod
    def of(cls, entry: Entry, without: tuple[str, ...] = ()) -> Self:
        if entry.data.get("error") == []:  # as format 1 says that there was none
            without = (*without, "error")
        return super().of(entry, without)
