"""The hashes that make a change to a journal show."""

import hashlib
import hmac
from collections.abc import Mapping
from typing import Any

from invocant.journal.store.payload import pack

Row = Mapping[Any, Any]


class Chain:
    """SHA-256, or HMAC-SHA-256 with a key. Each use has its own label, so that none can stand in for another."""

    def __init__(self, key: bytes | None):
        self.keyed = key is not None
        self._start = hashlib.sha256() if key is None else hmac.new(key, digestmod="sha256")

    def link(self, previous: bytes, entry: Row) -> bytes:
        return self._hash("entry", previous, entry["seq"], entry["kind"], entry["call"], entry["at"], entry["data"])

    def seal(self, journal: Row) -> bytes:
        """Ties the end of the chain to its journal: this is what shows a cut tail or a swap."""
        return self._hash("journal", *(journal[name] for name in ("id", "kind", "owner", "origin", "length", "head")))

    def checkpoint(self, head: bytes, seq: int, data: bytes) -> bytes:
        return self._hash("checkpoint", head, seq, hashlib.sha256(data).digest())

    def problem(self, journal: Row) -> str | None:
        """Why this journal's own row cannot be trusted, if it cannot."""
        if journal["keyed"] and not self.keyed:
            return "it is keyed and no key was given (set INVOCANT_STORE_KEY)"
        if self.keyed and not journal["keyed"]:
            return "a key was given but it is not keyed: it was written, or rewritten, without the key"
        if self.seal(journal) != journal["seal"]:
            return "its seal does not match: " + ("the key is wrong, or " if self.keyed else "") + "it was altered"
        return None

    def _hash(self, *fields: object) -> bytes:
        state = self._start.copy()
        state.update(pack(fields))
        return state.digest()
