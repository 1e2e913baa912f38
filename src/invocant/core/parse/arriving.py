"""Reads a reply in a conversation while it is being written, for the part that looks set to be the answer."""

import re

from invocant.core.parse import prose
from invocant.core.parse.syntax import REASONING

MAX_HELD = 2_000  # characters. If more than that is in doubt, the rest is read when the reply is whole.
_TAGS = [f"<{slash}{name}>" for slash in ("", "/") for name in ("run", *REASONING.split("|"))]
# A link to a file that is delivered gets the file's name as its target, which changes all but the plainest.
_LINK = r"\](?:\Z|\((?!https?://|\#|[\w.-]+\)))"
_DOUBT = re.compile("|".join([*_TAGS, _LINK]), re.I | re.A)
_REASONING = re.compile(f"<({REASONING})>", re.I)


class Arriving:
    """`parts.read` has the last word. This only has to agree with it as a rule, and to look at each piece once."""

    def __init__(self) -> None:
        self._held = ""
        self._closer = ""  # the tag that will end the reasoning that the reply starts with
        self._is_prose = False
        self._is_over = False  # the rest has to wait for the whole reply

    def feed(self, piece: str) -> str:
        """The text that this piece adds to the answer."""
        if self._is_over:
            return ""
        self._held += piece
        if not (self._is_prose or self._opens_as_prose(piece)):
            return ""
        text = _before_doubt(self._held).rstrip()
        self._held = self._held[len(text) :]
        self._is_over = len(self._held) > MAX_HELD
        return text.replace("\r\n", "\n")

    def _opens_as_prose(self, piece: str) -> bool:
        if not self._skip_reasoning():
            return False
        start = _before_doubt(self._held[:MAX_HELD])
        # Letter by letter, "To" may be on its way to "Total".
        is_whole = (len(start) > 1 and piece.endswith(start)) or start == "I" or not start[-1:].isalpha()
        self._is_prose = prose.opens_as_prose(start) or (is_whole and prose.is_first_word(start))
        self._is_over = len(self._held) > MAX_HELD
        return self._is_prose

    def _skip_reasoning(self) -> bool:
        """Whether what is held now comes after any reasoning."""
        while True:
            if self._closer:
                end = re.search(self._closer, self._held, re.I)
                self._held = self._held[end.end() if end else -len(self._closer) :]
                if not end:
                    return False
            self._held = self._held.lstrip("\ufeff").lstrip()
            start = _REASONING.match(self._held)
            self._closer = f"</{start[1]}>" if start else ""
            if not start:
                return True


def _before_doubt(text: str) -> str:
    """Up to a tag or such a link, or to what may yet become one."""
    if doubt := _DOUBT.search(text):
        return text[: doubt.start()]
    before, bracket, rest = text.rpartition("<")
    return before if bracket and any(tag.startswith(f"<{rest.lower()}") for tag in _TAGS) else text
