"""Thinking blocks and cache breakpoints, against a server that checks them by Anthropic's documented rules."""

import json
from hashlib import sha256

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams
from pydantic import TypeAdapter
from support.model_server import Answer, ModelServer, text_of

from invocant import Agent, Budget, Hook, Prompt, invoke
from invocant.errors import ModelError
from invocant.testing import Scripted

pytestmark = pytest.mark.usefixtures("short_waits")
ROUTES = ["anthropic/claude-opus-5-5", "openrouter/anthropic/claude-opus-5.5", "openrouter/@preset/house"]
each_route = pytest.mark.parametrize("route", ROUTES)
MISMATCH = (
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
)


def conversation(body):
    system = [{"role": "system", "content": body["system"]}] if "system" in body else []
    return system + body["messages"]


def signatures(message):
    parts = message["content"] if isinstance(message["content"], list) else []
    return [block["signature"] for block in [*parts, *message.get("reasoning_details", ())] if "signature" in block]


def sent_blocks(server):
    return [sum(len(signatures(message)) for message in request.body["messages"]) for request in server.requests]


class Claude:
    """Signs each block with all that came before it, earlier blocks included."""

    def __init__(self, *replies):
        self.replies = iter(replies)
        self.key = "first"
        self.thinks = True
        self.refusals = 0

    def sign(self, messages):
        seen = [(message["role"], text_of(message), signatures(message)) for message in messages]
        return sha256(json.dumps([self.key, seen]).encode()).hexdigest()

    def __call__(self, request):
        messages, direct = conversation(request.body), request.path.endswith("/messages")
        if any(found != self.sign(messages[:at]) for at, m in enumerate(messages) for found in signatures(m)):
            self.refusals += 1
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": MISMATCH}}
            routed = {"error": {"message": "Provider returned error", "metadata": {"raw": json.dumps(error)}}}
            return Answer(status=400, body=error if direct else routed)
        text, signature = next(self.replies), self.sign(messages)
        if direct:
            thinking = [{"type": "thinking", "thinking": "hm", "signature": signature}] * self.thinks
            usage = {"input_tokens": sum(len(text_of(message)) for message in messages) // 4, "output_tokens": 5}
            body = {"id": "m", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
            return Answer(body=body | {"content": [*thinking, {"type": "text", "text": text}], "usage": usage})
        details = [{"type": "reasoning.text", "format": "anthropic-claude-v1", "signature": signature}] * self.thinks
        return Answer(body={"choices": [{"message": {"content": text, "reasoning_details": details}}]})


def turns(count, size=1):
    return [*(f"print('{n} ' * {size})" for n in range(count - 1)), "return 5"]


class Edit(Hook):
    """Calls `edit(request)` before each request."""

    def __init__(self, edit):
        self.edit = edit

    def query(self, request, proceed):
        self.edit(request)
        return proceed(request)


@each_route
def test_blocks_go_back_while_nothing_before_them_changes(route):
    with ModelServer(claude := Claude(*turns(4))) as server:
        assert invoke(server.model(route), task="Five") == 5
    assert (sent_blocks(server), claude.refusals) == ([0, 1, 2, 3], 0)


@each_route
def test_a_window_cut_drops_the_older_blocks_and_later_ones_go_back(route):
    with ModelServer(claude := Claude(*turns(30, size=300))) as server:
        assert invoke(server.model(route, context_window=4_000), task="Five") == 5
    counts = sent_blocks(server)
    cut = counts.index(0, 1)
    assert (counts[cut : cut + 3], claude.refusals) == ([0, 1, 2], 0)


@each_route
@pytest.mark.parametrize(
    "edit",
    [
        lambda request: request.messages.append({"role": "user", "content": "Finish now."}),
        lambda request: request.messages[0].update(content=f"It is turn {request.call.turns}."),
        lambda request: request.call.turns == 2 and request.messages[0].update(content="For this turn only."),
        lambda request: request.call.turns > 2 and request.messages[-4].update(content="print('edited')"),
        lambda request: request.call.turns > 2 and request.messages[-4].pop("carry", None),
    ],
)
def test_no_block_is_sent_behind_a_hooks_edit(route, edit):
    with ModelServer(claude := Claude(*turns(6))) as server:
        assert invoke(server.model(route), Edit(edit), task="Five") == 5
    assert claude.refusals == 0


@each_route
def test_a_turn_by_a_fallback_model_breaks_nothing(route):
    with ModelServer(claude := Claude(*turns(5))) as server:
        other = server.model("anthropic/claude-sonnet-5-5")
        fallback = Edit(lambda request: request.call.turns == 2 and setattr(request, "model", other))
        assert invoke(server.model(route), fallback, task="Five") == 5
    assert (sent_blocks(server), claude.refusals) == ([0, 1, 0, 2, 3], 0)


@each_route
def test_blocks_that_were_stored_with_no_digest_are_left_out(route):
    def as_stored_by_the_first_release(request):
        for message in request.messages:
            if "carry" in message:
                message["carry"] = {name: message["carry"][name] for name in ("origin", "data")}

    with ModelServer(Claude(*turns(3))) as server:
        assert invoke(server.model(route), Edit(as_stored_by_the_first_release), task="Five") == 5
    assert sent_blocks(server) == [0, 0, 0]


@each_route
@pytest.mark.parametrize(("thinks", "counts"), [(True, [0, 1, 2, 0, 1, 2]), (False, [0, 1, 2, 0, 0, 0])])
def test_refused_blocks_are_dropped_for_good_and_the_second_try_is_counted(route, thinks, counts):
    claude, budget = Claude(*["return 5"] * 5), Budget(calls=10)
    with ModelServer(claude) as server:
        session = Agent(server.model(route), budget).session()
        for n in range(5):
            if n == 2:
                claude.key, claude.thinks = "second", thinks
            assert session.send("Five") == 5
    assert (sent_blocks(server), claude.refusals, budget.spent.calls) == (counts, 1, 6)


def test_a_refusal_that_dropping_blocks_does_not_cure_is_reported():
    server = ModelServer(Claude("x = 1"), Answer(MISMATCH, status=400))
    with server, pytest.raises(ModelError, match="different conversation"):
        invoke(server.model(ROUTES[0]), task="Five")
    assert sent_blocks(server) == [0, 1, 0]


def marked(messages, mark):
    return [at for at, message in enumerate(messages) if mark in json.dumps(message)]


def opening_length():
    invoke(model := Scripted(["return 1"]), Prompt("small"), task="One")
    return len(model.requests[0].messages) - 1


@pytest.mark.parametrize("route", [*ROUTES[:2], "openai/claude-opus-5-5", "litellm/anthropic/claude-opus-5-5"])
def test_claudes_breakpoints_follow_the_examples_and_the_last_turn(route):
    with ModelServer(Claude(*turns(2))) as server:
        url = server.url.removesuffix("/v1") if route.startswith("litellm") else server.url
        assert invoke(server.model(route, base_url=url), Prompt("small"), task="Five") == 5
    shared = opening_length()
    for request in server.requests:
        messages = conversation(request.body)
        assert marked(messages, "cache_control") == [shared - 1, len(messages) - 1]


def test_the_users_own_cache_control_replaces_ours_and_other_models_get_none():
    with ModelServer("return 5") as server:
        invoke(server.model(ROUTES[1], cache_control={"type": "ephemeral"}), task="Five")
        invoke(server.model("openrouter/qwen/qwen3"), task="Five")
    assert not any(marked(request.body["messages"], "cache_control") for request in server.requests)


def test_a_gateway_that_refuses_breakpoints_is_asked_without_them_from_then_on():
    def gateway(request):
        refused = marked(request.body["messages"], "cache_control")
        return Answer("cache_control: Extra inputs are not permitted", status=400) if refused else "return 5"

    with ModelServer(gateway) as server:
        model = server.model("openai/claude-opus-5-5")
        assert [invoke(model, task="Five") for _ in range(2)] == [5, 5]
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("provider", "field", "shape"),
    [("openai-chat", "messages", CompletionCreateParams), ("openai-responses", "input", ResponseCreateParams)],
)
@pytest.mark.parametrize(("name", "wanted"), [("gpt-5.6", True), ("gpt-6-sol", True), ("gpt-5.4", False)])
def test_newer_gpt_models_get_a_breakpoint_after_a_long_shared_start(provider, field, shape, name, wanted):
    long = Edit(lambda request: request.messages[0].update(content="A house rule. " * 500))
    with ModelServer(Answer(status=401)) as server, pytest.raises(ModelError):
        invoke(server.model(f"{provider}/{name}"), Prompt("small"), long, task="Five")
    body = server.requests[0].body
    places = marked(body[field], "prompt_cache_breakpoint")
    assert places == [opening_length() - 2] * wanted
    adapter = TypeAdapter(shape)
    known = list(adapter.validate_python(body)[field])
    for at in places:
        assert (known[at]["role"], list(known[at]["content"])) == ("user", body[field][at]["content"])


@pytest.mark.parametrize(
    ("provider", "field", "shape"),
    [("openai-chat", "messages", CompletionCreateParams), ("openai-responses", "input", ResponseCreateParams)],
)
def test_with_no_examples_the_breakpoint_follows_a_long_system_message(provider, field, shape):
    with ModelServer(Answer(status=401)) as server, pytest.raises(ModelError):
        invoke(server.model(f"{provider}/gpt-5.6"), Prompt(add="A house rule. " * 500), task="Five")
    body = server.requests[0].body
    assert marked(body[field], "prompt_cache_breakpoint") == [0]
    adapter = TypeAdapter(shape)  # which must outlive its lazy iterators
    known = next(iter(adapter.validate_python(body)[field]))
    assert list(known["content"]) == body[field][0]["content"]
