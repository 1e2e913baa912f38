"""Having the agent answer one order."""

import asyncio
import gc
import json
import logging
import time
from collections.abc import AsyncIterable, Callable
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from anyio.to_thread import run_sync
from pydantic_core import to_jsonable_python

from invocant import Agent, Budget, MessageId, Stop, errors, events, unseen
from invocant.hooks.budget import DEFAULT_CALLS
from invocant.hooks.pending import Pending
from invocant.journal.event import Counts
from invocant.journal.store import Store
from invocant.options import Conversation, Option
from invocant.plain import plain
from invocant.serve.inputs import inputs_for
from invocant.serve.order import Failure, Order, Piece, Result, session_of
from invocant.serve.refusal import Refusal
from invocant.serve.schema import return_type
from invocant.serve.telling import Telling
from invocant.serve.uploads import Uploads
from invocant.values.attachments import File, files_in, link_to

HEAVY = 32 * 2**20  # bytes of files
log = logging.getLogger("invocant.serve")


class Disconnected(errors.Cancelled):
    """The client went away."""


class ShuttingDown(errors.Cancelled):
    """The server is shutting down. Stored work stays unfinished, for another to take up."""


class Treatment(NamedTuple):
    status: int  # of HTTP
    code: str
    resumable: bool  # a retry with the same idempotency key may go on


# The first that fits applies.
FAILURES: dict[type[BaseException], Treatment] = {
    ShuttingDown: Treatment(503, "shutting_down", resumable=True),
    Disconnected: Treatment(409, "cancelled", resumable=True),
    errors.Cancelled: Treatment(409, "cancelled", resumable=False),
    errors.BudgetExceeded: Treatment(429, "insufficient_quota", resumable=True),
    errors.GaveUp: Treatment(422, "gave_up", resumable=False),
    errors.CallFailed: Treatment(422, "limit_exceeded", resumable=False),
    errors.ContextOverflow: Treatment(400, "context_length_exceeded", resumable=False),
    errors.ModelError: Treatment(502, "model_error", resumable=True),
    errors.StoreError: Treatment(503, "store_error", resumable=True),
    BaseException: Treatment(500, "server_error", resumable=True),
}


def failure(error: BaseException, private: bool) -> Result:
    """With `private`, a fault of the server is described only in its log."""
    if isinstance(error, Refusal):
        return Result("failed", error=Failure(error.status, error.code, str(error)))
    status, code, resumable = next(row for kind, row in FAILURES.items() if isinstance(error, kind))
    message = str(error).encode(errors="replace").decode()[:2_000]
    if isinstance(error, errors.BudgetExceeded):
        message = message.replace("Pass a larger Budget", "Ask the server's operator to raise this limit")
    if status >= 500 and not isinstance(error, ShuttingDown):
        log.error(code, exc_info=error)
        message = "The server failed. Its log has the cause." if private else f"{type(error).__name__}: {message}"
    ending = "cancelled" if code == "cancelled" else "failed"
    return Result(ending, error=Failure(status, code, message), resumable=resumable)


