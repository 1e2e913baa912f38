"""What reading a call as events costs, beside making the same call with `invoke` or `send`. The model is scripted.

python -m benchmarks.scale.streaming [--scale 1] [--rounds 5]

Each figure is the median of the rounds, in which the three ways take turns. `--scale` multiplies the size of each job.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from typing import NamedTuple

from invocant import Agent, Budget, Model, events
from invocant.testing import Reply


class Job(NamedTuple):
    name: str
    reply: object  # a function from the request to the pieces of the reply
    expected: object
    calls: int = 1
    is_chat: bool = False


class Writer:
    def __init__(self, reply):
        self.reply = reply

    def complete(self, request):
        pieces = []
        for piece in self.reply(request):
            pieces.append(piece)
            if request.on_text:
                request.on_text(piece)
        return Reply("".join(pieces))


def jobs(scale):
    calls, turns, wide, tools, words = (max(2, round(size * scale)) for size in (100, 200, 1_000, 10_000, 20_000))

    def step(request):
        return [f"print({request.call.turns})" if request.call.turns < turns - 1 else "return 1"]

    def fan_out(request):
        return ["return 1" if request.call.depth else f"return sum(invoke_many([{{'task': 'One'}}] * {wide}))"]

    return [
        Job(f"{calls:,} calls of one turn", lambda request: ["return 2 - 1"], 1, calls),
        Job(f"{calls // 2:,} short chat answers", lambda request: ["It", " is", " so."], "It is so.", calls // 2, True),
        Job(f"{turns:,} turns", step, 1),
        Job(f"{wide:,} sub-calls", fan_out, wide),
        Job(f"{tools:,} tool calls", lambda request: [f"return sum(one() for _ in range({tools}))"], tools),
        Job(f"an answer of {words:,} pieces", lambda _: ["It", *[" is"] * words], "It" + " is" * words, is_chat=True),
    ]


def one() -> int:
    return 1


def plain(target):
    return target.send("Go") if hasattr(target, "send") else target("Go")


def streamed(target):
    for event in target.stream("Go"):
        last = event
    return last.value


async def astreamed(target):
    async for event in target.astream("Go"):
        last = event
    return last.value


def seconds(job, way, store):
    agent = Agent(Model(Writer(job.reply)), Budget(calls=10**6), one=one)
    targets = [agent.session(store=store) if job.is_chat else agent for _ in range(job.calls)]
    start = time.perf_counter()
    results = list(map(way, targets))
    elapsed = time.perf_counter() - start
    if results != [job.expected] * job.calls:
        raise SystemExit(f"{job.name}: a wrong result")
    return elapsed


def first_words(store):
    """Seconds from the model's second word, which shows that the reply is prose, to the reader's first `Text`."""
    written = []

    def reply(request):
        yield "It"
        written.append(time.perf_counter())
        yield " is"
        time.sleep(0.02)
        yield " so."

    session = Agent(Model(Writer(reply))).session(store=store)
    arrivals = [time.perf_counter() for event in session.stream("Go") if isinstance(event, events.Text)]
    return arrivals[0] - written[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        store = f"{folder}/store.db"
        ways = [plain, streamed, lambda target: runner.run(astreamed(target))]
        print("| Job | `invoke`, ms | `stream`, ms | `astream`, ms |\n|---|---|---|---|")
        for job in jobs(arguments.scale):
            rounds = [[seconds(job, way, store) for way in ways] for _ in range(arguments.rounds + 1)]
            medians = map(statistics.median, zip(*rounds[1:], strict=True))  # the first warms up
            print(f"| {job.name} | {' | '.join(f'{median * 1e3:,.1f}' for median in medians)} |", flush=True)
        delays = [first_words(store) * 1e3 for _ in range(arguments.rounds * 10)]
        print(f"First words: median {statistics.median(delays):.2f} ms, worst {max(delays):.2f} ms of {len(delays)}")


if __name__ == "__main__":
    main()
