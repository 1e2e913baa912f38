"""A model for your own tests."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from invocant.errors import ModelError
from invocant.models.base import Reply, Request, Usage
from invocant.models.model import Model

__all__ = ["Reply", "Scripted"]

Line = str | Reply | Exception | None


class Scripted(Model):
    """Plays `replies` in order, one queue for the whole tree of calls, and fails when they run out.

    A reply is text, a `Reply`, an exception to raise, or a function from the request to one of those. One function in
    place of the list answers every request. Text counts as four characters a token. `requests` keeps what was asked.
    """

    name = "scripted"

    def __init__(self, replies: Iterable[Line | Callable[[Request], Line]] | Callable[[Request], Line], **options: Any):
        super().__init__(self, **options)
        self.requests: list[Request] = []
        self._lines: Iterator[Line | Callable[[Request], Line]]
        if callable(replies):
            self._lines = itertools.repeat(replies)
        else:
            self._lines = iter([replies] if isinstance(replies, str) else replies)
        self._lock = threading.Lock()

    def complete(self, request: Request) -> Reply:
        with self._lock:
            self.requests.append(request)
            try:
                line = next(self._lines)
            except StopIteration:
                count = len(self.requests) - 1
                last = request.messages[-1]["content"][-500:]
                raise ModelError(f"The script ran out after {count} replies. The last message was:\n{last}") from None
        reply = line(request) if callable(line) else line
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Reply):
            return reply
        text = reply or ""
        room = request.max_tokens * 4 if request.max_tokens else len(text)
        truncated = len(text) > room
        if truncated:
            text = text[:room]
        if request.on_text:
            request.on_text(text)
        prompt = sum([len(message["content"]) for message in request.messages])
        return Reply(text, Usage(1, prompt // 4, output_tokens=(len(text) + 3) // 4), truncated)
