"""The viewer's server: one page, and JSON for it."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from invocant.errors import InvocantError, UsageError
from invocant.journal.info import Info
from invocant.journal.reading import KINDS, Reading
from invocant.journal.store import Store
from invocant.serve.guard import Guard
from invocant.serve.keys import Key
from invocant.serve.refusal import Refusal
from invocant.viewer import document, files, listing, values, waiting
from invocant.viewer.data import encode
from invocant.viewer.research import Research
from invocant.viewer.run import Run
from invocant.viewer.search import search
from invocant.viewer.users import for_own_user

Reader = TypeVar("Reader", Run, Research)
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
# Should a browser open one after all, it runs nothing and is not of this site.
DOWNLOAD = HEADERS | {
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:",
}


def create_app(store: Store, keys: Sequence[Key] = ()) -> ASGIApp:
    """Without `keys`, it shows everything, to this machine only. With them, each key sees what it owns."""
    api = _Api(store, bool(keys))
    page = document.html()
    reads = [api.runs, api.run, api.turns, api.prompt, api.value, api.search, api.verify]
    reads += [api.epoch, api.trial, api.approvals]
    routes = [
        Route("/", lambda request: HTMLResponse(page, headers=HEADERS)),
        Route("/api/export", api.export),
        Route("/api/download", api.download),
        Route("/api/file", api.file),
        Route("/api/answer", _json(api.answer), methods=["POST"]),
        *(Route(f"/api/{read.__name__}", _json(read)) for read in reads),
    ]
    app = Starlette(routes=routes, exception_handlers={Refusal: _refuse, InvocantError: _refuse})
    return Guard(app if keys else for_own_user(app), keys)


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
        text, status = (request.query_params.get(name, "") for name in ("text", "status"))
        found = list(islice(listing.rows(self._store, text, status, self._owner(request), before), RUNS + 1))
        return {"store": "" if self._keyed else self._store.location, "runs": found[:RUNS], "more": len(found) > RUNS}

    def run(self, request: Request) -> Any:
        """Null if the page has this version already."""
        info = self._info(request)
        summary = listing.summary(self._store, info)
        summary["version"] = f"{info.number} {info.updated} {info.live} {summary['unanswered']}"
        if summary["version"] == request.query_params.get("version"):
            return None
        if info.kind == "research":
            with self._open(request, Research) as research:
                return summary | research.outline()
        with self._open(request, Run) as run:
            return summary | run.outline(with_costs=request.query_params.get("costs") == "true")

    def epoch(self, request: Request) -> Any:
        with self._open(request, Research) as research:
            return research.epoch(_number(request, "number"))

    def trial(self, request: Request) -> Any:
        with self._open(request, Research) as research:
            return research.trial(_number(request, "number"))

    def turns(self, request: Request) -> Any:
        start = _number(request, "start")
        with self._open(request, Run) as run:
            turns = list(run.reading.turns(_text(request, "call"), start, start + TURNS))
        waiting.add_stored_answers(self._store, turns)
        return turns

    def prompt(self, request: Request) -> Any:
        with self._open(request, Run) as run:
            return run.prompt(_number(request, "request"))

    def value(self, request: Request) -> Any:
        return values.shown(self._value(request))

    def download(self, request: Request) -> Response:
        text = values.download(self._value(request), _text(request, "format"))
        return Response(text.encode(errors="backslashreplace"), 200, DOWNLOAD, "application/octet-stream")

    def file(self, request: Request) -> Response:
        id = self._info(request).id
        digest = _text(request, "digest")
        if not (re.fullmatch("[0-9a-f]{64}", digest) and self._store.holds(id, bytes.fromhex(digest))):
            raise Refusal(404, "not_found", "This run has no such file.")
        parts = files.parts(self._store, id, bytes.fromhex(digest))
        return StreamingResponse(parts, 200, DOWNLOAD, files.served_as(request.query_params.get("type", "")))

    def search(self, request: Request) -> Any:
        reading = Reading(self._store, self._info(request).id)  # its own, so that a long search holds up no page
        return list(islice(search(reading, _text(request, "text")), HITS))

    def verify(self, request: Request) -> Any:
        return self._store.verify(self._info(request).id)

    def approvals(self, request: Request) -> Any:
        return waiting.listed(self._store, self._owner(request), request.query_params.get("subject"))

    def answer(self, request: Request) -> Any:
        approve = _text(request, "approve") == "true"
        reason = request.query_params.get("reason", "")
        words = request.query_params.get("words")
        return waiting.answer(self._store, _text(request, "id"), self._owner(request), approve, reason, words)

    def export(self, request: Request) -> Response:
        body = document.export(self._store, self._info(request), _text(request, "format"))
        return Response(body, headers=DOWNLOAD)

    def _value(self, request: Request) -> Any:
        with self._open(request, Run) as run:
            return values.at(run.reading, _number(request, "entry"))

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
        opened, lock = self._cached(reader, info.id, info.number)
        with lock:
            if opened.info != info:
                opened.refresh()
            yield opened


def _json(answer: Callable[[Request], Any]) -> Callable[[Request], Response]:
    return lambda request: Response(encode(answer(request)), 200, HEADERS, "application/json")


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
