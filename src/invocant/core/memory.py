"""What a fresh window is told of the turns that have left: the user's short messages, the notes and the variables."""

from collections.abc import Iterable, Iterator
from datetime import date
from itertools import islice, takewhile
from typing import NamedTuple

from invocant.core import prompt
from invocant.core.frame import Frame
from invocant.journal.callid import SESSION
from invocant.journal.events import TurnEnded
from invocant.values.history import USER, in_words
from invocant.values.literals import size

# Shares of the room that the task leaves in the window.
NOTES_SHARE = 1 / 12
MESSAGES_SHARE = 1 / 16
VARIABLES_SHARE = 1 / 16
MAX_VARIABLES = 6_000  # bytes
MAX_MESSAGE = 1_000  # bytes of a message that counts as short
MAX_READ = 1_000  # turns that are looked through at each end of a session


class _Said(NamedTuple):
    seq: int
    text: str
    day: int


class _Choice(NamedTuple):
    taken: list[_Said]  # oldest first
    is_all: bool


def warning(frame: Frame) -> str:
    """That the window will be cut after the next turn."""
    has_notes = not frame.namespace.belongings(0).notes_is_input
    how = prompt.note("keep_in_notes" if has_notes else "keep_in_variables")
    return prompt.note("cut_soon_in_conversation" if frame.is_conversation else "cut_soon", how=how)


def reminders(frame: Frame, room: int, messages_in_view: int) -> list[str]:
    """`room` is in bytes. The user's last `messages_in_view` messages are not said again."""
    belongings = frame.namespace.belongings(min(int(room * VARIABLES_SHARE), MAX_VARIABLES))
    # The sandbox is not trusted to have kept to its room.
    variables = belongings.variables[: MAX_VARIABLES + 100]
    notes = _notes(belongings.notes.strip(), int(room * NOTES_SHARE))
    messages = _messages(frame, int(room * MESSAGES_SHARE), messages_in_view) if frame.id == SESSION else ""
    parts = {"variables": variables, "notes": notes, "said": messages}
    return [prompt.note(name, text=_printable(text)) for name, text in parts.items() if text]


def notes_of(frame: Frame) -> str:
    return _printable(frame.namespace.belongings(0).notes)


def messages_so_far(frame: Frame) -> list[str]:
    """The user's messages near either end of a session, oldest first."""
    frame.journal.commit()
    return [said.text for said in sorted({*_said(frame, newest_first=False), *_said(frame, newest_first=True)})]


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _notes(text: str, room: int) -> str:
    if size(text) <= room:
        return text
    half = room * len(text) // size(text) // 2
    left_out = prompt.note("notes_cut", room=2 * half)
    return f"{text[:half]}\n{left_out}\n{text[len(text) - half :]}"


def _messages(frame: Frame, room: int, in_view: int) -> str:
    """The oldest, where rules are laid down, and the newest, where they are changed."""
    frame.journal.commit()
    longest = min(room // 3, MAX_MESSAGE)
    gone = list(islice(_said(frame, newest_first=True), in_view, None))
    if not gone:
        return ""
    newest = _within(gone, room // 2, longest).taken
    edge = newest[0].seq if newest else gone[0].seq + 1
    earlier = takewhile(lambda said: said.seq < edge, _said(frame, newest_first=False))
    oldest = _within(earlier, room - sum(map(_size, newest)), longest)
    repeated = {said.text for said in newest}
    first = [said for said in oldest.taken if said.text not in repeated]
    if oldest.is_all and frame.record.turn_count <= MAX_READ:
        return _listed(first + newest)
    return "\n".join(filter(None, [_listed(first), prompt.note("said_cut"), _listed(newest)]))


def _within(messages: Iterable[_Said], room: int, longest: int) -> _Choice:
    """The short ones, as far as there is room. One that is sent again and again, such as "Go on.", counts once."""
    taken: dict[str, _Said] = {}
    for said in messages:
        if not 0 < size(said.text) <= longest:
            continue
        if said.text not in taken:
            room -= _size(said)
        if room < 0:
            return _Choice(sorted(taken.values()), is_all=False)
        taken[said.text] = max(said, taken.get(said.text, said))
    return _Choice(sorted(taken.values()), is_all=True)


def _size(said: _Said) -> int:
    return size(said.text) + 4


def _said(frame: Frame, newest_first: bool) -> Iterator[_Said]:
    journal = frame.journal
    assert journal.store
    for entry in journal.store.entries(
        journal.id, kinds=[TurnEnded.kind], call=SESSION, reverse=newest_first, limit=MAX_READ
    ):
        turn = TurnEnded.row_of(entry)
        if not turn.llm_response and turn.repl_output.startswith(USER):
            yield _Said(entry.seq, turn.repl_output.removeprefix(USER).strip(), turn.day)


def _listed(messages: list[_Said]) -> str:
    lines = []
    day = 0
    for said in messages:
        if said.day != day:
            day = said.day
            lines.append(f"{in_words(date.fromordinal(day))}:")
        lines.append("- " + said.text.replace("\n", "\n  "))
    return "\n".join(lines)
