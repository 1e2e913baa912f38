"""Mixed calls with injected faults, for a long time. Fails on a wrong result, a leftover, or memory that grows.

python -m benchmarks.scale.soak --minutes 60 [--pause 5] [--seed 1]

A round runs every case in support/soak_cases.py and support/soak_features.py, four at a time. It needs Linux.
"""

import argparse
import ctypes
import faulthandler
import gc
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks.scale.support import soak_cases, soak_features
from benchmarks.scale.support.soak_cases import Stage
from benchmarks.shared import family, scripted_server
from invocant.sandbox.confine.scratch import KEPT
from invocant.sandbox.process import SPARES

CASES = [*soak_cases.CASES, *soak_features.CASES]
PR_SET_CHILD_SUBREAPER = 36
POOLED = 100  # idle connections to the model and the store
WARM_UP = 5  # rounds, in which the spare sandboxes reach their full number
GROWTH = 3  # MB, from the second quarter of the rounds to the last


def descriptors(pid):
    """How many are open: those that a pool keeps, and the others."""
    pooled = Counter()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            target = os.readlink(link)
            tcp = target.startswith("socket:") and os.getxattr(link, "system.sockprotoname").startswith(b"TCP")
            pooled[tcp or "store.db" in target] += 1
    return pooled[True], pooled[False]


def at_rest():
    """What is held between calls."""
    gc.collect()
    time.sleep(3)  # idle threads end after a second or two
    processes = [os.getpid(), *family.descendants()]
    pooled, other = map(sum, zip(*map(descriptors, processes), strict=True))
    held = {"processes": len(processes), "threads": len(os.listdir("/proc/self/task")), "descriptors": other}
    return held | {"pooled connections": pooled, "scratch folders": len(os.listdir(tempfile.gettempdir()))}


def play_round(stage, rng, failures):
    def play(case, n):
        try:
            case(stage, n)
        except Exception as error:
            failures[case.__name__] += 1
            print(f"{case.__name__}({n}): {type(error).__name__}: {error!s:.300}", flush=True)

    faulthandler.dump_traceback_later(300, exit=True)  # a hang fails too, and shows where
    with ThreadPoolExecutor(4, "soak") as pool:
        list(pool.map(play, rng.sample(CASES, len(CASES)), [rng.randrange(1, 10**6) for _ in CASES]))
    faulthandler.cancel_dump_traceback_later()


def soak(stage, minutes, pause, seed):
    """Returns the problems that it found."""
    rng, failures, memory = random.Random(seed), Counter(), []
    for _ in range(WARM_UP):
        play_round(stage, rng, failures)
    before, end = at_rest(), time.monotonic() + minutes * 60
    objects = len(gc.get_objects())
    while time.monotonic() < end or len(memory) < 4:
        play_round(stage, rng, failures)
        gc.collect()
        time.sleep(pause)
        # Shares of libraries shift with whatever else the machine runs, so only the heap counts.
        memory.append(family.megabytes([os.getpid(), *family.descendants()], "Pss_Anon:"))
    after, count = at_rest(), len(memory)
    quarters = [statistics.median(memory[i * count // 4 : (i + 1) * count // 4]) for i in range(4)]

    print(f"{(count + WARM_UP) * len(CASES):,} cases in {count + WARM_UP} rounds, {failures.total()} failed")
    for name in before:
        print(f"{name}: {before[name]} after the warm-up, {after[name]} at the end")
    print("memory by quarter, all processes:", ", ".join(f"{mb:.1f} MB" for mb in quarters))
    print(f"Python objects: {objects:,} after the warm-up, {len(gc.get_objects()):,} at the end")
    # Each of the two zygotes has its spares, and a pool of empty folders.
    allowed = before | {"pooled connections": POOLED, "scratch folders": 2 * (SPARES + KEPT)}
    problems = [f"{name} failed {times} times" for name, times in failures.items()]
    problems += [f"{name} were left behind" for name in after if after[name] > allowed[name]]
    return problems + ["memory grew"] * (quarters[3] - quarters[1] > GROWTH)


def supervise():
    """Soak in a child, to see what outlives it."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay among our descendants
    with tempfile.TemporaryDirectory() as folder, scripted_server.running() as port:
        ours, temp = set(family.descendants()), Path(folder, "temp")
        temp.mkdir()
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--stage", str(port), f"{folder}/store.db"]
        code = subprocess.run(command, env=os.environ | {"TMPDIR": str(temp)}).returncode
        processes, folders = set(family.descendants()) - ours, os.listdir(temp)
    print(f"after exit: {len(processes)} processes, {len(folders)} scratch folders")
    return "FAILED" if code or processes or folders else print("passed")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--pause", type=float, default=0.1, help="seconds of rest after each round")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--stage", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.stage:
        return supervise()
    stage = Stage(int(arguments.stage[0]), arguments.stage[1])
    return "; ".join(soak(stage, arguments.minutes, arguments.pause, arguments.seed)) or None


if __name__ == "__main__":
    sys.exit(main())
