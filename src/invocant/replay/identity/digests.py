"""The mark of one value: a digest, after a byte that says how far the value can serve as an id."""

import hashlib
import re
from datetime import datetime
from numbers import Number
from typing import Any

Marks = dict[str, bytes]

COUNTED = b"#"  # a small whole number
DRAWN = b"?"  # it looks random or like a time, so each process may make it afresh
PLAIN = b"-"
LARGEST_COUNTED = 10**9  # the clock is past this
_DRAWN_TEXT = r"(?i)(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{6}|\d{10}|\d\d:\d\d:\d\d"
_SECRET_NAME = (
    r"(?i)(?<![a-z])(pwd|auth|authorization|dsn)(?![a-z])"
    r"|(secrets?|passw(or)?d|(?<=[a-z_])token|credentials?|api_?key|cookies?)(?![a-z])"
)
SHORTEST_TOKEN = 20  # a field that is named just `token` may hold a word


def hash_of(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


def mark_of(data: bytes, value: Any = None) -> bytes:
    """`data` is what `value` encodes to."""
    return _origin(value) + hash_of(data)


def is_secret(name: str, value: Any) -> bool:
    """A secret has no mark: it may be replaced between two processes, and a weak one could be guessed from it."""
    if isinstance(value, Number):
        return False
    if name.lower() == "token":
        return not isinstance(value, str) or len(value) >= SHORTEST_TOKEN
    return bool(re.search(_SECRET_NAME, name))


def _origin(value: Any) -> bytes:
    if type(value) in (int, float) and abs(value) >= LARGEST_COUNTED:
        return DRAWN
    if type(value) is int:
        return COUNTED
    if isinstance(value, datetime) or type(value).__name__ == "UUID":
        return DRAWN
    return DRAWN if type(value) is str and len(value) <= 100 and re.search(_DRAWN_TEXT, value) else PLAIN
