"""Generated durable programs, and the model that writes their code. See tests/replay/test_against_uninterrupted.py."""

import dataclasses
import functools
import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from invocant import Agent, Budget, CallName, MessageId, Model, Run, Sandbox, errors, invoke, invoke_many
from invocant.journal.store.writer import Writer

# What the model replies for each task, turn by turn. Every effect has a name that no other has.
SCRIPTS = {
    "item": ["key = read(thing)\neffect(f'charge {key}')", "effect(f'mail {key}')\nreturn key"],
    "echo": ["receipt = effect(f'echo {key}')", "return receipt"],
    "collect": ["keep(f'{key} a')", "keep(effect(f'collect {key}'))\nreturn key"],
    "change": ["for step in 'abc':\n    change(f'{key} {step}')", "change(f'{key} d')\nreturn key"],
    "race": [
        """
from concurrent.futures import ThreadPoolExecutor, as_completed
with ThreadPoolExecutor(3) as pool:
    users = [f.result() for f in as_completed([pool.submit(slowly, f'{key} {name}') for name in 'abc'])]
print(users)
""",
        "return effect('delete ' + users[PLACE_OF_A])",
    ],
    "fan": [
        "parts = invoke_many([{'key': f'{key}.{n}'} for n in range(3)], 'echo', effect=effect)",
        "return [*parts, invoke('echo', key=f'{key}.last', effect=effect)]",
    ],
    "database": [
        """
import sqlite3
db = sqlite3.connect(f'file:{out}/{key}.db?mode=rwc', uri=True)
db.execute('create table if not exists t(x)')
db.execute('insert into t values (1)')
db.commit()
db.close()
effect(f'after the insert {key}')
""",
        "return key",
    ],
    "unclosed": [
        "writer = csv.writer(open(f'{out}/{key}.csv', 'a'))\nwriter.writerows([n] for n in range(50))",
        "return effect(f'after the rows {key}')",
    ],
    "message": ["said = [*globals().get('said', []), effect(f'say {key}')]", "return said"],
}
SCRIPTS["race and a generator"] = ["lazy = (n for n in [1])" + SCRIPTS["race"][0], SCRIPTS["race"][1]]


@dataclasses.dataclass
class Order:
    id: int
    label: str
    status: str = "open"

    def read(self):
        self.status = "read"
        return self.label


class Ticket:
    def __init__(self, label):
        self._label = label

    def read(self):
        return self._label


def read(thing):
    return thing() if callable(thing) else next(thing) if hasattr(thing, "__next__") else thing.read()


THINGS = {
    "id": Order,
    "fields": lambda _, label: Ticket(label),
    "partial": lambda _, label: functools.partial(str, label),
    "closure": lambda _, label: lambda: label,
    "named": lambda _, label: iter([label] * 9),
}


NOTED, TOTAL = [], 0


def note_in_globals(label):
    global TOTAL
    TOTAL += 1
    _note(label)


def _note(label):
    NOTED.append(label)


class Large:
    """Each keeps its size, and changes only near its end, and only from the third change of a call on."""

    def __init__(self, kind):
        self.kind = kind
        self.rows = {"list": list, "dict": dict.fromkeys, "objects": lambda ns: list(map(Ticket, ns))}[kind](
            range(1_100)
        )

    def change(self, label):
        if label[-1] in "cd":
            at = 1_050 + 2 * int(label[-3]) + (label[-1] == "d")
            if self.kind == "objects":
                self.rows[at]._label = label
            else:
                self.rows[at] = label

    def late_rows(self):
        return [self.rows[at].read() if self.kind == "objects" else self.rows[at] for at in range(1_050, 1_060)]


def generate(rng):
    """A list of steps, each a name of a method of `Program` and its arguments."""
    steps = [
        ["loop", rng.choice(list(THINGS)), rng.randint(2, 4), rng.random() < 0.6],
        ["retry", rng.choice(["echo", "fan"])],
        ["single", rng.choice(["race", "race and a generator"])],
        ["single", "fan"],
        ["single", rng.choice(["database", "unclosed"])],
        ["collect", rng.randint(1, 3)],
        ["in_globals", rng.randint(1, 3), rng.random() < 0.5],
        ["in_large", rng.choice(["list", "dict", "objects"]), rng.randint(1, 2)],
        ["batch", rng.randint(2, 5)],
        ["pool", rng.randint(2, 4)],
        ["session", rng.randint(2, 3)],
    ]
    return rng.sample(steps, rng.randint(1, 3))


