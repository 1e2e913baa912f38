"""The program that wrote version-N/memory.db, under that version's release: `python changed_memory.py`."""

from contextlib import suppress

from invocant import Budget, Run, errors, invoke
from invocant.testing import Scripted


class Line:
    def __init__(self):
        self.count = 0


class Cart:
    def __init__(self):
        self.items, self.totals, self.lines = [], {"euros": 1}, [Line(), Line()]

    def add(self, item: str) -> None:
        self.items.append(item)
        self.totals["euros"] += 2
        self.lines[1].count += 1


Line.__module__ = Cart.__module__ = "shop"


def call(replies, calls=9):
    cart = Cart()
    invoke(Run("cart", store="memory.db"), Budget(calls=calls), Scripted(replies), cart=cart)
    return cart.items, cart.totals["euros"], [line.count for line in cart.lines]


if __name__ == "__main__":
    with suppress(errors.BudgetExceeded):
        call(["cart.add('tea')\ncart.add('jam')"], calls=1)
