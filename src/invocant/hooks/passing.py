"""What an event may show of a cell or a call, when a hook could still hide or refuse it."""

import re
from dataclasses import dataclass
from typing import Any

from invocant.hooks.base import AROUND_ANSWERS, Call, Cell, Hook, Outcome, overrides
from invocant.values.kinds import ATOMS
from invocant.values.preview import preview


def guards(call: Call, methods: tuple[str, ...] = AROUND_ANSWERS) -> list[Hook]:
    """The hooks that may change or refuse what passes through one of these methods."""
    return [hook for hook in call.hooks if hook.changes_answers and any(overrides(hook, name) for name in methods)]


def judges(cell: Cell) -> list[Hook]:
    """The hooks that have a say on this cell after it has run."""
    may_end_call = re.search(r"\b(?:return|GiveUp)\b", cell.code)
    return guards(cell.call, ("execute", "invoke") if may_end_call else ("execute",))


class Value:
    """A result as it was before the hooks, which may change it in place."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._preview = "" if type(value) in ATOMS else preview(value)

    def is_still(self, value: Any) -> bool:
        if type(value) in ATOMS:
            return type(value) is type(self._value) and (value is self._value or value == self._value)
        return value is self._value and preview(value) == self._preview


@dataclass
class HeldCell:
    """One that has run, and whose code has not been shown."""

    code: str
    outcome: Outcome  # the very object, which hooks may edit
    text: str  # its output and error
    value: Value | None  # if it returned

    @classmethod
    def of(cls, cell: Cell, outcome: Outcome) -> "HeldCell":
        return cls(cell.code, outcome, _text_of(outcome), Value(outcome.value) if outcome.returned else None)

    def may_show_code(self, final: Outcome) -> bool:
        """Not if it gave a value that was changed, or spells out what was taken from its output."""
        if self.value and not (final.returned and self.value.is_still(final.value)):
            return False
        text = _text_of(final)
        return text == self.text or _words(self.code).isdisjoint(_words(self.text) - _words(text))


def _text_of(outcome: Outcome) -> str:
    return f"{outcome.output}\n{outcome.exception or ''}"


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
