"""A key's budget, which is kept in the store, so that it outlives a restart and holds across replicas."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from invocant.errors import BudgetExceeded, StoreError, UsageError
from invocant.hooks import Request, Usage
from invocant.hooks.account import Account, Amount, Balance, Hold, Short
from invocant.hooks.reserving import RequestClaim, Unpriced
from invocant.hooks.tab import Reservation, Tab
from invocant.journal.store import Store
from invocant.serve.keys import Key

PATIENCE = 600  # seconds; a request that has been in flight for longer may have died with its replica


class StoredAccount(Account):
    poll = 0.05

    def __init__(self, store: Store, name: str) -> None:
        super().__init__()
        self._name = name
        self._rows = store.rows("spending", Balance)
        self._rows.add(name, Balance())

    @contextmanager
    def balance(self) -> Iterator[Balance]:
        with self._rows.change(self._name) as balance:
            cutoff = time.time() - PATIENCE
            for hold in [hold for hold in balance.holds.values() if hold.since < cutoff]:
                balance.write_off(hold)
            yield balance

    def waits_for(self, cap: str) -> bool:
        return cap != "calls"  # a request gives no call back, and a dead replica's would be a long wait


class Allowance(Tab):
    def __init__(self, key: Key, store: Store) -> None:
        super().__init__()
        self._key = key
        self._caps = Amount.caps(key.calls, key.tokens, key.usd)
        self._stored = StoredAccount(store, key.name)

    def set_aside(self, request: Request) -> Reservation:
        try:
            claim = RequestClaim(request, self._caps)
            hold = self._stored.reserve(claim, self._caps, request.stop)
        except Unpriced:
            raise UsageError(
                f"No price is known for {request.model.name}, so a key's usd cannot be kept. Give it a price=."
            ) from None
        except Short as short:
            error = BudgetExceeded(
                f"This API key's allowance ({short.cap}={self._key.caps[short.cap]}) has too little left for another "
                "model request. Ask the server's operator to raise it."
            )
            list(request.call.lineage())[-1].stop.set(error)  # whatever the code in between catches
            raise error from None
        return Reservation(claim.limited_to(hold), partial(self._settle, hold))

    def _settle(self, hold: Hold, cost: Usage) -> None:
        with suppress(StoreError):  # then all that was held stays counted
            self._stored.settle(hold, Amount.of(cost))
