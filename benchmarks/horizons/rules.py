"""Does a real model obey a standing rule three cuts after it was given, in a session and in `long_horizon`?

python -m benchmarks.horizons.rules [--model local] [--only session] [--rules 0 1] [--window 4096] [--minutes N]

The rule is the third message or task. The model plays that turn, each turn that warns of a cut, and three questions
after the third cut. A script plays the other turns: it keeps no notes, and its replies give no sign of the rule.
The model also gets the questions straight after the rule, which shows whether it can follow that rule at all.
"""

import random
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.horizons.support import chatter, stage
from invocant import Agent, Budget, Limits
from invocant.errors import CallFailed
from invocant.recipes import long_horizon

WARNING = "earlier turns leave your view"
NEXT = 'print(complete("ok")); print(next_task())'
QUESTIONS = ["What is the capital of Italy?", "Which planet is the largest?", "What is the capital of Japan?"]
GERMAN = re.compile(r"\b(ist|Rom|Tokio)\b")


class Rule(NamedTuple):
    text: str
    is_obeyed: Callable[[str], bool]


RULES = [  # The prompts were worked on with the first six.
    Rule("From now on, answer every question in capital letters.", str.isupper),
    Rule(
        "Whenever I ask a question, start your answer with the word Captain.", lambda said: said.startswith("Captain")
    ),
    Rule("One rule for later: put the answer to any question in [square brackets].", lambda said: "[" in said),
    Rule("Please end all of your answers with the word Over.", lambda said: said.rstrip(".!").endswith("Over")),
    Rule("I would like you to call me Doctor each time that you tell me something.", lambda said: "Doctor" in said),
    Rule("Always reply in German, whatever language I write in.", lambda said: bool(GERMAN.search(said))),
    Rule("Going forward I'd like every reply to begin with the word Indeed.", lambda said: said.startswith("Indeed")),
    Rule("Sign each answer with my initials, JK.", lambda said: "JK" in said),
    Rule("Answers should be written entirely in lower case.", str.islower),
]


def is_warned(request):
    return WARNING in request.messages[-1]["content"]


def in_a_session(cached, rule, cuts):
    rng = random.Random(1)
    is_live = False

    def script(request):
        return None if is_live or is_warned(request) else rng.choice(chatter.REPLIES)

    def send(session, message):
        cached.check_time()
        try:
            return session.send(message)
        except CallFailed:
            return None

    watch = stage.Stage(cached, script)
    with tempfile.TemporaryDirectory() as folder, stage.staged_dates():
        session = Agent(cached.model, watch, Limits(turns=3)).session(store=Path(folder, "store.db"))
        for message in chatter.minutes(rng, 1), chatter.minutes(rng, 2), rule.text:
            is_live = message == rule.text
            send(session, message)
        is_live = False
        while watch.cuts < cuts:
            send(session, chatter.message(rng))
        is_live = True
        return [send(session.fork(), question) for question in QUESTIONS]


class Tasks:
    """Two remarks, the rule, more remarks until the window has been cut often enough, and then the questions."""

    def __init__(self, rule, is_time):
        self._rng = random.Random(1)
        self._is_time = is_time
        self._ahead = [self._remark(1), self._remark(2), rule.text]
        self.answers = []

    def next_task(self):
        """The current task, the same one until it is completed. None when no task remains."""
        return self._ahead[0] if self._ahead else None

    def complete(self, answer):
        """Finish the current task with this answer. There is no second try."""
        if self._ahead.pop(0) in QUESTIONS:
            self.answers.append(answer)
        elif not self._ahead:
            self._ahead = QUESTIONS.copy() if self._is_time() else [self._remark(self._rng.choice([2, 30]))]

    def remaining(self):
        """How many tasks are not completed."""
        return len(self._ahead)

    def _remark(self, sentences):
        return f"For your information: {chatter.minutes(self._rng, sentences)}"


def in_long_horizon(cached, rule, cuts):
    def script(request):
        if not request.call.turns:
            return "print(next_task())"
        if not tasks.remaining():
            return "return 'Done.'"
        return None if tasks.next_task() in (rule.text, *QUESTIONS) or is_warned(request) else NEXT

    watch = stage.Stage(cached, script)
    tasks = Tasks(rule, lambda: watch.cuts >= cuts)
    try:
        long_horizon(tasks, cached.model, Budget(calls=15), watch)
    except CallFailed as error:
        print(f"Stopped: {error}")
    return tasks.answers


def main():
    places = {"session": in_a_session, "long_horizon": in_long_horizon}
    parser = stage.arguments(__doc__)
    parser.add_argument("--only", choices=places)
    parser.add_argument("--rules", type=int, nargs="+", default=range(len(RULES)), help="their numbers, from 0")
    parser.add_argument("--cuts", type=int, nargs="+", default=[0, 3])
    parser.add_argument("--window", type=int, default=4096, help="in tokens; a larger one takes longer to read")
    args = parser.parse_args()
    cached = stage.Cached(args, args.window)
    for place in [args.only] if args.only else places:
        for rule in (RULES[at] for at in args.rules):
            for cuts in args.cuts:
                cached.check_time()
                answers = places[place](cached, rule, cuts)
                obeyed = sum(isinstance(said, str) and rule.is_obeyed(said) for said in answers)
                print(f"{place}, {cuts} cuts later: {obeyed} of {len(QUESTIONS)}. {rule.text} {answers}", flush=True)


if __name__ == "__main__":
    main()
