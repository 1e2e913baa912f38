"""Results that have the right type and are probably wrong. Each is sent back only once, since it may be right."""

import math
import re
from typing import Any

from invocant.hooks.base import Outcome
from invocant.replay.namespace import Namespace
from invocant.values import kinds, records

PLACES = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}


def checked(namespace: Namespace, outcome: Outcome, task: str, lines: dict[str, str]) -> Outcome:
    """A small model returns what it computed without looking at it. `lines` has what it is then told."""
    numbers = _numbers(outcome.value)
    doubts = {
        lines["not_a_number"]: [name for name, value in numbers.items() if math.isnan(value)],
        lines["not_rounded"]: _unrounded(numbers, task),
    }
    for line, names in doubts.items():
        if names and not was_told(namespace, line.partition("{")[0]):
            return Outcome(outcome.output, line.format(names=", ".join(names)))
    return outcome


def was_told(namespace: Namespace, start: str) -> bool:
    """Whether an earlier turn of this task failed with a message that starts so."""
    record = namespace.record
    last = record.turn_count - record.final
    turns = namespace.journal.turns(namespace.id, last - record.spent_turns, last)
    return any((turn[2] or "").startswith(start) for turn in turns)


def _unrounded(numbers: dict[str, float], task: str) -> list[str]:
    """Those with more decimal places than the task ever speaks of."""
    asked = re.findall(rf"\b(\d|{'|'.join(PLACES)})[ -]decimal", task.lower())
    if not asked:
        return []
    most = max(PLACES.get(word) or int(word) for word in asked)
    return [name for name, value in numbers.items() if math.isfinite(value) and round(value, most) != value]


def _numbers(result: Any) -> dict[str, float]:
    """The result itself, or the fields of a record."""
    is_record = kinds.field_names(type(result)) is not None
    parts = records.contents(result) if is_record else {"its value": result}
    return {name: value for name, value in parts.items() if isinstance(value, float)}
