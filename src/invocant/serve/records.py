"""The responses that replicas agree on through the store.

A *response* is a journal of two entries, the order and the outcome. Whoever works on it holds its lease, so one that is
running with no lease is an orphan. One that is waiting for a person has no lease, and needs none.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from invocant.errors import UsageError
from invocant.journal.callid import SESSION
from invocant.journal.events import Ended
from invocant.journal.store import Busy, Info, Store, Writer
from invocant.serve.additions import Additions
from invocant.serve.attached import content_of
from invocant.serve.order import Order, Result, session_of
from invocant.serve.refusal import Refusal, missing
from invocant.serve.threads import Threads, chain_from
from invocant.serve.uploads import delete_delivered

KIND = "response"
WAITING = "waiting"


class ResponseSummary(msgspec.Struct):
    status: str = ""  # running, waiting, or its outcome's
    agent: str = ""  # whose replicas may adopt it
    deaths: int = 0  # how often it has been an orphan


class Cancellation(msgspec.Struct):
    """A row under a response's id, which asks the replica that runs it to stop."""


class StoredResponse(NamedTuple):
    order: Order
    outcome: Result | None  # None until it has ended


class Accepted(NamedTuple):
    order: Order  # as it is stored, with its place in a thread
    writer: Writer


class Orphan(NamedTuple):
    order: Order
    writer: Writer
    deaths: int


def status_in(info: Info | None) -> str:
    return info.summary(ResponseSummary).status if info else ""


