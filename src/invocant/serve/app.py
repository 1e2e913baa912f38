"""The routes."""

import re
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from anyio.to_thread import run_sync
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from invocant import Agent
from invocant.errors import StoreError, UsageError
from invocant.journal.location import Location
from invocant.journal.store import Busy
from invocant.loading import load
from invocant.serve import bodies, messages, openapi, repeats, shapes
from invocant.serve.approvals import ApprovalBody, Approvals
from invocant.serve.conversations import Conversations
from invocant.serve.files import MAX_UPLOAD, UPLOAD, Files
from invocant.serve.guard import MAX_BODY, Guard
from invocant.serve.items import Items
from invocant.serve.job import failure, log
from invocant.serve.keys import Key
from invocant.serve.order import Order, Said, new_id
from invocant.serve.parsing import Body, parse
from invocant.serve.records import StoredResponse
from invocant.serve.refusal import Refusal, missing
from invocant.serve.response import JobResponse
from invocant.serve.retries import retry_id
from invocant.serve.service import Service
from invocant.serve.shapes import Json

if TYPE_CHECKING:
    from invocant.serve.mcp import AgentServer

RESERVED = ("message", "conversation", "client_instructions", "said_before_this_message", "earlier_files")


class App:
    """An ASGI app that serves `agent`. Replicas that share a store must share `name` too."""

    def __init__(
        self,
        agent: Agent,
        *,
        name: str = "invocant",
        description: str = "",
        store: Location = None,
        keys: Iterable[Key] = (),
        concurrency: int = 1_000,
        max_body: int = MAX_BODY,
        grace: float = 20,
    ) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(f"Only an Agent can be served, not a {type(agent).__name__}.")
        if taken := [name for name in RESERVED if name in agent.inputs]:
            raise UsageError(f"The server passes the input `{taken[0]}` itself. Give the agent's another name.")
        keys = list(keys)
        self.service = Service(agent, name, store, keys, concurrency, grace)
        self._description = description
        self._model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "invocant"}
        approvals = Approvals(self.service)
        table: list[openapi.Row] = [
            ("POST", "/v1/chat/completions", self._chat, bodies.ChatBody),
            ("POST", "/v1/responses", self._respond, bodies.ResponseBody),
            ("GET", "/v1/responses/{id}", self._retrieve, None),
            ("DELETE", "/v1/responses/{id}", self._delete, None),
            ("POST", "/v1/responses/{id}/cancel", self._cancel, None),
            *Conversations(self.service).table,
            *Files(self.service).table,
            ("GET", "/v1/approvals", approvals.list, None),
            ("POST", "/v1/approvals/{id}", approvals.answer, ApprovalBody),
            ("GET", "/v1/models", self._models, None),
            ("GET", "/v1/models/{id}", self._one_model, None),
            ("GET", "/health", self._health, None),
        ]
        routes = [Route(path, partial(self._handle, how, body), methods=[verb]) for verb, path, how, body in table]
        routes.append(Route("/openapi.json", lambda request: JSONResponse(openapi.document(table))))
        routes.append(Route("/mcp", partial(self._handle, self._mcp, None), methods=["POST"]))
        app = Starlette(routes=routes, lifespan=self._lifespan, exception_handlers={HTTPException: _no_route})
        self._app = Guard(app, keys, max_body, public=["/health"], larger={UPLOAD: MAX_UPLOAD})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()

        async def logged(message: Message) -> None:
            if message["type"] == "http.response.start":
                facts = {name: scope.get(name) for name in ("method", "path", "owner")} | {"status": message["status"]}
                log.info("request", extra={"facts": facts | {"seconds": round(time.monotonic() - began, 3)}})
            await send(message)

        await self._app(scope, receive, logged)

    async def aclose(self) -> None:
        """Shut down gracefully. A mounted app is not told to, so call this from the outer app's lifespan."""
        await self.service.close()

    @cached_property
    def mcp(self) -> "AgentServer":
        """Made on first use, since the SDK is an extra, and slow to import."""
        if not find_spec("mcp"):
            raise Refusal(404, "unsupported_endpoint", "Serving MCP needs: pip install 'invocant[mcp]'")
        server: AgentServer = load("serve.mcp").AgentServer(self.service, self._description)
        return server

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        self.service.start()
        yield
        await self.aclose()

    async def _handle(self, handler: Callable[..., Any], kind: type[Body] | None, request: Request) -> Response:
        try:
            self.service.start()
            body = [parse(kind, await request.body())] if kind else []
            result = await handler(request, *body)
            return result if isinstance(result, Response) else JSONResponse(result)
        except Refusal as refusal:
            return refusal.response()
        except ClientDisconnect:
            return Response(status_code=400)
        except Busy:
            return Refusal(409, "in_progress", "It is in use. Try again.").response()
        except StoreError as error:
            failed = failure(error, self.service.private).error
            assert failed
            return Refusal(*failed).response()

    async def _chat(self, request: Request, body: bodies.ChatBody) -> Response:
        """Answer the last of the messages. Nothing is stored, unless there is an Idempotency-Key."""
        order = Order(new_id("chatcmpl-"), request["owner"], body.question(await self._said(request, body.messages)))
        files_url = str(request.url.replace(query="")).removesuffix("chat/completions") + "files"
        shape = partial(
            shapes.Chat, model=self.service.name, files_url=files_url, include_usage=body.stream_options.include_usage
        )
        return self._submit(request, body, order, shape)

    async def _respond(self, request: Request, body: bodies.ResponseBody) -> Response:
        """Answer a message, in a stored session."""
        order = Order(
            id=new_id("resp_"),
            owner=request["owner"],
            question=body.question(await self._said(request, body.items)),
            stored=body.store,
            background=body.background,
            previous=body.previous_response_id,
            metadata=body.metadata,
            thread=body.conversation if isinstance(body.conversation, str) else body.conversation.id,
        )
        return self._submit(request, body, order, self._shape)

    async def _retrieve(self, request: Request) -> Json | Response:
        """A stored response. With stream=true, its events, or those whose number is above starting_after."""
        if name := min(request.query_params.keys() - {"stream", "starting_after"}, default=None):
            raise Refusal(400, "unsupported_parameter", f"{name} is not supported by this server.", name)
        if not re.fullmatch(r"-?\d{1,18}", after := request.query_params.get("starting_after", "-1")):
            raise Refusal(400, "invalid_value", "starting_after must be a whole number.", "starting_after")
        order, outcome = await self._find(request)
        if request.query_params.get("stream") == "true":
            return JobResponse(self.service.watch(order), partial(self._shape, after=int(after)), stream=True)
        return self._shape(order).whole(outcome)

    async def _delete(self, request: Request) -> Json:
        """Delete a response that has ended."""
        order, _ = await self._find(request)
        await run_sync(self.service.records.delete_response, order)
        return {"id": order.id, "object": "response", "deleted": True}

    async def _cancel(self, request: Request) -> Json:
        """Stop a response, on whichever replica it runs."""
        order, outcome = await self._find(request)
        if not outcome:
            await self.service.cancel(order.id)
            order, outcome = await self._find(request)
        return self._shape(order).whole(outcome)

    async def _mcp(self, request: Request) -> Response:
        server = await run_sync(lambda: self.mcp)
        return server.over_http(await request.body())

    async def _models(self, request: Request) -> Json:
        """The agent, as the only model."""
        return {"object": "list", "data": [self._model]}

    async def _one_model(self, request: Request) -> Json:
        """The agent."""
        if request.path_params["id"] != self.service.name:
            raise missing(request.path_params["id"])
        return self._model

    async def _health(self, request: Request) -> Json:
        """Whether this replica takes requests. It needs no key."""
        if self.service.closing:
            raise Refusal(503, "shutting_down", "The server is shutting down.")
        return {"status": "ok"}

    async def _said(self, request: Request, items: Sequence[messages.Item]) -> list[Said]:
        read = partial(Items(lambda: self.service.records, request["owner"]).said, items)
        is_text = all(isinstance(item, messages.Message) and not item.attached for item in items)
        return read() if is_text else await run_sync(read)

    def _submit(self, request: Request, body: bodies.Asking, order: Order, shape: Callable[[Order], Any]) -> Response:
        if key := request.headers.get("idempotency-key"):
            order = replace(order, retry=retry_id(order.owner, key))
        is_retry = request.headers[repeats.HEADER] != "0" if repeats.HEADER in request.headers else None
        return JobResponse(self.service.submit(order, body.stream, is_retry), shape, body.stream)

    def _shape(self, order: Order, after: int = -1) -> shapes.Responses:
        return shapes.Responses(order, self.service.name, after)

    async def _find(self, request: Request) -> StoredResponse:
        return await run_sync(self.service.records.response, *_named(request))


def _named(request: Request) -> tuple[str, str]:
    return request.path_params["id"], request["owner"]


def _no_route(request: Request, error: Any) -> Response:
    message = f"{request.method} {request['path']!r:.100} is not supported by this server."
    return Refusal(error.status_code, "unsupported_endpoint", message, headers=error.headers).response()
