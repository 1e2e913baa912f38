"""A *thread* is a journal that lists the responses that share a session, and so fixes their order.

It is a conversation, or a chain of responses that each name the one before.
"""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from invocant.journal.event import Event
from invocant.journal.info import summary_of
from invocant.journal.store import Busy, Info, Store
from invocant.serve.order import Order, new_id, session_of
from invocant.serve.refusal import Refusal, missing
from invocant.serve.uploads import delete_delivered

KIND = "thread"
WAIT = 30  # seconds; longer than a dead machine's lease lasts
MAX_QUEUE = 100


class Opened(Event, frozen=True):
    """A conversation was made, with no response yet."""

    kind = "start"


class Joined(Event, frozen=True):
    kind = "response"
    id: str


class ThreadSummary(msgspec.Struct):
    queue: list[str] = []  # the last response to join, after those that were running then
    metadata: dict[str, str] = {}  # the client's
    gone: bool = False  # it is being deleted


def chain_from(response: str) -> str:
    """The id of the chain that would start at this response."""
    return f"chain_{response[-32:]}"


class Threads:
    def __init__(self, store: Store, running: Callable[[str], bool]) -> None:
        """`running` tells whether a response is."""
        self._store = store
        self._running = running

    def of_session(self, session: str) -> Info | None:
        if not session.startswith("sess_"):
            return None
        name = session.removeprefix("sess_")
        return self._find(f"conv_{name}") or self._find(f"chain_{name}")

    def is_busy(self, thread: Info) -> bool:
        return any(map(self._running, thread.summary(ThreadSummary).queue))

    def conversation(self, id: str, owner: str) -> Info:
        info = self._find(id) if id.startswith("conv_") else None
        if not info or info.owner != owner or info.summary(ThreadSummary).gone:
            raise missing(id)
        return info

    def start_conversation(self, owner: str, metadata: dict[str, str]) -> Info:
        id = new_id("conv_")
        with self._store.writer(id, KIND, meta={"metadata": metadata}, owner=owner) as writer:
            writer.append(Opened.kind, "", Opened().data())
        return self.conversation(id, owner)

    def start_chain(self, order: Order) -> Order:
        """The order, as the first of a new chain."""
        chain = chain_from(order.id)
        writer = self._store.writer(chain, KIND, meta={"queue": [order.id]}, owner=order.owner)
        writer.append(Joined.kind, "", Joined(order.id).data())
        writer.close(sync=False)
        return msgspec.structs.replace(order, thread=chain)

    def join(self, order: Order, thread: str, after: str = "") -> Order | None:
        """The order, queued for a thread's session. With `after`, None unless that response is still the last."""
        writer = self._store.writer(thread, KIND, wait=WAIT)
        try:
            summary = summary_of(thread, writer.meta, ThreadSummary)
            if writer.seq and not summary.gone:
                if after and summary.queue[-1:] != [after]:
                    return None
                ahead = [id for id in summary.queue if id != after and self._running(id)]
                if len(ahead) >= MAX_QUEUE:
                    raise Refusal(429, "rate_limit_exceeded", f"At most {MAX_QUEUE} messages may wait for a session.")
                writer.append(Joined.kind, "", Joined(order.id).data())
                writer.update(queue=[*ahead, order.id])
                return msgspec.structs.replace(order, thread=thread, ahead=tuple(ahead))
        finally:
            writer.close(sync=False)
        with suppress(Busy):
            self._store.delete(thread, scrub=False)
        raise missing(after or thread)

    def drop(self, thread: str, unless_used: bool = False, scrub: bool = False) -> None:
        """Delete a thread with its session and its responses."""
        with self._store.writer(thread, KIND, wait=WAIT) as writer:
            ids = [Joined.of(entry).id for entry in self._store.entries(thread, kinds=[Joined.kind], reverse=True)]
            if unless_used and any(map(self._store.info, ids)):
                return
            if any(map(self._running, ids)):
                raise Refusal(409, "in_progress", "A response of this conversation is still running. Cancel it first.")
            for id in ids:
                delete_delivered(self._store, id)
            for id in [session_of(thread), *ids]:
                self._store.delete(id, scrub=False)
            writer.update(gone=True)
        with suppress(Busy):  # then whoever holds it finds it gone, and removes it
            self._store.delete(thread, scrub=scrub)

    def _find(self, id: str) -> Info | None:
        info = self._store.info(id) if len(id) < 100 else None
        return info if info and info.kind == KIND else None
