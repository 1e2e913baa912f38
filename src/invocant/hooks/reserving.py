"""What a request counts for until its cost is known."""

from invocant.hooks.budget import most_prompt_tokens
from invocant.models.base import Request, Usage


def reserved(request: Request, priced: bool) -> Usage:
    if not request.max_tokens:
        return Usage(calls=1)
    tokens = most_prompt_tokens(request)
    usd = request.model.worst_cost(tokens, request.max_tokens) if priced else None
    return Usage(1, tokens, output_tokens=request.max_tokens, usd=usd or 0.0)
