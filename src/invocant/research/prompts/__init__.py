"""What each role is shown. Every part has a fixed cap, so a prompt does not grow with the run."""

import heapq
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from invocant.research.state import Direction, Lane, State, Trial

if TYPE_CHECKING:
    from invocant.research.fileset import Changes
    from invocant.research.task import Task

FILE_ROOM = 10_000  # characters of files shown whole
NAMES = 40  # of the other files
RECENT_DIRECTIONS = 8
OLDER_DIRECTIONS = 4
RECENT_TRIALS = 9
RECORDS = 4


@cache
def text(name: str) -> str:
    return Path(__file__).with_name(f"{name}.txt").read_text("utf-8")


def clip(words: str, room: int) -> str:
    return words if len(words) <= room else f"{words[: room // 2]} … {words[-room // 2 :]}"


def line(words: str, room: int) -> str:
    return clip(" ".join(words.split()), room)


def figure(score: float | None) -> str:
    return "none" if score is None else f"{score:.10g}"


def advisor(task: "Task", state: State, changes: "Changes", workers: int, trials: int) -> str:
    directions = list(state.directions.values())
    older = heapq.nlargest(OLDER_DIRECTIONS, directions[:-RECENT_DIRECTIONS], key=lambda d: d.outcomes.total())
    lanes = [(number, lane) for number, lane in sorted(state.lanes.items()) if number < workers]
    evidence = text("evidence").format(
        count=len(state.trials),
        stalled=len(state.candidates) - 1 - state.best.number,
        records=_list(
            f"{figure(t.score)} in epoch {t.epoch}: {t.direction or 'seed'}" for t in state.records[-RECORDS:]
        ),
        tried=len(directions),
        directions=_list(map(_direction, older + directions[-RECENT_DIRECTIONS:])),
        lanes=_list(f"{n}: {lane.direction}; holds {figure(lane.retained.score)}" for n, lane in lanes),
        recent=_list(map(_attempt, state.trials[-RECENT_TRIALS:])),
    )
    return text("advisor").format(
        **_common(task, changes, state.best),
        diagnostics=clip(state.best.diagnostics, 800) or "none",
        evidence=evidence if state.trials else "Nothing has been tried yet.\n",
        workers=workers,
        last=workers - 1,
        form=", ".join(f'{{"worker": {n}, "direction": "...", "proposal": "..."}}' for n in range(min(workers, 3))),
        trials=trials,
    )


def worker(task: "Task", lane: Lane, changes: "Changes") -> str:
    last = lane.last or lane.retained
    status = f"{last.outcome}, and its edits were {'kept' if last.kept else 'undone'}" if lane.last else "none yet"
    return text("worker").format(
        **_common(task, changes, lane.retained),
        editable=", ".join(task.editable),
        direction=lane.direction,
        proposal=lane.proposal,
        status=status,
        last_score=figure(last.score),
        diagnostics=last.diagnostics or "none",
    )


def _common(task: "Task", changes: "Changes", candidate: Trial) -> dict[str, str]:
    files = task.seed.with_changes(changes)
    room = FILE_ROOM
    shown = {}
    editable = [name for name in dict.fromkeys([*changes, *task.editable_files]) if name in files]
    for name in editable[:NAMES]:
        if len(files[name]) + len(name) <= room:
            shown[name] = f"File {name}:\n```\n{files[name].decode(errors='replace').rstrip()}\n```"
            room -= len(shown[name])
    parts = list(shown.values())
    if any(b"EVOLVE-BLOCK-START" in task.seed.files.get(name, b"") for name in editable[:NAMES]):
        parts.append(text("blocks").strip())
    if others := [name for name in dict.fromkeys([*editable, *files]) if name not in shown]:
        parts.append(f"Not shown ({len(others):,} files): {line(', '.join(others[:NAMES]), 1_500)}")
    better = "Higher" if task.maximize else "Lower"
    return {
        "goal": task.settings.goal.strip(),
        "better": better,
        "score": figure(candidate.score),
        "files": "\n".join(parts),
    }


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _direction(direction: Direction) -> str:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(direction.outcomes.items()))
    return f"{direction.name}: {counts}; best {figure(direction.score)}; last tried in epoch {direction.epoch}"


def _attempt(trial: Trial) -> str:
    said = " | ".join(filter(None, [line(trial.report, 200), line(trial.diagnostics, 200)]))
    return f"Worker {trial.lane}, {trial.direction}: {trial.outcome}, score {figure(trial.score)}. {said}"
