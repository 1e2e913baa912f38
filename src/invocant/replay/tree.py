"""One sandbox and the calls that share it; and what happens when that sandbox is lost."""

import contextvars
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from invocant.core import prompt
from invocant.core.settings import Settings
from invocant.errors import CallFailed, SandboxError
from invocant.hooks.base import Hook, overrides
from invocant.journal.journal import Journal
from invocant.repl.output import OUT_OF_MEMORY
from invocant.sandbox.boundary.lending import Boundary
from invocant.sandbox.link import Link
from invocant.sandbox.policy import Sandbox
from invocant.values.channel import MAIN, Closed

if TYPE_CHECKING:
    from invocant.core.frame import Frame

T = TypeVar("T")
MAX_UNEXPLAINED = 5  # losses of the sandbox in a row that no cell is to blame for


class Tree:
    root: "Frame"
    link: Link

    def __init__(self, journal: Journal, boundary: Boundary, settings: Settings, serve: Callable[..., Any]) -> None:
        self.journal, self.boundary, self.sandbox = journal, boundary, settings.sandbox
        self.frames: dict[str, Frame] = {}
        self.caps: dict[str, Hook] = {}  # that model code has made
        self.entered: dict[tuple[str, int, str], Callable[[], object]] = {}  # the way out of each `with` block
        self.lock = threading.Condition()
        self.after_tool: Callable[[], None] | None = None
        self.has_acted = False  # on the world, by itself
        sandbox = self.sandbox
        self.can_act = not isinstance(sandbox, Sandbox) or bool(sandbox.write or sandbox.network or sandbox.subprocess)
        hooks = [hook for level in settings.levels() for hook in level.hooks if hook.sees_values]
        self.copies = any(overrides(hook, "invoke") or overrides(hook, "execute") for hook in hooks)
        self.must_save = False  # something has run that a replay could not repeat
        self.has_raced = False  # threads have run, which a replay might not repeat
        self.replay_cost = 0.0  # seconds since the last checkpoint
        self.retained = 0  # bytes of tool results since then
        self._serve, self._context = serve, contextvars.copy_context()
        self._unexplained = 0

    def start(self) -> None:
        sandbox, record = self.sandbox, self.root.record
        grants = [path for path in map(Path, record.grants) if path.exists()]
        self.link = Link(sandbox, grants, record.tables, self._handle, self._before_act)
        self.link.channel.nudge("setup", record.seed, self.copies)

    def guarded(self, action: Callable[[], T]) -> T:
        """Run an action of the root's. If the sandbox is lost, start another and try again: the action replays."""
        while True:
            try:
                result = action()
            except Closed:
                self._restart()
            else:
                self._unexplained = 0
                return result

    def stopped(self) -> None:
        """A spent budget lets the work in flight be recorded first. Any other stop is immediate."""
        if not isinstance(self.root.stop.error, CallFailed) and hasattr(self, "link"):
            self.link.kill()

    def close(self, patient: bool) -> None:
        if hasattr(self, "link"):
            if patient and self.can_act and not self.link.channel.closed:
                self.root.finish()
            self.link.close()
            self.link.settle(30 if patient else 0.5)
        self.leave_blocks()
        if hasattr(self, "link") and not self.link.channel.busy:
            del self.root, self.link  # or the inputs would stay in memory until the next full collection

    def leave_blocks(self, *cell: str | int) -> None:
        """Exit the `with` blocks on host objects that a cell, or any, never left: they may hold locks."""
        for key in reversed(self.entered.copy()):
            if key[: len(cell)] == cell:
                with suppress(Exception):
                    self.entered.pop(key)()

    def _before_act(self, lane: int) -> None:
        """The kernel holds a thread that is about to act on the world. If it is not known, it may be any cell's."""
        playing = [frame for frame in list(self.frames.values()) if frame.playing]
        on_lane = [frame for frame in playing if frame.lane == lane]
        actors = [max(on_lane, key=lambda frame: frame.call.depth)] if on_lane else playing
        live = [frame for frame in actors if not frame.is_repeating]
        if actors and not live:
            for frame in actors:
                frame.derailed = "diverged"
            raise PermissionError("a finished cell is only being replayed")
        self.has_acted = True
        for frame in live:
            frame.mark_outside()

    def _handle(self, lane: int, op: str, args: list[Any]) -> Any:
        if lane == MAIN:
            return self._serve(self, lane, op, args)
        return self._context.copy().run(self._serve, self, lane, op, args)

    def _restart(self) -> None:
        link, root = self.link, self.root
        root.stop.check()
        expired = any(clock.expired for clock in link.suspects or ())
        why = "" if expired else link.channel.fault or link.process.why_dead()
        link.kill()
        link.settle(math.inf, root.stop)
        link.close()
        if expired:
            cause = prompt.note("stuck", seconds=self.sandbox.timeout)
        else:
            cause = prompt.note("out_of_memory" if why == f"exit code {OUT_OF_MEMORY}" else "crashed", why=why)
        culprits = [(clock.call, clock.step) for clock in link.suspects or () if clock.step >= 0]
        self._unexplained = 0 if culprits else self._unexplained + 1
        if self._unexplained > 1 and root.last_run is not None:  # a thread in the background, then
            culprits, root.last_run = [(root.id, root.last_run)], None
        if self._unexplained > MAX_UNEXPLAINED:
            raise SandboxError(
                f"The sandbox keeps ending ({why or 'timed out'}). Are the inputs too large for its memory?"
            )
        for call, step in culprits:
            root.give_up_on(call, step, cause, next((c.output for c in link.suspects or () if c.call == call), []))
        self.caps.clear()
        self.start()
        root.rewind()
