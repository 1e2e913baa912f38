"""What a model gives back, and what that took."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Usage:
    """What was spent. The four token counts do not overlap."""

    calls: int = 0
    input_tokens: int = 0  # uncached
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cached_tokens + self.cache_write_tokens

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
            self.usd + other.usd,
        )


@dataclass(slots=True)
class Reply:
    """One model reply."""

    text: str  # a `Content`, if it came as anything but one text
    usage: Usage | None = None  # None if the provider did not say
    truncated: bool = False  # cut off before the model had finished
    carry: Any = None  # JSON data that the provider wants back in later turns, such as reasoning items
