"""Score a real model on jobs with exact answers, through `invoke` with the sandbox on.

python -m benchmarks.accuracy.score [--model local] [--set base tuned tuned_2 unseen] [--seed 1] [--turns 3]

Replies are cached by prompt, so a rerun is cheap and an interrupted run goes on.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.accuracy.support import more_tasks, tasks, unseen_tasks
from benchmarks.accuracy.support.recording import Recording
from invocant import Limits, Model, Prompt, invoke
from invocant.errors import CallFailed

SETS = {"base": lambda _, seed: tasks.make(seed), "tuned": more_tasks.tuned, "tuned_2": more_tasks.tuned_2}
SETS["unseen"] = lambda _, seed: unseen_tasks.make(seed)


def memory() -> int:
    """Resident megabytes of this process and its children, among them an embedded model."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
    rows = [[int(field) for field in line.split()] for line in table.splitlines()]
    return sum(rss for pid, parent, rss in rows if os.getpid() in (pid, parent)) // 1024


def score(name: str, jobs: list[tasks.Task], options: list[object], transcripts: Path | None) -> None:
    passed, tokens, calls, sizes, start = 0, 0, 0, [], time.monotonic()
    for job in jobs:
        typed = [job.returns] if getattr(job, "returns", None) else []
        recording = Recording()
        try:
            value = invoke(*typed, *options, recording, task=job.text, **job.inputs)
        except CallFailed as error:
            value = error
        spent = recording.usage
        passed += job.accepts(value)
        tokens += spent.tokens
        calls += spent.calls
        sizes.append(memory())
        verdict = "pass" if job.accepts(value) else f"FAIL {value!r:.70}"
        print(f"{job.name:14} {spent.calls} turns {spent.tokens:6} tokens  {verdict}", flush=True)
        if transcripts:
            recording.write(transcripts / name / f"{job.name}.txt", verdict, value, job.expected)
    print(
        f"{name}: {passed} of {len(jobs)} passed, {calls} turns, {tokens} tokens, {time.monotonic() - start:.0f} s, "
        f"{sizes[0]} MB after the first job and {sizes[-1]} MB after the last\n",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="local")
    parser.add_argument("--set", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seed", type=int, default=1, help="varies the jobs' data, not their wording")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--prompt", choices=["small", "standard"], help="in place of the model's default wording")
    parser.add_argument("--transcripts", type=Path, help="a folder to write them to")
    args = parser.parse_args()
    options = [Model(args.model), Prompt(args.prompt), Limits(turns=args.turns)]
    for name in args.set:
        with tempfile.TemporaryDirectory() as folder:
            score(name, SETS[name](Path(folder), args.seed), options, args.transcripts)


if __name__ == "__main__":
    main()
