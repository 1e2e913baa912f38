"""Forty more jobs with exact answers: files, tools, several steps, typed results. Model-written.

The prompt was tuned on both sets and on `tasks.py`, so expect less on new jobs. Both write their files into `folder`.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from statistics import mean, median
from typing import Any, Literal

import pandas as pd

from benchmarks.accuracy.support.tasks import Task


@dataclass
class Typed(Task):
    returns: Any = None


@dataclass
class Span:
    low: int
    high: int


@dataclass
class Person:
    name: str
    age: int


class Bank:
    """Customer accounts."""

    def __init__(self, balances: dict[str, int]) -> None:
        self._balances = balances

    def owners(self) -> list[str]:
        """Names of all account owners."""
        return list(self._balances)

    def balance(self, owner: str) -> int:
        """The owner's balance."""
        return self._balances[owner]


class Library:
    """A lending library."""

    def __init__(self, loans: dict[str, list[str]]) -> None:
        self._loans = loans

    def members(self) -> list[str]:
        """All members."""
        return list(self._loans)

    def loans(self, member: str) -> list[str]:
        """Titles that the member has borrowed."""
        return self._loans[member]


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def tuned(folder: Path, seed: int = 1) -> list[Task]:
    rng = random.Random(seed)
    staff = [
        {"name": f"emp{i}", "dept": rng.choice(["ops", "law", "art"]), "salary": salary}
        for i, salary in enumerate(rng.sample(range(30_000, 90_000), 600))
    ]
    frame = pd.DataFrame(staff)
    table = write(folder / "staff.csv", frame.to_csv(index=False))
    lines = [rng.choice(["disk full", "started", "timeout on read", "stopped"]) for _ in range(900)]
    notes = write(folder / "events.txt", "\n".join(lines) + "\n")
    config = write(folder / "config.json", json.dumps({"name": "api", "server": {"host": "h1", "port": 8123}}))
    for i in range(37):
        write(folder / "docs" / f"note{i}.{'txt' if i % 3 else 'md'}", "text")
    values = [rng.randrange(-500, 500) for _ in range(3_001)]
    balances = {f"owner{i}": amount for i, amount in enumerate(rng.sample(range(9_000), 200))}
    emails = [f"user{i}@{rng.choice(['a.org', 'b.com', 'c.net', 'd.io'])}" for i in range(800)]
    days = [str(date(2021, 1, 1) + timedelta(rng.randrange(1_000))) for _ in range(700)]
    receipt = " ".join(f"item{i} costs ${i % 17 + 1}." for i in range(300))
    grid = [[rng.randrange(10) for _ in range(40)] for _ in range(40)]
    heat = {"Rome": 24, "Oslo": 9, "Cairo": 35, "Lima": 18}

    def temperature(city: str) -> int:
        """The temperature in a city now."""
        return heat[city]

    def rate(source: str, target: str) -> float:
        """Units of the target currency that one unit of the source buys. Takes codes such as EUR."""
        return {("USD", "JPY"): 150.0}[source, target]

    def order(number: int) -> dict[str, Any]:
        """Details of an order."""
        return {"no": number, "shipping": {"via": "rail", "eta_days": 6}}

    def search(word: str) -> list[str]:
        """Titles of the articles that mention a word."""
        return [f"{word} {i}" for i in range(len(word) * 7)]

    t = Typed
    return [
        t(
            "file_lines",
            "How many lines of the file contain the word timeout?",
            {"file": notes},
            lines.count("timeout on read"),
        ),
        t("file_csv", "What is the highest salary?", {"table": table}, int(frame.salary.max()), int),
        t("file_group", "Which dept has the most employees?", {"data": table}, frame.dept.mode()[0]),
        t("file_json", "Which port does the server use?", {"config": config}, 8123),
        t("folder", "How many .md files are in the folder?", {"folder": folder / "docs"}, 13),
        t(
            "frame_mean",
            "Average salary in the law dept.",
            {"df": frame},
            float(frame[frame.dept == "law"].salary.mean()),
        ),
        t("frame_top", "Name of the best paid employee.", {"staff": frame}, frame.name[frame.salary.idxmax()], str),
        t("median", "The median of the values.", {"values": values}, median(values)),
        t("span", "The lowest and the highest value.", {"values": values}, Span(min(values), max(values)), Span),
        t("per_dept", "Number of employees in each dept.", {"staff": staff}, dict(Counter(frame.dept)), dict[str, int]),
        t(
            "domains",
            "Sorted list of the distinct domains.",
            {"emails": emails},
            ["a.org", "b.com", "c.net", "d.io"],
            list[str],
        ),
        t(
            "year",
            "How many of the dates are in 2022?",
            {"dates": days},
            sum(day < "2023" and day > "2022" for day in days),
        ),
        t("dollars", "Add up all the dollar amounts.", {"receipt": receipt}, sum(i % 17 + 1 for i in range(300)), int),
        t("diagonal", "Sum of the main diagonal.", {"grid": grid}, sum(grid[i][i] for i in range(40))),
        t(
            "mood",
            "Is the review positive or negative?",
            {"review": "Broke in a day. Awful."},
            "negative",
            Literal["positive", "negative"],
        ),
        t("warmest", "Which of the cities is warmest?", {"cities": list(heat), "temperature": temperature}, "Cairo"),
        t("exchange", "Convert 40 USD to JPY.", {"rate": rate}, 6000.0),
        t("eta", "In how many days will order 881 arrive?", {"order": order}, 6),
        t("hits", "How many articles mention solar?", {"search": search}, 35),
        t("richest", "Who has the largest balance?", {"bank": Bank(balances)}, max(balances, key=balances.get)),
    ]


