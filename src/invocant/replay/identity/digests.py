"""The mark of one value: a digest, after a byte that says how far the value can serve as an id."""

import hashlib
import re
import unicodedata
from datetime import datetime
from numbers import Number
from typing import Any

from invocant.values import codec, secrets

Marks = dict[str, bytes]

CODEC = 2  # the version that marks are taken in, so that those on record go on matching
COUNTED = b"#"  # a small whole number
DRAWN = b"?"  # it looks random or like a time, so each process may make it afresh
PLAIN = b"-"
LARGEST_COUNTED = 10**9  # the clock is past this
_DRAWN_TEXT = r"(?i)(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{6}|\d{10}|\d\d:\d\d:\d\d"
_SECRET_NAME = (
    r"(?i)(?<![a-z])(pwd|auth|authorization|dsn)(?![a-z])"
    r"|(secrets?|passw(or)?d|(?<=[a-z_])token|credentials?|api_?key|cookies?)(?![a-z])"
)
LONGEST_LABEL = 300
MAX_LABELS = 100  # the entries of a dict that serves as a record
SHORTEST_TOKEN = 20  # a field that is named just `token` may hold a word


def hash_of(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


def mark_of(data: bytes, value: Any = None) -> bytes:
    """`data` is what `value` encodes to."""
    return _origin(value) + hash_of(data)


def differing(one: Marks, other: Marks) -> set[str]:
    return {place for place, _ in one.items() ^ other.items()}


def gists_of(values: dict[str, Any]) -> Marks:
    """Marks that ignore how short texts and numbers are spelt, for those values where that makes a difference."""
    gists = {}
    for place, value in values.items():
        gist = _gist(value)
        if type(gist) is not type(value) or gist != value:
            gists[place] = mark_of(codec.encode(gist, repr), value if type(gist) is str else gist)
    return gists


def _gist(value: Any) -> Any:
    if type(value) is float and value.is_integer():
        return int(value)
    if type(value) is not str or len(value) > LONGEST_LABEL:
        return value
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", value).casefold()))
    return int(letters) if letters.isdecimal() else letters


def without_passing_values(value: Any) -> Any:
    """A small dict without its credentials, times and random text, which each process may make afresh."""
    if type(value) is not dict or len(value) > MAX_LABELS:
        return value
    kept = {key: item for key, item in value.items() if not secrets.is_credential(key, item)}
    drawn = {key: ... for key, item in kept.items() if _origin(item) == DRAWN}
    return kept | drawn if drawn or len(kept) < len(value) else value


def gist_of_item(fields: dict[str, Any]) -> str:
    """What tells an object from the others in its collection: its id, or else its texts and whole numbers."""
    labels = {name: value for name, value in fields.items() if type(value) in (str, int) and _origin(value) != DRAWN}
    ids = [labels[name] for name in ("id", "_id", "pk", "name") if name in labels]
    others = (label for label in labels.items() if not is_secret(*label))
    return hash_of(ascii(ids[:1] or sorted(others)).encode()).hex()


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
