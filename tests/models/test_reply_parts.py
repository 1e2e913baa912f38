"""Replies that are more than one message of text: native tool calls and commentary. The model is scripted."""

import json

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter
from support.model_server import Answer, ModelServer, text_of

from invocant import Hook, invoke

pytestmark = pytest.mark.usefixtures("short_waits")


class Streaming(Hook):
    def query(self, request, proceed):
        request.on_text = len
        return proceed(request)


def chat(request, text, call=None):
    message = {"role": "assistant", "content": text}
    deltas = [dict(message)]
    if call:
        name, arguments = call[0], json.dumps(call[1])
        head = {"id": "c", "type": "function"}
        message["tool_calls"] = [head | {"function": {"name": name, "arguments": arguments}}]
        deltas.append({"tool_calls": [head | {"index": 0, "function": {"name": name, "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in arguments]
    ChatCompletionMessage.model_validate(message)
    end = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    if not request.body.get("stream"):
        return Answer(body={"choices": [end | {"message": message}]})
    choices = [*({"index": 0, "delta": delta} for delta in deltas), end | {"delta": {}}]
    return Answer(events=[*({"choices": [choice]} for choice in choices), b"[DONE]"])


def said(text, phase=None, id="msg_1"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content, "phase": phase}


def output(request, items):
    body = {"status": "completed", "output": items}
    TypeAdapter(list[ResponseOutputItem]).validate_python(items)
    streamed = request.body.get("stream")
    return Answer(events=[{"type": "response.completed", "response": body}]) if streamed else Answer(body=body)


def responses(request, text, call=None):
    items = [{"type": "reasoning", "id": "rs_1", "summary": []}, *([said(text)] if text else [])]
    if call:
        items.append({"type": "function_call", "call_id": "c", "name": call[0], "arguments": json.dumps(call[1])})
    return output(request, items)


def messages(request, text, call=None):
    content = [{"type": "thinking", "thinking": "hm", "signature": "s"}, {"type": "text", "text": text}]
    use = {"type": "tool_use", "id": "c", "name": call and call[0], "input": {}}
    end = {"stop_reason": "tool_use" if call else "end_turn"}
    if not request.body.get("stream"):
        body = {"id": "m", "type": "message", "role": "assistant", "model": "m", **end}
        body["content"] = [*content, use | {"input": call[1]}] if call else content
        body["usage"] = {"input_tokens": 1, "output_tokens": 1}
        Message.model_validate(body)
        return Answer(body=body)
    blocks = enumerate([*content, use] if call else content)
    events = [{"type": "content_block_start", "index": at, "content_block": block} for at, block in blocks]
    for piece in json.dumps(call[1]) if call else "":
        delta = {"type": "input_json_delta", "partial_json": piece}
        events.append({"type": "content_block_delta", "index": 2, "delta": delta})
    events.append({"type": "message_delta", "delta": end, "usage": {"output_tokens": 1}})
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(events)
    return Answer(events=events)


FORMATS = {"openai-chat": chat, "openai-responses": responses, "anthropic": messages, "litellm/hosted_vllm": chat}
streamed_or_not = pytest.mark.parametrize("options", [(), (Streaming(),)], ids=["plain", "streamed"])


def play(provider, first, options=()):
    """What `pay` was called with, and the conversation of the next request."""
    paid = []
    write = FORMATS.get(provider, chat)
    with ModelServer(first, lambda request: write(request, "return 5")) as server:
        assert invoke(server.model(f"{provider}/m"), *options, task="Pay", pay=paid.append) == 5
    _, second = (request.body for request in server.requests)
    return paid, second.get("messages") or second["input"]


@streamed_or_not
@pytest.mark.parametrize("provider", FORMATS)
@pytest.mark.parametrize("text", ["", "I will pay now.", "```python\npay(1)\n```"])
def test_code_in_a_native_call_runs_once(provider, options, text):
    call = ("python", {"code": "pay(1)"})
    paid, later = play(provider, lambda request: FORMATS[provider](request, text, call), options)
    assert paid == [1]
    assert "pay(1)" in text_of(later[-2])
    assert not any(word in json.dumps(later) for word in ("tool_calls", "tool_use", "function_call"))


@streamed_or_not
@pytest.mark.parametrize("provider", FORMATS)
@pytest.mark.parametrize("call", [("pay", {"amount": 1}), ("redeem", {"code": "pay(1)"})])
def test_any_other_native_call_runs_nothing_and_the_model_is_told(provider, options, call):
    paid, later = play(provider, lambda request: FORMATS[provider](request, "", call), options)
    assert paid == []
    assert call[0] in text_of(later[-2])
    assert "native tool call" in text_of(later[-1])


def groq(generation):
    error = {"message": "Tool choice is none, but model called a tool", "code": "tool_use_failed"}
    return Answer(status=400, body={"error": error | {"failed_generation": generation}})


@pytest.mark.parametrize("provider", ["openai-chat", "litellm/groq"])
def test_code_that_groq_refused_as_a_tool_call_runs(provider):
    assert play(provider, groq('{"name": "python", "arguments": {"code": "pay(1)"}}'))[0] == [1]


def ended(**reasons):
    def answer(request):
        choice = {"index": 0, "delta": {"role": "assistant"}, **reasons}
        return (
            Answer(events=[{"choices": [choice]}]) if request.body.get("stream") else Answer(body={"choices": [choice]})
        )

    return answer


@streamed_or_not
@pytest.mark.parametrize(
    "answer",
    [
        groq('{"name": "python", "arguments": {"code": "pay(1)'),
        groq(""),
        Answer("error parsing tool call: raw='pay(1)', err=invalid character", status=500),
        ended(finish_reason="function_call_filter: MALFORMED_FUNCTION_CALL"),
        ended(finish_reason="error", native_finish_reason="MALFORMED_FUNCTION_CALL"),
    ],
)
def test_a_malformed_call_is_named_to_the_model(answer, options):
    paid, later = play("openai-chat", answer, options)
    assert paid == []
    assert "native tool call" in text_of(later[-1])


def test_geminis_malformed_call_is_named_through_litellm():
    def gemini(**candidate):
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 1, "totalTokenCount": 10}
        return Answer(body={"candidates": [candidate], "usageMetadata": usage})

    answer = gemini(finishReason="STOP", content={"role": "model", "parts": [{"text": "return 5"}]})
    with ModelServer(gemini(finishReason="MALFORMED_FUNCTION_CALL"), answer) as server:
        assert invoke(server.model("litellm/gemini/gemini-2.5-flash"), task="Five") == 5
    assert "native tool call" in json.dumps(server.requests[1].body["contents"][-1])


@streamed_or_not
@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([said("pay(1)", "commentary"), said("I have paid.", "final_answer", "msg_2")], [1]),
        ([said("pay(1)", "commentary"), said("", "final_answer", "msg_2")], [1]),
        ([said("I will pay now.", "commentary"), said("pay(1)", "final_answer", "msg_2")], [1]),
        ([said("```python\npay(1)\n```", "commentary"), said("pay(2)", "final_answer", "msg_2")], [1, 2]),
        ([said("pay(1)", "final_answer"), said("pay(1)", "final_answer", "msg_2")], [1]),
        ([said("pay(1)", "final_answer")] * 2, [1]),
        ([said("pay(1)\npay(1)", "final_answer")], [1, 1]),
    ],
)
def test_the_code_in_each_message_of_a_response_runs_once(items, expected, options):
    paid, later = play("openai-responses", lambda request: output(request, items), options)
    assert paid == expected
    assert [item["id"] for item in later if "id" in item] == list(dict.fromkeys(item["id"] for item in items))


@streamed_or_not
def test_code_that_the_final_message_builds_on_runs_once(options):
    items = [said("Next:\n```python\npay(1)\n```", "commentary"), said("r = pay(1)", "final_answer", "msg_2")]
    paid, later = play("openai-responses", lambda request: output(request, items), options)
    assert paid == [1]
    # A hook is shown the reply without the repeat, and a reply that has changed goes back as plain text.
    assert [item["id"] for item in later if "id" in item] == ([] if options else ["msg_1", "msg_2"])
