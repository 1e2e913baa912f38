"""Choosing the fullest of several descriptions that fits."""

from collections.abc import Iterable
from typing import NamedTuple

from invocant.values.literals import size

SHORT = 900  # bytes that a preview may always take
MAX_ROOM = 1_000_000  # and the most that it takes, however large the window is


class Preview(NamedTuple):
    text: str
    is_cut: bool = False  # with more room, it might say more


def fullest(forms: Iterable[str | None], room: int) -> Preview:
    """`forms` get shorter, and None stands for one that was too large to write. The last is always text."""
    is_cut = False
    for form in forms:
        if form is not None and size(form) <= room:
            return Preview(form, is_cut)
        is_cut = True
    start = (form or "").encode(errors="backslashreplace")[: room - 3].decode(errors="ignore")
    return Preview(f"{start}...", is_cut=True)
