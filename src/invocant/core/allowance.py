"""Telling the model what its limits leave, in time for it to answer."""

import math

from invocant.core.prompt import Wording
from invocant.hooks.base import Call
from invocant.hooks.budget import Budget
from invocant.hooks.limits import Limits

REPLY = 300  # tokens that a reply is expected to take
OWN_TURNS = 3  # that a call needs beside its sub-calls


def warning(wording: Wording, call: Call, spent_turns: int, prompt_tokens: int, turn_seconds: float) -> str:
    """What to say before the next request, which is nothing until the end is near.

    `prompt_tokens` is about the size of that request, and `turn_seconds` is how long the last turn took.
    """
    turns = turns_left(call, spent_turns)
    requests = seconds = math.inf
    for hook in call.hooks:
        if isinstance(hook, Budget):
            requests = min(requests, _requests_left(hook, call, prompt_tokens))
            seconds = min(seconds, hook.seconds_left())
    lines = wording.lines
    near = int(lines["warn_within"])
    if min(turns, requests) <= 0:  # nobody would read it, until the call goes on under a higher limit
        return ""
    if turns == 1:
        return lines["last_turn"]
    if requests == 1:
        return lines["last_request"]
    if seconds <= (near + 1) * turn_seconds:
        return lines["seconds_left"].format(count=max(seconds, 1))
    if requests <= min(near, turns):
        return lines["requests_left"].format(count=requests)
    return lines["turns_left"].format(count=turns) if turns <= near else ""


def turns_left(call: Call, spent_turns: int) -> float:
    limits = (hook.turns for hook in call.hooks if isinstance(hook, Limits) and hook.turns is not None)
    return min(limits, default=math.inf) - spent_turns


def _requests_left(budget: Budget, call: Call, prompt_tokens: int) -> float:
    """Less one for each call above that the budget covers, since those have yet to answer too."""
    left = budget.requests_left(call.model, prompt_tokens, REPLY)
    waiting = sum(budget in above.hooks for above in call.parent.lineage()) if call.parent else 0
    return max(left - waiting, min(left, 1))
