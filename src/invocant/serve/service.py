"""The jobs of one replica: admitting, running, adopting and ending them."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice

from anyio.to_thread import run_sync
from msgspec.structs import replace

from invocant import Agent
from invocant.errors import Cancelled, StoreError, Suspended
from invocant.hooks import questions
from invocant.hooks.later import Inbox
from invocant.journal.event import Counts
from invocant.journal.location import Location
from invocant.journal.store import Store, Writer
from invocant.serve import repeats, retries, uploads, waiting
from invocant.serve.job import Job, ShuttingDown, failure, log
from invocant.serve.keys import Key
from invocant.serve.order import Order, Result
from invocant.serve.records import Accepted, Records
from invocant.serve.refusal import Refusal
from invocant.serve.spending import Allowance

SWEEP = 0.5  # seconds between looks for orphans, answers and cancellations
TIDY = 3_600  # seconds between looks for what has expired
AT_A_TIME = 20  # responses that one sweep takes up, so that replicas share them
MAX_DEATHS = 5


class Service:
    def __init__(
        self, agent: Agent, name: str, store: Location, keys: list[Key], concurrency: int, grace: float
    ) -> None:
        self.agent = agent
        self.name = name
        self.private = bool(keys)
        self.closing = False
        self._location = store
        self._concurrency = concurrency
        self._grace = grace
        self._jobs: dict[asyncio.Task[None], Job] = {}
        self._lobby = waiting.Lobby(lambda: self.records)
        self._chores: list[asyncio.Task[None]] = []
        self._records: Records | None = None
        self._acted = repeats.Acted(lambda: self._records.store if self._records else None)
        self._chosen = store is not None or bool(os.environ.get("INVOCANT_STORE"))
        if self._chosen:
            self._open(create=True)
        else:
            with suppress(StoreError):  # a stateless server needs none, so it is made on first use
                self._open(create=False)
        self._allowances = {key.name: Allowance(key, self.records.store) for key in keys if key.caps}

    @property
    def records(self) -> Records:
        return self._records or self._open(create=True)

    def start(self) -> None:
        """A mounted app is told of no start-up, so each request calls this too."""
        if not self._chores:
            self._chores = [
                asyncio.create_task(self._every(self._sweep, SWEEP)),
                asyncio.create_task(self._every(partial(run_sync, self._expire), TIDY)),
            ]

    async def close(self) -> None:
        """Let the jobs finish for a while, then leave the stored ones for another replica."""
        self.closing = True
        seated = self._lobby.jobs()
        if at_work := [task for task, job in self._jobs.items() if job not in seated]:
            await asyncio.wait(at_work, timeout=self._grace)
        for job in self._jobs.values():
            job.stop.set(ShuttingDown("The server is shutting down."))
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=5)
        for chore in self._chores:
            chore.cancel()

    def submit(self, order: Order, watched: bool, is_retry: bool | None = None) -> Job:
        """`is_retry` is None if the client does not say."""
        self._check_room()
        job = Job(order, watched, is_new=True)
        if is_retry is not None and not order.retry:
            job.options = (repeats.OnlyOnce(self._acted, order, is_retry),)
        return self._spawn(job, self._admit)

    def watch(self, order: Order) -> Job:
        """A job that only reports on a stored response."""
        self._check_room()
        return self._spawn(Job(replace(order, id="")), lambda job: self._repeat(job, order))

    async def cancel(self, id: str) -> None:
        await run_sync(self.records.ask_to_cancel, id)
        await self._end([id])
        with suppress(TimeoutError):
            await asyncio.wait_for(self._lobby.wait(id, None), 10)

    async def go_on_with(self, subject: str) -> None:
        """An answer has come. If there is no room now, a sweep of any replica finds it."""
        with suppress(StoreError):
            id = await run_sync(waiting.current_response, self.records, subject)
            if id and self._has_room() and (taken := await run_sync(self.records.take_up, id)):
                self._take_up(taken)

    def _has_room(self) -> bool:
        return not self.closing and len(self._jobs) - self._lobby.seated < self._concurrency

    def _check_room(self) -> None:
        if self.closing:
            raise Refusal(503, "shutting_down", "The server is shutting down.")
        if not self._has_room():
            message = f"This server runs at most {self._concurrency:,} requests at once."
            raise Refusal(429, "rate_limit_exceeded", message, headers={"Retry-After": "1"})

    def _spawn(self, job: Job, work: Callable[[Job], Awaitable[Result]]) -> Job:
        async def run() -> None:
            try:
                job.events.put_nowait(await work(job))
            except Suspended:  # and nobody listens
                pass
            except Refusal as refusal:
                job.events.put_nowait(refusal)
            except Exception as error:
                job.events.put_nowait(failure(error, self.private))

        task = asyncio.create_task(run())
        self._jobs[task] = job
        task.add_done_callback(self._jobs.pop)
        return job

    async def _admit(self, job: Job) -> Result:
        order = job.order
        admitted: Accepted | Order | None = None  # an `Order` is the earlier one that this repeats
        if order.retry:
            admitted = await run_sync(lambda: retries.accept_once(self.records, order))
            if isinstance(admitted, Order) and not order.background:
                await self._lobby.wait(
                    admitted.id, job
                )  # its client may just have gone, and then this one goes on with it
                admitted = await run_sync(retries.accept_once, self.records, order)
        elif order.stored or order.previous:
            admitted = await run_sync(lambda: self.records.accept(order))
        if isinstance(admitted, Order):
            return await self._repeat(job, admitted)
        writer = None
        if admitted:
            job.order, writer = admitted
        job.detached = order.background
        job.events.put_nowait(job.order)
        return await self._work(job, writer)

    async def _repeat(self, job: Job, order: Order) -> Result:
        job.events.put_nowait(order)
        await self._lobby.wait(order.id, job)
        return await self._outcome(order.id)

    async def _outcome(self, id: str) -> Result:
        _, outcome = await run_sync(self.records.read, id)
        assert outcome
        return outcome

    async def _work(self, job: Job, writer: Writer | None) -> Result:
        while not (outcome := await self._attempt(job, writer)):
            if not (writer := await self._lobby.stand_by(job)):
                return await self._outcome(job.order.id)
        return outcome

    async def _attempt(self, job: Job, writer: Writer | None) -> Result | None:
        """None if the response now waits for a person."""
        order = job.order
        its_turn = False
        try:
            for id in order.ahead:
                await self._lobby.wait(id, job)
            its_turn = True
            allowance = [self._allowances[order.owner]] if order.owner in self._allowances else []
            inbox = Inbox(lambda: self.records.store, job.subject, order.owner, self.records.taker if writer else "")
            outcome = await job.answer(self.agent, inbox.store, inbox, *allowance)
        except Exception as error:
            if writer and isinstance(error, Suspended):
                await run_sync(self.records.set_aside, writer)
                return None
            if writer and isinstance(error, ShuttingDown | StoreError):
                with suppress(StoreError):
                    if isinstance(error, ShuttingDown):
                        writer.update(deaths=0)
                    await run_sync(writer.close)
                raise
            outcome = replace(failure(error, self.private), usage=Counts.of(job.budget.spent))
            if its_turn and self._records:
                with suppress(StoreError):
                    spent = await run_sync(waiting.give_up, self._records, job.subject)
                    outcome = replace(outcome, usage=spent or outcome.usage)
        if writer:
            outcome = await run_sync(self.records.finish, writer, order, outcome)
        usage = outcome.usage.usage()
        facts = {"id": order.id, "owner": order.owner, "status": outcome.status}
        log.info("answer", extra={"facts": facts | {"calls": usage.calls, "tokens": usage.tokens, "usd": usage.usd}})
        return outcome

    async def _every(self, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
        while True:
            try:
                if self._records:
                    await chore()
            except Exception:
                log.exception("chore_failed")
            await asyncio.sleep(seconds)

    async def _sweep(self) -> None:
        cancelled = await run_sync(self.records.to_cancel)
        await self._end(cancelled)
        await self._sweep_orphans(cancelled)
        ready = islice(waiting.ready(self.records), AT_A_TIME)
        while self._has_room() and (taken := await run_sync(next, ready, None)):
            self._take_up(taken)
        await self._lobby.call_those_due()

    def _take_up(self, taken: Accepted) -> None:
        if not self._lobby.hand_over(taken):
            self._spawn_unheard(taken.order, taken.writer)

    def _spawn_unheard(self, order: Order, writer: Writer) -> Job:
        job = Job(order)
        job.detached = True
        job.leave()
        return self._spawn(job, partial(self._work, writer=writer))

    async def _end(self, cancelled: list[str]) -> None:
        for id in cancelled:
            if taken := await run_sync(self.records.take_up, id):
                self._take_up(taken)
                self._stop([id])
        self._stop(cancelled)

    async def _sweep_orphans(self, cancelled: list[str]) -> None:
        """They take no slot: every slot may be waiting for one of them."""
        orphans = self.records.adopt(0 if self.closing else AT_A_TIME)
        while orphan := await run_sync(next, orphans, None):
            order, writer, deaths = orphan
            job = self._spawn_unheard(order, writer)
            self._stop(cancelled)
            if deaths > MAX_DEATHS:
                job.stop.set(RuntimeError(f"{order.id} was cut short {MAX_DEATHS} times, so it is not tried again."))

    def _expire(self) -> None:
        """Forget old idempotency keys and files, and the approvals of stateless requests that a kill left behind."""
        retries.forget_old_keys(self.records)
        store = self.records.store
        repeats.forget_old_marks(store)
        uploads.delete_expired(store)
        for subject in questions.subjects_waiting_since(store, time.time() - retries.KEEP):
            if subject.startswith(("chatcmpl-", "resp_")):
                questions.withdraw(store, subject)

    def _stop(self, ids: Iterable[str]) -> None:
        ids = set(ids)
        for job in self._jobs.values() if ids else ():
            if job.order.id in ids:
                job.stop.set(Cancelled("The response was cancelled."))

    def _open(self, create: bool) -> Records:
        # Projects share the default store, and must not run each other's orphans.
        agent = self.name if self._chosen else f"{self.name} in {os.getcwd()}"
        self._records = Records(Store.open(self._location, create=create), agent)
        return self._records
