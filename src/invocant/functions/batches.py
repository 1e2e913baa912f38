"""A kept body on many rows at a time. Such a run has no effects, so after a crash it is simply made again."""

import re
from collections.abc import Sequence
from concurrent.futures import Executor
from enum import Enum
from types import GenericAlias
from typing import Any, NamedTuple

from invocant.core.api import invoke, invoke_many
from invocant.core.arguments import BadInput
from invocant.errors import Lost, OtherInputs
from invocant.functions.playing import PlayRows
from invocant.functions.spec import Spec
from invocant.functions.statefulness import may_keep_state
from invocant.values.rowmarks import Mark

MAX_SECONDS = 5  # after this, or a tenth of the timeout, a cell starts no more rows
_FILES = "__import__('glob').glob('*')"  # libraries keep their caches in hidden folders
_LEFT_FILE = "a row has left a working file"
Columns = Sequence[list[Any]]


class Failure(NamedTuple):
    """The body has no result for a row."""

    problem: str


class Undecided(Enum):
    ALONE = "The row needs a call of its own."


Gap = Failure | Undecided | BaseException


class Outcomes(NamedTuple):
    """Of some rows, in order. A row with a gap has None as its value."""

    values: list[Any]
    gaps: dict[int, Gap]


class _Ran(NamedTuple):
    results: list[Any] | None
    marks: list[Mark]
    started: int  # rows, if the run was careful
    problem: str

    def last(self, kind: str) -> int | None:
        return next((mark.row for mark in reversed(self.marks) if mark.kind == kind), None)


class Batches:
    def __init__(
        self,
        spec: Spec,
        source: str,
        first: tuple[Any, ...],
        options: tuple[Any, ...],
        timeout: float,
        executor: Executor | None,
    ) -> None:
        """`first` are the arguments before each row's, such as `self`."""
        self._spec = spec
        self._source = source
        self._may_keep_state = may_keep_state(source)
        self._first = first
        self._options = options
        self._executor = executor
        self._seconds = min(MAX_SECONDS, timeout / 10)

    def run(self, columns: Columns) -> Outcomes:
        count = len(columns[0])
        done = Outcomes([], {})
        size, careful = count, False
        copies = False  # of the inputs for each row, once the body is seen to change them
        while (start := len(done.values)) < count:
            if start in done.gaps:
                done.values.append(None)
                size = max(size * 2, 64)
                continue
            end = min(start + size, count, *(row for row in done.gaps if row > start))
            ran = self._try([column[start:end] for column in columns], careful, copies)
            if ran.problem.rstrip().endswith(_LEFT_FILE):
                done.gaps.update({row: Undecided.ALONE for row in range(start, count) if row not in done.gaps})
                continue
            if ran.last("changed") is not None and not copies:
                copies = True
                continue
            was_careful, careful = careful, False
            reached = ran.last("reached")
            if ran.results is not None and reached and _merge(ran, reached, end - start, done):
                size = reached * 2
            elif ran.last("ready") is None:  # the body fails, or wants an effect, as it is defined
                done.gaps.update(dict.fromkeys(range(start, end), Undecided.ALONE))
            elif reached is None and (culprit := _culprit(ran, was_careful)) in range(end - start):
                done.gaps[start + culprit] = Failure(ran.problem)
            elif reached is None and not was_careful:
                careful = True
            elif (size := min(reached or size, end - start) // 2) == 0:  # some value does not fit its type, or cross
                done.gaps[start] = Undecided.ALONE
        return done

    def _try(self, columns: Columns, careful: bool, copies: bool) -> _Ran:
        spec = self._spec
        names = [f"_column{at}" for at in range(len(columns))]
        bound = spec.signature.bind(*self._first, *names)
        bound.apply_defaults()
        after = bound.args[len(self._first) + len(names) :]
        fixed = {"_fixed": (self._first, after, bound.kwargs)} if self._first or after or bound.kwargs else {}
        afresh = f"_rows.afresh({self._source!r}, {spec.name!r}, {copies})"
        settings = f"{self._seconds}, {spec.takes_none}, {careful}, {copies}"
        body = "lambda *_row: _kept_body(*_fixed[0], *_row, *_fixed[1], **_fixed[2])" if fixed else "_kept_body"
        code = "\n".join(
            [
                "_rows = __import__('invocant.repl.rows', fromlist=['Rows']).Rows()",
                f"_files = {_FILES}",
                self._source,
                f"_kept_body = {afresh if copies or self._may_keep_state else spec.name}",
                f"_results = _rows.run({body}, [{', '.join(names)}], {settings})",
                f"assert _files == {_FILES}, {_LEFT_FILE!r}",
                "return _results",
            ]
        )
        inputs = {"task": f"Run the kept body of {spec.name}.", **dict(zip(names, columns, strict=True)), **fixed}
        options = GenericAlias(list, spec.returns), *self._options, PlayRows(code, self._source)
        try:
            if self._executor:
                ((results, output, problem),) = invoke_many([inputs], *options, executor=self._executor)
            else:
                results, output, problem = invoke(*options, **inputs)
        except BadInput as error:
            return _Ran(None, [Mark("ready", 0), Mark("reached", len(columns[0]))], 0, str(error))
        except OtherInputs as error:
            raise OtherInputs(re.sub(r"`_column\d+`", "the rows", str(error))) from None
        except Lost as error:
            return _Ran(None, [], 0, str(error))
        return _Ran(results, Mark.all_in(output), output.split("\n")[:-1].count(""), problem or "")


def _culprit(ran: _Ran, was_careful: bool) -> int:
    """The row that was running when the cell was lost, or -1 if that is not known."""
    stuck = ran.last("stuck")
    return stuck if stuck is not None else ran.started - 1 if was_careful else -1


def _merge(ran: _Ran, reached: int, sent: int, done: Outcomes) -> bool:
    """Add the rows of a run, unless its marks and its results do not add up."""
    assert ran.results is not None
    gaps = {mark.row: mark for mark in ran.marks if mark.kind in ("failed", "alone") and mark.row in range(reached)}
    if not 0 < reached <= sent or len(ran.results) + len(gaps) != reached:
        return False
    start = len(done.values)
    results = iter(ran.results)
    done.values.extend([None if row in gaps else next(results) for row in range(reached)] if gaps else results)
    for row, mark in gaps.items():
        done.gaps[start + row] = Failure(mark.text) if mark.kind == "failed" else Undecided.ALONE
    return True
