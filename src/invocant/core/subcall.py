"""An `invoke` made by model code. Its arguments stay in the sandbox, but its loop runs here, under the hooks."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from invocant.core import showing
from invocant.core.frame import Frame
from invocant.core.lifecycle import Lifecycle, drive
from invocant.core.settings import Settings
from invocant.core.shown import REFUSED, Shown
from invocant.errors import CallFailed, Reject, UsageError
from invocant.hooks.base import Call, Held, Hook
from invocant.hooks.budget import Budget
from invocant.hooks.limits import Limits
from invocant.journal import events
from invocant.journal.callid import CallId
from invocant.journal.events import CellDone, Ended
from invocant.replay.effects import Claim
from invocant.replay.namespace import Namespace
from invocant.sandbox.boundary import tools
from invocant.sandbox.boundary.lending import Boundary
from invocant.values.codec import Untransferable
from invocant.values.preview import preview
from invocant.values.protocol import STOP, Announcement, Cap, EffectResult


@dataclass
class _Attempt:
    namespace: Namespace
    shown: Shown | None = None  # what it returned, as hooks saw it


def answer(parent: Frame, claim: Claim, lane: int, token: int, announced: Announcement) -> EffectResult:
    """Run a sub-call, or replay it. A failure that model code may catch is part of the answer."""
    try:
        sub_call = SubCall(parent, claim, lane, token, announced)
    except (UsageError, TypeError) as error:  # in the caps that model code gave
        return _error(ValueError(str(error)))
    is_replay = sub_call.has_finished()
    if not claim.recorded:
        parent.write(events.SubCallStarted(claim.step, claim.key, claim.inline))
    try:
        result: EffectResult = sub_call.run()
    except Exception as error:
        if parent.stop.error:
            return STOP
        if is_replay or not isinstance(error, CallFailed | Reject):
            raise
        result = _error(error, sub_call.turns_so_far())
    if not is_replay:
        parent.write(events.EffectEnded(claim.step, claim.key, "invoke", *result.fields()))
    return result


class SubCall(Lifecycle):
    def __init__(self, parent: Frame, claim: Claim, lane: int, token: int, announced: Announcement) -> None:
        self._parent = parent
        self._claim = claim
        self._lane = lane
        self._token = token
        self._returns = announced.returns
        self._announced = announced.inputs
        self._boundary = parent.shared.boundary
        self._attempts: list[_Attempt] = []
        self._inputs = {n: Shown(self._boundary, i.text, i.copy, i.in_full) for n, i in announced.inputs.items()}
        settings = parent.settings.below().tighten([_hook_for(parent, cap) for cap in announced.caps])
        self._scope = {n: v for n, v in settings.scope.items() if parent.settings.scope.get(n, self) is not v}
        super().__init__(self._call(settings, announced), settings, parent.journal, [parent.stop])
        in_dollars = any(cap.caps.get("usd") is not None for cap in announced.caps)
        if in_dollars and self.call.model.worst_cost(0, 0) is None:
            raise UsageError("this model has no known price; use Budget(tokens=...)")

    def has_finished(self) -> bool:
        return bool(self._claim.recorded and self._claim.recorded.result)

    def recorded_result(self) -> EffectResult:
        """Its cells are run again, without hooks: they may have changed objects that the parent shares."""
        assert self._claim.recorded and self._claim.recorded.result
        result = self._claim.recorded.result
        for id in takewhile(self.journal.records.__contains__, self.id.attempts()):
            frame = self._frame(self.call, id)
            frame.namespace.listener = self._parent.namespace.listener
            with self.call.stop.follow(self._parent.stop):
                drive(frame, lambda frame: frame.namespace.sync(frame.record.count))
            if (result.status, result.body) == ("own", id):
                result = frame.namespace.result or _error(CallFailed("a restart has lost its result"))
        return result

    def frame_for(self, call: Call, attempt: CallId) -> AbstractContextManager[Frame]:
        return nullcontext(self._frame(call, attempt))

    def open(self, frame: Frame, attempt: CallId) -> None:
        inputs = frame.call.inputs
        kept = {n: self._announced[n] for n, given in self._inputs.items() if given.is_still(inputs.get(n, self))}
        edits = {name: value for name, value in inputs.items() if name not in kept}
        encoded = {name: self._encode(value, f"{attempt} {name}", name) for name, value in edits.items()}
        if not frame.record.count:
            opened = events.Opened(
                form="call",
                prompt="",
                turn=0,
                inputs=encoded,
                opening=attempt,
                parent=self._parent.id,
                scope=list(self._scope),
                drop=[name for name in self._inputs if name not in inputs],
                version=events.VERSION,
            )
            frame.open(opened, showing.of_sub_call(frame.namespace, frame.call.model, kept, edits))
        frame.namespace.sync()

    def deliver(self, value: Any) -> EffectResult:
        """The value stays in the sandbox, unless a hook has changed it."""
        for attempt in self._attempts:
            if attempt.shown and attempt.namespace.result and attempt.shown.is_still(value):
                return attempt.namespace.result
        return EffectResult("value", self._encode(value, self.id, "result"))

    def success(self, value: Any) -> Ended | None:
        if not self.journal.writer:
            return None
        return self.ending(value.preview if isinstance(value, Held) else preview(value))

    def turns_so_far(self) -> tuple[Any, ...]:
        """Where the history of its last attempt is."""
        if not self._attempts:
            return ()
        namespace = self._attempts[-1].namespace
        return namespace.id, namespace.record.first_turn, namespace.record.turn_count

    def _call(self, settings: Settings, announced: Announcement) -> Call:
        above = self._parent
        # A model that a hook chose for the parent covers its children too.
        has_own_model = settings.model and settings.model is not above.settings.model
        return Call(
            inputs={name: shown.value for name, shown in self._inputs.items()} | self._scope,
            model=settings.model if settings.model and has_own_model else above.call.model,
            id=self._claim.key,
            hooks=settings.ordered_hooks(),
            parent=above.call,
            batch=announced.batch,
            depth=above.call.depth + 1,
            loop=settings.loop,
        )

    def _frame(self, call: Call, id: CallId) -> Frame:
        above = self._parent
        attempt = _Attempt(Namespace(above.namespace.tree, id, above.namespace, self._lane, self._token))
        self._attempts.append(attempt)
        value_of = partial(_show, self._boundary, attempt)
        return Frame(call, self.settings, attempt.namespace, above.shared, self._returns, value_of)

    def _encode(self, value: Any, origin: str, name: str) -> bytes:
        if isinstance(value, Held):
            raise UsageError(f"A hook moved a Held value ({value.preview:.80}); it can only be kept or replaced.")
        try:
            return self._boundary.encode(value, origin, name=name)
        except REFUSED as error:
            raise UsageError(f"A value from a hook cannot cross into the sandbox: {error}") from None


def _hook_for(parent: Frame, cap: Cap) -> Hook:
    """One hook for each object that model code has made. A new sandbox makes them anew."""
    made, key = parent.shared.caps, (parent.namespace.tree.starts, cap.token)
    return made.get(key) or made.setdefault(key, Budget(**cap.caps) if cap.kind == "Budget" else Limits(**cap.caps))


def _show(boundary: Boundary, attempt: _Attempt, done: CellDone) -> Any:
    if not attempt.namespace.result:
        raise Untransferable("a restart has lost the value; compute it again")
    attempt.shown = Shown(boundary, done.text, done.value if attempt.namespace.tree.copies else None)
    return attempt.shown.value


def _error(error: Exception, history: tuple[Any, ...] = ()) -> EffectResult:
    return EffectResult("error", tools.describe_error(error), history)
