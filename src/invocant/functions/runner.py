"""Gets the results of rows: from a body where it can, and from the model for the rest."""

import copy
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from invocant.blocks import entered
from invocant.core.api import invoke, invoke_many, prepare
from invocant.core.run import Run
from invocant.core.settings import Settings
from invocant.errors import CallFailed, GaveUp, InvocantError
from invocant.functions import prompts
from invocant.functions.batches import Batches, Columns, Failure, Outcomes, Undecided
from invocant.functions.body import Body
from invocant.functions.playing import BODY_FAILED, NoEffects, PlayRow
from invocant.functions.spec import Row, Spec
from invocant.models.base import Reply, Request
from invocant.models.model import Model, default_model
from invocant.sandbox.policy import Sandbox
from invocant.values import fanout, returns

ROUNDS = 16  # calls are prepared this many for each thread at a time


class Runner:
    """For one call, `map` or `learn`. `first` are the arguments before each row's, such as `self`."""

    def __init__(
        self,
        spec: Spec,
        first: tuple[Any, ...],
        options: tuple[Any, ...],
        concurrency: int = fanout.CONCURRENCY,
        executor: Executor | None = None,
        tolerates_all: bool = False,
    ) -> None:
        """Unless it `tolerates_all`, an error other than `CallFailed` is taken to befall every row."""
        invoke_many([], concurrency=concurrency, executor=executor)  # checks those
        self.spec = spec
        self.first = first
        self.options = options
        self.settings = prepare(options, {}).settings
        self.concurrency = concurrency
        self.group = concurrency * ROUNDS
        self.tolerates_all = tolerates_all
        self.fatal: BaseException | None = None
        self._executor = executor
        self._without_model = () if executor else _in_place_of_a_missing_model(self.settings)

    @property
    def can_batch(self) -> bool:
        """Not if a hook looks at each call, a crash could hide which rows have acted, or rows may write one file."""
        settings = self.settings
        return not (settings.hooks_see_values or settings.backend.can_act or returns.takes_files(self.spec.returns))

    def one_by_model(self, row: Row, body: Body | None) -> Any:
        return invoke(self.spec.returns, *self.options, **self._inputs(row, body))

    def one_by_body(self, row: Row, body: Body) -> Any:
        """The result, or a `Failure`."""
        try:
            return invoke(self.spec.returns, *self._playing(body, model_may_go_on=True), **self._inputs(row, body))
        except GaveUp as error:
            if failure := _failure_in(error):
                return failure
            raise

    def by_model(self, rows: Sequence[Row], body: Body | None) -> list[Any]:
        """Each row's result or error."""
        return self._each(rows, body, self.options)

    def by_body(self, columns: Columns, body: Body, model_may_go_on: bool) -> Outcomes:
        """A row's gap is then a `Failure`, or the error of its call."""
        count = len(columns[0])
        if self.can_batch:
            done = self._in_batches(columns, body.source)
        else:
            done = Outcomes([None] * count, dict.fromkeys(range(count), Undecided.ALONE))
        alone = sorted(at for at, gap in done.gaps.items() if gap is Undecided.ALONE)
        outcomes = self._each([row_at(columns, at) for at in alone], body, self._playing(body, model_may_go_on))
        for at, outcome in zip(alone, outcomes, strict=True):
            if isinstance(outcome, BaseException):
                done.gaps[at] = _failure_in(outcome) or outcome
            else:
                done.values[at] = outcome
                del done.gaps[at]
        return done

    def without_effects(self, timeout: float = math.inf) -> "Runner":
        """One whose calls can only read."""
        sandbox: Any = copy.copy(self.settings.sandbox)
        sandbox.timeout = min(sandbox.timeout, timeout)
        if isinstance(sandbox, Sandbox):
            sandbox = Sandbox(read=sandbox.read + sandbox.write, timeout=sandbox.timeout, memory=sandbox.memory)
        options = (*self.options, sandbox, NoEffects())
        return Runner(self.spec, self.first, options, self.concurrency, self._executor)

    @contextmanager
    def in_its_run(self) -> Iterator[bool]:
        """Make the calls in this block one pass of the `Run` that covers them. Gives whether there is one."""
        runs = [option for option in (*entered.get(), *self.options) if isinstance(option, Run)]
        with runs[-1] if runs and runs[-1] not in entered.get() else nullcontext():
            yield bool(runs)

    def _in_batches(self, columns: Columns, source: str) -> Outcomes:
        """On an executor, in several parts at once."""
        options = (*self.options, *self._without_model)
        batches = Batches(self.spec, source, self.first, options, self.settings.backend.timeout, self._executor)
        if not self._executor:
            return batches.run(columns)
        size = math.ceil(len(columns[0]) / self.concurrency)
        starts = range(0, len(columns[0]), size)
        jobs = [partial(batches.run, [column[start : start + size] for column in columns]) for start in starts]
        done = Outcomes([], {})
        for start, part in zip(starts, fanout.spread(jobs, self.concurrency, False, CallFailed), strict=True):
            done.values.extend(part.values)
            done.gaps.update({start + at: gap for at, gap in part.gaps.items()})
        return done

    def _each(self, rows: Sequence[Row], body: Body | None, options: tuple[Any, ...]) -> list[Any]:
        """After a fatal error no more calls are made, and it stands for their results."""
        outcomes: list[Any] = []
        while len(outcomes) < len(rows) and not self.fatal:
            inputs = [self._inputs(row, body) for row in rows[len(outcomes) : len(outcomes) + self.group]]
            try:
                outcomes += invoke_many(
                    inputs,
                    self.spec.returns,
                    *options,
                    concurrency=self.concurrency,
                    return_exceptions=self.tolerates_all,
                    executor=self._executor,
                )
            except BaseException as error:
                results = vars(error).pop("results", None)
                vars(error).pop("__notes__", None)  # they count within this group
                outcomes += results or []
                if results is None or not isinstance(error, CallFailed):
                    self.fatal = error
        return outcomes + [self.fatal] * (len(rows) - len(outcomes))

    def _playing(self, body: Body, model_may_go_on: bool) -> tuple[Any, ...]:
        call = self.spec.call_text(lambda name: f"__inputs__[{name!r}]")
        play = PlayRow(body.source, call, self.settings.backend.can_act, model_may_go_on)
        return *self.options, *self._without_model, play

    def _inputs(self, row: Row, body: Body | None) -> dict[str, Any]:
        task = self.spec.doc
        if body and body.examples:
            task = prompts.line("with_examples", task=task, examples="\n".join(body.examples))
        return self.spec.with_task(Row((*self.first, *row.args), row.kwargs), task)


def row_at(columns: Columns, at: int) -> Row:
    return Row(tuple(column[at] for column in columns), {})


def _failure_in(error: BaseException) -> Failure | None:
    is_body = isinstance(error, GaveUp) and str(error).startswith(BODY_FAILED)
    return Failure(str(error).removeprefix(BODY_FAILED)) if is_body else None


class _Missing:
    """A body runs where no model is set up. The reason is raised only if one is asked."""

    name = "none"

    def __init__(self, error: InvocantError) -> None:
        self._error = error

    def complete(self, request: Request) -> Reply:
        raise self._error


def _in_place_of_a_missing_model(settings: Settings) -> tuple[Model, ...]:
    if settings.within and not settings.model:
        return ()
    try:
        (settings.model or default_model()).context_window  # noqa: B018 - it looks for the key or the file
    except InvocantError as error:
        return (Model(_Missing(error)),)
    return ()
