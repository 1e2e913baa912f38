"""OpenAI's clients send a request again if its connection fails, with no key to know it by, but marked as a retry."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

from msgspec import Struct

from invocant.errors import StoreError
from invocant.hooks.base import Hook, ToolCall
from invocant.hooks.desk import desk_of
from invocant.journal.store import Store
from invocant.serve.order import Order
from invocant.serve.refusal import Refusal

HEADER = "x-stainless-retry-count"
MAX_REMEMBERED = 10_000  # in memory
KIND = "acted"
HALF_DAY = 12 * 3600  # seconds
_BEGUN = "An earlier attempt at this request began to run tools. Only a request with an Idempotency-Key can go on."


class _Mark(Struct):
    """Its id is the half day in which it was made, and a digest."""


class Acted:
    """Digests of the requests that have begun a tool. They are in the store too, if one is open, for other replicas."""

    def __init__(self, store: Callable[[], Store | None]) -> None:
        self._store = store
        self._ids: dict[str, None] = {}  # oldest first
        self._lock = threading.Lock()

    def add(self, order: Order) -> bool:
        """Gives whether it was there already."""
        id = sha256(ascii((order.owner, order.sent())).encode()).hexdigest()[:32]
        with self._lock:
            was_known = id in self._ids
            self._ids[id] = self._ids.pop(id, None)
            if len(self._ids) > MAX_REMEMBERED:
                del self._ids[next(iter(self._ids))]
        if store := self._store():
            with suppress(StoreError):  # a stateless request does not depend on it
                marks = store.rows(KIND, _Mark)
                was_known = was_known or any(marks.get(_half_day(ago) + id) is not None for ago in (0, 1))
                marks.add(_half_day(0) + id, _Mark())
        return was_known


def forget_old_marks(store: Store) -> None:
    marks = store.rows(KIND, _Mark)
    for id in marks.ids(before=_half_day(1)):
        marks.delete(id)


def _half_day(ago: int) -> str:
    return f"{int(time.time()) // HALF_DAY - ago:08}"


class OnlyOnce(Hook):
    """Ends a retry before its first effect, if an earlier attempt has had one."""

    sees_values = False

    def __init__(self, acted: Acted, order: Order, is_retry: bool) -> None:
        self._acted = acted
        self._order = order
        self._is_retry = is_retry
        self._lock = threading.Lock()
        self._is_repeat: bool | None = None

    def call(self, tool_call: ToolCall, proceed: Callable[[ToolCall], Any]) -> Any:
        if not ((desk := desk_of(tool_call)) and desk.is_repeatable(tool_call.op)):
            with self._lock:
                if self._is_repeat is None:
                    self._is_repeat = self._acted.add(self._order) and self._is_retry
            if self._is_repeat:
                raise Refusal(409, "already_begun", _BEGUN)
        return proceed(tool_call)
