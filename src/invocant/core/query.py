"""One model request: through the hooks, retried, charged and recorded."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from invocant.core.followup import reply_start
from invocant.core.frame import Frame
from invocant.core.showing import DEFAULT_TOKENS
from invocant.core.window import Window
from invocant.errors import ContextOverflow, ModelError
from invocant.hooks.base import overrides, wrap
from invocant.hooks.budget import Budget
from invocant.hooks.meter import priced
from invocant.hooks.reserving import reserved
from invocant.journal import events
from invocant.journal.callid import CallId
from invocant.journal.event import Counts
from invocant.journal.events import StoredMessage
from invocant.journal.transcript import to_stored
from invocant.models.base import Message, Reply, Request, Usage
from invocant.models.content import Content
from invocant.models.failures import Unreachable
from invocant.models.reasoning import bare
from invocant.models.retry import with_retries

if TYPE_CHECKING:
    from invocant.core.sight import Sight

Query = Callable[[Request], Reply]


def asker(frame: Frame, window: Window) -> Callable[[], Reply]:
    """A function that gets the reply for the frame's next turn."""
    steps, hooks = _Steps(frame, window), frame.call.hooks
    attempt = wrap([hook for hook in hooks if hook.innermost], "query", steps.attempt)
    query = wrap([hook for hook in hooks if not hook.innermost], "query", partial(steps.send, attempt))
    return partial(steps.ask, query)


class _Steps:
    def __init__(self, frame: Frame, window: Window) -> None:
        self._frame = frame
        self._window = window
        hooks = frame.call.hooks
        self._budgets = [hook for hook in hooks if isinstance(hook, Budget)]
        self._priced = bool(frame.journal.writer) or any(budget.usd is not None for budget in self._budgets)
        self._may_be_edited = any(hook.sees_values and overrides(hook, "query") for hook in hooks)
        self._shown: list[Message] = []

    def ask(self, query: Query) -> Reply:
        frame = self._frame
        frame.stop.check()
        if recorded := frame.record.reply:
            return Reply(recorded.content, truncated=recorded.truncated)
        start = reply_start(frame)
        while True:
            self._shown = self._window.messages()
            if frame.record.window.has_images:
                self._shown = self._sight.in_view(self._shown, frame.call.model.context_window or DEFAULT_TOKENS)
            messages = [message.copy() for message in self._shown] if self._may_be_edited else self._shown
            try:
                reply = query(Request(frame.call.model, messages, frame.call, stop=frame.stop, reply_start=start))
            except ContextOverflow:
                if not self._window.shrink():
                    raise
            else:
                parts = reply.text.parts if isinstance(reply.text, Content) else ()
                frame.write(events.Replied(str(reply.text), reply.truncated, reply.carry, parts, self._window.density))
                frame.journal.commit()
                return reply

    def send(self, attempt: Query, request: Request) -> Reply:
        if request.call is None:  # a hook has built it
            request = replace(request, call=self._frame.call, stop=self._frame.stop)
        if self._frame.record.window.has_images:
            return self._sight.send(request, self._shown, partial(with_retries, attempt=attempt))
        return with_retries(request, attempt)

    @cached_property
    def _sight(self) -> "Sight":
        from invocant.core.sight import Sight

        return Sight(self._frame.journal)

    def attempt(self, request: Request) -> Reply:
        request.stop.check()
        if self._frame.journal.writer:
            self._record(request)
        try:
            reply = request.model.complete(request)
        except ModelError as error:
            refused = isinstance(error, Unreachable) or (error.status or 0) >= 400
            self._charge(request, Usage(calls=1) if refused else None)
            raise
        except BaseException:
            self._charge(request, None)
            raise
        self._charge(request, reply.usage)
        if reply.usage and reply.usage.prompt_tokens:
            request.call.measured = (request.model, request.messages, reply.usage.prompt_tokens)
            self._window.counted(request.messages, reply.usage.prompt_tokens)
        return self._safe_to_edit(reply) if self._may_be_edited and isinstance(reply.text, Content) else reply

    def _safe_to_edit(self, reply: Reply) -> Reply:
        """A hook's edit makes one text of the parts, and code that two of them hold would then run twice."""
        from invocant.core.parse.parts import without_repeats

        return replace(reply, text=without_repeats(reply.text, self._frame.is_conversation))

    def _charge(self, request: Request, usage: Usage | None) -> None:
        """If the provider did not say what it billed, what was reserved is charged."""
        model = request.model
        usage = usage or reserved(request, self._priced)
        usage = usage if usage.calls == 1 else replace(usage, calls=1)
        usage = priced(model, usage) if self._priced else usage
        for budget in self._budgets:
            budget.charge(model, usage)
        for above in self._frame.call.lineage():
            above.meter.add(model, usage)
        if self._frame.journal.writer:  # only a later process reads it
            self._frame.write(self._bill(request, usage))

    def _bill(self, request: Request, usage: Usage) -> events.Spent:
        call = self._frame.call
        return events.Spent(
            model=request.model.name,
            usage=Counts.of(usage),
            depth=call.depth,
            calls=[CallId(above.id) for above in call.lineage()],
            budgets=[budget.token for budget in self._budgets],
            has_price=bool(usage.usd) or request.model.cost(usage) is not None,
        )

    def _record(self, request: Request) -> None:
        journal = self._frame.journal
        shown = self._shown
        if self._frame.record.window.has_images:  # readers fold the window, which has no notes on images that left
            shown = self._window.preamble + self._frame.record.window.messages
        delta = None if request.messages == shown else _delta(request.messages, shown)
        most = self._bill(request, reserved(request, self._priced))
        preamble = list(map(to_stored, self._window.preamble))
        journal.append_request(self._frame.id, preamble, events.Requested(request.model.name, delta, most))
        journal.commit()  # the last turn is then safe, and visible, while the model thinks


def _key(message: Message) -> tuple[str | bytes, ...]:
    return message["role"], message["content"], *(image.digest for image in message.get("images", ()))


def _delta(sent: list[Message], shown: list[Message]) -> list[StoredMessage | tuple[int, int]]:
    """What hooks made of the window: runs of its messages, among their own."""
    places = {_key(message): at for at, message in enumerate(shown)}
    delta: list[StoredMessage | tuple[int, int]] = []
    for message in sent:
        at = places.get(_key(message))
        last = delta[-1] if delta else None
        if at is None:
            delta.append(to_stored(bare(message)) | {"content": str(message["content"])})
        elif isinstance(last, tuple) and last[1] == at:
            delta[-1] = last[0], at + 1
        else:
            delta.append((at, at + 1))
    return delta
