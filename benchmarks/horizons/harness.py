"""How the harness holds up over long and wide runs. The model is a script that answers at once; the sandbox is on.

python -m benchmarks.horizons.harness [--hand-overs 10000] [--turns 100000] [--sub-calls 1000]
"""

import argparse
import random
import statistics
import threading
import time

from invocant import Budget, Model, invoke
from invocant.models.base import Reply

SEARCHES = """import time
began = time.perf_counter()
__history__.search('index')
built, times, found = time.perf_counter() - began, [], 0
for query, index in queries:
    began = time.perf_counter()
    hits = __history__.search(query)
    times.append(time.perf_counter() - began)
    found += hits[0].index == index
return built, times, found"""
WORDS = [f"{a}{b}{c}" for a in ("ba", "ko", "mi", "tu", "ve") for b in "dlmnrs" for c in ("an", "ik", "or", "um")]


class Script:
    def __init__(self, line):
        self.line, self.times, self.threads = line, [], 0

    def complete(self, request):
        self.times.append(time.perf_counter())
        self.threads = max(self.threads, threading.active_count())
        return Reply(self.line(len(self.times) - 1, request))

    def run(self, **inputs):
        return invoke(Model(self), Budget(calls=10**7), task="Go.", **inputs)

    def pace(self):
        """Mean time of a turn in the first and the last tenth. Means, so that pauses count."""
        times, tenth = self.times, len(self.times) // 10
        first, last = ((times[at + tenth] - times[at]) / tenth * 1e3 for at in (0, len(times) - tenth - 1))
        return f"{first:.2f} ms each in the first tenth, {last:.2f} ms in the last ({last / first:.2f} times)"


def chain(count):
    script = Script(lambda turn, _: "return invoke(task=task, n=n + 1)" if turn < count else "return n")
    print(f"{script.run(n=0):,} hand-overs: {script.pace()}; at most {script.threads} host threads")


def sentence(turn):
    return " ".join(random.Random(turn).choices(WORDS, k=12))


def turns(count):
    script = Script(lambda turn, _: f"print('ticket T-{turn} for the {sentence(turn)}')" if turn < count else SEARCHES)
    places = random.Random(1).sample(range(count), 50)
    queries = [(query, at) for at in places for query in (f"what is ticket T-{at} for?", f"the {sentence(at)}")]
    built, times, found = script.run(queries=queries)
    print(f"{count:,} turns: {script.pace()}")
    print(
        f"{len(times)} searches, by id and by common words: median {statistics.median(times) * 1e3:.1f} ms, slowest "
        f"{max(times) * 1e3:.1f} ms, {found} put the right turn first; the index took {built:.1f} s"
    )


def wide(count):
    everyone = threading.Barrier(count, timeout=120)

    def line(turn, _):
        if not turn:
            return f"return invoke_many([dict(task='Square x.', x=x) for x in range({count})], concurrency={count})"
        everyone.wait()  # no sub-call is answered until all are in flight
        return "return x * x"

    began = time.perf_counter()
    right = sum(result == x * x for x, result in enumerate(Script(line).run()))
    print(f"{count:,} sub-calls at once: {right:,} right, in {time.perf_counter() - began:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hand-overs", type=int, default=10_000)
    parser.add_argument("--turns", type=int, default=100_000)
    parser.add_argument("--sub-calls", type=int, default=1_000)
    args = parser.parse_args()
    for measure, count in (chain, args.hand_overs), (turns, args.turns), (wide, args.sub_calls):
        if count:
            measure(count)


if __name__ == "__main__":
    main()
