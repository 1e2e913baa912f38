"""What was spent before a restart still counts, once, against each budget that takes the place of one that paid."""

from collections.abc import Iterator

from invocant.core.settings import Settings
from invocant.hooks.base import Call
from invocant.hooks.budget import Budget
from invocant.journal.journal import Journal


def take_over_spending(call: Call, settings: Settings, journal: Journal) -> None:
    """Count what this call, and all below it, spent before."""
    if not (bills := journal.bills.get(call.id)):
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
        payers = next((bill.budgets for bill in journal.bills.get(like or "", ()) if bill.depth == depth), ())
        for position, budget in enumerate(budgets):
            _charge(budget, depth, journal, call)
            was_used = budget.token in journal.given
            journal.given.add(budget.token)
            if len(payers) != len(budgets) or (pool := journal.pool_of(payers[position])) in journal.inherited:
                continue
            # A budget that paid for just one of several calls was that call's own.
            is_shared = len(journal.paid_by[pool]) > 1 or len(journal.billed) == 1
            if like == call or was_used or is_shared:
                journal.inherited.add(pool)
                if journal.pool_of(budget.token) != pool:
                    journal.append("heir", "", budget=budget.token, pool=pool)
                for other in list(journal.paid_by[pool]):
                    _charge(budget, depth, journal, other)


def _levels(settings: Settings, depth: int) -> Iterator[tuple[int, list[Budget]]]:
    for level_depth, level in enumerate(settings.levels(), depth):
        yield level_depth, [hook for hook in level.ordered_hooks() if isinstance(hook, Budget)]


def _charge(budget: Budget, depth: int, journal: Journal, call: str) -> None:
    if call not in journal.bills or (journal.id, call) in budget.resumed:
        return
    budget.resumed.add((journal.id, call))
    for bill, usage in list(journal.bills[call].items()):
        if bill.depth >= depth and budget.token not in bill.budgets:
            budget.charge(bill.model, usage)
