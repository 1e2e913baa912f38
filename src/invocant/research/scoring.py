"""Running the evaluator, and telling a gain from noise."""

import json
import math
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from invocant.research.fileset import Changes
from invocant.research.prompts import clip
from invocant.research.task import Task
from invocant.sandbox import command
from invocant.stop import Stop

MAX_DIAGNOSTICS = 2_000


class Look(NamedTuple):
    """Values of t, against which the gain so far is judged."""

    hopeless: float  # below this, give up
    strict: float  # one-sided, for p = 0.0005
    lenient: float  # for p = 0.01


LOOKS = {5: Look(0.5, 8.61, 3.75), 10: Look(1.5, 4.78, 2.82), 20: Look(math.inf, 3.88, 2.54)}  # by pairs of runs


@dataclass(frozen=True)
class Score:
    value: float | None  # None if the candidate failed
    diagnostics: str = ""
    stages_left: int = 0  # of a cascade, where each stage has a scale of its own
    seconds: float = 0  # of the command in which the candidate ran


class _Failed(Exception):
    """The message is the diagnostics."""


def score(task: Task, changes: Changes, holdout: bool = False, *, stop: Stop) -> Score:
    """With `run` set, no sandbox holds both the candidate and the evaluator. Without, it fails if it looks there."""
    opened: set[str] = set()
    scored = _score(task, changes, holdout, opened, stop)
    if not changes:
        task.opened_by_seed[holdout] = opened
    elif opened:
        if holdout not in task.opened_by_seed:
            score(task, {}, holdout, stop=stop)
        if names := ", ".join(sorted(opened - task.opened_by_seed[holdout])[:5]):
            problem = f"The candidate opened {clip(names, 300)} in the evaluator's folder, so it has no score."
            return Score(None, f"{problem} It may open only what the seed opens, or what the evaluator passes to it.")
    return scored


def _score(task: Task, changes: Changes, holdout: bool, opened: set[str], stop: Stop) -> Score:
    """Adds to `opened` the evaluator's files that the candidate was seen to open."""
    steps = task.settings.evaluator
    limits = task.settings.limits

    def step(name: str, cwd: Path, stdin: bytes = b"", env: dict[str, str] = {}, **grants: Any) -> command.Completed:  # noqa: B006
        argv = ["/bin/sh", "-c", getattr(steps, name)]
        variables = limits.env | env
        done = command.run(argv, task.sandbox(**grants), cwd=cwd, env=variables, stdin=stdin, stop=stop)
        said = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace").replace(f"{home}/", "")
        if done.timed_out or done.returncode:
            how = f"timed out after {limits.timeout:g} s" if done.timed_out else f"exited with {done.returncode}"
            if name in ("inputs", "command"):  # a traceback quotes its source
                said = _without_evaluator(said, task, changes)
            raise _Failed(f"The {'evaluator' if name == 'command' else f'{name} step'} {how}.\n{said}")
        if name in ("inputs", "run") and len(done.stdout) > 2 * command.KEPT_BYTES:
            raise _Failed(f"The {name} step printed more than {2 * command.KEPT_BYTES >> 20} MiB.")
        return done

    def shown(text: str, is_exposed: bool = False) -> str:
        """`is_exposed` says that the candidate ran inside the evaluator, and so may have had a hand in this."""
        text = text.replace(f"{home}/", "")
        return _without_evaluator(text, task, changes) if is_exposed else text

    with task.desks.take(task.seed, changes) as desk:
        home, program, hidden = desk.folder, desk.program, desk.folder / "evaluator"
        if not hidden.exists():  # no sandbox can change it
            task.evaluator.write(hidden, {})
        env = {"HOLDOUT": "1"} if holdout else {}
        try:
            if steps.build:
                step("build", program, write=program)
            if not steps.run:
                with _tripwire(home, task, opened) as listing:
                    path = os.pathsep.join(filter(None, [str(listing.parent), limits.env.get("PYTHONPATH")]))
                    env |= {"PROGRAM": str(program), "PYTHONPATH": path}
                    said = step("command", hidden, env=env, read=(listing.parent,), write=[program, listing])
                return replace(_parse(said, partial(shown, is_exposed=True)), seconds=said.seconds)
            inputs = step("inputs", hidden, env=env).stdout if steps.inputs else b""
            ran = step("run", program, inputs, write=program)
            files = {"INPUT": home / "input", "OUTPUT": home / "output"}
            files["INPUT"].write_bytes(inputs)
            files["OUTPUT"].write_bytes(ran.stdout)
            env |= {name: str(path) for name, path in files.items()} | {"RUN_SECONDS": str(ran.seconds)}
            said = step("command", hidden, env=env, read=tuple(files.values()))
            return replace(_parse(said, shown), seconds=ran.seconds)
        except _Failed as failure:
            return Score(None, clip(str(failure).strip(), MAX_DIAGNOSTICS))


