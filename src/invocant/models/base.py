"""What the loop and a back end say to each other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Protocol

from invocant.stop import Stop

if TYPE_CHECKING:
    from invocant.models.model import Model

Message = dict[str, Any]
"""`role` and `content`, both text. An assistant's message may also hold its reply's `carry`."""

BREAK = "\n\f\n"
"""In a reply's text, between the messages or tool calls that the provider sent as one reply."""

MOST_OUTPUT = 128_000  # tokens; as far as an output limit grows by itself


class Extra(Enum):
    """Something in a request that Invocant chose, and can change if the provider refuses it."""

    REASONING = auto()
    BREAKPOINTS = auto()
    LIMIT_NAME = auto()


class OutputRoom:
    """The output limit that a call has come to need. It is 0 until a reply is cut off."""

    def __init__(self) -> None:
        self._steps: list[int] = []

    @property
    def tokens(self) -> int:
        return self._steps[-1] if self._steps else 0

    def grow(self, too_few: int) -> None:
        wanted = min(2 * max(too_few, self.tokens), MOST_OUTPUT)
        if wanted > max(too_few, self.tokens):
            self._steps.append(wanted)

    def step_back(self) -> None:
        self._steps.pop()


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
        return Usage(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


@dataclass(slots=True)
class Request:
    """One model request."""

    model: "Model"
    messages: list[Message]
    call: Any = None  # the `Call` that asks
    max_tokens: int | None = None  # set by a budget; the lower of this and the user's own limit is sent
    on_text: Callable[[str], object] | None = None  # when set, the reply streams through it
    stop: Stop = field(default_factory=Stop)
    refused: frozenset[Extra] = frozenset()  # in earlier attempts at this request

    @property
    def grown_limit(self) -> int:
        """The output limit that cuts have led to, or 0. The user's own limit never grows."""
        return self.call.output_room.tokens if self.call and not self.model.output_limit else 0

    @property
    def max_output(self) -> int:
        """The output limit to send where one is needed."""
        wanted = max(self.model.max_output(), self.grown_limit)
        return min(wanted, self.max_tokens or wanted)


@dataclass(slots=True)
class Reply:
    """One model reply."""

    text: str
    usage: Usage | None = None  # None if the provider did not say
    truncated: bool = False  # cut off before the model had finished
    carry: Any = None  # JSON data that the provider wants back in later turns, such as reasoning items


class Backend(Protocol):
    """A way to reach a model: `Model(backend)`."""

    def complete(self, request: Request) -> Reply:
        """Make one attempt. Raise `ModelError` on failure, with `retry=True` if another may succeed."""
