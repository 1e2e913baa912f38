"""Each feature of the library at a usual size and at ten times that, to find what grows faster than its work.

python -m benchmarks.scale.wide [--async] [CASE ...]

The model is scripted, and each case runs in a process of its own. It needs Linux and the `pandas` extra.
"""

import argparse
import asyncio
import resource
import subprocess
import sys
import tempfile
import uuid
from contextlib import chdir
from functools import partial

from benchmarks.shared import family
from invocant import Agent, Budget, Limits, Run, ainvoke, invoke, invoke_many
from invocant.journal.store import Store
from invocant.testing import Scripted

CASES = {}
LONG = Budget(calls=10**6), Limits(depth=10**4)


def case(title, size, stored=False):
    """Register a function from a way to call and a size to the work to time and its right answer."""

    def register(function):
        CASES[function.__name__] = title, size, function, False
        if stored:
            CASES[f"{function.__name__}_stored"] = f"{title}, stored", size, function, True
        return function

    return register


def always(code):
    return Scripted(lambda _: code, context_window=48_000)


@case("DataFrame in and out, rows", 200_000, stored=True)
def frame(call, n):
    import pandas as pd

    table = pd.DataFrame({"id": range(n), "price": [i / 7 for i in range(n)], "name": [f"n{i}" for i in range(n)]})
    return lambda: call(always("return table.assign(id=table.id + 1)"), table=table).id.iloc[-1], n


@case("Dicts in and out, typed", 30_000, stored=True)
def dicts(call, n):
    rows = [{"id": i, "size": i % 7} for i in range(n)]
    return lambda: call(always("return rows"), list[dict[str, int]], rows=rows), rows


@case("A tool's result, MB", 5, stored=True)
def big_result(call, n):
    text = "lorem ipsum dolor s\n" * (n * 50_000)
    return lambda: call(always("return len(fetch())"), fetch=lambda: text), len(text)


@case("Tools given", 50)
def many_tools(call, n):
    def tool(i):
        def add(x: int, scale: float = 1.0) -> int:
            """Add a number."""
            return x + i

        return add

    return partial(call, always(f"return tool{n - 1}(1)"), **{f"tool{i}": tool(i) for i in range(n)}), n


@case("Tool calls", 500, stored=True)
def tool_calls(call, n):
    return partial(call, always(f"return sum(one() for _ in range({n}))"), one=lambda: 1), n


@case("Lines printed", 10_000)
def printing(call, n):
    return partial(call, always(f"for i in range({n}): print(i)\nreturn i + 1")), n


@case("Turns", 300, stored=True)
def turns(call, n):
    return lambda: call(Scripted([*(f"x = {i + 1}\nprint('x' * 200)" for i in range(n)), "return x"]), *LONG), n


@case("Nested sub-calls, depth", 50, stored=True)
def nesting(call, n):
    return partial(call, always("return left and 1 + invoke(left=left - 1)"), *LONG, left=n), n


@case("Hand-overs", 300, stored=True)
def hand_overs(call, n):
    return partial(call, always(f"if i == {n}: return i\nreturn invoke(i=i + 1)"), *LONG, i=0), n


@case("Children that share 10 MB", 100, stored=True)
def shared(call, n):
    rows = [f"{i:100}" for i in range(100_000)]
    parent = f"return sum(invoke_many([{{'rows': rows}}] * {n}, concurrency=100))"
    return lambda: call(Scripted([parent, *["return len(rows)"] * n]), rows=rows), n * len(rows)


@case("Children, one by one, that share 10 MB", 10)
def shared_in_a_loop(call, n):
    rows = [f"{i:100}" for i in range(100_000)]
    parent = f"return sum(invoke(rows=rows) for _ in range({n}))"
    return lambda: call(Scripted([parent, *["return len(rows)"] * n]), rows=rows), n * len(rows)


@case("The host's invoke_many", 50)
def host_batch(_, n):
    return partial(invoke_many, [{"x": i} for i in range(n)], always("return x")), list(range(n))


@case("ainvoke calls at once", 30)
def gathered(_, n):
    async def gather():
        return await asyncio.gather(*(ainvoke(always("return x"), x=i) for i in range(n)))

    return lambda: asyncio.run(gather()), list(range(n))


@case("Messages in a session", 20)
def messages(_, n):
    def talk():
        session = Agent(always("count = globals().get('count', 0) + 1\nreturn count")).session(store="store.db")
        return [session.send("Count.") for _ in range(n)][-1]

    return talk, n


@case("20 stored runs and a listing, in a store of this many", 10_000)
def full_store(call, n):
    store = Store.open("store.db")
    for _ in range(n - len(store.list(limit=n))):
        with store.writer(uuid.uuid4().hex, "run") as writer:
            writer.append("begin", "", {})

    def work():
        return sum(call(always("return 1"), Run(uuid.uuid4().hex, store=store)) for _ in store.list("run", limit=20))

    return work, 20


def measure(name, asynchronous):
    title, size, function, stored = CASES[name]

    def call(*options, **inputs):
        options += (Run(uuid.uuid4().hex, store="store.db"),) if stored else ()
        return asyncio.run(ainvoke(*options, **inputs)) if asynchronous else invoke(*options, **inputs)

    times = []
    for n in size // 5, size, size * 10:  # the first warms up
        work, expected = function(call, n)
        found, wall, cpu = family.timed(work)
        if found != expected:
            raise SystemExit(f"{name}: {found!r:.100} in place of {expected!r:.100}")
        times.append((wall, cpu))
    _, small, large = times
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    cells = [f"{wall:.2f} ({cpu:.2f})" for wall, cpu in (small, large)]
    print(f"| {title} | {size:,} | {' | '.join(cells)} | {large[1] / small[1]:.1f} | {peak:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--async", action="store_true", dest="asynchronous", help="call through ainvoke")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    if arguments.here:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            return measure(arguments.cases[0], arguments.asynchronous)
    print("| Work | Size | Seconds (CPU) | At ten times the size | CPU ratio | Host's peak MB |")
    print("| --- " * 6 + "|", flush=True)
    failed = []
    for name in arguments.cases or CASES:
        command = [sys.executable, "-m", __spec__.name, name, "--here"]
        if arguments.asynchronous:
            command.append("--async")
        if subprocess.run(command).returncode:
            failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
