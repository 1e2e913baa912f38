"""The episode's tasks, a scripted policy, and a bill. No framework is imported, so that a peer can play it too."""

import random
import re
from collections import Counter
from dataclasses import dataclass

FAR = 50  # a question comes more than this many tasks after the last word on its fact
FIRST = ["Mara", "Tobias", "Ines", "Kofi", "Yuki", "Pavel", "Noor", "Elio", "Greta", "Sanjay", "Lucia", "Omar"]
LAST = ["Lind", "Okafor", "Varga", "Moreau", "Tanaka", "Silva", "Novak", "Haddad", "Berg", "Rossi", "Iyer", "Quinn"]
REWORDED = {
    "locker code": "Which digits open the locker that {} uses?",
    "phone extension": "What do I dial to reach {}?",
    "office number": "Behind which door does {} work?",
    "parking space": "Where is {} meant to leave the car?",
    "library card": "What does {} show to borrow books?",
}
DEEDS = ["reviewed", "postponed", "approved", "asked about", "summarised", "reopened", "filed", "printed"]
TOPICS = ["the budget", "the rota", "the menu", "the lease", "the locker rules", "the phone bill", "the office plan"]


@dataclass
class Task:
    kind: str  # memo, sum, exact, corrected or reworded
    text: str
    answer: str


def make(count: int, seed: int) -> list[Task]:
    rng = random.Random(seed)
    people = [f"{first} {last}" for first in FIRST for last in LAST]
    unused = rng.sample([(what, who) for what in REWORDED for who in people], len(REWORDED) * len(people))
    facts: dict[tuple[str, str], tuple[str, int, bool]] = {}  # value, when it was stated, whether it was a correction
    tasks = []
    for number in range(count):
        far, roll = [key for key, (_, when, _) in facts.items() if number - when > FAR], rng.random()
        if far and roll < 0.3:
            what, who = key = rng.choice(far)
            answer, _, corrected = facts.pop(key)  # asked once, so that no earlier reply gives it away
            kind = "reworded" if roll < 0.08 else "corrected" if corrected else "exact"
            body = REWORDED[what].format(who) if kind == "reworded" else f"What is the {what} of {who}?"
        elif roll < 0.8 and unused:
            corrected = bool(facts) and roll > 0.7
            what, who = key = rng.choice(list(facts)) if corrected else unused.pop()
            facts[key] = str(rng.randrange(1000, 10_000)), number, corrected
            kind, answer = "memo", "ok"
            body = f"Memo {number}: the {what} of {who} is {'now ' * corrected}{facts[key][0]}. Answer ok."
        else:
            terms = [rng.randrange(1000) for _ in range(6)]
            kind, body, answer = "sum", f"Add up {terms}.", str(sum(terms))
        news = " ".join(f"{rng.choice(people)} {rng.choice(DEEDS)} {rng.choice(TOPICS)}." for _ in range(12))
        tasks.append(Task(kind, f"Campus news: {news}\nTo do: {body}", answer))
    return tasks


def passes(task: Task, answer: object) -> bool:
    return str(answer).strip().lower() == task.answer


def scores(tasks: list[Task], answers: list[object]) -> dict[str, list[int]]:
    """Passed and asked, for each kind of task. A task that was never reached has failed."""
    passed = Counter(task.kind for task, answer in zip(tasks, answers, strict=False) if passes(task, answer))
    return {kind: [passed[kind], asked] for kind, asked in sorted(Counter(task.kind for task in tasks).items())}


HAND_OVER = "Your context is nearly full. Hand over now."
SEARCH = "for hit in __history__.search({query!r}):\n    print(hit)"
LOOP = """for entry in {history}:
    for line in str(entry.repl_output).splitlines():
        if line.startswith('To do: Memo') and {key!r} in line:
            print(line[7:])"""


@dataclass
class Policy:
    """Stands in for a model. It keeps no state, so all that it knows is in the prompt, and it knows no synonyms."""

    recall: str  # "search", "loop", or "none" for an agent that has one task and no past
    history: str = "__history__"
    hand_over: str = ""

    def __call__(self, messages: list[dict]) -> str:
        texts = [message["content"] for message in messages]
        if HAND_OVER in texts[-1]:
            return self.hand_over
        looked = len(texts) > 2 and "__history__" in texts[-2] and messages[-2]["role"] == "assistant"
        if not (found := re.findall(r"^To do: (.*)", texts[-3 if looked else -1], re.M)):
            return "return 'done'" if re.search(r"^Left: 0$", texts[-1], re.M) else self._next("")
        body = found[-1]
        if body.startswith("Memo"):
            return self._answer("'ok'")
        if body.startswith("Add up"):
            return self._answer(f"sum({body[7:-1]})")
        who = re.search(rf"({'|'.join(FIRST)}) \w+", body)[0]
        key = exact[1] if (exact := re.fullmatch(r"What is the (.*)\?", body)) else who
        # The latest tasks are in view with no gaps, so a memo among them is the last word. Old results may be stale.
        prefix, seen = ("", texts[-1]) if looked else ("(?m)^To do: ", "\n".join(texts) if exact else "")
        memos = [m for m in re.findall(rf"{prefix}Memo (\d+): the (.*?) is (?:now )?(\d+)\.", seen) if key in m[1]]
        if memos:
            return self._answer(max((int(number), value) for number, fact, value in memos if fact == memos[0][1])[1])
        if looked or self.recall == "none":
            return self._answer("'unknown'")
        query = body if exact else f"Memo {who}"
        return (SEARCH if self.recall == "search" else LOOP).format(query=query, key=key, history=self.history)

    def _answer(self, expression: str) -> str:
        return f"return {expression}" if self.recall == "none" else self._next(f"complete({expression})\n")

    def _next(self, before: str) -> str:
        return before + "print(f'{next_task()}\\nLeft: {remaining()}')"


class Bill:
    """Four characters are a token. The messages that start a prompt as they started the last one are cached."""

    def __init__(self) -> None:
        self._last: list[str] = []

    def __call__(self, messages: list[dict]) -> tuple[int, int]:
        """Uncached and cached tokens."""
        texts, cached = [message["content"] for message in messages], 0
        for text, before in zip(texts, self._last, strict=False):
            if text != before:
                break
            cached += len(text)
        self._last = texts
        return (sum(map(len, texts)) - cached) // 4, cached // 4
