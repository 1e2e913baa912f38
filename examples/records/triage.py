"""Give each support ticket its team and its order number: python triage.py TICKETS.csv RESULTS.csv"""

import csv
import sys
from pathlib import Path
from typing import Literal

from invocant import Budget, Progress, Run, function


@function
def team(text: str) -> Literal["billing", "shipping", "product"]:
    """The team that should answer this support ticket."""


@function(body="order_number.py")
def order_number(text: str) -> int | None:
    """The five-digit order number that the ticket mentions, or None."""


EXAMPLES = [
    (("Order 10482 came without a lid.",), 10482),
    (("I was charged twice for #20931",), 20931),
    (("Where is my parcel? Ref: ORD-33017",), 33017),
    (("order no.48820, still not here after 12 days",), 48820),
    (("2 of the 6 cups in 57204 are cracked",), 57204),
    (("Please cancel ORD-61175.",), 61175),
    (("Do you ship to Norway?",), None),
    (("The kettle stopped working after 30 days.",), None),
    (("Call me on 07700900123.",), None),
    (("I need the invoices for 2026.",), None),
]


def main(source: str, target: str) -> None:
    with open(source, newline="", encoding="utf-8-sig") as file:
        tickets = list(csv.DictReader(file))
    texts = [ticket["text"] for ticket in tickets]

    if order_number.body is None:
        print(order_number.learn(EXAMPLES))

    with Run(f"triage-{Path(source).stem}"), Budget(calls=10_000), Progress():
        orders = order_number.map(texts)
        teams = team.map(texts, return_exceptions=True)

    with open(target, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "order", "team", "error"])
        for ticket, order, outcome in zip(tickets, orders, teams, strict=True):
            if isinstance(outcome, Exception):
                writer.writerow([ticket["id"], order, "", type(outcome).__name__])
            else:
                writer.writerow([ticket["id"], order, outcome, ""])


if __name__ == "__main__":
    main(*sys.argv[1:])