class Program:
    """Runs in a process of its own, which kills itself at the event numbered `kill_at`."""

    def __init__(self, folder, url, store, kill_at):
        self.folder, self.store, self.id = Path(folder), store, Path(folder).name
        self.model = Model("openai-chat/played", base_url=url, api_key="none")
        self._events = iter(range(sys.maxsize))
        self._kill_at = kill_at
        self._was_told = False  # of a restart, so that a change may be missing
        self._lock = threading.Lock()

    def event(self):
        with self._lock:
            if (number := next(self._events)) == self._kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
        return number

    def note(self, name, value):
        with open(self.folder / name, "a") as file:
            file.write(json.dumps(value) + "\n")

    def run(self, steps, cap):
        flush = Writer._flush

        def flush_between_events(*args, **kwargs):
            self.event()
            flush(*args, **kwargs)
            self.event()

        Writer._flush = flush_between_events
        global PROGRAM
        PROGRAM = self
        try:
            with Run(self.id, store=self.store), self.model, Sandbox(write=self.folder / "out"), Budget(calls=cap):
                for number, (name, *arguments) in enumerate(steps):
                    getattr(self, name)(f"s{number}", *arguments)
            ending = "finished"
        except (errors.BudgetExceeded, errors.OtherInputs) as error:
            ending = f"{type(error).__name__}: {error}"
        self.note("endings", [ending, self.event()])

    def call(self, key, /, *options, **inputs):
        self.note("results", [key, invoke(*options, effect=effect, **inputs)])

    def loop(self, key, kind, count, skips_what_is_done):
        done = dict(lines(self.folder / "results")) if skips_what_is_done else {}
        for number in range(count):
            if (label := f"{key}-{number}") not in done:
                names = [CallName(label)] * (kind == "named")
                self.call(label, *names, "item", thing=THINGS[kind](number, label), read=read)

    def retry(self, key, task):
        for _ in range(3):
            try:
                return self.call(key, task, key=f"{key} flaky")
            except errors.ModelError:
                pass
        raise AssertionError("the model fails only once")

    def single(self, key, task):
        self.call(key, task, key=key, slowly=slowly, out=str(self.folder / "out"))

    def collect(self, key, count):
        found = []
        keys = [f"{key}-{number}" for number in range(count)]
        results = [invoke("collect", key=key, effect=effect, keep=found.append) for key in keys]
        self.note("results", [key, found if results == keys else "told"])

    def in_globals(self, key, count, clears):
        for number in range(count):
            if clears:
                NOTED.clear()
            self.change(f"{key}-{number}", note_in_globals, lambda: [NOTED, TOTAL])

    def in_large(self, key, kind, count):
        large = Large(kind)
        for number in range(count):
            self.change(f"{key}-{number}", large.change, large.late_rows)

    def change(self, key, tool, state):
        self._was_told |= invoke("change", key=key, change=tool) != key
        self.note("results", [key, "told" if self._was_told else json.dumps(state())])

    def batch(self, key, count):
        jobs = [{"key": f"{key}-{number}"} for number in range(count)]
        for job, result in zip(jobs, invoke_many(jobs, "echo", effect=effect, concurrency=3), strict=True):
            self.note("results", [job["key"], result])

    def pool(self, key, count):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda n: self.call(f"{key}-{n}", "echo", key=f"{key}-{n}"), range(count)))

    def session(self, key, count):
        session = Agent(effect=effect).session(f"{self.id}-{key}", store=self.store)
        for label in (f"{key}-{number}" for number in range(count)):
            self.note("results", [label, session.send("message", MessageId(label), key=label)])


def effect(name):
    PROGRAM.event()
    PROGRAM.note("effects", name)
    PROGRAM.event()
    return name


def slowly(name):
    threading.Event().wait({"a": 0.06, "b": 0.03, "c": 0}[name[-1]])
    return effect(name)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main(steps, cap, *arguments):
    Program(*arguments).run(steps, cap)