class Job:
    """`events` gets the accepted `Order`, then progress as dicts and the answer's pieces, then the `Result`.

    Or it gets only a `Refusal`.
    """

    def __init__(self, order: Order, watched: bool = False, is_new: bool = False) -> None:
        self.order = order
        self.stop = Stop()
        self.events: asyncio.Queue[Order | dict[str, Any] | Piece | Result | Refusal] = asyncio.Queue()
        self.budget = Budget()
        self.options: tuple[Option, ...] = ()  # for this request alone
        self.detached = False  # from its client
        self._watched = watched
        self._has_left = False
        self._announced: set[str] = set()  # questions
        self._telling = Telling(order.question, self.events.put_nowait)
        # No attempt sends an event every microsecond.
        self._attempt = 0 if is_new else int(max(1, time.time() - order.created) * 1e6)
        self._loop = asyncio.get_running_loop()

    def is_unheard(self, id: str) -> bool:
        """Whether this is the job of that response, and no client listens."""
        return self._has_left and self.order.id == id

    def leave(self) -> None:
        self._has_left = True
        if not self.detached:
            self.stop.set(Disconnected("The client disconnected."))

    @property
    def subject(self) -> str:
        return session_of(self.order.thread) if self.order.thread else self.order.id

    async def answer(self, agent: Agent, store: Callable[[], Store], *options: Any) -> Result:
        order = self.order
        question = order.asked()
        inputs = agent.inputs | ({"client_instructions": question.instructions} if question.instructions else {})
        agent = Agent(*agent.options, **inputs)
        self._telling.retract(is_remark=True)  # of the time before it waited
        if not any(isinstance(option, Budget) and option.capped for option in agent.options):
            self.budget = Budget(calls=DEFAULT_CALLS)
        options += (self.budget, self.stop, *self.options)
        if question.schema:
            options += (return_type(question.schema),)
        if order.thread:
            session = agent.session(self.subject, store=store(), owner=order.owner)
            call = partial(
                session.astream if self._watched else session.asend,
                question.message,
                MessageId(order.resumes or order.id),
            )
        else:
            call = partial(agent.astream if self._watched else agent.ainvoke, Conversation(), message=question.message)
        warnings: dict[str, None] = {}
        unseen.listener.set(warnings.setdefault)  # for this task only
        work: Any = call(*options, **inputs_for(question, inputs))
        try:
            value = await (self._relay(work) if self._watched else work)
        finally:
            self._free_soon(order.files)
        files = []
        if delivered := files_in(value):
            files = await run_sync(lambda: [Uploads(store(), order.owner).deliver(order, file) for file in delivered])
            self._free_soon(delivered)
        if isinstance(value, File) and not question.schema:
            value = link_to(value)
        elif not all(isinstance(option, Option) for option in agent.options):
            value = to_jsonable_python(value, fallback=_jsonable)  # of the type that the agent declares
        value = _jsonable(value)
        text = value if isinstance(value, str) and not question.schema else json.dumps(value, ensure_ascii=False)
        text, cut = question.fit(text)
        self._telling.settle(text)
        usage = Counts.of(self.budget.spent)
        return Result(
            "completed",
            text,
            usage,
            cut=cut,
            files=files,
            warnings=list(warnings),
            pieces=self._telling.pieces,
            attempt=self._attempt,
        )

    async def _relay(self, stream: AsyncIterable[events.Event]) -> Any:
        """Pass on what a client may see, which is no code, argument or output. Gives the call's result."""
        async for event in stream:
            match event:
                case events.Text(text) if not self.order.question.schema:  # or else it is sent as JSON
                    self._telling.write(text)
                case events.Retracted(reason=reason):
                    self._telling.retract(is_remark=reason == "remark")
                case events.Turn(number):
                    self._report(step="model", depth=event.depth, turn=number)
                case events.ToolStarted(name=name):
                    self._report(step="tool", depth=event.depth, name=name)
                case events.Question():
                    self.announce(event)
                case events.Result(value):
                    result = value
        return result

    def _free_soon(self, files: list[File]) -> None:
        """A finished call is in reference cycles, and the collector goes by the count of objects, not their size."""
        if sum(file.size for file in files) > HEAVY:
            self._loop.call_later(0.5, gc.collect, context=Context())

    def announce(self, question: events.Question | Pending) -> None:
        if question.id not in self._announced:
            self._announced.add(question.id)
            self._report(step="approval" if question.schema is None else "question", id=question.id)

    def _report(self, **progress: Any) -> None:
        if self._watched and self.events.qsize() < 1_000:  # a client that does not read misses some
            self._loop.call_soon_threadsafe(self.events.put_nowait, progress)


def _jsonable(value: Any) -> Any:
    return plain(value, other=lambda item: f"<{type(item).__name__}>")  # a host object's repr may hold a secret
