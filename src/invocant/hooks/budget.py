"""Caps on spending that parallel calls cannot overshoot."""

import bisect
import math
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from invocant.errors import BudgetExceeded, UsageError
from invocant.hooks.base import Call, Hook
from invocant.hooks.meter import Meter
from invocant.models.base import Reply, Request, Usage
from invocant.models.model import Model

DEFAULT_CALLS = 2_000  # for a tree, unless the host gives a cap
MIN_OUTPUT = 16  # tokens; providers refuse a lower limit
CAPS = ("usd", "tokens", "calls", "seconds")


def check_cap(name: str, value: Any, whole: bool) -> Any:
    """The cap as a plain number, so that `1e6` tokens and a `Decimal` of dollars both work."""
    if value is None:
        return None
    with suppress(TypeError, ValueError, ArithmeticError):
        if not isinstance(value, bool) and 0 <= float(value) < math.inf and value >= 0:
            if value == int(value):
                return int(value)
            if not whole:
                return float(value)
    raise UsageError(f"{name} must be a {'whole ' * whole}number, 0 or more, not {value!r:.40}.")


def most_prompt_tokens(request: Request) -> int:
    """An upper bound: what the provider last counted for the same start, then one token a byte."""
    model, known, tokens = request.call.measured
    if model is not request.model or request.messages[: len(known)] != known:
        # A chat template has words of its own, and parameters such as `tools` are billed as prompt.
        known, tokens = [], 64 + len(ascii(request.model.params))
    texts = (f"{message['content']}{message.get('carry') or ''}" for message in request.messages[len(known) :])
    return int(tokens) + sum(len(text.encode(errors="surrogatepass")) + 8 for text in texts)


def _least_output(model: Model) -> int:
    thinking = model.params.get("thinking")  # Anthropic refuses a limit below the thinking budget
    return MIN_OUTPUT + (int(thinking.get("budget_tokens", 0)) if isinstance(thinking, dict) else 0)


