"""A message's parts: text to hooks and back ends, and the same on the wire as that text."""

import copy
import json
import pickle

import pytest
from support.model_server import Answer, ModelServer

from invocant import Budget, Hook, Run, invoke
from invocant.errors import ModelError
from invocant.models.content import Content, Text, UnrunCall, parts_of
from invocant.testing import Scripted

MIXED = Content.of([Text("First."), UnrunCall("pay", '{"amount": 1}'), Text("Last.")])
TWICE = Content.of([Text("```python\npay(1)\n```")] * 2)


def test_content_is_its_text_to_whoever_reads_text():
    text = 'First.\n\n[A native tool call, which did not run] pay {"amount": 1}\n\nLast.'
    assert json.loads(json.dumps({"content": MIXED})) == {"content": text}
    assert parts_of(MIXED.replace("First", "Then")) == (Text(text.replace("First", "Then")),)
    assert parts_of(Content("made from text")) == (Text("made from text"),)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_keeps_its_parts(duplicate):
    assert parts_of(duplicate(MIXED)) == MIXED.parts


@pytest.mark.parametrize("content", [MIXED, Content.of([]), Content.of([Text("long " * 700), Text("end")])], ids=len)
@pytest.mark.parametrize(
    "name",
    [
        "openai-chat/m",
        "openai-chat/gpt-6",
        "openai-chat/claude-x",
        "openai-responses/m",
        "openai-responses/gpt-6",
        "anthropic/m",
        "litellm/hosted_vllm/m",
    ],
)
def test_parts_are_sent_as_their_text_would_be(ask, name, content):
    roles = "system", "user", "assistant", "user"
    with ModelServer(*[Answer("No.", status=400)] * 2) as server:  # a refusal reads the same in every format
        for form in content, str(content):
            with pytest.raises(ModelError, match="400"):
                ask(server.model(name), *({"role": role, "content": form} for role in roles))
    in_parts, as_text = server.requests
    assert in_parts.body == as_text.body


@pytest.mark.parametrize("stored", [False, True])
def test_a_reply_in_parts_runs_once_and_is_plain_text_in_the_history(tmp_path, stored):
    paid = []
    model = Scripted([TWICE, "said = __history__[-1].llm_response\nreturn [type(said).__name__, said]"])
    options = [Run("parts", store=tmp_path / "store.db")] if stored else []
    assert invoke(model, Budget(tokens=10**6), *options, task="Pay", pay=paid.append) == ["str", TWICE]
    assert paid == [1]


@pytest.mark.parametrize("text", ["a\n\f\nb", "a\n\f\n[A native tool call, which did not run]"])
def test_no_text_in_a_reply_is_taken_for_a_marker(text):
    assert invoke(Scripted([f'return """{text}"""']), task="Quote") == text


def test_a_hook_may_add_a_message_in_parts():
    class Adds(Hook):
        def query(self, request, proceed):
            request.messages.append({"role": "user", "content": MIXED})
            return proceed(request)

    model = Scripted(["return 1"])
    assert invoke(model, Adds(), task="One") == 1
    assert parts_of(model.requests[0].messages[-1]["content"]) == MIXED.parts
