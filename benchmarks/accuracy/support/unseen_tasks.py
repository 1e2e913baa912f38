"""Twenty more small jobs with exact answers, kept unseen while prompts are written.

Model-written. `make()` returns fresh tasks.
"""

import math
import random
from collections import Counter
from datetime import date, timedelta
from typing import Any

from benchmarks.accuracy.support.tasks import Task


class Register:
    """A school's attendance register."""

    def __init__(self, missed: dict[str, int]) -> None:
        self._missed = missed

    def pupils(self) -> list[str]:
        """Names of all pupils."""
        return list(self._missed)

    def absences(self, pupil: str) -> int:
        """How many days the pupil has missed."""
        return self._missed[pupil]


def make(seed: int) -> list[Task]:
    rng = random.Random(seed)
    depths = [rng.randrange(20, 8_000) for _ in range(4_500)]
    fruits = rng.sample(["plum", "fig", "mango", "quince", "cherry", "papaya"], 6)
    picks = rng.choices(fruits, [8, 7, 6, 5, 4, 1], k=8_000)
    tally = Counter(picks)
    seat = rng.randrange(10_000, 99_999)
    cut = rng.randrange(3_000, 7_000)
    notes = " ".join([*picks[:cut], f"ticket#{seat}", *picks[cut:]])
    hits = [
        (rng.choice(["GET", "GET", "POST", "PUT"]), rng.choice(["home", "cart", "help"]), rng.randrange(5))
        for _ in range(3_500)
    ]
    statuses = ["ok", "ok", "ok", "moved", "denied"]
    access = "\n".join(f"{verb} /{path} {statuses[status]}" for verb, path, status in hits)
    genres = ["crime", "poetry", "travel", "history"]
    books: list[dict[str, Any]] = [
        {"title": f"book{i}", "genre": rng.choice(genres), "pages": rng.randrange(60, 900)} for i in range(1_800)
    ]
    pages = {genre: sum(b["pages"] for b in books if b["genre"] == genre) for genre in genres}
    weights = [rng.randrange(1, 60) for _ in range(1_400)]
    table = "parcel,kg\n" + "\n".join(f"x{i},{kg}" for i, kg in enumerate(weights))
    times = {f"runner{i}": s for i, s in enumerate(rng.sample(range(7_500, 25_000), 800))}
    n = rng.randrange(24, 32)
    sent = date(2016, 1, 1) + timedelta(days=rng.randrange(1_500))
    wait = rng.randrange(400, 900)
    rates = dict(zip(["plumber", "painter", "roofer"], rng.sample(range(31, 90), 3), strict=True))
    towns = rng.sample(["Alby", "Brill", "Corfe", "Deal", "Eyam"], 4)
    route = ["Wick", *towns]
    gifts = [rng.randrange(1, 300) for _ in range(3_100)]
    missed = {f"pupil{i}": rng.randrange(25) for i in range(280)}
    gates = {number: f"{rng.choice('ABCD')}{rng.randrange(1, 40)}" for number in range(1_000)}
    invited = [f"guest{i}" for i in rng.sample(range(5_000), 2_400)]
    arrived = rng.sample(invited, rng.randrange(1_500, 2_000))

    def hourly_rate(trade: str) -> int:
        """What one hour of a trade costs, in dollars."""
        return rates[trade]

    def next_stop(town: str) -> str:
        """The town where the bus stops next after this one."""
        return route[route.index(town) + 1]

    def batch(index: int) -> list[int]:
        """One batch of donations. The first batch has index 0; after the last one the list is empty."""
        return gifts[index * 250 : (index + 1) * 250]

    def flight(number: int) -> dict[str, Any]:
        """Details of a flight."""
        return {"no": number, "departure": {"gate_code": gates[number]}}

    t = Task
    return [
        t(
            "deep_total",
            "Add up the depths that are above 5000.",
            {"depths": depths},
            sum(d for d in depths if d > 5000),
        ),
        t(
            "spread",
            "How far apart are the greatest and the least depth?",
            {"depths": depths},
            max(depths) - min(depths),
        ),
        t(
            "low5",
            "List the five smallest weights in ascending order, repeats included.",
            {"weights": depths},
            sorted(depths)[:5],
        ),
        t("figs", "How often does the word fig occur in the notes?", {"notes": " ".join(picks)}, tally["fig"]),
        t(
            "rarest",
            "Which word appears least often in the notes?",
            {"notes": " ".join(picks)},
            min(tally, key=tally.__getitem__),
        ),
        t(
            "ticket",
            "The notes hold one ticket# with digits after it. Give them as an integer.",
            {"notes": notes},
            seat,
        ),
        t(
            "denied",
            "Count the lines of the access log that end with denied.",
            {"access": access},
            sum(h[2] == 4 for h in hits),
        ),
        t(
            "long_books",
            "How many books have more than 500 pages?",
            {"books": books},
            sum(b["pages"] > 500 for b in books),
        ),
        t("genre_pages", "Map each genre to its total number of pages.", {"books": books}, pages),
        t(
            "mean_kg",
            "What is the average kg of the parcels in this CSV table?",
            {"table": table},
            sum(weights) / len(weights),
        ),
        t("fastest", "Name the runner with the shortest time.", {"times": times}, min(times, key=times.__getitem__)),
        t("factorial", f"Compute the factorial of {n}.", {}, math.factorial(n)),
        t(
            "due",
            f"Which date is {wait} days after sent? Answer with a YYYY-MM-DD string.",
            {"sent": str(sent)},
            str(sent + timedelta(days=wait)),
        ),
        t("planet", "Which planet is the largest in the solar system? Just its name.", {}, "Jupiter"),
        t(
            "bill",
            "What is the bill for 4 hours of plumber and 6 hours of painter?",
            {"hourly_rate": hourly_rate},
            4 * rates["plumber"] + 6 * rates["painter"],
        ),
        t(
            "bus",
            "The bus leaves Wick. In which town is its second stop after that?",
            {"next_stop": next_stop},
            route[2],
        ),
        t("donations", "How many donations are there in all the batches together?", {"batch": batch}, len(gifts)),
        t(
            "absent",
            "How many pupils in the register have missed more than 20 days?",
            {"register": Register(missed)},
            sum(m > 20 for m in missed.values()),
        ),
        t("gate", "From which gate does flight 308 leave?", {"flight": flight}, gates[308]),
        t(
            "no_shows",
            "How many of the invited guests have not arrived?",
            {"invited": invited, "arrived": arrived},
            len(set(invited) - set(arrived)),
        ),
    ]
