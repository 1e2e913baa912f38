"""A value that lives in the sandbox, as hooks see it."""

from typing import Any

from invocant.hooks.base import Held
from invocant.sandbox.boundary.lending import Boundary
from invocant.values.codec import VERSION, Malformed, Untransferable
from invocant.values.exceptions import DeadReference
from invocant.values.returns import Mismatch

REFUSED = (Mismatch, Untransferable, Malformed, DeadReference)


class Shown:
    """A copy if there is one, else a `Held`. The sandbox keeps using the original unless a hook changes it."""

    def __init__(self, boundary: Boundary, text: str, copy: bytes | None, in_full: bool = False) -> None:
        self.text, self.in_full, self._boundary = text, in_full, boundary
        self.value: Any = text if in_full else Held(text)
        self._before: bytes | None = None
        if copy and not in_full:
            try:
                self.value = boundary.decode(copy)
                self._before = None if isinstance(self.value, str | bytes) else self._bytes(self.value)
            except REFUSED:
                self.value = Held(text)

    def is_still(self, value: Any) -> bool:
        return value is self.value and (self._before is None or self._bytes(value) == self._before)

    def _bytes(self, value: Any) -> bytes:
        return self._boundary.encode(value, "", version=VERSION)
