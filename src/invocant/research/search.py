"""The algorithm: epochs of one Advisor call and parallel lanes of trials. All state is in the record."""

import contextvars
import itertools
import statistics
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from invocant import Model, Stop
from invocant.errors import BudgetExceeded, CallFailed, ContextOverflow, InvocantError, ModelError, UsageError
from invocant.research import prompts, remote, scoring
from invocant.research.advisor import advise
from invocant.research.calls import StoredLog, open_call, options_for
from invocant.research.command import Command
from invocant.research.events import Assigned, Began, Checked, Crashed, HeldOut, Judged, Seed, Worked
from invocant.research.fileset import Changes, digest
from invocant.research.gauge import diff
from invocant.research.ledger import Ledger
from invocant.research.prompts import figure
from invocant.research.scoring import Score
from invocant.research.spending import Spending
from invocant.research.state import ADVISOR, Lane, Trial
from invocant.research.task import Task
from invocant.research.trial import Job, work
from invocant.research.worker import Work

T = TypeVar("T")
SEED_RUNS = 3
WAITS = (0.5, 1.0, 2.0, 4.0)  # seconds before each new attempt after a crash
UNPRICED = (
    "{name} reports tokens but no dollars, and no price is known for them, so a cap in dollars cannot be kept. "
    "Name a listed model with its --model, give Command(price=) or --agent-price, or cap tokens."
)


