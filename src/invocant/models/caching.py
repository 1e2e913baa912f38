"""Where a request asks the provider to cache its start. Each function gives positions among the messages."""

import re

from invocant.models.base import Extra, Request

CLAUDE = {"cache_control": {"type": "ephemeral"}}
OPENAI = {"prompt_cache_breakpoint": {"mode": "explicit"}}
OPENAI_MODELS = r"(^|/)gpt-(5\.([6-9]|\d\d)|[6-9])"  # earlier ones find a shared start by themselves
OPENAI_SHORTEST = 3_000  # bytes; in fewer, a prompt hardly has the 1,024 tokens that it takes to be cached


def for_claude(request: Request) -> list[int]:
    """The end of what all calls share, and the end of this request, which the call's next turn will start with."""
    users_own = request.model.params.keys() & {"cache_control", "cache_control_injection_points"}
    if users_own or Extra.BREAKPOINTS in request.refused:
        return []
    return sorted({length - 1 for length in (_shared(request), len(request.messages)) if length})


def for_openai(request: Request, model: str) -> list[int]:
    """The end of what all calls share. OpenAI marks the last message itself, and takes no mark on an assistant's."""
    if not re.search(OPENAI_MODELS, model) or Extra.BREAKPOINTS in request.refused:
        return []
    if (request.model.params.get("prompt_cache_options") or {}).get("mode") == "explicit":
        return []  # with no breakpoint, that turns the cache off
    shared = request.messages[: _shared(request)]
    while shared and shared[-1]["role"] == "assistant":
        shared.pop()
    size = sum(len(message["content"].encode(errors="replace")) for message in shared)
    return [len(shared) - 1] if size >= OPENAI_SHORTEST else []


def _shared(request: Request) -> int:
    """How many messages other calls start with too. A hook may have added to the opening, or taken it out."""
    opening = request.call.opening if request.call else ()
    if opening and opening[-1] in request.messages:
        return request.messages.index(opening[-1]) + 1
    roles = [message["role"] for message in request.messages]
    return next((at for at, role in enumerate(roles) if role != "system"), len(roles))
