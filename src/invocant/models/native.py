"""Native tool calls, which some models make although none is offered.

Each becomes a part of the reply, so that hooks, the journal and a resumed call all see the same reply.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from invocant.models.content import Part, Text, UnrunCall, content_of, parts_of
from invocant.values.patterns import pattern

# The names under which models have learnt to run Python. In a call of any other, `code` may be a voucher's.
RUNS_PYTHON = pattern(
    r"(\w+\.)?(run|exec|execute)?_?(i?python3?|repl|jupyter|code|cell)?_?(code|repl|interpreter|exec\w*|tool)?", re.I
)
CODE_FIELDS = ("code", "source", "script", "input")
MAX_SHOWN = 4_000  # characters of the arguments of a call that is not run


class NativeCall(NamedTuple):
    name: str
    arguments: Any  # an object, its JSON, or free text


UNREADABLE = NativeCall("", "")


def parse(generation: str) -> NativeCall:
    """A call from the text that a provider could not make one of."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        call = json.loads(generation)
        return NativeCall(str(call["name"]), call["arguments"])
    return NativeCall("", generation)


def text_of(said: str, calls: Iterable[NativeCall]) -> str:
    """What the model said, and then a part for each call."""
    spoken = parts_of(said) if said else ()
    return content_of([*spoken, *map(_as_part, calls)])


def has_unrun_call(content: str) -> bool:
    return any(isinstance(part, UnrunCall) for part in parts_of(content))


def _as_part(call: NativeCall) -> Part:
    if code := _code_in(call):
        return Text(f"<run>\n{code}\n</run>")
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    return UnrunCall(call.name or "", arguments[:MAX_SHOWN])


def _code_in(call: NativeCall) -> str:
    if not (call.name and RUNS_PYTHON.fullmatch(call.name)):
        return ""
    arguments = call.arguments
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    if isinstance(arguments, str):
        return "" if arguments.lstrip().startswith("{") else arguments.strip("\n")  # broken JSON is not code
    if not isinstance(arguments, dict) or not str(arguments.get("language", "python")).lower().startswith("py"):
        return ""
    return next((arguments[name] for name in CODE_FIELDS if isinstance(arguments.get(name), str)), "")
