"""What a reply asks for: code to run or, in a conversation, an answer. It may have come in several parts."""

import re
from typing import NamedTuple

from invocant.core.parse import prose
from invocant.core.parse.afterthoughts import plan_of
from invocant.core.parse.markup import markup_of
from invocant.core.parse.unmarked import plan_in
from invocant.models.content import SEPARATOR, Part, Text, content_of, parts_of


class Reading(NamedTuple):
    code: str = ""
    note: str = ""  # the name of the note that tells the model what did not run, and why
    answer: str = ""  # only if it has neither of those


def read(content: str, is_conversation: bool) -> Reading:
    """Each part's code in order. Code that a later part says again runs only there."""
    readings = [_read(part, is_conversation) for part in parts_of(without_repeats(content, is_conversation))]
    if len(readings) == 1:
        return readings[0]
    if refused := [reading for reading in readings if reading.note and not reading.code]:
        return refused[0]
    if coded := [reading for reading in readings if reading.code]:
        return Reading("\n".join(reading.code for reading in coded), max(reading.note for reading in coded))
    return Reading(answer=SEPARATOR.join(dict.fromkeys(reading.answer for reading in readings if reading.answer)))


def without_repeats(content: str, is_conversation: bool) -> str:
    """Without the parts whose code a later part says again."""
    if len(parts := parts_of(content)) < 2:
        return content
    codes = [_read(part, is_conversation).code for part in parts]
    return content_of(part for at, part in enumerate(parts) if not _is_repeated(codes[at], codes[at + 1 :]))


def _is_repeated(code: str, later: list[str]) -> bool:
    return bool(code) and any(re.search(rf"(?<![\w.]){re.escape(code)}(?![\w.])", other) for other in later)


def _read(part: Part, is_conversation: bool) -> Reading:
    if not isinstance(part, Text):
        return Reading()
    if not is_conversation and "<run>" not in part.text:
        return Reading(*plan_in(part.text))
    markup = markup_of(part.text)
    if markup.runs:
        return Reading(*plan_of(markup.runs))
    if not is_conversation:
        return Reading(*plan_in(part.text))
    if prose.is_program(markup.shown):
        return Reading(*plan_in(markup.shown))
    last = prose.final_return(markup.shown)
    if last and prose.returns_literal(last) and plan_in(markup.shown).code == last:
        return Reading(last)
    return Reading(note="unmarked") if last or markup.has_stray_tag else Reading(answer=markup.shown)
