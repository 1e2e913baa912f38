"""The programs that left the stores in this folder, which were written by release 0.1.0 on Python 3.11.

    PYTHONPATH=RELEASE/src:RELEASE/tests python version_1.py

writes them again from a checkout of that release. Checkpoints name its files, so put it in a neutral place, such as
/tmp/invocant-version-1/release. Most programs are killed halfway. test_version_1.py runs the same programs on copies
of what they left, so a change to a task, an input or a class here needs new stores.
"""

import dataclasses
import enum
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pydantic

from invocant import Agent, Approve, Run, Sandbox, invoke, invoke_many
from invocant.hooks.pending import AskStore
from invocant.recipes import Queue, long_horizon
from invocant.research import research
from invocant.serve.app import App
from invocant.serve.keys import Key
from invocant.testing import Scripted

NEUTRAL = Path("/tmp/invocant-version-1")  # A stored run knows a Path input by its absolute name.
STORE = "store.db"  # Like the other files, in the working directory.
FILES = [STORE, "served.db", "queue.db", "out/research.db"]
ANN = "ann-key-for-tests-only"
BOB = "bob-key-for-tests-only"
DIE_HERE = "# The writer is killed when it asks for this reply.\n"

writing = False
effects = []


def die():
    time.sleep(1)  # Lets the other calls of a fan-out get as far as they can.
    os.kill(os.getpid(), signal.SIGKILL)


def model(replies_of):
    """`replies_of(inputs)` gives a call's replies, one for each turn."""

    def reply(request):
        text = replies_of(request.call.inputs)[request.call.turns]
        if writing and text.startswith(DIE_HERE):
            die()
        return text

    return Scripted(reply)


def script(*replies):
    return model(lambda inputs: replies)


def parrot():
    """Replies with the code in the user's message, whose turns are parted by a line of dashes."""
    return model(lambda inputs: inputs["message"].split("\n---\n"))


def charge(what: str) -> str:
    if writing and what == "N2":
        threading.Event().wait()  # Still in flight at the kill.
    effects.append(what)
    return f"paid {what}"


def fan_out():
    def replies(inputs):
        if inputs["task"] == "Bill all regions":
            many = "[dict(task='Bill a region', region=region, charge=charge) for region in 'NS']"
            return [f"receipts = invoke_many({many})", "return receipts"]
        if inputs["task"] == "Bill a region":
            return [
                "return invoke_many([dict(task=f'Bill {region}{n}', order=region + n, charge=charge) for n in '12'])"
            ]
        attempt = "try:\n    receipt = charge(order)\nexcept OutcomeUnknown:\n    receipt = 'unknown'"
        return [attempt, (DIE_HERE if inputs["task"] == "Bill S2" else "") + "return receipt"]

    return invoke(Run("fan-out", store=STORE), model(replies), task="Bill all regions", charge=charge)


@dataclasses.dataclass
class Order:
    number: int

    def refund(self) -> str:
        effects.append(self.number)
        return f"refunded {self.number}"


def loop():
    def replies(inputs):
        return ["receipt = order.refund()", (DIE_HERE if inputs["order"].number == 3 else "") + "return receipt"]

    with Run("loop", store=STORE):
        return [invoke(model(replies), str, task="Refund it", order=Order(number)) for number in (1, 2, 3, 4)]


def unrepeatable():
    """Options and inputs with which `ONCE` writes outside the sandbox. Only a checkpoint can restore such a cell."""
    Path("granted").mkdir(exist_ok=True)
    return Sandbox(write=["granted"]), {"where": lambda: os.path.abspath("granted/log.txt")}


ONCE = "with open(where(), 'a') as log:\n    log.write('once')\n"


def checkpointed():
    sandbox, inputs = unrepeatable()
    replies = script(
        ONCE + "first = charge('before')\ndef twice(x):\n    return 2 * x",
        "second = charge('after')",
        DIE_HERE + "return first, second, twice(21)",
    )
    return invoke(Run("checkpointed", store=STORE), replies, sandbox, task="Charge twice", charge=charge, **inputs)


