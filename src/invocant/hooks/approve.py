"""Ask before a tool runs."""

import select
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from invocant.errors import Reject, UsageError
from invocant.hooks.base import Call, Hook, ToolCall
from invocant.hooks.progress import paused
from invocant.sandbox.boundary.lending import Boundary
from invocant.sandbox.boundary.operations import READS
from invocant.sandbox.boundary.tools import wait_for
from invocant.stop import Stop
from invocant.values.codec import Untransferable
from invocant.values.operators import TEXT

POLL = 0.1  # seconds between looks at whether the call was stopped
_terminal = threading.Lock()


def spelled_out(tool_call: ToolCall) -> str:
    """The call with its arguments. Control characters are escaped, so none can hide anything."""
    named = (f"{name if name.isidentifier() else repr(name)}={value!r}" for name, value in tool_call.kwargs.items())
    arguments = ", ".join([*map(repr, tool_call.args), *named])
    text = f"{tool_call.name}{'' if tool_call.op == 'call' else ' ' + tool_call.op}({arguments})"
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def ask_at_terminal(tool_call: ToolCall) -> bool | str:
    stop = tool_call.call.stop
    while not _terminal.acquire(timeout=POLL):
        stop.check()
    try:
        stop.check()
        with paused():
            answer = _read_line(f"Allow {spelled_out(tool_call)}? [y/N, or a reason] ", stop).strip()
    except (EOFError, OSError):
        return "nobody is there to approve it"
    finally:
        _terminal.release()
    return answer.lower() in ("y", "yes") or ("" if answer.lower() in ("n", "no") else answer)


def _read_line(question: str, stop: Stop) -> str:
    if not sys.stdin or sys.stdin.closed:
        raise EOFError
    if typed := sys.platform != "win32" and sys.stdin.isatty():
        import termios

        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    print(question, end="", file=sys.stderr, flush=True)
    # A thread left in `input` after Ctrl-C would swallow the program's next line.
    while typed and not select.select([sys.stdin], [], [], POLL)[0]:
        stop.check()
    return input()


def _tool_names(call: Call) -> set[str]:
    """Every name that the host objects among the inputs, and their attributes, go by."""
    boundary = Boundary()
    names = set[str]()
    for above in call.lineage():
        for name, value in above.inputs.items():
            with suppress(Untransferable):  # the call itself reports this
                boundary.encode(value, f"{above.id} {name}", name=name)
    for lent in boundary.lent.values():
        public = [] if lent.is_function else [name for name in dir(lent.value) if not name.startswith("_")]
        names.update(lent.aliases, public, (f"{alias}.{name}" for alias in lent.aliases for name in public))
    return names


class Approve(Hook):
    """Ask before the named tools run, or before any tool if none is named.

    A name is an input's, a function's, a method's or `object.method`; an object's name covers all that comes from it.
    `ask(tool_call)`, which may be async, approves by returning True. Text is the reason for a refusal.
    """

    innermost = True  # so it sees the arguments that the tool will get
    sees_values = False

    def __init__(self, *names: str, ask: Callable[[ToolCall], Any] = ask_at_terminal) -> None:
        if not all(isinstance(name, str) for name in names) or not callable(ask):
            raise UsageError('Approve takes the names of tools and a callback: Approve("send_mail", ask=function).')
        self.names = frozenset(names)
        self.ask = ask
        self._unseen = self.names

    def invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        if self._unseen and not (call.parent and self in call.parent.hooks):
            self._check_spelling(_tool_names(call))
        return proceed(call)

    def _check_spelling(self, known: set[str]) -> None:
        """A wrong name would guard nothing. One that is like no other may belong to a later call or a tool's result."""
        from difflib import get_close_matches

        self._unseen -= known
        for name in sorted(self._unseen) if known else ():
            owner, _, last = name.rpartition(".")
            # A shared `object.` would make all its methods look alike.
            rivals = {other.rpartition(".")[2]: other for other in known if other.rpartition(".")[0] == owner}
            close = [rivals[match] for match in get_close_matches(last, rivals, 1, 0.75)]
            close += [other for other in get_close_matches(name, known, 1, 0.75) if other.endswith(f".{last}")]
            if close and close[0] not in self.names:
                raise UsageError(f"Approve names {name!r}, but there is no such tool. Did you mean {close[0]!r}?")
            warnings.warn(f"Approve names {name!r}, but this call's inputs have no such tool.", stacklevel=1)

    def call(self, tool_call: ToolCall, proceed: Callable[[ToolCall], Any]) -> Any:
        if self._covers(tool_call):
            answer = wait_for(self.ask(tool_call), tool_call.call.loop, tool_call.call.stop)
            if answer is not True:
                reason = f": {answer}" if answer and isinstance(answer, str) else ""
                raise Reject(f"{tool_call.name} was not approved, and did not run{reason}")
        return proceed(tool_call)

    def _covers(self, tool_call: ToolCall) -> bool:
        named = self.names & tool_call.aliases
        if tool_call.op in TEXT:  # it may show an attribute that was named
            attributes = {alias for alias in tool_call.aliases if "." in alias}
            return bool(self.names & {*attributes, *(alias.rpartition(".")[2] for alias in attributes)})
        if tool_call.op in ("getattr", "view"):  # only if the attribute itself was named
            return tool_call.name.rpartition(".")[2] in {name.rpartition(".")[2] for name in named}
        return tool_call.op not in {*READS, "next", "exit"} and bool(named or not self.names)
