"""The one way to keep a cap: reserve the most that some work can cost, do it, and settle at what it did cost."""

import math
import os
import threading
import time
from collections import deque
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import msgspec

from invocant.models.base import Usage
from invocant.stop import Stop

UNCAPPED = math.inf


class Amount(NamedTuple):
    """The three things that can be capped."""

    calls: float = 0
    tokens: float = 0
    usd: float = 0.0

    @staticmethod
    def of(usage: Usage) -> "Amount":
        return Amount(usage.calls, usage.tokens, usage.usd)

    @staticmethod
    def caps(calls: int | None, tokens: int | None, usd: float | None) -> "Amount":
        return Amount(
            UNCAPPED if calls is None else calls,
            UNCAPPED if tokens is None else tokens,
            UNCAPPED if usd is None else usd,
        )

    def plus(self, other: "Amount") -> "Amount":
        return Amount(self.calls + other.calls, self.tokens + other.tokens, self.usd + other.usd)

    def minus(self, other: "Amount") -> "Amount":
        return Amount(self.calls - other.calls, self.tokens - other.tokens, self.usd - other.usd)

    def over(self, room: "Amount") -> str | None:
        """The name of the first part that does not fit."""
        if self.calls > room.calls:
            return "calls"
        if self.tokens > room.tokens:
            return "tokens"
        return "usd" if self.usd > room.usd else None


NOTHING = Amount()


class Claim(Protocol):
    """What some work asks of an account."""

    def most(self) -> Amount:
        """All that it may cost."""

    def within(self, room: Amount) -> Amount:
        """As much of `room` as it can use or, if that is too little, the least that it needs."""


class Hold(msgspec.Struct, frozen=True, array_like=True):
    """What is set aside for work in flight."""

    key: str
    amount: Amount
    since: float


class Short(Exception):
    """A cap leaves too little for a claim, and waiting would not help."""

    def __init__(self, cap: str, needed: Amount) -> None:
        self.cap = cap
        self.needed = needed


class Balance(msgspec.Struct):
    spent: Amount = NOTHING
    held: Amount = NOTHING  # the sum of `holds`
    holds: dict[str, Hold] = {}

    def room(self, caps: Amount) -> Amount:
        return Amount(
            caps.calls - self.spent.calls - self.held.calls,
            caps.tokens - self.spent.tokens - self.held.tokens,
            caps.usd - self.spent.usd - self.held.usd,
        )

    def hold(self, amount: Amount) -> Hold:
        hold = Hold(os.urandom(8).hex(), amount, time.time())
        self.holds[hold.key] = hold
        self.held = self.held.plus(amount)
        return hold

    def spend(self, amount: Amount) -> None:
        self.spent = self.spent.plus(amount)

    def release(self, hold: Hold) -> None:
        if self.holds.pop(hold.key, None) is None:  # it was written off
            self.spent = self.spent.minus(hold.amount)
        else:  # starting again from nothing keeps rounding errors from adding up
            self.held = self.held.minus(hold.amount) if self.holds else NOTHING

    def write_off(self, hold: Hold) -> None:
        """Count all of a hold as spent, since its work may never report."""
        self.release(hold)
        self.spend(hold.amount)


class Account:
    """Serves this process's claims in order. A subclass says where the balance is kept."""

    poll: float | None = None  # seconds between looks, if other processes change the balance too

    def __init__(self) -> None:
        self._queue: deque[threading.Event] = deque()
        self._queueing = threading.Lock()

    def balance(self) -> AbstractContextManager[Balance]:
        """The balance, which nobody else sees until the block ends."""
        raise NotImplementedError

    def waits_for(self, cap: str) -> bool:
        """Whether a claim that is over this cap waits for the work in flight to settle."""
        return True

    def reserve(self, claim: Claim, caps: Amount, stop: Stop) -> Hold:
        """Hold the claim's most. If that does not fit, wait for the work in flight, then hold less or raise `Short`."""
        turn = threading.Event()
        with self._queueing:
            self._queue.append(turn)
        try:
            while True:
                is_first = self._queue[0] is turn
                if is_first and (hold := self._take(claim, caps)):
                    return hold
                with stop.watch(turn.set):
                    turn.wait(self.poll if is_first else None)
                turn.clear()
                stop.check()
        finally:
            with self._queueing:
                self._queue.remove(turn)
                self._wake()

    def settle(self, hold: Hold, cost: Amount | None = None) -> None:
        """End a hold. Give its `cost`, unless that has been counted already."""
        with self.balance() as balance:
            balance.release(hold)
            if cost is not None:
                balance.spend(cost)
        if self._queue:
            with self._queueing:
                self._wake()

    def _take(self, claim: Claim, caps: Amount) -> Hold | None:
        with self.balance() as balance:
            room = balance.room(caps)
            amount = claim.most()
            if cap := amount.over(room):
                if balance.holds and self.waits_for(cap):
                    return None
                amount = claim.within(room)
                if cap := amount.over(room):
                    raise Short(cap, amount)
            return balance.hold(amount)

    def _wake(self) -> None:
        if self._queue:
            self._queue[0].set()


class MemoryAccount(Account):
    """It is its own context manager, since a generator for that would slow each request."""

    def __init__(self) -> None:
        super().__init__()
        self._balance = Balance()
        self._lock = threading.RLock()

    def balance(self) -> AbstractContextManager[Balance]:
        return self

    def reserve(self, claim: Claim, caps: Amount, stop: Stop) -> Hold:
        # Nearly always nobody waits and there is room, and then a place in the queue is not worth its cost.
        hold = None if self._queue else self._take(claim, caps)
        return hold or super().reserve(claim, caps, stop)

    def __enter__(self) -> Balance:
        self._lock.acquire()
        return self._balance

    def __exit__(self, *exc_info: object) -> None:
        self._lock.release()