def with_input(id, value, expression):
    """The input is used once before the kill and once after it."""
    replies = script(
        f"before = {expression}\nreceipt = charge({id!r})", f"{DIE_HERE}return before, {expression}, receipt"
    )
    return invoke(Run(id, store=STORE), replies, task="Read the data", data=value, charge=charge)


def pandas_input():
    frame = pd.DataFrame({"item": pd.Series(["tea", "jam"], dtype=object), "cents": [300, 450]})
    frame.columns = frame.columns.astype(object)  # The same under pandas 2 and 3.
    return with_input("pandas", frame, "int(data['cents'].sum())")


def path_input():
    path = NEUTRAL / "prices.csv"
    if not path.exists():
        NEUTRAL.mkdir(exist_ok=True)
        draft = NEUTRAL / f"prices-{os.getpid()}"
        draft.write_text("tea,300\n")
        os.utime(draft, (1e9, 1e9))
        draft.replace(path)
    return with_input("path", path, "data.read_text()")


def arrow_input():
    return with_input("arrow", pa.table({"cents": [300, 450]}), "data.to_pydict()['cents']")


def defaultdict_input():
    return with_input("defaultdict", defaultdict(lambda: 5, tea=300), "data['tea']")


def batch():
    jobs = [{"task": "Charge it", "item": item, "charge": charge} for item in ("tea", "jam", "tea")]
    return invoke_many(jobs, str, Run("batch", store=STORE), script("return charge(item)"))


def approval():
    ask = AskStore("approval", STORE, notify=lambda question: writing and die())
    replies = script("return charge('approved')", "return 'refused'")
    return invoke(Run("approval", store=STORE), Approve("charge", ask=ask), replies, task="Charge it", charge=charge)


def queued():
    queue = Queue(["one", {"two": (2,)}, "three"], lambda index, answer: charge(answer), path="queue.db")
    replies = script(
        "first = next_task()\ncomplete('a')\nsecond = next_task()",
        DIE_HERE + "complete('b')\nthird = next_task()\ncomplete('c')\nreturn repr([first, second, third])",
    )
    return long_horizon(queue, replies, Run("queued", store=STORE)), queue.results


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclasses.dataclass(frozen=True)
class Item:
    name: str
    size: Size


class Point(NamedTuple):
    x: int
    y: int


class Customer(pydantic.BaseModel):
    name: str


class SoldOut(LookupError):
    pass


class Shop:
    def __init__(self):
        self.hours = {"open": [9, 17]}

    def price(self, item: Item) -> int:
        return {Size.SMALL: 300, Size.LARGE: 450}[item.size]

    def take(self, name: str) -> None:
        raise SoldOut(f"no {name}")


VARIABLES = """
import dataclasses, functools
the_shop, tool, method = shop, charge, shop.price
receipt = charge('session')
kept = {'item': item, 'size': item.size, 'point': point, 'customer': customer}
made = Item('jam', Size.LARGE)
whole, part, hits, entry = __history__, __history__[:2], __history__.search('locker'), __history__[1]

def double(x):
    return 2 * x

def counter():
    count = 0
    def step():
        nonlocal count
        count += 1
        return count
    return step

tick = counter()
tick()

@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

@dataclasses.dataclass(repr=False)
class Basket:
    items: list
    def size(self):
        return double(len(self.items))

basket = Basket(['tea'])
try:
    shop.take('rice')
except SoldOut as error:
    sold_out = error
try:
    invoke(task='Fail', message="raise GiveUp('too hard')")
except CallFailed as error:
    failed = error
excuse = GiveUp('later')
cap, limits, shared = Budget(calls=1), Limits(turns=3), scope(unit='cents')
hours = shop.hours
first_row = rows[0]
frame = pd.DataFrame({'cents': [300, 450]})
os.mkdir('notes')
Path('notes/todo.txt').write_text('call Ada')
return 'kept'
"""


def session(id):
    sandbox, inputs = unrepeatable()
    return Agent(parrot(), sandbox, "Mind the shop.", shop=Shop(), charge=charge, **inputs).session(id, store=STORE)


def variables():
    chat = session("variables")
    chat.send("print('The locker code is 4411.')\n---\nreturn 'noted'")
    records = {"item": Item("tea", Size.SMALL), "point": Point(1, 2), "customer": Customer(name="Ada")}
    chat.send(ONCE + VARIABLES, rows=[[number, "x" * 200] for number in range(100)], **records)