@dataclass
class Search:
    task: Task
    ledger: Ledger
    spending: Spending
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
        mean = statistics.mean(value for stages, value in scores if stages == left)
        seed = Seed(digest({}), mean, left, score.diagnostics, noisy)
        self.ledger.write(Began(self.task.name, self.task.settings.goal, self.task.maximize, seed, self.task.hashes))

    def run(self, epochs: int | None) -> None:
        while True:
            if busy := [number for number, lane in self.state.lanes.items() if lane.left]:
                self._side_by_side(busy)
            if epochs is not None and len(self.state.epochs) >= epochs:
                return
            self._persist("advisor", partial(self._advise, epochs), ADVISOR)

    def _advise(self, epochs: int | None) -> None:
        self.spending.check()
        call = open_call(self.ledger, ADVISOR, self._terms(self.workers), partial(self._advisors_prompt, epochs))
        options = options_for(call, self.ledger, self.spending)
        given = advise(self.task, self.ledger, call.prompt, self.workers, self.advisor, self.stop, *options)
        self.ledger.write(Assigned(call.prompt, given, self.trials, call.id))

    def _advisors_prompt(self, epochs: int | None) -> str:
        left = self.spending.left()
        if epochs is not None:
            left.append(f"{epochs - len(self.state.epochs)} of {epochs} epochs")
        changes = self.ledger.files(self.state.best)
        room = prompts.room_for(self.advisor)
        return prompts.advisor(self.task, self.state, changes, room, self.workers, self.trials, left)

    def _terms(self, *settings: int) -> str:
        """What a stored call has been told, and so depends on, beside the state."""
        return repr((str(self.task.desks.home), *settings))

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
                    self._persist("worker", partial(self._work, number), number)
                if lane.unscored:
                    self._judge(lane, lane.unscored)
        except BaseException as error:
            self._halt.set(error)

    def _persist(self, role: str, attempt: Callable[[], T], lane: int | None = None) -> T:
        """Try again after a crash, more and more slowly, and then stop with its cause."""
        for crashes in itertools.count(1):
            self.stop.check()
            try:
                return attempt()
            except BudgetExceeded:
                raise
            except ModelError as error:
                if _would_recur(error):
                    self._crashed(role, lane, error)
                raise
            except CallFailed as error:
                self._crashed(role, lane, error)
                if crashes > len(WAITS):
                    raise InvocantError(f"The {role.title()} failed {crashes} times in a row. {error}") from None
                self.stop.sleep(WAITS[crashes - 1])
        raise AssertionError

    def _crashed(self, role: str, lane: int | None, error: Exception) -> None:
        call = None if lane is None else self.state.open.get(lane)
        self.ledger.write(Crashed(role, str(error), lane, call.id if call else ""))

    def _work(self, number: int) -> None:
        self._halt.check()
        self.spending.check()
        lane = self.state.lanes[number]
        start = self.ledger.files(lane.retained)
        is_stored = isinstance(self.worker, Model) and not self.executor
        done = self._in_stored_call(number, start) if is_stored else self._within_grant(number, start)
        if is_stored and isinstance(done.error, ModelError) and not _would_recur(done.error):
            raise done.error  # the next run goes on with this trial
        if done.error and done.outcome == "failed":  # nothing was edited, so the idea has not had its trial
            if isinstance(done.error, BudgetExceeded) and self.executor and not self._halt.error:
                return
            raise done.error
        changes = start if done.outcome else done.changes
        worked = Worked(
            lane=number,
            digest=digest(changes),
            diff=done.reverted or diff(self.task, start, done.changes),
            report=done.report,
            files=changes,
            transcript=done.transcript,
            outcome=done.outcome,
            note=done.note,
            call=lane.call if is_stored else "",
            evaluations=done.evaluations,
        )
        self.ledger.write(worked)
        if isinstance(done.error, ModelError):
            self._halt.set(done.error)

    def _prompt(self, number: int, start: Changes) -> str:
        lane = self.state.lanes[number]
        if isinstance(self.worker, Command):
            return prompts.assignment(self.task, lane, start)
        return prompts.worker(self.task, lane, start, prompts.room_for(self.worker))

    def _in_stored_call(self, number: int, start: Changes) -> Work:
        terms = self._terms(self.task.settings.limits.evaluations)
        call = open_call(self.ledger, number, terms, partial(self._prompt, number, start))
        log = StoredLog(self.ledger, number, self._quiet, call, options_for(call, self.ledger, self.spending))
        return work(Job(self.task, self.worker, number, call.prompt, start), log, self.stop)

    def _within_grant(self, number: int, start: Changes) -> Work:
        """For a Worker whose requests this process does not see."""
        job = Job(self.task, self.worker, number, self._prompt(number, start), start)
        share = self._share
        waiting = Stop()  # for room in the budget
        if isinstance(self.worker, Command):
            reservation = self.spending.command(self.worker.name, waiting)
        else:
            reservation = self.spending.remote_trial(self.worker.name, share, waiting)
        with waiting.follow(self.stop, self._halt), reservation as grant:
            if self.executor:
                done = remote.submit(self.executor, remote.work_within, grant, job, stop=self.stop)
            else:
                done = work(job, StoredLog(self.ledger, number, self._quiet), self.stop)
            grant.cost = done.usage
            if done.is_unpriced and self.spending.caps_dollars:  # now, before a run that waits gets the room
                self._halt.set(UsageError(UNPRICED.format(name=self.worker.name)))
        if isinstance(done.error, BudgetExceeded):  # the slice was too small
            self._share = max(self._share, min(2 * share, 1))
            if share == 1:
                self._halt.set(BudgetExceeded(f"{self.spending.budget!r} has too little left for another step."))
        return done

    def _judge(self, lane: Lane, trial: Trial) -> None:
        worked = self.ledger.read(Worked, trial.seq)

        def record(outcome: str, score: Score, **flags: bool) -> None:
            diagnostics = f"{worked.note}\n{score.diagnostics}".strip()
            judged = Judged(trial.number, outcome, score.value, diagnostics, score.stages_left).changed(**flags)
            self.ledger.write(judged.changed(change=diff(self.task, {}, worked.files)) if judged.best else judged)

        if worked.outcome:
            return record(worked.outcome, Score(None))
        if (first := self.state.seen[trial.digest]) is not trial:
            why = "No file was changed." if first is lane.retained else "This program has been tried before."
            return record("duplicate", Score(first.score, why, first.stages_left))

        score = self._measure(scoring.score, worked.files)
        noisy = lane.retained.noisy  # two equal runs do not show that it has shed its parent's noise
        repeated = False

        def beats(rival: Trial) -> bool:
            nonlocal score, noisy, repeated
            if not self.state.better(score.value, rival.score, rival.stages_left - score.stages_left):
                return False
            if not (noisy or repeated):  # a candidate can bring randomness of its own
                noisy = self._measure(scoring.score, worked.files).value != score.value
                repeated = True
            if not (noisy or rival.noisy):
                return True
            wins, score = self._measure(scoring.compare, worked.files, self.ledger.files(rival), rival.score)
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

    def _quiet(self) -> AbstractContextManager[object]:
        """To hold during an evaluation, so that no other disturbs its timing."""
        timing = self.task.settings.evaluator.timing
        alone = any(seed.noisy for seed in self.state.records[:1]) if timing is None else timing
        return self._alone if alone else nullcontext()

    def _measure(self, job: Callable[..., T], *args: Any) -> T:
        with self._quiet():
            if not self.executor:
                return job(self.task, *args, stop=self.stop)
            return self._persist(
                "evaluator", partial(remote.submit, self.executor, job, self.task, *args, stop=self.stop)
            )

    def check(self) -> None:
        """Score the best candidate afresh against the seed."""
        seed = self.state.records[0]
        best = self.state.best
        if best is seed or self.state.final_check:
            return
        changes = self.ledger.files(best)
        self.task.desks.retire()
        if best.noisy:
            confirmed, score = self._measure(scoring.compare, changes, {}, seed.score, True)
        else:
            score = self._measure(scoring.score, changes)
            confirmed = self.state.better(score.value, seed.score, seed.stages_left - score.stages_left)
        text = f"Scored again: {figure(score.value)}. {'' if confirmed else score.diagnostics}".strip()
        holdout = None
        if self.task.settings.evaluator.holdout:
            holdout = HeldOut(
                seed=self._measure(scoring.score, {}, True).value,
                best=self._measure(scoring.score, changes, True).value,
            )
            confirmed = confirmed and holdout.best is not None and not self.state.better(holdout.seed, holdout.best)
            text += f" Held out: {figure(holdout.best)}, against the seed's {figure(holdout.seed)}."
        if confirmed and not self.task.settings.evaluator.run:
            text += " It ran inside the evaluator, where it could have forged its score, so read best.patch."
        self.ledger.write(Checked(best.number, confirmed, text, holdout))


def _would_recur(error: ModelError) -> bool:
    """Whether the fault lies in what the call has come to, so that going on with it would not help."""
    return isinstance(error, ContextOverflow) or error.status in (400, 413, 422)
