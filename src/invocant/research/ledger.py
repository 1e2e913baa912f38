"""The record, and the one budget that all roles draw on."""

import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

from invocant import Budget, Model
from invocant.errors import BudgetExceeded
from invocant.hooks.meter import priced
from invocant.hooks.reserving import reserved
from invocant.journal.store import Store, Writer
from invocant.models.base import Reply, Request, Usage
from invocant.research.fileset import Changes
from invocant.research.state import JOURNAL, State, Trial

CAPS = ("calls", "tokens", "usd")


class _Tab(Budget):
    """A budget with no cap, which records each request before it is sent, and its cost once that is known."""

    def __init__(self, ledger: "Ledger", role: str) -> None:
        super().__init__()
        self._ledger, self._role = ledger, role
        self._flying = threading.local()

    def query(self, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
        self._flying.key = self._ledger.set_aside(self._role, request.model.name, reserved(request, priced=True))
        try:
            return super().query(request, proceed)
        finally:
            if self._flying.key:  # it was never sent
                self.charge(request.model, Usage())

    def charge(self, model: Model | str, usage: Usage) -> None:
        key, self._flying.key = getattr(self._flying, "key", ""), ""
        name, usage = (model, usage) if isinstance(model, str) else (model.name, priced(model, usage))
        self._ledger.pay(self._role, name, usage, key)


class Ledger:
    def __init__(self, store: Store, writer: Writer, budget: Budget, watch: Callable[[State], object]) -> None:
        self.budget, self.state = budget, State(store.entries(JOURNAL))
        self.lock = threading.Condition()
        self._store, self._writer, self._watch = store, writer, watch
        self._deadline = None if budget.seconds is None else time.monotonic() + budget.seconds
        for (token, model), usage in self.state.bills.items():
            if token != budget.token and (mark := (store.location, token + model)) not in budget.resumed:
                budget.resumed.add(mark)
                budget.charge(model, usage)
        for key, hold in list(self.state.holds.items()):  # the last coordinator died before it heard back
            self.settle(hold["model"], None, key)

    def write(self, kind: str, /, **data: Any) -> None:
        with self.lock:
            self.state.fold(self._writer.append(kind, "", data))
            self._writer.update(usage=list(astuple(self.state.spent)))
            self._watch(self.state)
            self.lock.notify_all()
        self._writer.commit(sync=kind == "work")  # what was paid for

    def work(self, trial: Trial) -> dict[str, Any]:
        return next(self._store.entries(JOURNAL, after=trial.seq - 1, limit=1)).data

    def files(self, trial: Trial) -> Changes:
        return self.work(trial)["files"] if trial.number else {}

    def hooks(self, role: str) -> tuple[Budget, Budget]:
        """For a call in this process."""
        return self.budget, _Tab(self, role)

    def left(self) -> dict[str, Any]:
        """What remains under each cap. Raises when one is used up."""
        spent = self.budget.spent
        left = {name: cap - getattr(spent, name) for name in CAPS if (cap := getattr(self.budget, name)) is not None}
        if self._deadline is not None:
            left["seconds"] = self._deadline - time.monotonic()
        if any(amount <= 0 for amount in left.values()):
            raise BudgetExceeded(f"{self.budget!r} is used up.")
        return left

    def hold(self, model: str, share: float) -> tuple[str, dict[str, Any]]:
        """Set aside this share of each cap for a remote trial. If it is not free, wait for those in flight."""
        with self.lock:
            while True:
                left, held = self.left(), sum((Usage(*h["usage"]) for h in self.state.holds.values()), Usage())
                caps = {name: getattr(self.budget, name) * share for name in CAPS if name in left}
                caps = {name: min(cap if name == "usd" else math.ceil(cap), left[name]) for name, cap in caps.items()}
                if all(cap + getattr(held, name) <= left[name] for name, cap in caps.items()):
                    break
                self.lock.wait(1)
            most = Usage(caps.get("calls", 0), caps.get("tokens", 0), usd=caps.get("usd", 0))
            return self.set_aside("worker", model, most), left | caps

    def set_aside(self, role: str, model: str, most: Usage) -> str:
        """Record what may be spent. Unless it is settled under the key that this gives, a later run counts it all."""
        key = os.urandom(8).hex()
        self.write("hold", key=key, role=role, model=model, usage=list(astuple(most)))
        return key

    def settle(self, model: str, usage: Usage | None, key: str = "") -> None:
        """Count a Worker's spending. If it was never reported, all that was set aside counts."""
        with self.lock:
            charged = usage or Usage(*self.state.holds[key]["usage"])
            self.budget.charge(model, charged)
            self.pay(self.state.holds.get(key, {}).get("role", "worker"), model, charged, key, estimated=usage is None)

    def pay(self, role: str, model: str, usage: Usage, key: str = "", estimated: bool = False) -> None:
        bill = {"role": role, "model": model, "usage": list(astuple(usage)), "budget": self.budget.token}
        self.write("usage", **bill, key=key, estimated=estimated)
