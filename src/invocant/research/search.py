"""The algorithm: epochs of one Advisor call and parallel lanes of trials. All state is in the record."""

import contextvars
import itertools
import statistics
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from invocant import Model, Stop
from invocant.errors import BudgetExceeded, CallFailed, InvocantError, ModelError, UsageError
from invocant.models.base import Usage
from invocant.research import prompts, remote, scoring
from invocant.research.advisor import advise
from invocant.research.edits import patch
from invocant.research.fileset import Changes, digest, workspace
from invocant.research.ledger import Ledger
from invocant.research.prompts import figure
from invocant.research.scoring import Score
from invocant.research.state import Lane, Trial
from invocant.research.task import Task
from invocant.research.worker import Command, Work, work

T = TypeVar("T")
SEED_RUNS = 3
WAITS = (0.5, 1.0, 2.0, 4.0)  # seconds before each new attempt after a crash
MAX_DIFF = 50_000


@dataclass
class Search:
    task: Task
    ledger: Ledger
    advisor: Model
    worker: Model | Command
    workers: int
    trials: int
    executor: Executor | None
    stop: Stop  # cancels what is running

    def __post_init__(self) -> None:
        self.state = self.ledger.state
        self._halt = Stop()  # lets what is running finish, and starts nothing more
        self._alone = threading.Lock()
        self._share = 1 / (4 * self.workers)  # of the budget, for a remote trial

    def begin(self) -> None:
        scores = []
        for _ in range(SEED_RUNS):
            if (score := self._measure(scoring.score, {})).value is None:
                raise UsageError(
                    f"The seed program has no score, so nothing can be compared with it. {score.diagnostics}"
                )
            scores.append((score.stages_left, score.value))
        left = max(scores)[0]
        noisy = bool(self.task.settings.evaluator.timing) or len(set(scores)) > 1
        seed = {
            "digest": digest({}),
            "score": statistics.mean(value for stages, value in scores if stages == left),
            "stages_left": left,
            "diagnostics": score.diagnostics,
            "noisy": noisy,
        }
        about = {"name": self.task.name, "goal": self.task.settings.goal, "maximize": self.task.maximize}
        self.ledger.write("begin", **about, hashes=self.task.hashes, seed=seed)

    def run(self, epochs: int | None) -> None:
        while True:
            if busy := [number for number, lane in self.state.lanes.items() if lane.left]:
                self._side_by_side(busy)
            if epochs is not None and len(self.state.epochs) >= epochs:
                return
            self._persist("advisor", self._advise)

    def _advise(self) -> None:
        self.ledger.left()
        changes = self.ledger.files(self.state.best)
        prompt = prompts.advisor(self.task, self.state, changes, self.workers, self.trials)
        with workspace() as home:
            program = self.task.seed.write(home / "program", changes)
            given = advise(prompt, program, self.workers, self.advisor, self.stop, *self.ledger.hooks("advisor"))
        self.ledger.write("epoch", prompt=prompt, assignments=given, trials=self.trials)

    def _side_by_side(self, lanes: list[int]) -> None:
        with ThreadPoolExecutor(self.workers, "invocant-lane") as pool:
            try:
                for future in [pool.submit(contextvars.copy_context().run, self._lane, number) for number in lanes]:
                    future.result()
            except BaseException:
                self._halt.set()
                self.stop.set()
                raise
        self._halt.check()

    def _lane(self, number: int) -> None:
        lane = self.state.lanes[number]
        try:
            while lane.left:
                if not lane.unscored:
                    self._persist("worker", partial(self._work, number))
                if lane.unscored:
                    self._judge(lane, lane.unscored)
        except BaseException as error:
            self._halt.set(error)

    def _persist(self, role: str, attempt: Callable[[], T]) -> T:
        """Try again after a crash, more and more slowly, and then stop with its cause."""
        for crashes in itertools.count(1):
            self.stop.check()
            try:
                return attempt()
            except BudgetExceeded:
                raise
            except (CallFailed, remote.Lost) as error:
                self.ledger.write("crash", role=role, text=str(error))
                if crashes > len(WAITS):
                    raise InvocantError(f"The {role.title()} failed {crashes} times in a row. {error}") from None
                self.stop.sleep(WAITS[crashes - 1])
        raise AssertionError

    def _work(self, number: int) -> None:
        self._halt.check()
        lane = self.state.lanes[number]
        start = self.ledger.files(lane.retained)
        done = self._dispatch(prompts.worker(self.task, lane, start), start)
        if done.error and done.outcome == "failed":  # nothing was edited, so the idea has not had its trial
            if isinstance(done.error, BudgetExceeded) and self.executor and not self._halt.error:
                return
            raise done.error
        changes = start if done.outcome else done.changes
        diff = prompts.clip(patch(self.task.seed, start, changes).decode(errors="replace"), MAX_DIFF)
        said = {name: getattr(done, name) for name in ("report", "transcript", "outcome", "note")}
        self.ledger.write("work", lane=number, digest=digest(changes), files=changes, diff=diff, **said)
        if isinstance(done.error, ModelError):
            self._halt.set(done.error)

    def _dispatch(self, prompt: str, start: Changes) -> Work:
        job, name = (self.task, self.worker, prompt, start), self.worker.name
        if not self.executor:
            self.ledger.left()
            if isinstance(self.worker, Model):
                return work(*job, *self.ledger.hooks("worker"), stop=self.stop)
            key = self.ledger.set_aside("worker", name, Usage(calls=1))
            done = work(*job, stop=self.stop)
            self.ledger.settle(name, done.usage, key)
            return done
        share, usage = self._share, None
        key, caps = self.ledger.hold(name, share)
        try:
            done = remote.submit(self.executor, remote.work_within, caps, *job, stop=self.stop)
            usage = done.usage
        finally:
            self.ledger.settle(name, usage, key)
        if isinstance(done.error, BudgetExceeded):  # the slice was too small
            self._share = max(self._share, min(2 * share, 1))
            if share == 1:
                self._halt.set(BudgetExceeded(f"{self.ledger.budget!r} has too little left for another step."))
        return done

    def _judge(self, lane: Lane, trial: Trial) -> None:
        entry = self.ledger.work(trial)

        def record(outcome: str, score: Score, **flags: bool) -> None:
            diagnostics = f"{entry['note']}\n{score.diagnostics}".strip()
            result = {"score": score.value, "diagnostics": diagnostics, "stages_left": score.stages_left}
            self.ledger.write("trial", number=trial.number, outcome=outcome, **result, **flags)

        if entry["outcome"]:
            return record(entry["outcome"], Score(None))
        if (first := self.state.seen[trial.digest]) is not trial:
            why = "No file was changed." if first is lane.retained else "This program has been tried before."
            return record("duplicate", Score(first.score, why, first.stages_left))

        score, noisy, repeated = self._measure(scoring.score, entry["files"]), self.state.records[0].noisy, False

        def beats(rival: Trial) -> bool:
            nonlocal score, noisy, repeated
            if not self.state.better(score.value, rival.score, rival.stages_left - score.stages_left):
                return False
            if not (noisy or repeated):  # a candidate can bring randomness of its own
                noisy, repeated = self._measure(scoring.score, entry["files"]).value != score.value, True
            if not (noisy or rival.noisy):
                return True
            wins, score = self._measure(scoring.compare, entry["files"], self.ledger.files(rival), rival.score)
            return bool(wins)

        improved = beats(lane.retained)
        while True:
            leader = self.state.best
            best = improved and (leader is lane.retained or beats(leader))
            with self.ledger.lock:
                if score.value is None:
                    return record("failed", score)
                if not best or leader is self.state.best:  # or another lane has set a record meanwhile
                    outcome = "improved" if improved else "not_improved"
                    return record(outcome, score, noisy=noisy, kept=improved or not lane.baseline, best=best)

    def _measure(self, job: Callable[..., T], *args: Any) -> T:
        timing = self.task.settings.evaluator.timing
        alone = any(seed.noisy for seed in self.state.records[:1]) if timing is None else timing
        with self._alone if alone else nullcontext():
            if not self.executor:
                return job(self.task, *args, stop=self.stop)
            return self._persist(
                "evaluator", partial(remote.submit, self.executor, job, self.task, *args, stop=self.stop)
            )

    def check(self) -> None:
        """Score the best candidate afresh against the seed."""
        seed, best, holdout = self.state.records[0], self.state.best, None
        if best is seed or self.state.check.get("number") == best.number:
            return
        changes = self.ledger.files(best)
        if best.noisy:
            confirmed, score = self._measure(scoring.compare, changes, {}, seed.score, True)
        else:
            score = self._measure(scoring.score, changes)
            confirmed = self.state.better(score.value, seed.score, seed.stages_left - score.stages_left)
        text = f"Scored again: {figure(score.value)}. {'' if confirmed else score.diagnostics}".strip()
        if self.task.settings.evaluator.holdout:
            holdout = [self._measure(scoring.score, each, True).value for each in ({}, changes)]
            confirmed = confirmed and holdout[1] is not None and not self.state.better(holdout[0], holdout[1])
            text += f" Held out: {figure(holdout[1])}, against the seed's {figure(holdout[0])}."
        self.ledger.write("check", number=best.number, confirmed=confirmed, text=text, holdout=holdout)
