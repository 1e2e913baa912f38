"""Can a real model recall a fact that left its window long ago, with code that it writes itself?

python -m benchmarks.horizons.recall [--model local] [--seed 1] [--verbose]

A conversation states twenty facts, then goes on for more than three windows. Replies up to there are scripted, to save
time. The model then gets one question and three turns, in a fork of that conversation: once with a hint, once bare.
"""

import argparse
import random
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from invocant import Agent, Hook, Limits, Model
from invocant.errors import CallFailed

WINDOW = 8192
HINT = " I told you earlier. Search __history__ for it."
PEOPLE = ["Mara", "Tobias", "Ines", "Kofi", "Yuki", "Pavel", "Noor", "Elio", "Greta", "Sanjay", "Lucia", "Omar"]
PLACES = ["Tromso", "Quito", "Ghent", "Osaka", "Tartu", "Perth", "Cusco", "Split", "Accra", "Graz", "Leeds", "Pune"]
FORMS = [
    ("The code of {who}'s locker is {number}.", "What is the code of {who}'s locker?", "number"),
    ("{who} is moving to {place} next year.", "Where is {who} moving?", "place"),
    ("{who} paid {number} euros for the piano.", "How much did the piano cost {who}?", "number"),
    ("The sister of {who} was born in {place}.", "In which town was {who}'s sister born?", "place"),
    ("{who} has the phone extension {number}.", "Which extension do I dial to reach {who}?", "number"),
]
DEEDS = ["reviewed", "postponed", "approved", "asked about", "summarised", "reopened", "filed", "printed"]
TOPICS = ["the budget", "the rota", "the menu", "the lease", "the survey", "the newsletter", "the audit", "the agenda"]


def facts(rng: random.Random) -> list[tuple[str, str, str]]:
    """Statements, each with its question and answer."""
    made = []
    for statement, question, key in FORMS:
        for who in rng.sample(PEOPLE, 4):
            values = {"who": who, "number": str(rng.randrange(1000, 10_000)), "place": rng.choice(PLACES)}
            made.append((statement.format(**values), question.format(**values), values[key]))
    return rng.sample(made, len(made))


def minutes(rng: random.Random) -> str:
    return " ".join(f"{rng.choice(PEOPLE)} {rng.choice(DEEDS)} {rng.choice(TOPICS)}." for _ in range(55))


@dataclass(eq=False)
class Stage(Hook):
    """Answers in the model's place until `live` is set, and watches what the model is shown."""

    verbose: bool
    live: bool = False
    size: int = 0
    cuts: int = 0
    prompts: list[str] = field(default_factory=list)
    density: float = 0.0

    def query(self, request, proceed):
        prompt = "\n".join(message["content"] for message in request.messages)
        self.cuts += len(prompt) < self.size
        self.size = len(prompt)
        if not self.live:
            return "return 'Noted.'"
        reply = proceed(request)
        self.prompts.append(prompt)
        self.density = reply.usage.prompt_tokens / len(prompt)
        if self.verbose:
            print(f"{request.messages[-1]['content']}\n>>> {reply.text}", flush=True)
        return reply


def prepare(model: Model, stage: Stage, seed: int, store: Path):
    """The conversation, its facts, and how many characters of messages have followed them."""
    rng, since = random.Random(seed), 0
    stated = facts(rng)
    session = Agent(model, stage, Limits(turns=3)).session(store=store)
    for statement, _, _ in stated:
        session.send(statement)
    while stage.cuts < 7:
        session.send(text := minutes(rng))
        since += len(text)
    stage.live = True
    return session, stated, since


def ask(session, stage: Stage, fact: tuple[str, str, str], since: int, hint: str) -> str:
    statement, question, answer = fact
    stage.prompts.clear()
    try:
        said = session.fork().send(question + hint)
    except CallFailed as error:
        said = error
    windows = since * stage.density / WINDOW
    if windows < 3 or statement in stage.prompts[0]:
        raise SystemExit(f"The fact was only {windows:.1f} windows back, or still in view.")
    if isinstance(said, str | int) and answer in str(said) and len(str(said)) < 100:
        verdict = "answered"
    elif isinstance(said, list) and any(statement in getattr(hit, "repl_output", "") for hit in said[:5]):
        verdict = "returned search results that hold the fact"
    else:
        verdict = "missed"
    print(f"{windows:.1f} windows back: {question} {said!r:.60}: {verdict}", flush=True)
    return verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="local")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="show every turn")
    args = parser.parse_args()
    model, stage = Model(args.model, context_window=WINDOW), Stage(args.verbose)
    with tempfile.TemporaryDirectory() as folder:
        session, stated, since = prepare(model, stage, args.seed, Path(folder, "store.db"))
        for name, hint in ("told to search", HINT), ("with no hint", ""):
            verdicts = Counter(ask(session, stage, fact, since, hint) for fact in stated)
            print(f"Of {len(stated)} questions, {name}: {dict(verdicts)}")


if __name__ == "__main__":
    main()
