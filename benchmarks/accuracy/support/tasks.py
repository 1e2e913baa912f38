"""Twenty small jobs with exact answers, for measuring a harness with a real model.

Framework-neutral and model-written. Most inputs are too large to read in a prompt, so the
model has to compute. `make()` returns fresh tasks: some tools hold state.
"""

import random
from collections import Counter
from dataclasses import dataclass
from typing import Any


@dataclass
class Task:
    name: str
    text: str
    inputs: dict[str, Any]
    expected: Any

    def accepts(self, value: Any) -> bool:
        if isinstance(self.expected, float):
            return isinstance(value, int | float) and abs(value - self.expected) < 0.011
        return type(value) is type(self.expected) and bool(value == self.expected)


class Shelf:
    """A warehouse shelf."""

    def __init__(self, counts: dict[str, int]) -> None:
        self._counts = counts

    def items(self) -> list[str]:
        """Names of all items on the shelf."""
        return list(self._counts)

    def count(self, item: str) -> int:
        """How many units of the item are in stock."""
        return self._counts[item]


def make(seed: int = 1) -> list[Task]:
    rng = random.Random(seed)
    numbers = [rng.randrange(1, 10_000) for _ in range(5_000)]
    words = rng.choices(["oak", "elm", "ash", "birch", "willow", "fir"], [9, 5, 4, 3, 2, 1], k=9_000)
    orders = [
        {"id": i, "city": rng.choice(["Oslo", "Lima", "Pune"]), "total": rng.randrange(5, 500)} for i in range(2_000)
    ]
    log = "\n".join(
        f"{rng.choice(['INFO', 'INFO', 'WARN', 'ERROR'])} worker={rng.randrange(9)} took={rng.randrange(900)}ms"
        for _ in range(4_000)
    )
    csv_text = "name,age\n" + "\n".join(f"p{i},{rng.randrange(18, 80)}" for i in range(1_500))
    ages = [int(line.split(",")[1]) for line in csv_text.splitlines()[1:]]
    scores = {f"team{i}": score for i, score in enumerate(rng.sample(range(100_000), 900))}
    stock = {f"part{i}": rng.randrange(40) for i in range(300)}
    prices = {"tea": 4, "rice": 7, "salt": 2}
    haystack = " ".join([*words[:6_000], "PIN=48213", *words[6_000:]])
    by_city: Counter[str] = Counter()
    for order in orders:
        by_city[str(order["city"])] += int(order["total"])  # type: ignore[call-overload]

    def price(item: str) -> int:
        """Unit price of an item, in euros."""
        return prices[item]

    def page(number: int) -> list[int]:
        """One page of readings. Pages start at 0; the list is empty past the last page."""
        return numbers[number * 400 : (number + 1) * 400]

    def manager(person: str) -> str:
        """Name of the person's manager."""
        return {"ana": "bo", "bo": "cy", "cy": "di"}[person]

    def profile(user_id: int) -> dict[str, Any]:
        """A user's profile."""
        return {"uid": user_id, "contact": {"mail": f"u{user_id}@example.org"}}

    t = Task
    return [
        t(
            "sum_even",
            "What is the sum of the even numbers?",
            {"numbers": numbers},
            sum(n for n in numbers if n % 2 == 0),
        ),
        t("distinct", "How many distinct numbers are there?", {"numbers": numbers}, len(set(numbers))),
        t("top3", "The three largest numbers, largest first.", {"numbers": numbers}, sorted(numbers)[:-4:-1]),
        t("word_count", "How many words does the text have?", {"text": " ".join(words)}, len(words)),
        t("common_word", "Which word is most frequent in the text?", {"text": " ".join(words)}, "oak"),
        t("needle", "Find the number that follows PIN= in the text.", {"text": haystack}, 48213),
        t("errors", "How many lines of the log start with ERROR?", {"log": log}, log.count("ERROR")),
        t("oslo", "How many orders are from Oslo?", {"orders": orders}, sum(o["city"] == "Oslo" for o in orders)),
        t("revenue", "Total revenue per city.", {"orders": orders}, dict(by_city)),
        t("mean_age", "Mean age in this CSV text.", {"csv_text": csv_text}, sum(ages) / len(ages)),
        t("winner", "Which team has the highest score?", {"scores": scores}, max(scores, key=scores.__getitem__)),
        t("power", "What is 7 to the power of 45?", {}, 7**45),
        t("days", "How many days are there from start to end?", {"start": "2019-03-04", "end": "2024-11-30"}, 2098),
        t("capital", "What is the capital of France? One word.", {}, "Paris"),
        t("basket", "What do 3 tea and 2 rice cost in all?", {"price": price}, 26),
        t("chain", "Who is the manager of the manager of ana?", {"manager": manager}, "cy"),
        t("paged", "Sum of all readings on all pages.", {"page": page}, sum(numbers)),
        t(
            "sold_out",
            "How many items on the shelf have zero units?",
            {"shelf": Shelf(stock)},
            list(stock.values()).count(0),
        ),
        t("look_first", "What is the e-mail address of user 17?", {"profile": profile}, "u17@example.org"),
        t(
            "both",
            "How many numbers are in both lists?",
            {"a": list(range(0, 9_000, 3)), "b": list(range(0, 9_000, 5))},
            600,
        ),
    ]
