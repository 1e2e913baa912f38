"""What durability costs, with a scripted model: storing a turn, and a session's next message from a new process.

python -m benchmarks.storage.durable [--messages 10000]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from invocant import Agent, Budget, Model, Run, invoke, repeatable
from invocant.testing import Reply

TURNS = 1_000
NEXT_MESSAGE = """
import sys
from invocant import Agent
from invocant.testing import Scripted
print(Agent(Scripted([sys.argv[2]])).session("long", store=sys.argv[1]).send("One more"))
"""


class Policy:
    def __init__(self, reply):
        self.complete = lambda request: Reply(reply(request.call.turns))


def per_turn(tool, *options):
    """CPU and wall milliseconds a turn, each turn printing 200 characters and, given a tool, calling it."""
    cell = ("tool()\n" if tool else "") + "print({}, 'x' * 200)"
    model = Model(Policy(lambda turn: cell.format(turn) if turn < TURNS else "return 1"))
    cpu, wall = time.process_time(), time.perf_counter()
    invoke(model, Budget(calls=10**6), *options, tool=tool)
    return (time.process_time() - cpu) * 1e3 / TURNS, (time.perf_counter() - wall) * 1e3 / TURNS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000)
    messages = parser.parse_args().messages
    with tempfile.TemporaryDirectory(dir=".") as folder:  # not /tmp, which may be in memory
        store = Path(folder, "store.db")
        tools = {"no tool": None, "a repeatable tool": repeatable(lambda: 1), "a tool, synced": lambda: 1}
        for name, tool in tools.items():
            pairs = [(per_turn(tool, Run(f"{name} {i}", store=store)), per_turn(tool)) for i in range(5)]
            cpu, wall = (statistics.median(stored[i] - plain[i] for stored, plain in pairs) for i in (0, 1))
            print(f"storing a turn with {name} adds {cpu:.2f} ms of CPU and {wall:.2f} ms of wall time", flush=True)

        agent = Agent(Model(Policy(lambda _: "n = globals().get('n', 0) + 1\nreturn n")))
        session, times = agent.session("long", store=store), []
        for number in range(messages):
            began = time.perf_counter()
            assert session.send(f"Message {number}: " + "some words " * 18) == number + 1
            times.append((time.perf_counter() - began) * 1e3)
        tenth = messages // 10
        second, last = statistics.median(times[tenth : 2 * tenth]), statistics.median(times[-tenth:])
        print(f"a message takes {second:.1f} ms in the second tenth of {messages:,} and {last:.1f} ms in the last")
        for name, code in ("answers", "return n"), ("searches all", "return __history__.search('Message 7')[0].index"):
            began = time.perf_counter()
            answer = subprocess.check_output([sys.executable, "-c", NEXT_MESSAGE, store, code], text=True)
            print(f"a new process {name} in {time.perf_counter() - began:.2f} s, start to exit: {answer.strip()}")


if __name__ == "__main__":
    main()