@contextmanager
def _tripwire(home: Path, task: Task, opened: set[str]) -> Iterator[Path]:
    """Gives the file in which `tripwire.py`, which is beside it, lists what the candidate opens."""
    listing = home / "tripwire" / "opened"
    listing.parent.mkdir(exist_ok=True)
    listing.with_name("sitecustomize.py").write_bytes(Path(__file__).with_name("tripwire.py").read_bytes())
    listing.unlink(missing_ok=True)
    with listing.open("x+", errors="replace") as file:
        try:
            yield listing
        finally:
            opened.update(task.evaluator.files.keys() & file.read(2**20).splitlines())


def _without_evaluator(text: str, task: Task, changes: Changes) -> str:
    """Take out lines of the evaluator's files. The seed is the user's own code, and what it leads to is shown whole."""
    if not changes:
        return text
    text = clip(text, 4 * MAX_DIAGNOSTICS)
    own = [data for data in changes.values() if data]
    for line in task.evaluator_lines:
        if line in text and not any(line.encode() in data for data in own):
            text = text.replace(line, "[…]")
    return text


def last_object(output: bytes) -> dict[str, Any] | None:
    """The JSON object that a program's output ends with, on one line or on several."""
    text = "\n" + output.decode(errors="replace").strip()
    with suppress(ValueError, RecursionError):
        found = json.loads(text[max(text.rfind("\n{"), 0) :])
        return found if isinstance(found, dict) else None
    return None


def _parse(done: command.Completed, shown: Callable[[str], str]) -> Score:
    if (result := last_object(done.stdout)) is None:
        tail = shown((done.stdout + done.stderr)[-2_000:].decode(errors="replace"))[-500:]
        raise _Failed(f'The evaluator\'s output does not end with JSON such as {{"score": 1.5}}. It ends: {tail!r}')
    value = result.pop("score", None)
    error = result.pop("error", None)
    left = result.pop("_stages_left", 0)
    notes = shown("\n".join(f"{name}: {note}" for name, note in result.items() if note not in ("", [], {}, None)))
    if error:
        cause = shown(error if isinstance(error, str) else f'It printed "error": {error}')
        raise _Failed(f"{cause}\n{notes}")
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
        raise _Failed(f"The score is {shown(repr(value)):.40}, which is not a finite number.\n{notes}")
    return Score(float(value), clip(notes, MAX_DIAGNOSTICS), int(left) if left in (1, 2) else 0)


def compare(
    task: Task, changes: Changes, rival: Changes, recorded: float, final: bool = False, *, stop: Stop
) -> tuple[bool, Score]:
    """Whether `changes` beats `rival` in fresh runs, and its mean score. Runs are paired, so that drift cancels.

    The search makes many comparisons and needs a strict bar. The `final` one is made once.
    """
    values = defaultdict(list)  # by stages left
    gains = []
    for pairs in range(1, max(LOOKS) + 1):
        order = -1 if pairs % 2 else 1
        ours, theirs = [score(task, each, stop=stop) for each in (changes, rival)[::order]][::order]
        if ours.value is None:
            return False, ours
        values[ours.stages_left].append(ours.value)
        further = 0 if theirs.value is None else theirs.stages_left - ours.stages_left
        difference = ours.value - (recorded if theirs.value is None else theirs.value)
        gains.append(further or (difference if task.maximize else -difference))
        if pairs in LOOKS:
            hopeless, strict, lenient = LOOKS[pairs]
            gain = statistics.fmean(gains)
            error = statistics.stdev(gains) / math.sqrt(pairs)
            if (wins := gain > error * (lenient if final else strict)) or gain <= error * hopeless or not error:
                break
    note = f"The mean of {pairs} fresh runs, which {'confirm' if wins else 'do not confirm'} a gain."
    left = max(values)
    return wins, Score(statistics.mean(values[left]), f"{note}\n{ours.diagnostics}".strip(), left)
