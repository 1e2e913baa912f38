"""An `invoke` made by model code. Its arguments stay in the sandbox, but its loop runs here, under the hooks."""

from itertools import takewhile
from typing import Any

from invocant.core.frame import Frame
from invocant.core.lifecycle import attempt_ids, drive, record_end, through_hooks
from invocant.core.shown import REFUSED, Shown
from invocant.core.spending import take_over_spending
from invocant.errors import CallFailed, Reject, UsageError
from invocant.hooks.base import Call, Held, Hook
from invocant.hooks.budget import Budget
from invocant.hooks.limits import Limits
from invocant.journal.record import Effect
from invocant.sandbox.boundary import tools
from invocant.values.inputs import describe
from invocant.values.preview import preview
from invocant.values.protocol import Announcement


class SubCall:
    def __init__(self, parent: Frame, lane: int, token: int, announced: Announcement, place: dict[str, Any]) -> None:
        self._parent, self._lane, self._token, self._announced, self._place = parent, lane, token, announced, place
        self._tree, self._key = parent.tree, place["key"]
        self._frames: list[Frame] = []
        self._inputs = {n: Shown(parent.tree.boundary, i.text, i.copy, i.in_full) for n, i in announced.inputs.items()}

    def answer(self, effect: Effect | None, inline: bool) -> list[Any] | None:
        parent = self._parent
        try:
            self._settings = parent.settings.below().tighten([self._cap(*cap) for cap in self._announced.caps])
        except (UsageError, TypeError) as error:
            return ["error", tools.describe_error(ValueError(str(error)))]
        call = self._call()
        in_dollars = any(caps.get("usd") is not None for *_, caps in self._announced.caps)
        if in_dollars and call.model.worst_cost(0, 0) is None:
            return ["error", tools.describe_error(ValueError("this model has no known price; use Budget(tokens=...)"))]
        take_over_spending(call, self._settings, parent.journal)
        if effect and effect.result:
            return self._replay(call, effect.result)
        if not effect:
            parent.write("invoke", **self._place, name="invoke", inline=inline)
        history: list[Any] = []
        try:
            result = through_hooks(call, [parent.stop], self._attempt)
            status, body = self._pack(result)
            if parent.journal.writer:
                record_end(
                    parent.journal, call.id, call, result.preview if isinstance(result, Held) else preview(result)
                )
        except Exception as error:
            if parent.journal.writer:
                record_end(parent.journal, call.id, call, error)
            if parent.stop.error:
                return None
            if not isinstance(error, CallFailed | Reject):
                raise
            status, body = "error", tools.describe_error(error)
            for frame in self._frames[-1:]:
                history = [frame.id, frame.record.first_turn, frame.record.turn_count]
        parent.write("result", **self._place, name="invoke", status=status, body=body, history=history)
        return [status, body, *history]

    def _cap(self, kind: str, token: str, caps: dict[str, Any]) -> Hook:
        made = self._tree.caps
        return made.get(token) or made.setdefault(token, Budget(**caps) if kind == "Budget" else Limits(**caps))

    def _call(self) -> Call:
        above, settings = self._parent, self._settings
        self._scope = {n: v for n, v in settings.scope.items() if above.settings.scope.get(n, self) is not v}
        inputs = {name: shown.value for name, shown in self._inputs.items()} | self._scope
        # A model that a hook chose for the parent covers its children too.
        model = above.call.model if settings.model is above.settings.model or not settings.model else settings.model
        hooks, depth = settings.ordered_hooks(), above.call.depth + 1
        return Call(inputs, model, self._key, hooks, above.call, None, self._announced.batch, depth, settings.loop)

    def _frame(self, call: Call, id: str) -> Frame:
        self._frames.append(Frame(self._tree, call, id, self._settings, self._parent, self._lane, self._token))
        return self._frames[-1]

    def _attempt(self, call: Call, id: str) -> Any:
        frame = self._frame(call, id)
        frame.returns = self._announced.returns

        def prepare() -> None:
            kept = {n: shown for n, shown in self._inputs.items() if shown.is_still(call.inputs.get(n, self))}
            edits = {name: value for name, value in call.inputs.items() if name not in kept}
            encoded = {name: self._encode(value, f"{id} {name}", name) for name, value in edits.items()}
            if not frame.record.count:
                instructions, previews = describe(edits)
                for name, shown in kept.items():
                    (instructions if shown.in_full else previews)[name] = shown.text
                frame.open(
                    "call",
                    opening=id,
                    parent=self._parent.id,
                    prompt=frame.task(instructions, previews),
                    inputs=encoded,
                    scope=list(self._scope),
                    drop=[name for name in self._inputs if name not in call.inputs],
                )
            frame.sync()

        return drive(frame, prepare)

    def _pack(self, result: Any) -> list[Any]:
        for frame in self._frames:
            if frame.shown and frame.result and frame.shown.is_still(result):
                return frame.result
        return ["value", self._encode(result, self._key, "result")]

    def _encode(self, value: Any, origin: str, name: str) -> bytes:
        try:
            if isinstance(value, Held):
                raise UsageError(f"A hook moved a Held value ({value.preview:.80}); it can only be kept or replaced.")
            return self._tree.boundary.encode(value, origin, name=name)
        except REFUSED as error:
            raise UsageError(f"A value from a hook cannot cross into the sandbox: {error}") from None

    def _replay(self, call: Call, result: list[Any]) -> list[Any] | None:
        """Run a finished call's cells again, without hooks: they may have changed objects that the parent shares."""
        parent = self._parent
        for id in takewhile(parent.journal.records.__contains__, attempt_ids(self._key)):
            frame = self._frame(call, id)
            frame.listener = parent.listener
            try:
                with call.stop.follow(parent.stop):
                    drive(frame, lambda: None, lambda frame: frame.sync(frame.record.count))
            except Exception:
                if parent.stop.error:
                    return None
                raise
            if result[:2] == ["own", id]:
                result = frame.result or ["error", tools.describe_error(CallFailed("a restart has lost its result"))]
        return result
