"""How the message after a turn ends, and whether that turn stays in the window as the model's own."""

import re

from invocant.core.frame import Frame
from invocant.journal.events import TurnEnded

MAX_REMINDER = 600  # characters of a task that is worth saying again
# Output that has only warnings, each with its line of code. A small model takes those for the cause of the error.
WARNINGS = r"\AOutput:\n(?:\S+:\d+: \w*Warning: .*\n(?:  .*\n)?)+(?=line \d)"


def followed_up(frame: Frame, turn: TurnEnded, attempt: str, told: str, warning: str) -> TurnEnded:
    """The turn with its next message. `told` is what came of `attempt`, and `warning` is of a limit that is near."""
    lines = frame.briefing.wording.lines
    if turn.repl_exception and lines["attempt"]:
        form = lines["fresh_attempt" if _can_start_again(frame, turn.repl_exception) else "attempt"]
        told = re.sub(WARNINGS, "", told)
        return _folded(frame, turn, _joined(form.format(code=attempt, feedback=told), warning))
    go_on = lines["go_on_in_conversation" if frame.is_conversation else "go_on"]
    closing = warning or ("" if turn.repl_exception else go_on)
    reminds = frame.record.spent_turns < int(lines["reminders"])  # later, it would add up
    return turn.changed(feedback=_joined(told, closing, _reminder(frame) if reminds else ""))


def reply_start(frame: Frame) -> str:
    """After a failure, a small model that has first said why is less apt to write the same again."""
    start = frame.briefing.wording.lines["after_failure"]
    if not start or frame.is_conversation or not frame.record.spent_turns:
        return ""
    history = frame.call.history
    return start if history and history[-1].repl_exception else ""


def _can_start_again(frame: Frame, exception: str) -> bool:
    """Whether the error quotes its line, and the model need not know what else ran."""
    return exception.startswith("line ") and not (frame.is_conversation or frame.shared.boundary.lent)


def _folded(frame: Frame, turn: TurnEnded, failure: str) -> TurnEnded:
    """The failure joins the user's last message, ahead of the task."""
    ask = frame.briefing.ask(frame.record.task)
    moved = ask if frame.record.window.messages[-1]["content"].endswith(ask) else ""
    return turn.changed(feedback=_joined(failure, moved or _reminder(frame)), folded=moved)


def _reminder(frame: Frame) -> str:
    ask = frame.briefing.ask(frame.record.task)
    return ask if len(ask) <= MAX_REMINDER else ""


def _joined(*lines: str) -> str:
    return "\n".join(filter(None, lines))
