"""What replicas agree on through the store.

A *response* is a journal of two entries, the order and the outcome. Whoever works on it holds its lease, so one that is
running with no lease is an orphan. A *thread* lists the responses that share a session, and so fixes their order.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256

import msgspec

from invocant.errors import StoreError, UsageError
from invocant.hooks import pending
from invocant.journal.store import Busy, Info, Store, Writer
from invocant.serve.order import Order, Question, Result, new_id, session_of
from invocant.serve.refusal import Refusal

WAIT = 30  # seconds; longer than a dead machine's lease lasts
MAX_QUEUE = 100
KEEP_RETRIES = 24 * 3600


class Cancellation(msgspec.Struct):
    """A row under a response's id, which asks the replica that runs it to stop."""


def retry_id(owner: str, key: str) -> str:
    return "retry_" + sha256(ascii((owner, key)).encode()).hexdigest()[:32]


def missing(id: str) -> Refusal:
    return Refusal(404, "not_found", f"There is no {id!r:.80}.")


class Records:
    def __init__(self, store: Store, agent: str) -> None:
        self.store = store
        self._agent = agent
        self._cancellations = store.rows("cancel", Cancellation)

    def read(self, id: str) -> tuple[Order, Result | None]:
        if not (found := [entry.data for entry in self.store.entries(id)]):
            raise missing(id)
        order = Order(question=Question(**found[0].pop("question")), **found[0])
        return order, Result(**found[1]) if found[1:] else None

    def response(self, id: str, owner: str) -> tuple[Order, Result | None]:
        self._owned(id, "resp_", owner)
        order, outcome = self.read(id)
        if not order.stored:
            raise missing(id)
        return order, outcome

    def running(self, id: str) -> bool:
        info = self.store.info(id)
        return bool(info and info.meta.get("status") == "running")

    def thread_of(self, session: str) -> Info | None:
        threads = (prefix + session.removeprefix("sess_") for prefix in ("conv_", "chain_"))
        found = (self.store.info(id) for id in threads if session.startswith("sess_") and len(id) < 100)
        return next((info for info in found if info and info.kind == "thread"), None)

    def conversation(self, id: str, owner: str) -> Info:
        return self._owned(id, "conv_", owner)

    def start_conversation(self, owner: str, metadata: dict[str, str]) -> Info:
        id = new_id("conv_")
        with self.store.writer(id, "thread", meta={"queue": [], "metadata": metadata}, owner=owner) as writer:
            writer.append("start", "", {})
        return self.conversation(id, owner)

    def accept(self, order: Order, cut: Order | None = None) -> Writer | None:
        """Store an order and give its lease. With `cut` it resumes that one, or gives None if it is too late to."""
        meta = {"status": "running", "agent": self._agent}
        writer = self.store.writer(order.id, "response", meta=meta, owner=order.owner)
        try:
            if not cut:
                self._place(order)
            elif self._join(order, cut.thread, after=cut.id):
                order.resumes = cut.resumes or cut.id
            else:
                self._discard(writer)
                return None
            writer.append("order", "", vars(order) | {"question": vars(order.question)})
            writer.commit(sync=True)
        except Refusal:
            self._discard(writer)
            raise
        except BaseException:
            with suppress(Exception):
                writer.close()
            raise
        return writer

    def accept_once(self, order: Order, fingerprint: str) -> Writer | Order:
        """Accept an order, or give the earlier one that had its idempotency key."""
        with self.store.writer(order.retry, "retry", owner=order.owner, wait=WAIT) as key:
            meta = info.meta if (info := self.store.info(order.retry)) else {}
            ids, earlier = meta.get("responses", []), None
            if last := next((id for id in reversed(ids) if id == meta.get("accepted") or self._stored(id)), None):
                if meta["fingerprint"] != fingerprint:
                    message = "This Idempotency-Key was used for a different request."
                    raise Refusal(422, "idempotency_key_reused", message)
                earlier, outcome = self.read(last)
                if not (outcome and outcome.resumable):
                    return earlier
            key.update(fingerprint=fingerprint, responses=[*ids[-MAX_QUEUE:], order.id])
            key.commit()  # first, so that no order is stored that its key does not know of
            if writer := self.accept(order, earlier):
                key.update(accepted=order.id)
                key.close(sync=False)
                return writer
            key.update(responses=ids)
            assert earlier
            return earlier

    def finish(self, writer: Writer, order: Order, outcome: Result) -> None:
        with writer:
            if outcome.status == "completed":
                (end,) = self.store.entries(
                    session_of(order.thread), kinds=["end"], call="session", reverse=True, limit=1
                )
                outcome.end, outcome.usage = end.seq, end.data["usage"]
            writer.append("outcome", "", vars(outcome))
            writer.update(status=outcome.status)
        if not order.stored and not order.retry:
            self.delete_response(order)

    def adopt(self, most: int) -> Iterator[tuple[Order, Writer, int]]:
        """Take the leases of this agent's orphans, oldest first. Each comes with how often it has been one."""
        running = self.store.list("response", status="running", limit=sys.maxsize)
        for info in [info for info in running if not info.live and info.meta["agent"] == self._agent][::-1][:most]:
            with suppress(Busy, Refusal):
                order = self.read(info.id)[0] if info.length else None
                writer = self.store.writer(info.id, "response")
                if order and writer.seq == 1:
                    writer.update(deaths=(deaths := info.meta.get("deaths", 0) + 1))
                    writer.commit()
                    yield order, writer, deaths
                elif writer.seq:
                    writer.close()
                else:  # its replica died before accepting it
                    self._discard(writer)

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
        self.store.delete(order.id, scrub=False)
        if order.thread.startswith("chain_"):
            self.drop(order.thread, unless_used=True)

    def delete_conversation(self, id: str, owner: str) -> None:
        self.drop(self.conversation(id, owner).id)

    def expire(self) -> None:
        """Forget old idempotency keys, with what was kept only for them, and approvals that a kill left behind."""
        cutoff, last = time.time() - KEEP_RETRIES, None
        while page := self.store.list("retry", limit=1_000, before=last):
            last = page[-1]
            for info in (info for info in page if info.updated < cutoff):
                with suppress(Busy, Refusal):
                    for id in filter(self.store.count, info.meta.get("responses", ())):
                        if not (order := self.read(id)[0]).stored:
                            self.delete_response(order)
                    self.store.delete(info.id, scrub=False)
        for approval in pending.pending(self.store):
            if approval.created < cutoff and approval.subject.startswith(("chatcmpl-", "resp_")):
                pending.withdraw(self.store, approval.subject)

    def _stored(self, id: str) -> bool:
        """Whether an order got into the store. Locking its row waits for a commit that outlived its replica."""
        if (info := self.store.info(id)) and not info.length:
            try:
                with self.store.amend(id):
                    pass
            except StoreError:
                if self.store.info(id):  # or else it has just been discarded
                    raise
        return bool(self.store.count(id))

    def _owned(self, id: str, prefix: str, owner: str) -> Info:
        info = self.store.info(id) if id.startswith(prefix) and len(id) < 100 else None
        if not info or info.kind not in ("response", "thread") or info.owner != owner or info.meta.get("gone"):
            raise missing(id)
        return info

    def _place(self, order: Order) -> None:
        """Join a conversation, or the chain that ends at the previous response. Otherwise start a chain."""
        if order.thread:
            self._join(order, self.conversation(order.thread, order.owner).id)
            return
        if order.previous:
            previous, outcome = self.response(order.previous, order.owner)
            if not outcome or outcome.status != "completed":
                message = "Only a completed response can be continued."
                raise Refusal(400, "invalid_value", message, "previous_response_id")
            if not self.store.info(session_of(previous.thread)):
                raise missing(order.previous)
            may_join = order.stored and previous.thread.startswith("chain_")
            if may_join and self._join(order, previous.thread, previous.id):
                return
        order.thread = _own_chain(order.id)
        writer = self.store.writer(order.thread, "thread", meta={"queue": [order.id]}, owner=order.owner)
        writer.append("response", "", {"id": order.id})
        writer.close(sync=False)
        if order.previous and outcome:
            try:
                self.store.fork(session_of(previous.thread), session_of(order.thread), upto=outcome.end)
            except UsageError:  # its session has been deleted
                raise missing(order.previous) from None

    def _join(self, order: Order, thread: str, after: str = "") -> bool:
        """Queue an order for a thread's session; with `after`, only if that response is still the last."""
        writer = self.store.writer(thread, "thread", wait=WAIT)
        try:
            meta = info.meta if (info := self.store.info(thread)) else {}
            if writer.seq and not meta.get("gone"):
                if after and meta["queue"][-1:] != [after]:
                    return False
                ahead = [id for id in meta["queue"] if id != after and self.running(id)]
                if len(ahead) >= MAX_QUEUE:
                    raise Refusal(429, "rate_limit_exceeded", f"At most {MAX_QUEUE} messages may wait for a session.")
                order.thread, order.ahead = thread, ahead
                writer.append("response", "", {"id": order.id})
                writer.update(queue=[*ahead, order.id])
                return True
        finally:
            writer.close(sync=False)
        with suppress(Busy):
            self.store.delete(thread, scrub=False)
        raise missing(after or thread)

    def _discard(self, writer: Writer) -> None:
        writer.close(sync=False)
        with suppress(Busy):
            self.store.delete(writer.id, scrub=False)
        if self.store.info(_own_chain(writer.id)):
            self.drop(_own_chain(writer.id), unless_used=True)

    def drop(self, thread: str, unless_used: bool = False, scrub: bool = False) -> None:
        """Delete a thread with its session and its responses."""
        with self.store.writer(thread, "thread", wait=WAIT) as writer:
            ids = [entry.data["id"] for entry in self.store.entries(thread, kinds=["response"], reverse=True)]
            if unless_used and any(map(self.store.info, ids)):
                return
            if any(map(self.running, ids)):
                raise Refusal(409, "in_progress", "A response of this conversation is still running. Cancel it first.")
            for id in [session_of(thread), *ids]:
                self.store.delete(id, scrub=False)
            writer.update(gone=True)
        with suppress(Busy):  # then whoever holds it finds it gone, and removes it
            self.store.delete(thread, scrub=scrub)


def _own_chain(response: str) -> str:
    return f"chain_{response[-32:]}"
