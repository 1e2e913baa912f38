"""Stops a call that only fails, or only repeats itself."""

import re
from typing import NamedTuple

from invocant.core import prompt
from invocant.errors import LimitExceeded
from invocant.hooks.base import Outcome

MAX_FAILURES = 12  # in a row, like the next two
MAX_REPEATS = 6
MAX_WAITS = 100  # repeats of a turn that waits, as one that polls does
CUT_OFF = "the reply was cut off at the output limit. Raise Model(..., max_tokens=), or ask for less reasoning."
_WAITS = r"(?<![a-z])(?:sleep|wait|pause)(?![a-z])\w{0,40}\("


class _Turn(NamedTuple):
    code: str
    output: str
    traffic: int  # a hash of its tool calls and their results
    exception: str | None


class Headway:
    def __init__(self) -> None:
        self._last: _Turn | None = None
        self._repeats = 0
        self._failures = 0

    def check(self, code: str, outcome: Outcome, traffic: int) -> None:
        turn = _Turn(code, outcome.output, traffic, outcome.exception)
        self._repeats = self._repeats + 1 if turn == self._last else 1
        self._failures = self._failures + 1 if turn.exception else 0
        self._last = turn
        if self._failures >= MAX_FAILURES:
            raise LimitExceeded(
                f"The call was stopped after {MAX_FAILURES} failed turns in a row. The last: {_why(turn)}"
            )
        if self._repeats >= MAX_WAITS or (self._repeats >= MAX_REPEATS and not re.search(_WAITS, code)):
            result = f": {_why(turn)}" if turn.exception else "."
            raise LimitExceeded(f"The call was stopped after the same turn {self._repeats} times in a row{result}")


def _why(turn: _Turn) -> str | None:
    return CUT_OFF if turn.exception == prompt.note("truncated") else turn.exception
