"""The code of a reply that came in several parts, such as commentary and then an answer."""

import re

from invocant.core.parse import code_of
from invocant.models.base import BREAK


def code_of_parts(text: str) -> str:
    """Each part's code in order. Code that a later part says again runs only there."""
    codes = [code for part in text.split(BREAK) if (code := code_of(part))]
    return "\n".join(code for at, code in enumerate(codes) if not _is_repeated(code, codes[at + 1 :]))


def _is_repeated(code: str, later: list[str]) -> bool:
    return any(re.search(rf"(?<![\w.]){re.escape(code)}(?![\w.])", other) for other in later)
