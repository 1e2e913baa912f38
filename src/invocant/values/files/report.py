"""What is found out about a file, and the bounded pieces that it is said in."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path

ROOM = 8000  # characters for a list, such as that of a table's columns
MAX_NOTES = 12


class Unfit(Exception):
    """The file is not what it was taken for. The message, if there is one, tells the model why."""


@dataclass
class Report:
    summary: str
    lines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    expression: str = ""  # gives the file's content; empty when none is known to be right

    def body(self) -> list[str]:
        more = [note("more_notes")] if len(self.notes) > MAX_NOTES else []
        return [*self.lines, *self.notes[:MAX_NOTES], *more]


def first_notes(notes: Iterable[str]) -> list[str]:
    """Those that would not be shown are not looked for."""
    return list(islice(notes, MAX_NOTES + 1))


def note(key: str, **values: object) -> str:
    return _notes()[key].format(**values)


@cache
def _notes() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_name("notes.toml").read_text("utf-8"))


def cut(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room - 3] + "..."


def quoted(value: object, room: int = 30) -> str:
    """A literal on one line. The dots of a cut stand outside its quotes."""
    if isinstance(value, str | bytes):
        return repr(value[:room]) + ("..." if len(value) > room else "")
    return cut(" ".join(str(value).split()), room)


def label(name: object) -> str:
    """The name of a column, a key or a file, which code has to spell exactly."""
    return quoted(name, 300)


def row_text(cells: Sequence[str]) -> str:
    return quoted(" | ".join(cell for cell in cells if cell.strip()), 100)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def fitting(items: Iterable[str], total: int, room: int = ROOM) -> list[str]:
    """As many whole items as fit, and then how many of `total` did not."""
    kept: list[str] = []
    for item in items:
        room -= len(item) + 2
        if room < 0:
            break
        kept.append(item)
    return kept if len(kept) == total else [*kept, note("more", count=total - len(kept))]
