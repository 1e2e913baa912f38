"""An entry as it is stored. Light, so that a journal kept in memory can use it too."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Entry:
    seq: int  # from 1
    kind: str
    call: str
    at: float
    data: dict[str, Any]
