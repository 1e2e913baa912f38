"""What the sandbox found out about an error. It travels on the error's last line, and the host puts it into words."""

from contextlib import suppress

import msgspec

_MARK = "\n[causes] "
MAX_CAUSES = 5


class Cause(msgspec.Struct, frozen=True, array_like=True):
    kind: str  # a grant, or a line of `core/prompts/feedback.toml`
    subject: str = ""
    detail: str = ""


class Failure(msgspec.Struct, frozen=True):
    text: str
    causes: list[Cause]


def attach(text: str, causes: list[Cause]) -> str:
    """An empty list is attached too, if the error's own message could be taken for one."""
    with suppress(UnicodeError):
        if causes or _MARK in text:
            return text + _MARK + msgspec.json.encode(causes).decode()
    return text


def detach(text: str) -> Failure:
    before, mark, line = text.rpartition(_MARK)
    if mark:
        with suppress(msgspec.MsgspecError, UnicodeError, RecursionError):
            return Failure(before, msgspec.json.decode(line, type=list[Cause])[:MAX_CAUSES])
    return Failure(text, [])
