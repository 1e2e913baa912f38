"""One attempt at a call, as the loop sees it: its settings, its record and its namespace."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from invocant.core import prompt, showing
from invocant.core.home import Home
from invocant.core.settings import Settings
from invocant.core.shown import REFUSED
from invocant.core.task import Briefing
from invocant.hooks.base import Call, Cell, Held, Hook, Outcome, overrides
from invocant.journal import events
from invocant.journal.callid import SESSION, CallId
from invocant.journal.events import CellDone, RunEvent
from invocant.replay.namespace import Namespace
from invocant.sandbox.boundary.lending import Boundary
from invocant.values.protocol import Announcement, Input


class Shared(Struct, eq=False):
    """What the frames of one tree share in the host."""

    root: Call
    boundary: Boundary
    home: Home
    after_tool: Callable[[], object] | None = None
    after_cell: Callable[[], object] | None = None
    rehearse: Callable[["Frame", int, Callable[[], bool]], bool] | None = None  # `rehearsal.comes_back`
    frames: dict[str, "Frame"] = field(default_factory=dict)  # those that are running, by id
    caps: dict[tuple[int, str], Hook] = field(default_factory=dict)  # that model code has made, by sandbox and token


class Frame:
    def __init__(
        self,
        call: Call,
        settings: Settings,
        namespace: Namespace,
        shared: Shared,
        returns: str | None,
        value_of: Callable[[CellDone], Any],
    ) -> None:
        """`returns` is the return type as the model sees it. `value_of` gives hooks the value that a cell returned."""
        self.call = call
        self.settings = settings
        self.namespace = namespace
        self.shared = shared
        self.returns = returns
        self.id: CallId = namespace.id
        self.journal = namespace.journal
        self.record = namespace.record
        self.stop = namespace.stop
        self.is_conversation = settings.is_conversation or self.id == SESSION
        self.briefing = Briefing(call, settings, shared.boundary, returns, self.is_conversation, call is shared.root)
        self.standing: Callable[[], showing.Views] | None = None  # in a session, the inputs that every message has
        self.types = b""  # stand-in classes for its namespace
        self.tool_hooks = [hook for hook in call.hooks if overrides(hook, "call")]
        self.last_output = ""  # of this turn's cell, in case a hook rejects its outcome
        self._value_of = value_of
        self._handed_over: dict[str, Input] = {}  # as the last cell announced them

    @property
    def traffic(self) -> int:
        """A hash of the last cell's tool calls and their results."""
        return self.namespace.run.traffic if self.namespace.run else 0

    def write(self, event: RunEvent) -> None:
        self.journal.append(self.id, event)

    def open(self, opened: events.Opened, shown: showing.Views) -> None:
        """Record the inputs, with the message that starts the call. `opened` has all but that."""
        has_short = any(view.short for view in shown.values())
        short = self.briefing.task(showing.shortened(shown)) if has_short else ""
        task = self.briefing.task(shown)
        quotes = showing.quotes(task, shown) if self.journal.writer else None
        self.write(opened.changed(prompt=task, short_prompt=short, shown=showing.images(shown), quotes=quotes))

    def execute(self, cell: Cell) -> Outcome:
        done = self.namespace.execute(cell.code)
        if self.shared.after_cell:
            self.shared.after_cell()
        self.last_output = done.output
        if self.namespace.tree.has_lingered and self.shared.home.is_here:
            self.shared.home.look()
        try:
            outcome = self._outcome(done)
        except REFUSED as error:
            outcome = Outcome(done.output, prompt.note("mismatch", problem=str(error)))
        if done.shown:
            outcome.shown = tuple(self.journal.load(image.ref) for image in done.shown)
        return outcome

    def hand_over(self, inputs: dict[str, Any]) -> None:
        opened = events.Opened("handover", "", self.record.turn_count, types=self.types, version=events.VERSION)
        self.open(opened, showing.of_hand_over(self.namespace, self.call.model, self._handed_over, inputs))
        self.namespace.sync()

    def end_turn(self) -> None:
        self.last_output = ""
        self.namespace.end_turn()

    def _outcome(self, done: CellDone) -> Outcome:
        match done.status:
            case "done":
                return Outcome(done.output)
            case "returned" if done.named or done.shown:
                from invocant.core import deliveries

                return deliveries.checked(self.namespace, done, self._value_of(done), self.is_conversation)
            case "returned":
                return Outcome(done.output, returned=True, value=self._value_of(done))
            case "handover":
                inputs = self._handed_over = Announcement.decode(done.value).inputs
                shown = {name: given.text if given.in_full else Held(given.text) for name, given in inputs.items()}
                return Outcome(done.output, hand_over=shown)
            case "gave_up":
                return Outcome(done.output, f"GiveUp: {done.text}", gave_up=done.text)
            case "mismatch":
                return Outcome(done.output, prompt.note("mismatch", problem=done.text))
            case _:
                return Outcome(done.output, done.text)
