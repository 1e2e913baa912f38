"""Trying again, and slowing down together when a provider asks."""

import math
import os
import random
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from invocant.errors import ContextOverflow, ModelError
from invocant.models.base import Reply, Request
from invocant.models.failures import ExtraRefused, Unreachable

ATTEMPTS = 12  # about two minutes of outage
FIRST_WAIT = 0.25
LONGEST_WAIT = 30
LONGEST_RETRY_AFTER = 300

_jitter = random.SystemRandom()  # leaves the program's seeded generator alone


class _Gate:
    """A 429 pauses all requests to an endpoint and halves how many run at once. Successes widen it again."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting: dict[threading.Event, None] = {}  # in order of arrival
        self.active: set[threading.Event] = set()
        self.width = math.inf
        self.narrowed = self.paused_until = self.succeeded = -math.inf

    def run(self, request: Request, attempt: Callable[[Request], Reply]) -> Reply:
        turn = threading.Event()
        try:
            with self.lock:
                self.waiting[turn] = None
                self._admit()
            if not turn.is_set():
                with request.stop.watch(turn.set):
                    turn.wait()
            request.stop.check()
            while (pause := self.paused_until - time.monotonic()) > 0:
                request.stop.sleep(pause)
            began = time.monotonic()
            try:
                reply = attempt(request)
            except ModelError as error:
                if error.status == 429 and _worth_waiting(error):
                    self._narrow(began, error.wait or FIRST_WAIT)
                raise
            with self.lock:
                self.succeeded = time.monotonic()
                alone = len(self.active) + len(self.waiting) == 1 and self.succeeded > self.paused_until
                self.width = math.inf if alone else self.width + 0.1
            return reply
        finally:
            with self.lock:
                self.waiting.pop(turn, None)
                self.active.discard(turn)
                self._admit()

    def _narrow(self, began: float, wait: float) -> None:
        with self.lock:
            now = time.monotonic()
            self.paused_until = max(self.paused_until, now + wait)
            if began > self.narrowed:  # one burst of refusals counts once
                self.narrowed = now
                self.width = max(1, min(self.width, len(self.active)) / 2)

    def _admit(self) -> None:
        while self.waiting and len(self.active) + 1 <= self.width:
            turn = next(iter(self.waiting))
            del self.waiting[turn]
            self.active.add(turn)
            turn.set()


_gates: dict[int, _Gate] = {}
os.register_at_fork(after_in_child=_gates.clear)


def _worth_waiting(error: ModelError) -> bool:
    return error.retry and (error.wait or 0) <= LONGEST_RETRY_AFTER


def _mended(request: Request, error: ModelError) -> Request | None:
    """The request without what the provider has refused, if that was Invocant's own choice."""
    if isinstance(error, ExtraRefused) and error.extra not in request.refused:
        return replace(request, refused=request.refused | {error.extra})
    # Every provider has its own words for a limit above the model's, but they all speak of tokens.
    too_long = isinstance(error, ContextOverflow) or (not error.retry and "tokens" in str(error).lower())
    if too_long and request.grown_limit:
        request.call.output_room.step_back()
        return request
    return None


def with_retries(request: Request, attempt: Callable[[Request], Reply]) -> Reply:
    """Call `attempt` until it succeeds, fails for good or has been tried long enough."""
    endpoint = request.model.endpoint
    gate = _gates.get(endpoint) or _gates.setdefault(endpoint, _Gate())
    began = time.monotonic()
    failures = 0
    while True:
        try:
            return gate.run(request, attempt)
        except ModelError as error:
            if mended := _mended(request, error):
                request = mended
                continue
            failures += 1
            now = time.monotonic()
            # While others get through, a 429 is a queue and not an outage.
            queued = error.status == 429 and now - gate.succeeded < 60
            absent = isinstance(error, Unreachable) and (failures >= 3 or now - began > 2)
            if absent or not _worth_waiting(error) or failures >= ATTEMPTS * (3 if queued else 1):
                raise
            backoff = min(LONGEST_WAIT, FIRST_WAIT * 2 ** (failures - 1)) * _jitter.uniform(0.5, 1)
            wait = max(backoff, (error.wait or 0) * _jitter.uniform(1, 1.1))
        request.stop.sleep(wait)