class Budget(Hook):
    """One pool for all the calls that it covers. `spent` and `by_model` say what has been used."""

    innermost = True
    sees_values = False

    def __init__(
        self,
        *,
        usd: float | None = None,
        tokens: float | None = None,
        calls: int | None = None,
        seconds: float | None = None,
    ) -> None:
        self.usd: float | None = check_cap("usd", usd, whole=False)
        self.tokens: int | None = check_cap("tokens", tokens, whole=True)
        self.calls: int | None = check_cap("calls", calls, whole=True)
        self.seconds: float | None = check_cap("seconds", seconds, whole=False)
        self.token = os.urandom(6).hex()  # marks the journal's charges that this object has seen
        self.resumed: set[tuple[str, str]] = set()  # the calls whose earlier charges it has taken over
        self._process = os.getpid()
        self._meter = Meter()
        self._lock = threading.RLock()
        self._used = (0, 0, 0.0)  # calls, tokens and dollars
        self._held: dict[threading.Event, tuple[int, float]] = {}  # tokens and dollars of each request in flight
        self._held_total = (0, 0.0)
        self._waiting: OrderedDict[threading.Event, None] = OrderedDict()
        self._timed: set[Call] = set()  # the clock runs while there are any
        self._elapsed = self._since = 0.0

    @property
    def capped(self) -> bool:
        return any(getattr(self, name) is not None for name in CAPS)

    @property
    def spent(self) -> Usage:
        return self._meter.total()

    @property
    def by_model(self) -> dict[str, Usage]:
        return self._meter.by_model()

    def __repr__(self) -> str:
        return f"Budget({', '.join(f'{name}={cap}' for name in CAPS if (cap := getattr(self, name)) is not None)})"

    def __reduce__(self) -> NoReturn:
        raise UsageError(f"{self!r} cannot be copied: each copy could spend it all. Make one in each process.")

    def charge(self, model: Model | str, usage: Usage) -> None:
        """Count spending. The loop does this for each attempt, while its reservation is still held."""
        self._meter.add(model, usage)
        with self._lock:
            calls, tokens, usd = self._used
            self._used = (calls + usage.calls, tokens + usage.tokens, usd + usage.usd)

    def invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        if self._process != os.getpid() and self.capped:
            raise UsageError(
                f"{self!r} was made before this process was forked, and each fork could spend it all. "
                "Make one in each process with its share of the cap, or share this one among threads or invoke_many."
            )
        if self.seconds is None or (call.parent and self in call.parent.hooks):
            return proceed(call)
        with self._lock:
            now = time.monotonic()
            left = self.seconds - self._elapsed - (now - self._since if self._timed else 0)
            if left > 0:
                if not self._timed:
                    self._since, self._timer = now, threading.Timer(min(left, 1e9), self._out_of_time)
                    self._timer.daemon = True
                    self._timer.start()
                self._timed.add(call)
        if left <= 0:
            raise self._exceeded(call, "time")
        try:
            return proceed(call)
        finally:
            with self._lock:
                self._timed.discard(call)
                if not self._timed:
                    self._timer.cancel()
                    self._elapsed += time.monotonic() - self._since

    def _out_of_time(self) -> None:
        with self._lock:
            calls = list(self._timed)
        for call in calls:
            self._exceeded(call, "time")

    def query(self, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
        # The first budget reserves from them all, in a fixed order, so no two calls each hold what the other needs.
        budgets = [hook for hook in request.call.hooks if isinstance(hook, Budget)]
        if self is not budgets[0]:
            return proceed(request)
        turn = threading.Event()
        try:
            for budget in sorted(budgets, key=id):
                request = budget._reserve(request, turn)
            return proceed(request)
        finally:
            for budget in budgets:
                budget._release(turn)

    def _reserve(self, request: Request, turn: threading.Event) -> Request:
        """Hold the most that the request can cost. If that does not fit, wait for those in flight to settle."""
        model, sized = request.model, self.usd is not None or self.tokens is not None
        prompt = most_prompt_tokens(request) if sized else 0
        output = int(request.max_output) if sized else 0

        def need(output: int) -> tuple[int, float]:
            usd = model.worst_cost(prompt, output) if self.usd is not None else 0.0
            if usd is None:
                raise UsageError(
                    f"No price is known for {model.name}, so {self!r} cannot be kept. Give one in dollars for a "
                    "million tokens, as in Model(..., price=Price(input=1.25, output=10)), or use Budget(tokens=...)."
                )
            return prompt + output, usd

        wanted = need(output)
        while True:
            with self._lock:
                self._waiting[turn] = None
                first = next(iter(self._waiting)) is turn
                if first and self._short_of(*wanted) and not self._held:  # nothing will come back: ask for less
                    sizes = range(min(_least_output(model), output), output + 1)
                    if not (fitting := bisect.bisect(sizes, False, key=lambda n: bool(self._short_of(*need(n))))):
                        short = self._short_of(*need(sizes[0]))
                        break
                    output = sizes[fitting - 1]
                    wanted = need(output)
                if first and not self._short_of(*wanted):
                    self._hold(turn, *wanted)
                    if not sized:
                        return request
                    # Copies, so that a hook's later edit cannot pass for what the provider has counted.
                    return replace(request, max_tokens=output, messages=list(map(dict, request.messages)))
                turn.clear()
            with request.stop.watch(turn.set):
                turn.wait()
            request.stop.check()
        raise self._exceeded(request.call, short)

    def _hold(self, turn: threading.Event, tokens: int, usd: float) -> None:
        del self._waiting[turn]
        self._held[turn] = (tokens, usd)
        self._held_total = (self._held_total[0] + tokens, self._held_total[1] + usd)
        self._wake()

    def _release(self, turn: threading.Event) -> None:
        with self._lock:
            self._waiting.pop(turn, None)
            tokens, usd = self._held.pop(turn, (0, 0.0))
            self._held_total = (self._held_total[0] - tokens, self._held_total[1] - usd) if self._held else (0, 0.0)
            self._wake()

    def _wake(self) -> None:
        if self._waiting:
            next(iter(self._waiting)).set()

    def _short_of(self, tokens: int, usd: float) -> str:
        (calls, used_tokens, used_usd), (held_tokens, held_usd) = self._used, self._held_total
        if self.calls is not None and calls + len(self._held) >= self.calls:
            return "model calls"
        if self.tokens is not None and used_tokens + held_tokens + tokens > self.tokens:
            return f"tokens: the next request could take {tokens:,}"
        if self.usd is not None and used_usd + held_usd + usd > self.usd:
            return f"dollars: the next request could cost ${usd:.4g}"
        return ""

    def _exceeded(self, call: Call, what: str) -> BudgetExceeded:
        """Stop the outermost call that this budget covers, whatever the code in between catches."""
        calls, tokens, usd = self._used
        dollars = f", ${usd:.4g}" if self.usd is not None else ""
        advice = "Pass a larger Budget to go further."
        if call.output_room.tokens:
            advice += " Replies were cut off on the way: Model(..., max_tokens=) sets how long one may be."
        error = BudgetExceeded(
            f"{self!r} ran out of {what}. Spent: {calls:,} model calls, {tokens:,} tokens{dollars}. {advice}"
        )
        [above for above in call.lineage() if self in above.hooks][-1].stop.set(error)
        return error
