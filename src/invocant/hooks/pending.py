"""Approvals that wait in the store, where any process can answer them.

Each is a journal of a question and its answer, so that in a keyed store nobody without the key can approve.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256

import msgspec

from invocant.errors import StoreError
from invocant.hooks.approve import spelled_out
from invocant.hooks.base import ToolCall
from invocant.journal.event import Event
from invocant.journal.location import Location
from invocant.journal.store import Info, Store

KIND = "approval"
POLL = 0.2  # seconds between looks for an answer
WAIT = 30  # seconds to wait for an approval's lease


class _Asked(Event, frozen=True):
    kind = "question"
    tool: str
    call: str


class _Answered(Event, frozen=True):
    kind = "answer"
    approve: bool
    reason: str


class _Summary(msgspec.Struct):
    subject: str


@dataclass(frozen=True)
class Pending:
    id: str
    subject: str  # the run, session or response that waits
    owner: str
    created: float
    tool: str
    call: str  # with its whole arguments, and control characters escaped


@dataclass
class AskStore:
    """An `ask` for `Approve`. A resumed run finds its question again, and any answer given meanwhile."""

    subject: str
    store: Location = None
    owner: str = ""
    notify: Callable[[Pending], object] | None = None  # called once the question is stored

    def __call__(self, tool_call: ToolCall) -> bool | str:
        store = Store.open(self.store)
        id = self._ask(store, tool_call)
        if self.notify and (question := find(store, id)):
            self.notify(question)
        while (info := store.info(id)) and (info.length < 2 or info.live):
            tool_call.call.stop.sleep(POLL)
        given = _take_answer(store, id)
        if given is None:
            return "it was withdrawn"
        return given.approve or given.reason

    def _ask(self, store: Store, tool_call: ToolCall) -> str:
        """Store the question, unless it is there already, and give its id."""
        asked = _Asked(tool_call.name, spelled_out(tool_call))
        # An answer holds for these very arguments, and not for a later run that reuses the id.
        waiter = store.info(self.subject)
        identity = (self.subject, waiter and waiter.created, tool_call.id, asked.call)
        id = "appr_" + sha256(ascii(identity).encode()).hexdigest()[:32]
        with store.writer(id, KIND, owner=self.owner, wait=WAIT, stop=tool_call.call.stop) as writer:
            if not writer.seq:
                writer.append(asked.kind, "", asked.data())
                writer.update(status="pending", subject=self.subject)
        return id


def find(store: Store, id: str) -> Pending | None:
    """The approval, if it still waits for an answer."""
    info = store.info(id)
    return _waiting(store, info) if info else None


def pending(store: Store, subject: str | None = None, *, owner: str | None = None) -> list[Pending]:
    """The approvals that wait for an answer, oldest first."""
    infos = store.list(KIND, owner, "pending", limit=sys.maxsize) if subject is None else store.about(subject)
    found = (_waiting(store, info) for info in reversed(infos) if owner in (None, info.owner))
    return [question for question in found if question]


def answer(store: Store, id: str, approve: bool, reason: str = "", *, owner: str | None = None) -> bool:
    """Whether there was such a pending approval. The first answer stands. The model is told a refusal's `reason`."""
    question = find(store, id)
    if not question or owner not in (None, question.owner):
        return False
    given = _Answered(approve is True, str(reason))
    with store.writer(id, KIND, wait=WAIT) as writer:
        length = writer.seq
        if length == 1:
            writer.append(given.kind, "", given.data())
            writer.update(status="answered")
    if not length:  # it went away just now, and taking the lease made an empty one
        store.delete(id, scrub=False)
    return length == 1


def withdraw(store: Store, subject: str) -> None:
    """Remove the approvals of work that will not go on. A tool that still waits for one is refused."""
    for info in store.about(subject):
        if info.kind == KIND and not info.live:
            store.delete(info.id, scrub=False)


def _waiting(store: Store, info: Info) -> Pending | None:
    if info.kind != KIND or info.length != 1:
        return None
    if not (entry := next(store.entries(info.id), None)):  # it has just been withdrawn
        return None
    asked = _Asked.of(entry)
    return Pending(info.id, info.summary(_Summary).subject, info.owner, info.created, asked.tool, asked.call)


def _take_answer(store: Store, id: str) -> _Answered | None:
    """One answer is for one use."""
    entry = next(store.entries(id, kinds=[_Answered.kind]), None)
    # Reading checks nothing if the journal now says that it has no key.
    if entry and (problem := store.verify(id).problem):
        if not store.info(id):
            return None
        raise StoreError(f"The answer to {id!r} cannot be trusted: {problem}")
    store.delete(id, scrub=False)
    return _Answered.of(entry) if entry else None
