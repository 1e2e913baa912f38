"""A key's budget, which is kept in the store, so that it outlives a restart and holds across replicas."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, replace
from functools import partial

from invocant import Budget, Model
from invocant.errors import BudgetExceeded, StoreError, UsageError
from invocant.hooks import Reply, Request, Usage
from invocant.hooks.budget import MIN_OUTPUT, most_prompt_tokens
from invocant.hooks.meter import priced
from invocant.journal.store import Store
from invocant.serve.keys import Key

POLL = 0.05
PATIENCE = 600  # seconds; a request that has been in flight for longer may have died with its replica


class Allowance(Budget):
    """Before a model request, the most that it can cost is counted as spent. What it did not use is then given back."""

    def __init__(self, key: Key, store: Store) -> None:
        super().__init__()
        self._caps, self._store, self._id = key.caps, store, f"spending_{key.name}"
        self._turn = threading.Lock()  # of this replica's requests, only one at a time asks the store for room
        self._bill = threading.local()
        store.writer(self._id, "spending", wait=30).close()

    def charge(self, model: Model | str, usage: Usage) -> None:
        if not isinstance(model, str):  # a name marks what a resumed message spent before, which the store has counted
            self._bill.usage = priced(model, usage)

    def query(self, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
        return super().query(request, partial(self._spend, proceed))

    def _spend(self, proceed: Callable[[Request], Reply], request: Request) -> Reply:
        ticket, self._bill.usage = os.urandom(6).hex(), Usage()
        while not self._turn.acquire(timeout=POLL):
            request.stop.check()
        try:
            while not (most := self._take(request, ticket)):
                request.stop.sleep(POLL)
        finally:
            self._turn.release()
        try:
            messages = list(map(dict, request.messages))  # a hook's later edit must not pass for what was counted
            return proceed(replace(request, max_tokens=most.output_tokens or request.max_tokens, messages=messages))
        finally:
            with suppress(StoreError), self._store.amend(self._id) as meta:  # failing that, the most stays counted
                counts = zip(meta["usage"], astuple(self._bill.usage), astuple(most), strict=True)
                meta["usage"] = [total + used - taken for total, used, taken in counts]
                meta["flying"].pop(ticket, None)

    def _take(self, request: Request, ticket: str) -> Usage | None:
        """What was set aside, or None if there may be room once the requests in flight have ended."""
        most, now = self._most(request, request.max_output), time.time()
        with self._store.amend(self._id) as meta:
            spent = Usage(*meta.get("usage", ()))
            flying = {name: since for name, since in meta.get("flying", {}).items() if now - since < PATIENCE}
            while over := [name for name, cap in self._caps.items() if getattr(spent + most, name) > cap]:
                if flying and "calls" not in over:
                    return None
                if most.output_tokens < 2 * MIN_OUTPUT:
                    error = BudgetExceeded(
                        f"This API key's allowance ({over[0]}={self._caps[over[0]]}) has too little left for another "
                        "model request. Ask the server's operator to raise it."
                    )
                    list(request.call.lineage())[-1].stop.set(error)  # whatever the code in between catches
                    raise error
                most = self._most(request, most.output_tokens // 2)
            meta.update(usage=list(astuple(spent + most)), flying=flying | {ticket: now})
        return most

    def _most(self, request: Request, output: int) -> Usage:
        if self._caps.keys() == {"calls"}:
            return Usage(calls=1)
        model, prompt = request.model, most_prompt_tokens(request)
        if (usd := model.worst_cost(prompt, output)) is None and "usd" in self._caps:
            raise UsageError(f"No price is known for {model.name}, so a key's usd cannot be kept. Give it a price=.")
        return Usage(1, prompt, output_tokens=output, usd=usd or 0.0)
