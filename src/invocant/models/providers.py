"""Which back end, address and key each provider's name stands for."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from invocant.errors import UsageError
from invocant.loading import load

LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
OPENAI = "https://api.openai.com/v1"


class Provider(NamedTuple):
    wire: str  # the class, in the module of the same name
    url: str
    prefix: str  # of the variables PREFIX_API_KEY and PREFIX_BASE_URL
    seller: str | None  # its id in genai-prices; None for a server that the user runs


PROVIDERS = {
    "openai": Provider("Responses", OPENAI, "OPENAI", "openai"),
    "openai-chat": Provider("Chat", OPENAI, "OPENAI", "openai"),
    "openai-responses": Provider("Responses", OPENAI, "OPENAI", "openai"),
    "anthropic": Provider("Anthropic", "https://api.anthropic.com", "ANTHROPIC", "anthropic"),
    "gemini": Provider("Chat", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI", "google"),
    "openrouter": Provider("Chat", "https://openrouter.ai/api/v1", "OPENROUTER", "openrouter"),
    "ollama": Provider("Chat", "http://127.0.0.1:11434/v1", "OLLAMA", None),
    "vllm": Provider("Chat", "http://127.0.0.1:8000/v1", "VLLM", None),
    "llama.cpp": Provider("Chat", "http://127.0.0.1:8080/v1", "LLAMA", None),
    "litellm": Provider("LiteLLM", "", "", "litellm"),
    "local": Provider("Embedded", "", "", None),
}


def split(name: str) -> tuple[str, str]:
    """A model's name as its provider and the rest."""
    provider, _, model = name.partition("/")
    if provider == "local" or (provider in PROVIDERS and model):
        return provider, model
    if name.lower().endswith(".gguf"):
        return "local", name
    raise UsageError(
        f"Unknown model {name!r}. Write provider/model, where the provider is one of {', '.join(PROVIDERS)}. "
        "For any other compatible server, write openai/MODEL and set base_url= or OPENAI_BASE_URL."
    )


def address(provider: str, base_url: str | None) -> str:
    preset = PROVIDERS[provider]
    return (base_url or os.environ.get(f"{preset.prefix}_BASE_URL") or preset.url).strip().rstrip("/")


def connect(
    name: str, base_url: str | None, api_key: str | None, window: int | None, timeout: float, headers: Mapping[str, str]
) -> Any:
    """The back end for a model's name. Its module is imported only now."""
    provider, model = split(name)
    wire, home, prefix, seller = PROVIDERS[provider]
    url = address(provider, base_url)
    key_name = f"{prefix}_API_KEY"
    if provider == "openai" and url != home:
        wire = "Chat"
    build: Callable[..., Any] = getattr(load(f"models.{wire.lower()}"), wire)
    if provider == "local":
        return build(model or None, window)
    if provider == "anthropic":
        url = url.removesuffix("/v1")  # its SDK takes the address without, and all others with
    if not seller and url.count("/") == 2:
        url += "/v1"  # these servers announce their address without it
    api_key = (api_key or os.environ.get(key_name, "")).strip()
    if seller and home and url == home and not (api_key or headers):
        raise UsageError(f"{name} needs a key. Set {key_name} or pass api_key=.")
    labels = {} if provider == "litellm" else {"provider": name, "key_name": key_name}
    return build(model, url, api_key, timeout=timeout, headers=headers, **labels)
