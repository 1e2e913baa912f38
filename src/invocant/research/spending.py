"""The budget that all roles draw on. Whatever may be spent is recorded first, so that a kill cannot lose it."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, reduce

from invocant import Budget, Stop
from invocant.errors import BudgetExceeded
from invocant.hooks.account import UNCAPPED, Amount, Claim, Short
from invocant.hooks.reserving import ONE_CALL, reserved
from invocant.hooks.tab import Reservation, Tab
from invocant.journal.event import Counts
from invocant.journal.events import CallBegun
from invocant.models.base import Request, Usage
from invocant.research.events import Held, Paid
from invocant.research.ledger import Ledger

NO_CAPS = Amount(UNCAPPED, UNCAPPED, UNCAPPED)


@dataclass
class Grant:
    """What a Worker may spend where no hook of this process sees it."""

    caps: Amount
    seconds: float | None
    cost: Usage | None = None  # set it once it is known; otherwise all that was recorded counts


class Spending:
    def __init__(self, ledger: Ledger, budget: Budget, around: Iterable[Budget]) -> None:
        """`budget` is the run's own, and counts earlier runs too. Those `around` it count only this one."""
        self.budget = budget
        self._ledger = ledger
        self._budgets = sorted({budget, *around}, key=id)  # the order in which requests reserve
        self._deadline = None if budget.seconds is None else time.monotonic() + budget.seconds
        self._take_over()

    def hooks(self, role: str, run: str) -> tuple[Budget, Budget]:
        """For the stored call `run`, in this process. If it goes on, what it spent before has been counted already."""
        for entry in self._ledger.store.entries(run, kinds=[CallBegun.kind]):
            for budget in self._budgets:
                budget.resumed.add((run, CallBegun.of(entry).key))
        return self.budget, _RoleTab(self, role)

    @property
    def caps_dollars(self) -> bool:
        return any(budget.usd is not None for budget in self._budgets)

    def left(self) -> list[str]:
        """What remains of each cap, in words."""
        room = reduce(_least, (budget.caps.minus(Amount.of(budget.spent)) for budget in self._budgets))
        seconds = UNCAPPED if self._deadline is None else self._deadline - time.monotonic()
        forms = ("{:,.0f} model calls", "{:,.0f} tokens", "${:,.4g}", "{:,.0f} s")
        return [form.format(max(n, 0)) for form, n in zip(forms, (*room, seconds), strict=True) if n < UNCAPPED]

    def check(self) -> None:
        """Raise if a cap is used up."""
        if self._deadline is not None and time.monotonic() >= self._deadline:
            raise _used_up(self.budget)
        for budget in self._budgets:
            if min(budget.caps.minus(Amount.of(budget.spent))) <= 0:
                raise _used_up(budget)

    @contextmanager
    def remote_trial(self, model: str, share: float, stop: Stop) -> Iterator[Grant]:
        """A trial on an executor gets this share of each cap."""
        with self._reserved(lambda caps: _Slice(partial(_share_of, caps, share)), stop) as grant:
            most = Amount(*(0 if cap == UNCAPPED else cap for cap in grant.caps))
            with self._recorded(model, most, grant):
                yield grant

    @contextmanager
    def command(self, name: str, stop: Stop) -> Iterator[Grant]:
        """A command cannot be held to a cap, so each run is expected to cost as much as the dearest so far."""
        dearest = self._ledger.state.dearest

        with self._reserved(lambda caps: _CommandRun(partial(dearest.get, name), caps), stop) as grant:
            most = _least(dearest.get(name, ONE_CALL), grant.caps)
            with self._recorded(name, most, grant):
                yield grant

    def set_aside(self, role: str, model: str, most: Usage) -> Held:
        held = Held(os.urandom(8).hex(), role, model, Counts.of(most))
        self._ledger.write(held)
        return held

    def pay(self, held: Held, cost: Usage | None) -> None:
        """Record what came of a hold. If its cost was never reported, all of it counts."""
        usage = held.usage if cost is None else Counts.of(cost)
        self._ledger.write(Paid(held.key, held.role, held.model, usage, self.budget.token, estimated=cost is None))

    def _take_over(self) -> None:
        """Count what earlier runs spent, and what they had in flight when they died."""
        state = self._ledger.state
        for payer, usage in state.bills.items():
            mark = (self._ledger.store.location, payer.budget + payer.model)
            if payer.budget != self.budget.token and mark not in self.budget.resumed:
                self.budget.resumed.add(mark)
                self.budget.charge(payer.model, usage)
        for held in list(state.holds.values()):
            self.budget.charge(held.model, held.usage.usage())
            self.pay(held, None)

    @contextmanager
    def _reserved(self, claim_on: Callable[[Amount], Claim], stop: Stop) -> Iterator[Grant]:
        """Hold a claim in each budget's account. The grant is the least that any of their caps allows."""
        granted = NO_CAPS
        with ExitStack() as holds:
            for budget in self._budgets:
                caps = budget.caps
                try:
                    hold = budget.account.reserve(claim_on(caps), caps, stop)
                except Short:
                    raise _used_up(budget) from None
                holds.callback(budget.account.settle, hold)
                allowed = (cap if cap == UNCAPPED else held for cap, held in zip(caps, hold.amount, strict=True))
                granted = _least(granted, Amount(*allowed))
            self.check()  # the wait may have been long
            seconds = None if self._deadline is None else max(self._deadline - time.monotonic(), 0)
            yield Grant(granted, seconds)

    @contextmanager
    def _recorded(self, model: str, most: Amount, grant: Grant) -> Iterator[None]:
        estimate = Usage(int(most.calls), int(most.tokens), usd=most.usd)
        held = self.set_aside("worker", model, estimate)
        try:
            yield
        finally:
            for budget in self._budgets:
                budget.charge(model, grant.cost or estimate)
            self.pay(held, grant.cost)


class _RoleTab(Tab):
    """Records a role's requests. It has no cap: the run's budget has reserved for each by the time it comes here."""

    def __init__(self, spending: Spending, role: str) -> None:
        super().__init__()
        self._spending = spending
        self._role = role

    def set_aside(self, request: Request) -> Reservation:
        held = self._spending.set_aside(self._role, request.model.name, reserved(request, priced=True))
        return Reservation(request, partial(self._spending.pay, held))


class _Slice:
    """A claim that makes do with whatever is left."""

    def __init__(self, wanted: Callable[[], Amount]) -> None:
        self._wanted = wanted

    def most(self) -> Amount:
        return self._wanted()

    def within(self, room: Amount) -> Amount:
        return _least(self.most(), room) if min(room) > 0 else self.most()


class _CommandRun:
    """A claim that cannot make do with less than the dearest run so far."""

    def __init__(self, dearest: Callable[[], Amount | None], caps: Amount) -> None:
        self._dearest = dearest
        self._caps = caps

    def most(self) -> Amount:
        # With nothing to go by, it could use up any cap on tokens or dollars, and so runs alone.
        return (self._dearest() or _share_of(self._caps, 1))._replace(calls=1)

    def within(self, room: Amount) -> Amount:
        return self.most() if self._dearest() else _Slice(self.most).within(room)


def _share_of(caps: Amount, share: float) -> Amount:
    calls, tokens, usd = (0 if cap == UNCAPPED else cap * share for cap in caps)
    return Amount(math.ceil(calls), math.ceil(tokens), usd)


def _least(one: Amount, other: Amount) -> Amount:
    return Amount(*map(min, one, other))


def _used_up(budget: Budget) -> BudgetExceeded:
    return BudgetExceeded(f"{budget!r} is used up.")
