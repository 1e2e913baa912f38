"""What was spent before a restart still counts, once, against each budget that takes the place of one that paid."""

from collections.abc import Iterator

from invocant.core.settings import Settings
from invocant.hooks.base import Call
from invocant.hooks.budget import Budget
from invocant.journal.bills import Bills
from invocant.journal.callid import NO_CALL
from invocant.journal.events import Inherited
from invocant.journal.journal import Journal


def take_over_spending(call: Call, settings: Settings, journal: Journal) -> None:
    """Count what this call, and all below it, spent before."""
    if not (bills := journal.bills.of_call.get(call.id)):
        return
    for bill, usage in list(bills.items()):
        call.meter.add(bill.model, usage)
    lineage = {(journal.id, above.id) for above in call.lineage()}
    for depth, budgets in _levels(settings, call.depth):
        for budget in budgets:
            if not lineage & budget.resumed:
                _charge(budget, depth, journal, call.id)


def take_over_pools(journal: Journal, settings: Settings, call: str, like: str | None) -> None:
    """Count what a shared budget paid for a run's other calls, which the program may make later or never.

    A budget is the heir of the one that stood in the same position for the recorded call `like`.
    """
    for depth, budgets in _levels(settings, 0):
        payers = next((bill.budgets for bill in journal.bills.of_call.get(like or "", ()) if bill.depth == depth), ())
        for position, budget in enumerate(budgets):
            _charge(budget, depth, journal, call)
            was_used = budget.token in journal.bills.given
            journal.bills.given.add(budget.token)
            if len(payers) == len(budgets):
                pool = journal.bills.pool_of(payers[position])
                if like == call or was_used or _may_be_shared(journal.bills, pool):
                    _inherit(budget, depth, journal, pool)


def _may_be_shared(bills: Bills, pool: str) -> bool:
    """A budget that paid for just one of several calls was that call's own."""
    return len(bills.paid_by[pool]) > 1 or len(bills.billed) == 1


def _inherit(budget: Budget, depth: int, journal: Journal, pool: str) -> None:
    bills = journal.bills
    if pool in bills.inherited:
        return
    bills.inherited.add(pool)
    if bills.pool_of(budget.token) != pool:
        journal.append(NO_CALL, Inherited(budget.token, pool))
    for call in list(bills.paid_by[pool]):
        _charge(budget, depth, journal, call)


def _levels(settings: Settings, depth: int) -> Iterator[tuple[int, list[Budget]]]:
    for level_depth, level in enumerate(settings.levels(), depth):
        yield level_depth, [hook for hook in level.ordered_hooks() if isinstance(hook, Budget)]


def _charge(budget: Budget, depth: int, journal: Journal, call: str) -> None:
    if call not in journal.bills.of_call or (journal.id, call) in budget.resumed:
        return
    budget.resumed.add((journal.id, call))
    for bill, usage in list(journal.bills.of_call[call].items()):
        if bill.depth >= depth and budget.token not in bill.budgets:
            budget.charge(bill.model, usage)