CUT_SHORT = f"receipt = charge('cut')\nhours = shop.hours\n---\n{DIE_HERE}return total, receipt"


def cut_short():
    chat = session("cut-short")
    chat.send("total = 7\nreturn 'set'")
    chat.send(CUT_SHORT)


def app(calls):
    keys = [Key("ann", ANN, calls=calls), Key("bob", BOB)]
    return App(Agent(parrot(), charge=charge), store="served.db", keys=keys, grace=0)


def charge_once(client):
    return client.responses.create(input="return charge('once')", extra_headers={"Idempotency-Key": "order-1"})


def served():
    from support.serving import in_thread

    with in_thread(app(calls=100)) as server:
        ann = server.client(ANN)
        conversation = ann.conversations.create()
        ann.responses.create(input="basket = ['tea']\nreturn 'added'", conversation=conversation.id)
        first = ann.responses.create(input="count = 1\nreturn count")
        second = ann.responses.create(input="count += 1\nreturn count", previous_response_id=first.id)
        once = charge_once(ann)
        cut = f"receipt = charge('orphan')\n---\n{DIE_HERE}return receipt"
        orphan = server.client(BOB).responses.create(input=cut, background=True)
        ids = {"conversation": conversation, "first": first, "second": second, "once": once, "orphan": orphan}
        Path("served.toml").write_text("".join(f'{name} = "{made.id}"\n' for name, made in ids.items()))
        threading.Event().wait()


TASK = {
    "task.toml": """goal = "Raise the number."
objective = "maximize"
evaluator.command = '''read value < "$PROGRAM/value.txt"; echo "{\\"score\\": $value}"'''
""",
    "program/value.txt": "10\n",
    "evaluator/notes.txt": "The score is the number.\n",
}


def improve(values):
    """Two epochs of two trials, which write these values. The writer is killed when they run out."""
    for name, text in TASK.items():
        Path("task", name).parent.mkdir(parents=True, exist_ok=True)
        Path("task", name).write_text(text)
    advisor = Scripted(lambda request: "return [{'worker': 0, 'direction': 'up', 'proposal': 'Raise it.'}]")
    edits = [f"write('value.txt', '{value}\\n')\nreturn 'wrote {value}'" for value in values]
    worker = Scripted([*edits, lambda request: die()] if writing else edits)
    return research("task", advisor=advisor, worker=worker, workers=1, trials=2, epochs=2, out="out")


def researched():
    improve([12, 11, 15])


def command_line():
    from support.model_server import ModelServer

    with ModelServer("total = sum(numbers) + len(log)") as server:
        command = [sys.executable, "-m", "invocant", "run", "Add them", "numbers=[1, 2]", "city=Oslo", "log=@-"]
        flags = ["--id", "command", "--store", STORE, "--model", "openai/scripted", "--base-url", server.url]
        environment = os.environ | {"OPENAI_API_KEY": "none"}
        done = subprocess.run([*command, *flags, "--calls", "1", "--quiet"], input=b"four", env=environment)
    assert done.returncode == 3


KILLED = [fan_out, loop, checkpointed, pandas_input, path_input, arrow_input, defaultdict_input]
KILLED += [approval, queued, cut_short, served, researched]
FINISHED = [batch, variables, command_line]


def write_one(name):
    global writing
    writing = True
    globals()[name]()


def write_all():
    here = Path(__file__).resolve().parent
    work = NEUTRAL / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(here), os.environ["PYTHONPATH"]])}
    for program in KILLED + FINISHED:
        code = f"import version_1; version_1.write_one({program.__name__!r})"
        done = subprocess.run([sys.executable, "-c", code], cwd=work, env=environment, timeout=20)
        assert done.returncode == (-signal.SIGKILL if program in KILLED else 0), program.__name__
    (here / "out").mkdir(exist_ok=True)
    for name in FILES:
        (here / name).unlink(missing_ok=True)
        with closing(sqlite3.connect(work / name)) as database:
            database.execute("VACUUM INTO ?", [str(here / name)])
    shutil.copy(work / "served.toml", here)
    shutil.rmtree(work)


if __name__ == "__main__":
    write_all()
