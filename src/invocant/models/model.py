"""The option that chooses a model, and a request to one. Each refers to the other, so they share a file."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from typing import Any, Protocol

from invocant.errors import UsageError
from invocant.models import prices, providers
from invocant.models.content import Message
from invocant.models.failures import Extra
from invocant.models.prices import Price
from invocant.models.reply import Reply, Usage
from invocant.options import Option
from invocant.stop import Stop

# Output tokens for each family, all within what it accepts. Any other model is given 4,096.
ROOM = {
    r"gpt-[5-9](?!.*chat)|o[1-9]": 25_000,  # the least that OpenAI advises for reasoning
    r"gpt-(4\.1|[5-9])|gemini-(2\.5|[3-9]|[a-z-]+latest)|claude-[a-z]+-[4-9]": 16_384,
}
TOKENS_AN_HOUR = 128_000  # the speed of writing that Anthropic's SDK allows for
OLLAMA_WINDOW = 4_096  # its default on small machines. It cuts a longer prompt without saying so.
# Other libraries' names for `base_url`. Taken for a parameter, one would send the prompt to the default address.
ADDRESS = r"(?i)((api|base|server|azure|openai|openai_api)_?)?(base|url|endpoint|host)"
RESERVED = ("model", "messages", "input", "system", "stream", "n")

_connecting = threading.RLock()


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
    reply_start: str = ""  # words for the reply to begin with; only the embedded default model is held to them

    @property
    def grown_limit(self) -> int:
        """The output limit that cuts have led to, or 0. The user's own limit never grows."""
        return self.call.output_room.tokens if self.call and not self.model.output_limit else 0

    @property
    def max_output(self) -> int:
        """The output limit to send where one is needed."""
        wanted = max(self.model.max_output(), self.grown_limit)
        return min(wanted, self.max_tokens or wanted)


class Backend(Protocol):
    """A way to reach a model: `Model(backend)`."""

    def complete(self, request: Request) -> Reply:
        """Make one attempt. Raise `ModelError` on failure, with `retry=True` if another may succeed."""