class Records:
    def __init__(self, store: Store, agent: str) -> None:
        self.store = store
        self.threads = Threads(store, self.running)
        self.taker = sha256(ascii(agent).encode()).hexdigest()[:16]  # marks the questions of its responses
        self._agent = agent
        self._cancellations = store.rows("cancel", Cancellation)

    def read(self, id: str) -> StoredResponse:
        if not (entries := list(self.store.entries(id))):
            raise missing(id)
        order = Order.of(entries[0], source=content_of(self.store, id))
        return StoredResponse(order, Result.of(entries[1]) if entries[1:] else None)

    def response(self, id: str, owner: str) -> StoredResponse:
        """One that this owner asked to have stored."""
        self._check_owner(id, owner)
        found = self.read(id)
        if not found.order.stored:
            raise missing(id)
        return found

    def outcome(self, id: str, owner: str) -> Result | None:
        self._check_owner(id, owner)
        return next(map(Result.of, self.store.entries(id, kinds=[Result.kind])), None)

    def status(self, id: str) -> str:
        return status_in(self.store.info(id))

    def running(self, id: str) -> bool:
        """Whether it has yet to end."""
        return self.status(id) in ("running", WAITING)

    def accept(self, order: Order, cut: Order | None = None) -> Accepted | None:
        """Store an order and give its lease. With `cut` it resumes that one, or gives None if it is too late to."""
        meta = {"status": "running", "agent": self._agent}
        writer = self.store.writer(order.id, KIND, meta=meta, owner=order.owner)
        try:
            if not cut:
                order = self._place(order)
            elif joined := self.threads.join(order, cut.thread, after=cut.id):
                order = replace(joined, resumes=cut.resumes or cut.id, added=cut.added, told=cut.told)
            else:
                self._discard(writer)
                return None
            writer.append(order.kind, "", order.data(), attached=order.files)
            writer.commit(sync=True)
        except Refusal:
            self._discard(writer)
            raise
        except BaseException:
            with suppress(Exception):
                writer.close()
            raise
        return Accepted(order, writer)

    def finish(self, writer: Writer, order: Order, outcome: Result) -> Result:
        """Store an outcome, and give it as it is stored."""
        with writer:
            if outcome.status == "completed":
                session = session_of(order.thread)
                (end,) = self.store.entries(session, kinds=[Ended.kind], call=SESSION, reverse=True, limit=1)
                outcome = replace(outcome, end=end.seq, usage=Ended.of(end).usage)
            writer.append(outcome.kind, "", outcome.data())
            writer.update(status=outcome.status)
        if not order.stored and not order.retry:
            self.delete_response(order)
        return outcome

    def adopt(self, most: int) -> Iterator[Orphan]:
        """Take the leases of this agent's orphans, oldest first."""
        running = reversed(self.store.list(KIND, status="running", limit=sys.maxsize))
        orphans = [info for info in running if not info.live and info.summary(ResponseSummary).agent == self._agent]
        for info in orphans[:most]:
            if self.status(info.id) != "running":  # it ended between the listing and the look at its lease
                continue
            with suppress(Busy, Refusal):
                order = self.read(info.id).order if info.length else None
                writer = self.store.writer(info.id, KIND)
                if order and writer.seq == 1:
                    deaths = info.summary(ResponseSummary).deaths + 1
                    writer.update(deaths=deaths, status="running")
                    writer.commit()
                    yield Orphan(order, writer, deaths)
                elif writer.seq:
                    writer.close()
                else:  # its replica died before accepting it
                    self._discard(writer)

    def set_aside(self, writer: Writer) -> None:
        with writer:
            writer.update(status=WAITING, deaths=0)

    def take_up(self, id: str) -> Accepted | None:
        """Take the lease of one of this agent's responses, if it is waiting and no other replica comes first."""
        info = self.store.info(id)
        if not info or info.summary(ResponseSummary) != ResponseSummary(WAITING, self._agent):
            return None
        with suppress(Busy, Refusal):
            order = self.read(id).order
            writer = self.store.writer(id, KIND)
            if writer.seq == 1:
                writer.update(status="running")
                writer.commit()
                return Accepted(order, writer)
            writer.close() if writer.seq else self._discard(writer)
        return None

    def ask_to_cancel(self, id: str) -> None:
        self._cancellations.add(id, Cancellation())

    def to_cancel(self) -> list[str]:
        ids = self._cancellations.ids()
        for id in ids:
            if not self.running(id):
                self._cancellations.delete(id)
        return ids

    def delete_response(self, order: Order) -> None:
        """The session of a chain goes with the last of its responses."""
        if self.running(order.id):
            raise Refusal(409, "in_progress", "This response is still running. Cancel it first.")
        delete_delivered(self.store, order.id)
        self.store.delete(order.id, scrub=False)
        if order.thread.startswith("chain_"):
            self.threads.drop(order.thread, unless_used=True)

    def _check_owner(self, id: str, owner: str) -> None:
        info = self.store.info(id) if id.startswith("resp_") and len(id) < 100 else None
        if not info or info.kind != KIND or info.owner != owner:
            raise missing(id)

    def _place(self, order: Order) -> Order:
        """Join a conversation, or the chain that ends at the previous response. Otherwise start a chain."""
        if order.thread:
            conversation = self.threads.conversation(order.thread, order.owner).id
            joined = self.threads.join(Additions(self.store, conversation).give_to(order), conversation)
            assert joined
            return joined
        if not order.previous:
            return self.threads.start_chain(order)
        previous, outcome = self.response(order.previous, order.owner)
        if not outcome or outcome.status != "completed":
            raise Refusal(400, "invalid_value", "Only a completed response can be continued.", "previous_response_id")
        if not self.store.info(session_of(previous.thread)):
            raise missing(order.previous)
        may_join = order.stored and previous.thread.startswith("chain_")
        if may_join and (joined := self.threads.join(order, previous.thread, after=previous.id)):
            return joined
        branch = self.threads.start_chain(order)
        try:
            self.store.fork(session_of(previous.thread), session_of(branch.thread), upto=outcome.end)
        except UsageError:  # its session has been deleted
            raise missing(order.previous) from None
        return branch

    def _discard(self, writer: Writer) -> None:
        writer.close(sync=False)
        with suppress(Busy):
            self.store.delete(writer.id, scrub=False)
        if self.store.info(chain := chain_from(writer.id)):
            self.threads.drop(chain, unless_used=True)
