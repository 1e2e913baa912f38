"""Standing rules, said again at the end of a request. A small model does not follow one from the top of its window."""

from invocant.core import memory
from invocant.core.frame import Frame
from invocant.journal.callid import SESSION
from invocant.values.literals import size
from invocant.values.rules import reads_like_a_rule

ROOM = 400  # bytes, which each later request of the window reads again


def reminder(frame: Frame) -> str:
    """The user's messages that read like rules, and the model's notes. The latest lines have the room first."""
    lines = frame.briefing.wording.lines
    if not lines["keep_to"]:
        return ""
    said = memory.messages_so_far(frame) if frame.id == SESSION else []
    rules = [text for text in said if reads_like_a_rule(text)]
    rules += memory.notes_of(frame).splitlines()
    kept = _latest(list(dict.fromkeys(filter(None, map(str.strip, rules)))))
    return lines["keep_to"].format(rules="\n".join(kept)) if kept else ""


def _latest(rules: list[str]) -> list[str]:
    kept: list[str] = []
    for rule in reversed(rules):
        if sum(map(size, [rule, *kept])) <= ROOM:
            kept.insert(0, rule)
    return kept
