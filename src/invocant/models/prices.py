"""What tokens cost."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

from invocant.errors import UsageError
from invocant.models.reply import Usage


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars for a million tokens. Cache reads and writes cost the same as input unless given."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    request: float = 0.0  # dollars for each request

    def __post_init__(self) -> None:
        rates = (self.input, self.output, self.cached or 0, self.cache_write or 0, self.request)
        if not all(isinstance(rate, int | float) and 0 <= rate < math.inf for rate in rates):
            raise UsageError(f"Prices must be finite numbers, zero or more: {self}.")

    def of(self, usage: Usage) -> float:
        return self.request + 1e-6 * (
            usage.input_tokens * self.input
            + usage.cached_tokens * (self.input if self.cached is None else self.cached)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        )

    def at_most(self, prompt_tokens: int, output_tokens: int) -> float:
        dearest = max(self.input, self.cached or 0, self.cache_write or 0)
        return self.request + 1e-6 * (prompt_tokens * dearest + output_tokens * self.output)


FREE = Price(0, 0)


@cache
def _listing(seller: str, model: str, url: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    # Whoever owns the address sets the price. Behind an unknown gateway, the name is the best guide.
    for provider_id, provider_url in ((None, url), (seller, None), (None, None)):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(model, None, provider_id, provider_url)[1]
    return None


def listed(seller: str, model: str, url: str, params: dict[str, Any], prompt: int, when: datetime) -> Price | None:
    """The list price for a prompt of this many tokens. Parameters such as `service_tier` can change it."""
    if not (listing := _listing(seller, model, url)):
        return None
    prices = vars(listing.get_prices(when, params))

    def rate(name: str) -> float | None:
        price: Any = prices.get(name)
        if hasattr(price, "tiers"):
            price = [price.base, *(tier.price for tier in price.tiers if prompt > tier.start)][-1]
        return None if price is None else float(price)

    if any(prices.values()) and rate("input_mtok") is None and rate("output_mtok") is None:
        return None  # sold by some other unit
    if (params.get("prompt_cache_options") or {}).get("ttl") not in (None, "30m"):
        return None  # no rate is listed for OpenAI's longer cache
    hour = (params.get("cache_control") or {}).get("ttl") == "1h"
    write = (hour and rate("cache_write_1h_mtok")) or rate("cache_write_mtok")
    fee = (rate("requests_kcount") or 0) / 1000
    return Price(rate("input_mtok") or 0, rate("output_mtok") or 0, rate("cache_read_mtok"), write, fee)