def tuned_2(folder: Path, seed: int = 1) -> list[Task]:
    rng = random.Random(seed)
    trips = [
        {"driver": f"d{rng.randrange(25)}", "km": km, "paid": rng.choice(["cash", "card"])}
        for km in rng.sample(range(1, 5_000), 800)
    ]
    frame = pd.DataFrame(trips)
    table = write(folder / "trips.csv", frame.to_csv(index=False))
    readings = [rng.randrange(1, 1_000) for _ in range(2_000)]
    column = write(folder / "readings.txt", "".join(f"{reading}\n" for reading in readings))
    users = [{"login": f"u{i}", "active": rng.random() < 0.3} for i in range(400)]
    export = write(folder / "users.json", json.dumps(users))
    for i in range(21):
        write(folder / "parts" / f"part{i}.dat", "x" * (9_000 if i == 8 else 10 + i))
    names = ["".join(rng.choices("abcdefg", k=rng.randrange(3, 9))) for _ in range(900)]
    names.insert(400, "gabbagefaced")
    stock = {f"sku{i}": rng.randrange(100) for i in range(500)}
    posts = " ".join(rng.choice(["nice", "day", "#sun", "#sea", "out"]) for _ in range(3_000))
    loans = {f"m{i}": [f"title{n}" for n in range(rng.randrange(6))] for i in range(150)}
    weights = {f"box{i}": rng.randrange(1, 60) for i in range(80)}

    def weight(parcel: str) -> int:
        """Weight of a parcel in kilograms."""
        return weights[parcel]

    def author(title: str) -> str:
        """Who wrote the book."""
        return {"Emma": "Austen"}[title]

    def birth_year(person: str) -> int:
        """The year in which a person was born."""
        return {"Austen": 1775}[person]

    def ticket(ticket_id: int) -> dict[str, Any]:
        """A support ticket."""
        return {"ref": ticket_id, "state": {"owner": "kim", "open": True}}

    def is_valid(code: int) -> bool:
        """Whether the lock accepts the code."""
        return code == 613

    t = Typed
    return [
        t(
            "file_sum",
            "The file has one number on each line. What is their total?",
            {"path": column},
            sum(readings),
            int,
        ),
        t("file_rows", "How many trips were paid in cash?", {"trips": table}, int((frame.paid == "cash").sum())),
        t("file_mean", "What is the average km of a trip?", {"file": table}, float(frame.km.mean()), float),
        t("file_active", "How many users are active?", {"export": export}, sum(user["active"] for user in users)),
        t("largest_file", "Name of the largest file in the folder.", {"folder": folder / "parts"}, "part8.dat", str),
        t("frame_filter", "How many trips are longer than 3000 km?", {"df": frame}, int((frame.km > 3000).sum()), int),
        t(
            "frame_group",
            "Total km for each way of paying.",
            {"trips": frame},
            frame.groupby("paid").km.sum().to_dict(),
            dict[str, int],
        ),
        t("longest", "Which name is the longest?", {"names": names}, "gabbagefaced"),
        t(
            "above_mean",
            "How many readings are above the mean?",
            {"readings": readings},
            sum(r > mean(readings) for r in readings),
        ),
        t(
            "low_stock",
            "Which items have a stock of exactly 7?",
            {"stock": stock},
            [k for k in stock if stock[k] == 7],
            list[str],
        ),
        t("hashtags", "How many hashtags are in the posts?", {"posts": posts}, posts.count("#")),
        t("drivers", "How many different drivers are there?", {"trips": trips}, frame.driver.nunique()),
        t("any_long", "Is any trip longer than 6000 km?", {"trips": trips}, False, bool),
        t("person", "Extract the person.", {"sentence": "Maria is 34 years old."}, Person("Maria", 34), Person),
        t("digits", "What is the sum of the digits of 2 to the power of 100?", {}, 115),
        t(
            "cargo",
            "What do the parcels weigh together?",
            {"parcels": list(weights), "weight": weight},
            sum(weights.values()),
        ),
        t("born", "When was the author of Emma born?", {"author": author, "birth_year": birth_year}, 1775),
        t("assignee", "Who is handling ticket 52?", {"ticket": ticket}, "kim"),
        t("lock", "Find the code between 0 and 999 that opens the lock.", {"is_valid": is_valid}, 613),
        t("on_loan", "How many books are on loan in all?", {"library": Library(loans)}, sum(map(len, loans.values()))),
    ]