class Model(Option):
    """A model, as "provider/model" or a `Backend` of your own. Other keywords go into every request."""

    guards = False

    def __init__(
        self,
        name: str | os.PathLike[str] | Backend,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        context_window: int | None = None,
        price: Price | None = None,
        timeout: float | None = None,
        headers: Mapping[str, str] | None = None,
        vision: bool | None = None,
        **params: Any,
    ) -> None:
        self._backend: Backend | None = None
        if isinstance(name, str | os.PathLike):
            self.name = os.fspath(name).strip()
            self._provider, self._model = providers.split(self.name)
        elif callable(getattr(name, "complete", None)):
            self.name = str(getattr(name, "name", type(name).__name__))
            self._provider = ""
            self._model = self.name
            self._backend = name
        else:
            raise UsageError(f"Model takes a name or an object with complete(request), not {type(name).__name__}.")
        if address := [key for key in params if re.fullmatch(ADDRESS, key)]:
            raise UsageError(f"Model takes the server's address as base_url=, not {address[0]}=.")
        headers = dict(headers or {})
        if self._provider:
            headers |= _mapping(params, "extra_headers")
            params = _with_extra_body(params, self._provider)
        limits = {key: params[key] for key in providers.LIMIT_NAMES if params.get(key) is not None}
        _check_sizes({**limits, "context_window": context_window})
        if timeout is not None and (not isinstance(timeout, int | float) or not 0 < timeout < 1e9):
            raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        if price is not None and not isinstance(price, Price):
            raise UsageError("price must be Price(input=, output=), in dollars for a million tokens.")
        if not isinstance(vision, bool | None):
            raise UsageError(f"vision is True or False, not {vision!r}.")
        if taken := [key for key in RESERVED if key in params]:
            raise UsageError(f"Model does not take {taken[0]}=: Invocant decides that for each request.")
        self.params = params
        self.output_limit: int | None = min(limits.values(), default=None)
        self._base_url = base_url
        self._api_key = api_key
        self._headers = headers
        self._window = context_window or (OLLAMA_WINDOW if self._provider == "ollama" else None)
        self._price = price
        self._vision = vision
        self._timeout_is_given = timeout is not None
        self._timeout = timeout or max(600, self.seconds_to_write(self.output_limit or self._thinking))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        # A copy connects for itself, so a key from the environment is never pickled.
        return {**vars(self), "_backend": None} if self._provider else vars(self)

    def _connect(self) -> Backend:
        if self._backend is None:
            with _connecting:
                self._backend = self._backend or providers.connect(
                    self.name, self._base_url, self._api_key, self._window, self._timeout, self._headers
                )
        return self._backend

    @property
    def context_window(self) -> int | None:
        backend = self._connect()
        return self._window or (None if backend is self else getattr(backend, "context_window", None))

    @property
    def vision(self) -> bool:
        """Whether it is sent images. A back end of your own says so with an attribute of this name."""
        if self._vision is not None:
            return self._vision
        backend = self._connect()
        return backend is self or bool(getattr(backend, "vision", False))

    @vision.setter
    def vision(self, can_see: bool) -> None:
        self._vision = can_see

    @property
    def endpoint(self) -> int:
        """Equal for models that share a rate limit."""
        return hash((self.name, self._base_url, self._api_key))

    def complete(self, request: Request) -> Reply:
        """Make exactly one attempt."""
        return self._connect().complete(request)

    def max_output(self) -> int:
        """The user's output limit, or else one that this model accepts."""
        if self.output_limit:
            return self.output_limit
        room = next((size for names, size in ROOM.items() if re.search(f"(^|[/.])({names})", self._model)), 4_096)
        if window := self.context_window:
            room = min(room, max(1, window // 4))
        return max(room, self._thinking + room // 4)

    def seconds_to_write(self, tokens: int) -> float:
        """How long to wait, at least, for a reply of this length. It is 0 if the user has set the timeout."""
        return 0 if self._timeout_is_given else 3_600 * tokens / TOKENS_AN_HOUR

    @property
    def _thinking(self) -> int:
        """The budget for thinking, as Anthropic or OpenRouter spells it. Both want an output limit above it."""
        match self.params:
            case {"thinking": {"budget_tokens": int(tokens)}} | {"reasoning": {"max_tokens": int(tokens)}}:
                return tokens
        return 0

    def cost(self, usage: Usage) -> float | None:
        """Dollars for one request, or None if no price is known."""
        price = self._price_at(usage.prompt_tokens, datetime.now(UTC))
        return price.of(usage) if price else None

    def worst_cost(self, prompt_tokens: int, output_tokens: int) -> float | None:
        """The most that a request of this size can cost, even if an off-peak rate ends while it runs."""
        now = datetime.now(UTC)
        found = [self._price_at(prompt_tokens, when) for when in (now, now + timedelta(hours=1))]
        return max((price.at_most(prompt_tokens, output_tokens) for price in found if price), default=None)

    def _price_at(self, prompt_tokens: int, when: datetime) -> Price | None:
        if self._price or not self._provider:
            return self._price
        if not (seller := providers.PROVIDERS[self._provider].seller):
            return prices.FREE
        url = providers.address(self._provider, self._base_url)
        return prices.listed(seller, self._model, url, self.params, prompt_tokens, when)


def _check_sizes(sizes: dict[str, Any]) -> None:
    for key, size in sizes.items():
        if size is not None and (type(size) is not int or size < 1):
            raise UsageError(f"{key} must be a positive whole number, not {size!r}.")


def _mapping(params: dict[str, Any], name: str) -> dict[str, Any]:
    """Take out one of the keywords that the official SDKs read themselves."""
    value = params.pop(name, None) or {}
    if not isinstance(value, Mapping):
        raise UsageError(f"{name} must be a dict, not {type(value).__name__}.")
    return dict(value)


def _with_extra_body(params: dict[str, Any], provider: str) -> dict[str, Any]:
    """As in the official SDKs, its fields join the body's own, and win."""
    extra = _mapping(params, "extra_body")
    if provider == "litellm":
        # It does the merging. Only what Invocant has to check or lower is taken out.
        ours = {name: extra.pop(name) for name in (*RESERVED, *providers.LIMIT_NAMES) if name in extra}
        return params | ours | ({"extra_body": extra} if extra else {})
    if "extra_query" in params:
        raise UsageError("Model does not take extra_query=. Put the query in base_url=.")
    return params | extra


def default_model() -> Model:
    """A key that lies in the environment never selects a paid model."""
    if name := os.environ.get("INVOCANT_MODEL", "").strip():
        return Model(name)
    if find_spec("xllamacpp"):
        return Model("local")
    raise UsageError(
        'No model is chosen. Pass Model("provider/model"), set INVOCANT_MODEL=provider/model, '
        "or install the embedded one: pip install 'invocant[local]'."
    )
