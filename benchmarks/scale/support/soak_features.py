"""More cases for `soak.py`: files, streams, calls that wait for a person, and kept bodies."""

import asyncio
import random
import tempfile
import uuid
from pathlib import Path

from benchmarks.scale.support.soak_cases import SLOW, SPIN, raises, same
from invocant import Agent, Approve, AskLater, File, Run, ask_user, astream, errors, events, function, invoke, stream
from invocant.hooks.pending import answer, pending

REVERSE = "Path('back.bin').write_bytes(given.data[::-1])\nreturn 'back.bin'"
PAY = "pay(ask_user('How much?', int))\nreturn 'paid'"
HALVE = "def half(x):\n    assert x >= 0\n    return x // 2"


def file_in_and_out(stage, n):
    data = random.Random(n).randbytes(n * 3)  # up to 3 MB
    same(invoke(stage.model(REVERSE), File, given=File("given.bin", data)).data, data[::-1])


def file_on_record(stage, n):
    id, given = uuid.uuid4().hex, File("given.bin", str(n).encode() * 2_000)
    for reply in REVERSE, "return 'nothing.bin'":
        same(invoke(stage.model(reply), File, Run(id, store=stage.store), given=given).data, given.data[::-1])


def path_with_a_preview(stage, n):
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as table:
        print("n", n, 1, sep="\n", file=table, flush=True)
        same(invoke(stage.model("return int(pd.read_csv(path).n.sum())"), path=Path(table.name)), n + 1)


def stream_of_a_call(stage, n):
    seen = list(stream(stage.model("print(double(x))", "return double(x)"), x=n, double=lambda x: x * 2))
    same([sum(isinstance(event, events.ToolStarted) for event in seen), seen[-1].value], [2, n * 2])


def stream_of_prose(stage, n):
    text = f"The number that you ask for is {n}, and no other."
    seen = list(Agent(stage.model(text)).session(store=stage.store).stream("Which?"))
    same("".join(event.text for event in seen if isinstance(event, events.Text)), text)


def stream_left_while_code_runs(stage, n):
    for event in stream(stage.model(SPIN), started=lambda: n):
        if isinstance(event, events.ToolStarted):
            return
    raise AssertionError("the stream ended by itself")


def stream_cancelled_while_the_model_thinks(stage, n):
    async def read(model):
        async for _ in astream(model, x=n):
            pass

    with raises(TimeoutError):
        asyncio.run(asyncio.wait_for(read(stage.model(SLOW)), n % 100 / 1000))


def suspended_twice(stage, n):
    id, paid = uuid.uuid4().hex, []

    def pay(amount):
        paid.append(amount)

    def go():
        options = Run(id, store=stage.store), AskLater(), Approve("pay")
        return invoke(stage.model(PAY), *options, pay=pay, ask_user=ask_user)

    for reply in n, True:
        with raises(errors.Suspended):
            go()
        (question,) = pending(stage.store, id)
        answer(stage.store, question.id, reply)
    same([go(), paid], ["paid", [n]])


def suspended_message_is_displaced(stage, n):
    model = stage.model(f"<run>\n{PAY}\n</run>", "Very well.")
    chat = Agent(model, AskLater(), pay=abs, ask_user=ask_user).session(store=stage.store)
    with raises(errors.Suspended):
        chat.send(f"Pay {n}.")
    same([chat.send("Never mind."), pending(stage.store, chat.id)], ["Very well.", []])


def kept_body(stage, n):
    @function(stage.model(HALVE, "return -1"))
    def half(x: int) -> int:
        """Half of it, rounded down."""

    same(half.learn([((x,), x // 2) for x in range(8)]).kept, True)
    rows = range(n, n + 2_000)
    same([half(n), half.map([-2, *rows])], [n // 2, [-1, *(x // 2 for x in rows)]])  # the model answers for -2
    same(half.counts.model, 1)


CASES = [
    *(file_in_and_out, file_on_record, path_with_a_preview),
    *(stream_of_a_call, stream_of_prose, stream_left_while_code_runs, stream_cancelled_while_the_model_thinks),
    *(suspended_twice, suspended_message_is_displaced, kept_body),
]
