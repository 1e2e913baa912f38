"""What a journal's calls have spent, and which budgets paid."""

from collections import defaultdict
from typing import NamedTuple

from invocant.journal.callid import CallId
from invocant.journal.events import Spent
from invocant.models.base import Usage


class Bill(NamedTuple):
    model: str
    depth: int
    budgets: tuple[str, ...]  # the tokens of those that were charged


class Bills:
    """A *pool* is a budget and its heirs in later processes, and goes by the first one's token."""

    def __init__(self) -> None:
        self.total = Usage()
        self.of_call: dict[str, dict[Bill, Usage]] = {}  # what it and all below it spent
        self.paid_by: defaultdict[str, set[CallId]] = defaultdict(set)  # the host's calls, by pool
        self.billed: set[CallId] = set()  # the host's calls that have spent anything
        self.in_flight: defaultdict[CallId, list[Spent]] = defaultdict(list)  # each call's requests, as reserved
        self.pools: dict[str, str] = {}  # by an heir's token
        self.given: set[str] = set()  # the tokens of this process's budgets
        self.inherited: set[str] = set()  # the pools that those have taken over

    def pool_of(self, token: str) -> str:
        return self.pools.get(token, token)

    def add(self, asker: CallId, spent: Spent) -> None:
        usage = spent.usage.usage()
        bill = Bill(spent.model, spent.depth, tuple(spent.budgets))
        self.total += usage
        for call in spent.calls:
            bills = self.of_call.setdefault(call, {})
            bills[bill] = bills[bill] + usage if bill in bills else usage
        if others := self.in_flight.pop(asker, [])[1:]:
            self.in_flight[asker] = others
        self.billed.add(spent.calls[-1])
        for token in spent.budgets:
            self.paid_by[self.pool_of(token)].add(spent.calls[-1])
