"""The viewer's server: one page, and JSON for it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from invocant.errors import InvocantError, UsageError
from invocant.hooks import pending
from invocant.journal.info import Info
from invocant.journal.reading import KINDS, Reading, listed
from invocant.journal.store import Store
from invocant.serve.guard import Guard
from invocant.serve.keys import Key
from invocant.serve.refusal import Refusal
from invocant.viewer import document
from invocant.viewer.research import Research

Reader = TypeVar("Reader", Reading, Research)
# How many of each are on a page.
RUNS = 100
TURNS = 50
HITS = 100
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # the rest of the policy is in the page
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(store: Store, keys: Sequence[Key] = ()) -> ASGIApp:
    """Without `keys`, it shows everything, to this machine only. With them, each key sees what it owns."""
    api = _Api(store, bool(keys))
    page = document.html()
    reads = (api.runs, api.run, api.epoch, api.trial, api.turns, api.prompt, api.search, api.verify, api.approvals)
    routes = [
        Route("/", lambda request: HTMLResponse(page, headers=HEADERS)),
        Route("/api/export", api.export),
        Route("/api/answer", _json(api.answer), methods=["POST"]),
        *(Route(f"/api/{read.__name__}", _json(read)) for read in reads),
    ]
    return Guard(Starlette(routes=routes, exception_handlers={Refusal: _refuse, InvocantError: _refuse}), keys)


class _Api:
    def __init__(self, store: Store, keyed: bool) -> None:
        self._store = store
        self._keyed = keyed
        # By number too, since an id can be deleted and used again.
        self._cached: Callable[..., Any] = lru_cache(8)(
            lambda reader, id, number: (reader(store, id), threading.Lock())
        )

    def runs(self, request: Request) -> Any:
        before = self._info(request) if "id" in request.query_params else None
        found = listed(self._store, RUNS, self._owner(request), before)
        runs = [document.summary(info) for info in found]
        return {"store": "" if self._keyed else self._store.location, "runs": runs, "more": len(found) >= RUNS}

    def run(self, request: Request) -> Any:
        """Null if the page has this version already."""
        info = self._info(request)
        if (version := f"{info.number} {info.updated} {info.live}") == request.query_params.get("version"):
            return None
        if info.kind == "research":
            with self._open(request, Research) as research:
                return document.summary(info) | research.outline() | {"version": version}
        with self._open(request, Reading) as reading:
            return document.outline(reading) | {"version": version}

    def epoch(self, request: Request) -> Any:
        with self._open(request, Research) as research:
            return research.epoch(_number(request, "number"))

    def trial(self, request: Request) -> Any:
        with self._open(request, Research) as research:
            return research.trial(_number(request, "number"))

    def turns(self, request: Request) -> Any:
        start = _number(request, "start")
        with self._open(request, Reading) as reading:
            return list(reading.turns(_text(request, "call"), start, start + TURNS))

    def prompt(self, request: Request) -> Any:
        with self._open(request, Reading) as reading:
            messages = reading.prompt(_number(request, "request"))
        return [{"role": message["role"], "content": message["content"]} for message in messages]

    def search(self, request: Request) -> Any:
        reading = Reading(self._store, self._info(request).id)  # its own, so that a long search holds up no page
        return list(islice(reading.search(_text(request, "text")), HITS))

    def verify(self, request: Request) -> Any:
        return self._store.verify(self._info(request).id)

    def approvals(self, request: Request) -> Any:
        return pending.pending(self._store, owner=self._owner(request))

    def answer(self, request: Request) -> Any:
        approve = _text(request, "approve") == "true"
        reason = request.query_params.get("reason", "")
        if not pending.answer(self._store, _text(request, "id"), approve, reason, owner=self._owner(request)):
            raise Refusal(404, "not_found", "That approval is no longer waiting.")
        return True

    def export(self, request: Request) -> Response:
        body = document.export(self._store, self._info(request), _text(request, "format"))
        return Response(body, headers=HEADERS | {"Content-Disposition": "attachment"})

    def _owner(self, request: Request) -> str | None:
        return request.scope["owner"] if self._keyed else None

    def _info(self, request: Request) -> Info:
        info = self._store.info(id := _text(request, "id"))
        if not info or info.kind not in KINDS or self._owner(request) not in (None, info.owner):
            raise Refusal(404, "not_found", f"There is no run or session {id!a}.")
        return info

    @contextmanager
    def _open(self, request: Request, reader: type[Reader]) -> Iterator[Reader]:
        info = self._info(request)
        reading, lock = self._cached(reader, info.id, info.number)
        with lock:
            if reading.info != info:
                reading.refresh()
            yield reading


def _json(answer: Callable[[Request], Any]) -> Callable[[Request], Response]:
    return lambda request: Response(document.encode(answer(request)), 200, HEADERS, "application/json")


def _refuse(request: Request, error: Exception) -> Response:
    if not isinstance(error, Refusal):
        error = Refusal(400 if isinstance(error, UsageError) else 500, type(error).__name__, str(error))
    return error.response()


def _text(request: Request, name: str) -> str:
    if name not in request.query_params:
        raise UsageError(f"The parameter `{name}` is missing.")
    return request.query_params[name]


def _number(request: Request, name: str) -> int:
    if not (text := _text(request, name)).isdecimal() or len(text) > 15:
        raise UsageError(f"The parameter `{name}` must be a whole number.")
    return int(text)
