import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from support.model_server import Answer, ModelServer

from invocant.errors import Cancelled, ContextOverflow, ModelError, UsageError
from invocant.models.base import Usage
from invocant.stop import Stop

NAME = "litellm/hosted_vllm/m"


@pytest.fixture
def litellm(need):
    need(find_spec("litellm"), "the litellm extra")


def test_a_missing_extra_is_named(ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "litellm", None)
    with ModelServer("ok") as server, pytest.raises(UsageError, match=r"invocant\[litellm\]"):
        ask(server.model(NAME))


@pytest.mark.parametrize("on_text", [None, len])
def test_it_answers_with_usage(ask, litellm, on_text):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
    with ModelServer(Answer("return 5", finish="length", usage=usage)) as server:
        reply = ask(server.model(NAME), max_tokens=20, on_text=on_text)
    assert (reply.text, reply.truncated, reply.usage) == ("return 5", True, Usage(1, 9, 0, 0, 2))
    assert server.requests[0].body["max_tokens"] == 20


@pytest.mark.parametrize(
    ("answer", "kind", "status", "retry", "wait"),
    [
        (Answer("bad test-key", status=401), ModelError, 401, False, None),
        (Answer(status=429, headers={"Retry-After": "7"}), ModelError, 429, True, 7),
        (Answer("This model's maximum context length is 9", status=400), ContextOverflow, 400, False, None),
    ],
)
def test_an_error_takes_one_request_and_shows_no_key(ask, litellm, capsys, answer, kind, status, retry, wait):
    with ModelServer(answer) as server, pytest.raises(kind) as caught:
        ask(server.model(NAME))
    assert (caught.value.status, caught.value.retry, caught.value.wait) == (status, retry, wait)
    assert "test-key" not in str(caught.value)
    assert (len(server.requests), capsys.readouterr().out) == (1, "")


@pytest.mark.parametrize(
    "cut", [Answer("return 12345678", fault="drop"), Answer(events=[{"choices": [{"delta": {"content": "return 1"}}]}])]
)
def test_a_stream_that_ends_early_is_tried_again(ask, litellm, short_waits, cut):
    with ModelServer(cut, "return 5") as server:
        assert ask(server.model(NAME), retries=True, on_text=len).text == "return 5"


@pytest.mark.parametrize("on_text", [None, len])
def test_a_stop_ends_a_request(ask, litellm, on_text):
    stop = Stop()
    with ModelServer(Answer("return 12345678", fault="stall")) as server, ThreadPoolExecutor() as pool:
        asking = pool.submit(ask, server.model(NAME), stop=stop, on_text=on_text)
        assert server.asked.wait(120)
        time.sleep(0.1)
        stop.set(Cancelled("enough"))
        assert asking.exception(30) is stop.error


@pytest.mark.parametrize("on_text", [None, len])
@pytest.mark.parametrize(("quota", "retry"), [("RequestsPerMinute", True), ("RequestsPerDay", False)])
def test_geminis_quota_details_come_through(ask, litellm, on_text, quota, retry):
    error = {"code": 429, "message": "Quota", "details": [{"violations": [{"quotaId": quota}]}, {"retryDelay": "26s"}]}
    with ModelServer(Answer(status=429, body={"error": error})) as server, pytest.raises(ModelError) as caught:
        ask(server.model("litellm/gemini/gemini-2.5-flash"), on_text=on_text)
    assert (caught.value.retry, caught.value.wait) == (retry, 26)
