"""One workload on one framework, in that framework's own interpreter. `peers.py` starts this.

python worker.py FRAMEWORK WORKLOAD PORT, which leaves its figures in report.json
"""

import json
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # it runs in a folder of its own
from benchmarks.comparison import drivers
from benchmarks.shared import family
from benchmarks.shared.scripted_server import post

DONE = "'done'"
COMPUTED = "'DONE'.lower()"


class Bench:
    def __init__(self, framework, port):
        self.driver, self.port = getattr(drivers, framework)(port), port
        self.literal = self.driver.literal or self.driver.finish(DONE)

    def one_turn(self, literal=False):
        """Script the answer, and give a function that makes such a call. A literal needs no sandbox in Invocant."""
        driver = self.driver
        self.script([self.literal if literal else driver.computed or driver.finish(COMPUTED)])
        return partial(self.call, computed=True) if driver.computed and not literal else self.call

    def script(self, replies, latency=0):
        post(self.port, "/script", replies=replies, latency=latency)

    def call(self, expected="done", **options):
        """Wall seconds."""
        began = time.perf_counter()
        answer = self.driver.run(**options)
        seconds = time.perf_counter() - began
        if str(answer) != str(expected):
            raise ValueError(f"answered {answer!s:.40} in place of {expected}")
        return seconds

    def cold_literal(self):
        return self.cold(literal=True)

    def warm_literal(self):
        return self.warm(literal=True)

    def cold(self, literal=False):
        self.one_turn(literal)()
        wall = time.time() - float(os.environ["BENCH_STARTED"])
        cpu = family.cpu_seconds(family.descendants())
        time.sleep(0.2)  # so that processes kept ready for the next call are counted
        return {"wall": wall, "cpu": cpu, "memory": family.megabytes([os.getpid(), *family.descendants()])}

    def warm(self, literal=False):
        """Calls back to back, so that work put off until after a call delays the next."""

        def repeat():
            times = []
            while len(times) < 500 and sum(times) < 4:
                times.append(call())
            return times

        call = self.one_turn(literal)
        call()
        times, _, cpu = family.timed(repeat)
        return {"wall": statistics.median(times), "cpu": cpu / len(times)}

    def rested(self):
        """Calls with a pause between them, in which work can be done ahead of time."""
        call = self.one_turn()
        call()
        times = []
        while len(times) < 50 and sum(times) < 4:
            time.sleep(0.02)
            times.append(call())
        return {"wall": statistics.median(times)}

    def turns(self, n):
        self.one_turn()()
        steps = [self.driver.step(f"print('{i:04}' + 'x' * 196)") for i in range(n - 1)]
        self.script([*steps, self.literal])
        _, wall, cpu = family.timed(lambda: self.call(turns=n))
        return {"wall": wall / n, "cpu": cpu / n, "requests": n}

    def fanout(self, n):
        self.one_turn()()
        self.script([self.driver.fan_out(n), self.literal], latency=0.2)
        _, wall, cpu = family.timed(lambda: self.call(n, width=n))
        return {"wall": wall, "cpu": cpu, "requests": n + 1}

    def tool(self, n):
        """A loop of tool calls, less the same call with an empty loop. The best of five."""

        def loop(calls):
            self.script(
                [self.driver.step(f"x = 0\nfor i in range({calls}):\n    x = bump(x)"), self.driver.finish("x")]
            )
            return family.timed(lambda: self.call(calls, tool=True))[1:]

        idle, busy = (min(loop(calls) for _ in range(5)) for calls in (0, n))
        return {"wall": max(busy[0] - idle[0], 0) / n, "cpu": max(busy[1] - idle[1], 0) / n}


def main(framework, workload, port):
    bench = Bench(framework, int(port))
    name, *sizes = workload.split(":")
    try:
        report = getattr(bench, name)(*map(int, sizes))
    except Exception as error:
        report = {"failed": f"{type(error).__name__}: {error}"[:200]}
    Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # a peer may have left threads running
