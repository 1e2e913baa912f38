"""The code of a reply that came in several parts, such as commentary and then an answer."""

import re
from typing import assert_never

from invocant.core.parse import code_of
from invocant.models.content import Part, Text, UnrunCall, parts_of


def code_of_parts(content: str) -> str:
    """Each part's code in order. Code that a later part says again runs only there."""
    codes = [code for part in parts_of(content) if (code := _code_in(part))]
    return "\n".join(code for at, code in enumerate(codes) if not _is_repeated(code, codes[at + 1 :]))


def _code_in(part: Part) -> str:
    match part:
        case Text():
            return code_of(part.text)
        case UnrunCall():
            return ""
        case _:
            assert_never(part)


def _is_repeated(code: str, later: list[str]) -> bool:
    return any(re.search(rf"(?<![\w.]){re.escape(code)}(?![\w.])", other) for other in later)
