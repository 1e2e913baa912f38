"""Spending that is kept outside the process, so that a kill cannot lose it."""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from invocant.hooks.budget import Budget
from invocant.hooks.meter import priced
from invocant.models.base import Reply, Request, Usage
from invocant.models.model import Model


class Reservation(NamedTuple):
    request: Request  # to send
    settle: Callable[[Usage], None]  # takes what it cost, which is nothing if it was never sent


class _Attempt(threading.local):
    """A class of ours, so that it does not pass for state of the user's, which would keep tools in one thread."""

    cost: Usage


class Tab(Budget):
    """Has each request set aside before it is sent, and settled after. It is a `Budget` so that the loop charges it."""

    changes_answers = False

    def __init__(self) -> None:
        super().__init__()
        self._attempt = _Attempt()

    def set_aside(self, request: Request) -> Reservation:
        raise NotImplementedError

    def charge(self, model: Model | str, usage: Usage) -> None:
        if not isinstance(model, str):  # a name marks what a resumed call spent before, which was settled then
            self._attempt.cost = priced(model, usage)

    def query(self, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
        return super().query(request, partial(self._send, proceed))

    def _send(self, proceed: Callable[[Request], Reply], request: Request) -> Reply:
        reservation = self.set_aside(request)
        self._attempt.cost = Usage()
        try:
            return proceed(reservation.request)
        finally:
            reservation.settle(self._attempt.cost)
