"""Advice on sub-calls, for the calls that can make them and have a use for them."""

import math

from invocant.core import allowance, showing
from invocant.core.prompt import Wording
from invocant.core.settings import Settings
from invocant.hooks.base import Call
from invocant.hooks.budget import Budget
from invocant.hooks.limits import Limits


def advice(wording: Wording, call: Call, settings: Settings, unread: int) -> list[str]:
    """`unread` is how many characters of data the model has and cannot see."""
    is_large = unread > showing.room_for(call.model).data
    if not (is_large or settings.children):
        return []
    below = settings.below()
    hooks = below.ordered_hooks()
    if not all(hook.allows_below(call) for hook in hooks if isinstance(hook, Limits)):
        return []
    lines = wording.lines
    if not is_large:
        return [lines["sub_calls"]]
    model = below.model if below.model and below.model is not settings.model else call.model
    piece = showing.room_for(model).data * 6 // 7  # the rest is for its other inputs
    tokens = int(min(piece, unread) / showing.BYTES_PER_TOKEN)
    budgets = (hook for hook in hooks if isinstance(hook, Budget))
    affordable = min((budget.requests_left(model, tokens, allowance.REPLY) for budget in budgets), default=math.inf)
    said = [lines["sub_calls"], lines["split"].format(size=piece)]
    if affordable < math.ceil(unread / piece) + allowance.OWN_TURNS:
        said.append(lines["few_sub_calls"].format(count=affordable))
    return said
