"""Live turns, code, output and usage, in a terminal or a notebook."""

import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from invocant.errors import ModelError
from invocant.hooks.base import Call, Cell, Hook, Outcome
from invocant.models.base import Reply, Request, Usage
from invocant.models.failures import Unreachable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

MAX_LINES, STREAM_LINES, BAR = 30, 12, 24
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_displays: "WeakSet[Progress]" = WeakSet()
_asking = threading.Event()


def printable(text: str) -> str:
    """Text that cannot move the cursor, retitle the window or reorder what is shown."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def summary(usage: Usage) -> str:
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    dollars = f", ${usage.usd:.4f}" if usage.usd else ""
    calls = f"{usage.calls:,} model call{'s' * (usage.calls != 1)}"
    return f"{calls}, {usage.prompt_tokens:,} tokens in{cached}, {usage.output_tokens:,} out{dollars}"


def write(console: "Console", text: str, style: str = "", depth: int = 0) -> None:
    """Print `text` as text. The style "code" is highlighted Python."""
    from rich.text import Text

    if not (text := printable(text).rstrip()):
        return
    body = Text(text, "" if style == "code" else style)
    if style == "code" and console.color_system:
        from rich.syntax import Syntax

        body = Syntax("", "python", theme="ansi_dark").highlight(text)
    lines = (Text.assemble(("│ " * depth, "dim"), line) for line in body.split("\n"))
    console.print(Text("\n").join(lines), soft_wrap=True)


@contextmanager
def paused() -> Iterator[None]:
    """Keep bars and streams off the screen while the user is asked something."""
    _asking.set()
    try:
        for display in list(_displays):
            display._draw()
        yield
    finally:
        _asking.clear()


@dataclass
class _Batch:
    total: int
    started: Counter[int] = field(default_factory=Counter)  # by index: batches of one size may overlap
    done: int = 0
    failed: int = 0
    usage: Usage = field(default_factory=Usage)
    running: int = 0

    def __str__(self) -> str:
        filled, failed = BAR * self.done // self.total, f", {self.failed:,} failed" * bool(self.failed)
        return f"invoke_many {'━' * filled}{'┈' * (BAR - filled)} {self.done:,}/{self.total:,}{failed}"


class Progress(Hook):
    """Shows calls as they run: on standard error, or below a notebook's cell. Each `invoke_many` is one bar."""

    innermost = True  # so it sees each attempt at a request, and the code that really runs
    sees_values = False

    def __init__(self, console: "Console | None" = None) -> None:
        from rich.console import Console

        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self._notebook = not console and hasattr(shell, "kernel")
        place: Any = {"force_terminal": True, "color_system": "standard"} if self._notebook else {"stderr": True}
        self.console = console or Console(**place, force_jupyter=False, markup=False, highlight=False, emoji=False)
        vars(self.console)["on_broken_pipe"] = lambda: setattr(self.console, "quiet", True)  # Rich would exit
        self._lock = threading.RLock()
        self._batches: dict[tuple[Call | None, int], _Batch] = {}
        self._streams: dict[Call, list[str]] = {}
        self._turns: dict[Call, tuple[int, str | None]] = {}  # the turn on show, and its reply until that runs
        self._live: Any = None
        self._drawn = 0.0
        _displays.add(self)

    def invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        if call.parent and _in_batch(call.parent):
            return proceed(call)
        if call.batch:
            return self._counted(call, *call.batch, proceed)
        if call.parent and isinstance(task := call.inputs.get("task"), str):
            self._show(call, _excerpt(task), "bold")
        try:
            return proceed(call)
        except KeyboardInterrupt:
            self.console.line(not call.parent)  # past the terminal's ^C
            raise
        finally:
            with self._lock:
                self._turns.pop(call, None)
                self._batches = {key: batch for key, batch in self._batches.items() if key[0] is not call}
                self._draw()
            if not call.parent and call.usage.tokens:
                self._show(call, f"── {summary(call.usage)}", "dim")

    def query(self, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
        if _in_batch(call := request.call):
            return proceed(request)
        self._head(call, request.model.name)
        listener = request.on_text

        def stream(text: str) -> None:
            with self._lock:
                self._streams.setdefault(call, []).append(text)
                self._draw()
            if listener:
                listener(text)

        try:
            reply = proceed(replace(request, on_text=stream) if self.console.is_terminal else request)
        except ModelError as error:
            if error.retry and not isinstance(error, Unreachable):
                self._show(call, f"This attempt failed: {error}", "yellow")
            raise
        finally:
            with self._lock:  # a stream is only a preview, so that of a failed attempt leaves nothing behind
                self._streams.pop(call, None)
                self._draw()
        self._turns[call] = call.turns, reply.text
        return reply

    def execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        if _in_batch(call := cell.call):
            return proceed(cell)
        self._head(call, call.model.name)
        self._turns[call] = call.turns, None
        self._show(call, "" if cell.is_prose else cell.code, "code")  # the caller shows the answer
        outcome = proceed(cell)
        self._show(call, _excerpt(outcome.output), "dim")
        self._show(call, _excerpt(outcome.exception or ""), "red")
        return outcome

    def _head(self, call: Call, model: str) -> None:
        turn, unused = self._turns.get(call, (None, None))
        if turn == call.turns:
            return
        if unused is not None and call.history:  # it held no code, was cut off, or was refused
            self._show(call, _excerpt(unused), "dim")
            self._show(call, _excerpt(call.history[-1].repl_exception or ""), "red")
        self._turns[call] = call.turns, None
        self._show(call, f"── turn {call.turns + 1} · {model}", "bold blue")

    def _counted(self, call: Call, index: int, size: int, proceed: Callable[[Call], Any]) -> Any:
        key = call.parent, size
        with self._lock:
            batch = self._batches.get(key)
            if not batch or (batch.started[index] and not batch.running):  # the last one was cut short
                batch = self._batches[key] = _Batch(size)
            batch.started[index] += 1
            batch.running += 1
            batch.total = max(batch.total, size * batch.started[index])
            self._draw()
        failed = True
        try:
            result, failed = proceed(call), False
            return result
        finally:
            with self._lock:
                batch.done, batch.failed, batch.usage = batch.done + 1, batch.failed + failed, batch.usage + call.usage
                batch.running -= 1
                if over := batch.done == batch.total:
                    self._batches.pop(key, None)
                self._draw()
                if over:
                    self._show(call.parent or call, f"{batch} · {summary(batch.usage)}", "cyan")

    def _show(self, call: Call, text: str, style: str) -> None:
        write(self.console, text, style, call.depth)

    def _picture(self) -> "Text":
        """What is under way. The refreshing thread calls this without the lock."""
        from rich.text import Text

        lines = [(str(batch), "cyan") for batch in list(self._batches.values()) if batch.running]
        for call, pieces in list(self._streams.items()):
            tail = printable("".join(pieces[-2_000:])[-2_000:]).split("\n")[-STREAM_LINES:]
            lines += [("│ " * call.depth + line, "dim") for line in tail]
        return Text("\n").join(Text(*line) for line in lines)

    def _draw(self) -> None:
        with self._lock:
            wanted = (self._streams or any(batch.running for batch in self._batches.values())) and not _asking.is_set()
            if self._notebook:
                self._draw_in_notebook(bool(wanted))
            elif wanted and not self._live and self.console.is_terminal:
                from rich.live import Live

                shared = sys.stdout.isatty()  # then a tool's prints must go above the bar
                self._live = Live(
                    console=self.console,
                    get_renderable=self._picture,
                    refresh_per_second=12,
                    transient=True,
                    redirect_stdout=shared,
                )
                self._live.start(refresh=True)
                self.console.show_cursor()  # or a kill would leave it hidden
            elif self._live and not wanted:
                self._live.stop()
                self._live = None

    def _draw_in_notebook(self, wanted: bool) -> None:
        if wanted and time.monotonic() > self._drawn + 0.1:
            self._drawn, picture = time.monotonic(), {"text/plain": self._picture().plain}
            if self._live:
                self._live.update(picture, raw=True)
            else:
                self._live = sys.modules["IPython.display"].display(picture, raw=True, display_id=True)
        elif self._live and not wanted:
            self._live.update({"text/plain": ""}, raw=True)
            self._live = None


def _in_batch(call: Call) -> bool:
    return any(above.batch for above in call.lineage())


def _excerpt(text: str) -> str:
    lines = [line if len(line) <= 500 else f"{line[:500]}…" for line in text.rstrip().split("\n")]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 6 : -5] = [f"… {len(lines) - MAX_LINES + 1:,} more lines"]
    return "\n".join(lines)
