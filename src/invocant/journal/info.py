"""What a store says about a whole journal."""

from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from invocant.errors import StoreError

Summary = TypeVar("Summary", bound=msgspec.Struct)


@dataclass(frozen=True, slots=True)
class Info:
    id: str
    kind: str
    owner: str
    created: float
    updated: float
    length: int
    meta: dict[str, Any]
    live: bool  # a writer holds the lease
    number: int  # rises in order of creation

    def summary(self, shape: type[Summary]) -> Summary:
        """`meta`, with named fields."""
        return summary_of(self.id, self.meta, shape)


def summary_of(id: str, meta: dict[str, Any], shape: type[Summary]) -> Summary:
    try:
        return msgspec.convert(meta, shape)
    except msgspec.ValidationError as error:
        raise StoreError(f"The store is damaged: the summary of {id!r} is not valid: {error}") from None


@dataclass(frozen=True, slots=True)
class Verdict:
    ok: bool
    entries: int  # how many were found intact, from the first
    keyed: bool
    head: str  # the hash of the last of those, in hex
    problem: str | None
