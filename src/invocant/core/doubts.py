"""Results that have the right type and are probably wrong. Each is sent back only once, since it may be right."""

import math
from typing import Any

from invocant.hooks.base import Outcome
from invocant.replay.namespace import Namespace
from invocant.values import kinds, records


def checked_for_nan(namespace: Namespace, outcome: Outcome, line: str) -> Outcome:
    """A small model returns what it computed without looking at it. `line` is what it is then told."""
    names = [name for name, value in _numbers(outcome.value).items() if math.isnan(value)]
    if not names or was_told(namespace, line.partition("{")[0]):
        return outcome
    return Outcome(outcome.output, line.format(names=", ".join(names)))


def was_told(namespace: Namespace, start: str) -> bool:
    """Whether an earlier turn of this task failed with a message that starts so."""
    record = namespace.record
    last = record.turn_count - record.final
    turns = namespace.journal.turns(namespace.id, last - record.spent_turns, last)
    return any((turn[2] or "").startswith(start) for turn in turns)


def _numbers(result: Any) -> dict[str, float]:
    """The result itself, or the fields of a record."""
    is_record = kinds.field_names(type(result)) is not None
    parts = records.contents(result) if is_record else {"its value": result}
    return {name: value for name, value in parts.items() if isinstance(value, float)}
