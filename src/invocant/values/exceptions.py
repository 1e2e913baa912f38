"""The exceptions that model code can raise and catch by name."""

import importlib
import sys
from typing import Any


class GiveUp(Exception):
    """Raise this to fail the call."""


class CallFailed(Exception):
    """A sub-call ended without a result. `.history` holds its turns."""


class GaveUp(CallFailed, GiveUp):
    """A sub-call raised `GiveUp`."""


class LimitExceeded(CallFailed):
    """A sub-call reached a limit."""


class BudgetExceeded(LimitExceeded):
    """A sub-call's budget ran out."""


class Reject(Exception):
    """The host refused."""


class OutcomeUnknown(Exception):
    """The host restarted during this tool call, which may or may not have had its effect."""


class Mismatch(ValueError):
    """A value is not of its declared type. The message is written for the model."""


class DeadReference(Exception):
    """The host object behind this reference did not outlive a restart."""


NAMED = [GiveUp, CallFailed, GaveUp, LimitExceeded, BudgetExceeded, Reject, OutcomeUnknown, DeadReference]


def both_ends(message: str, room: int) -> str:
    """A long message without its middle. The cause of an error often comes last."""
    if len(message) <= room:
        return message
    gap = "\n[... the middle of this message is left out ...]\n"
    kept = (room - len(gap)) // 2
    return message[:kept] + gap + message[-kept:]


def rebuild(builtins: dict[str, Any], lineage: list[Any], message: str, args: Any, attributes: Any) -> Exception:
    """A host exception, from its classes as (module, name, bases), bases first. New names go into `builtins`."""
    classes: dict[str, Any] = {}
    for module, name, bases in lineage:
        home = importlib.import_module(module) if module.partition(".")[0] in sys.stdlib_module_names else None
        kind: Any = getattr(home or sys.modules.get(module), name, None) or builtins.get(name)
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            kind = type(name, tuple(classes[base] for base in bases), {"__module__": "__main__"})
        classes[name] = kind
        builtins.setdefault(name, kind)
    # Constructors differ and are not run, so the message is the host's.
    error: Exception = kind.__new__(type(name, (kind,), {"__str__": lambda _: message, "__module__": "__main__"}))
    error.args = tuple(args)
    vars(error).update(attributes)
    if isinstance(error, OSError) and len(args) == 2:
        error.errno, error.strerror = args
    return error
