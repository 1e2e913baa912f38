"""The context window, which is a view of the history."""

import time

from invocant.core import allowance, delegation, memory, prompt, showing, standing
from invocant.core.feedback import feedback
from invocant.core.followup import followed_up
from invocant.core.frame import Frame
from invocant.core.opening import Topic, opening, topics_of
from invocant.hooks.base import Outcome
from invocant.journal import events
from invocant.journal.callid import SESSION
from invocant.journal.transcript import size_of, size_of_all
from invocant.models.content import Message

MAX_SHOWN = 16_000  # bytes of one cell's output
OUTPUT_SHARE = 1 / 6  # of the window, if that is less


class Window:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._record = frame.record
        self._wording = frame.briefing.wording
        self.open()
        self._turn_began = time.monotonic()
        self.density = frame.record.density or 1 / showing.BYTES_PER_TOKEN  # tokens a byte
        self._retried = False
        self._has_overflowed = False
        self._is_refused = False  # this turn's request was too long
        tokens = frame.call.model.context_window or showing.DEFAULT_TOKENS
        self._limit = tokens - min(tokens // 8, 4_096)  # the rest is for the reply

    def messages(self) -> list[Message]:
        frame, record = self._frame, self._record
        if self._is_refused:  # what `shrink` took out must not be put back
            return self.preamble + record.window.messages
        is_first = self._is_unwarned()
        if is_first and (warning := self._warning(record.spent_turns)):
            frame.write(events.Notice(warning))
        self._tell()
        self._make_room()
        if is_first and self._recalls() and (advice := self._wording.lines["search_first"]):
            frame.write(events.Notice(advice))
        self._remind_of_rules()
        self._tell()
        return self.preamble + record.window.messages

    def counted(self, messages: list[Message], tokens: int) -> None:
        if tokens and len(messages) == len(self.preamble) + len(self._record.window.messages):
            self.density = max(tokens / (self._fixed + self._record.window.size), 1 / 8)

    def shrink(self) -> bool:
        """The provider says that the prompt is too long. Returns whether to ask again."""
        record = self._record
        self._has_overflowed = self._is_refused = True
        self._limit = min(self._limit, int(self._tokens() * 0.8))
        keep = self._latest()
        keep = keep if keep + 1 < len(record.window.messages) else 0
        head = self._head(keep)
        if len(record.window.messages) == 1 and size_of(head) >= record.window.size:
            # Nothing can go. Once more all the same, as a router may pick a server with more room.
            again, self._retried = not self._retried, True
            return again
        self._cut(keep, head)
        return True

    def add(self, code: str, outcome: Outcome) -> None:
        """Put a turn in the history, and its feedback in the window."""
        frame, record = self._frame, self._record
        self._is_refused = False
        if record.final and outcome.exception is None:  # a resumed call has repeated its last turn
            return
        if record.reply is None:  # a hook refused the request
            frame.write(events.Replied(""))
        text = record.reply.text if record.reply else ""
        turn = events.TurnEnded(text, outcome.output, outcome.exception)
        if not (outcome.returned or outcome.gave_up is not None or outcome.hand_over is not None):
            turn = self._with_feedback(turn, code)
        frame.write(turn)

    def open(self) -> None:
        """Choose the messages that stand before the task."""
        frame = self._frame
        surroundings = frame.briefing.for_system_message()
        self.preamble, self._fixed = opening(self._wording, frame.is_conversation, surroundings, self._topics())

    def _topics(self) -> tuple[Topic, ...]:
        if self._wording.name != "small":
            return ()
        if self._frame.is_conversation:
            return ("recall",) if self._recalls() else ()
        return topics_of(self._record.task)

    def _recalls(self) -> bool:
        """Whether the user may ask about what is out of view."""
        return self._record.has_moved and self._frame.id == SESSION

    def _remind_of_rules(self) -> None:
        record = self._record
        rules = standing.reminder(self._frame) if record.has_moved else ""
        if rules and not record.window.messages[-1]["content"].endswith(rules):  # or this request is being made again
            self._frame.write(events.Notice(rules))

    def _tell(self) -> None:
        if self._record.notices:
            self._frame.write(events.Told())

    def _make_room(self) -> None:
        """Warn while there is room for one more turn, and cut after that turn."""
        record = self._record
        if record.warned_at == record.turn_count:  # this request is being made again
            return
        is_warned = record.warned_at is not None
        if not is_warned and not (self._tokens() + self._next_turn() > self._limit and self._is_worth_cutting()):
            return
        if is_warned or self._tokens() > self._limit:
            keep = self._latest()
            self._cut(keep, self._head(keep))
        else:
            self._frame.write(events.Notice(memory.warning(self._frame), before_cut=True))

    def _next_turn(self) -> float:
        """The tokens that it may take: a reply with the longest output, or as many as the last turn took."""
        last = size_of_all(self._record.window.messages[-2:])
        return max(self._output_room(), last) * self.density + self._limit / 32

    def _is_worth_cutting(self) -> bool:
        """With a task that all but fills the window, each turn would otherwise be a cut."""
        messages, keep = self._record.window.messages, self._latest()
        dropped = size_of_all(messages[: len(messages) - keep])
        return (dropped - size_of(self._task(keep))) * self.density >= self._limit / 4

    def _cut(self, keep: int, head: str) -> None:
        self._frame.write(events.WindowCut(keep, head))
        self.open()

    def _with_feedback(self, turn: events.TurnEnded, code: str) -> events.TurnEnded:
        frame, record = self._frame, self._record
        index = record.turn_count - record.first_turn
        feedback = self._feedback(index, turn.repl_output, turn.repl_exception)
        told = "\n".join([feedback, *self._on_long_output(turn.repl_output)])
        now = time.monotonic()
        warning = self._warning(record.spent_turns + 1, size_of(turn.llm_response + told), now - self._turn_began)
        self._turn_began = now
        # In a conversation, code without its tags would be a bad example.
        attempt = turn.llm_response if frame.is_conversation else code
        return followed_up(frame, turn, self._shorten(attempt, index, "llm_response"), told, warning)

    def _on_long_output(self, output: str) -> list[str]:
        """Advice on sub-calls, unless it is in view already."""
        frame, known_by = self._frame, self._wording.lines["sub_calls"]
        if len(output) <= MAX_SHOWN or any(known_by in seen["content"] for seen in self._record.window.messages):
            return []
        return delegation.advice(self._wording, frame.call, frame.settings, len(output))

    def _is_unwarned(self) -> bool:
        """Whether this is a task's first request, which no feedback comes before, and nothing has been added to it."""
        record = self._record
        is_first = not record.spent_turns or record.turn_count == record.first_turn
        return is_first and record.window.messages[-1]["content"].endswith(record.task)

    def _warning(self, spent_turns: int, more_bytes: int = 0, turn_seconds: float = 0) -> str:
        tokens = int(self._tokens() + more_bytes * self.density)
        return allowance.warning(self._wording, self._frame.call, spent_turns, tokens, turn_seconds)

    def _output_room(self) -> float:
        return min(MAX_SHOWN, self._limit / self.density * OUTPUT_SHARE)

    def _shorten(self, text: str, index: int, field: str) -> str:
        size = size_of(text)
        room = max(int(self._output_room() * len(text) / size), 200)
        if len(text) <= room:
            return text
        cut = prompt.note("cut", count=len(text) - room, index=index, field=field)
        return f"{text[: room * 3 // 4]}\n{cut}\n{text[-room // 4 :]}"

    def _feedback(self, index: int, output: str, exception: str | None) -> str:
        exception = exception and self._shorten(exception, index, "repl_exception")
        return feedback(self._shorten(output, index, "repl_output"), exception)

    def _last_turn(self) -> str:
        """In short, for when it does not fit. A model that saw nothing of it would do it again."""
        frame, record = self._frame, self._record
        ((reply, output, exception, _),) = frame.journal.turns(frame.id, record.turn_count - 1, record.turn_count)
        index = record.turn_count - record.first_turn - 1
        code = self._shorten(reply, index, "llm_response")
        return prompt.note("last_turn", code=code, feedback=self._feedback(index, output, exception))

    def _tokens(self) -> float:
        return (self._fixed + self._record.window.size) * self.density

    def _task(self, keep: int) -> str:
        """The task and instructions, less a session's message if it is among the last `keep`."""
        frame, record = self._frame, self._record
        is_kept = bool(self._questions_among(keep))
        presets = frame.standing() if frame.standing else {}
        task = self._with_presets(presets, "" if is_kept else record.task)
        if self._has_overflowed and size_of(task) * self.density > self._limit / 2:
            return self._with_presets(showing.shortened(presets), "" if is_kept else record.short_task or record.task)
        return task

    def _with_presets(self, presets: showing.Views, task: str) -> str:
        return "\n\n".join(filter(None, [self._frame.briefing.standing(presets), task]))

    def _head(self, keep: int) -> str:
        """What a fresh window starts with, before the last `keep` messages."""
        warning = "" if keep else self._warning(self._record.spent_turns)  # it was in the last message
        if self._record.turn_count == self._record.first_turn:  # there are no earlier turns to speak of
            return "\n\n".join(filter(None, [self._task(keep), warning]))
        query = '"words"' if self._frame.standing is None else "message"  # small models copy it as it stands
        record, task = self._record, self._task(keep)
        room = max(int(self._limit / self.density) - self._fixed - size_of(task), 0)
        reminders = memory.reminders(self._frame, room, max(self._questions_among(keep), 1))
        head = [task, prompt.note("window", query=query), *reminders]
        if not keep and record.spent_turns and record.turn_count > record.first_turn:
            head.append(self._last_turn())
        return "\n\n".join(filter(None, [*head, warning]))

    def _questions_among(self, keep: int) -> int:
        """How many of a session's messages are in the last `keep`."""
        return sum(at >= len(self._record.window.messages) - keep for at in self._record.questions)

    def _latest(self) -> int:
        """How many messages a fresh window keeps. They are few, since rare big cuts keep prefix caches warm.

        They start with a turn of the current task, or with a session's message, so no answer loses its question.
        """
        messages, questions = self._record.window.messages, self._record.questions
        keep = kept = 0
        for first in range(len(messages) - 1, 0, -1):
            kept += size_of_all([messages[first]])
            if kept * self.density > self._limit * (1 / 8 if keep else 1 / 2):  # the last turn may be long
                break
            is_turn = messages[first]["role"] == "assistant" and first > max(questions, default=0)
            if is_turn or first in questions:
                keep = len(messages) - first
        return keep
