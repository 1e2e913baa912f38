"""The output limit: how it grows after a cut, and what it is called. The model is scripted."""

import pytest
from support.model_server import Answer, ModelServer

from invocant import Budget, Price, invoke
from invocant.errors import BudgetExceeded, LimitExceeded, ModelError, UsageError

pytestmark = pytest.mark.usefixtures("short_waits")
PRICE = Price(input=2, output=10)


def thinker(tokens, default=10**6, most=10**6):
    """Needs this many tokens to answer. It stops at `default` if it is given no limit, and refuses one over `most`."""

    def answer(request):
        limit = request.body.get("max_tokens", default)
        if limit > most:
            return Answer(f"max_tokens is too large: {limit}. This model supports at most {most}.", status=400)
        usage = {"prompt_tokens": 900, "completion_tokens": min(limit, tokens)}
        return Answer("return 5", usage=usage) if limit >= tokens else Answer("", finish="length", usage=usage)

    return answer


def limits(server):
    return [request.body.get("max_tokens") for request in server.requests]


@pytest.mark.parametrize(("tokens", "sent"), [(6_000, [4_096, 8_192]), (30_000, [4_096, 8_192, 16_384, 32_768])])
def test_the_limit_grows_after_a_cut_and_only_for_that_call(tokens, sent):
    with ModelServer(thinker(tokens)) as server:
        model = server.model(price=PRICE)
        assert [invoke(model, Budget(usd=2), task="Five") for _ in range(2)] == [5, 5]
    assert limits(server) == sent * 2


def test_it_grows_past_a_providers_own_default():
    with ModelServer(thinker(20_000, default=16_000)) as server:
        assert invoke(server.model(), task="Five") == 5
    assert limits(server) == [None, 32_000]


def test_it_grows_no_further_than_the_budget_allows():
    budget = Budget(usd=0.1)
    with ModelServer(thinker(30_000)) as server, pytest.raises(BudgetExceeded, match="max_tokens="):
        invoke(server.model(price=PRICE), budget, task="Five")
    assert limits(server)[0] < limits(server)[1] < 8_192
    assert budget.spent.usd <= 0.1


def test_the_users_own_limit_stays_and_the_error_names_it():
    with ModelServer(thinker(6_000)) as server, pytest.raises(LimitExceeded, match=r"cut off.*max_tokens="):
        invoke(server.model(max_tokens=500), Budget(tokens=10**6), task="Five")
    assert set(limits(server)) == {500}


def test_a_limit_above_the_models_own_is_taken_back():
    with ModelServer(thinker(6_000, most=4_096), *[thinker(9, most=4_096)] * 2) as server:
        assert invoke(server.model(), Budget(tokens=10**6), task="Five") == 5
    assert limits(server) == [4_096, 8_192, 4_096]


def test_claude_on_bedrock_is_given_a_limit():
    usage = {"inputTokens": 9, "outputTokens": 2, "totalTokens": 11}
    message = {"role": "assistant", "content": [{"text": "return 5"}]}
    with ModelServer(Answer(body={"output": {"message": message}, "stopReason": "end_turn", "usage": usage})) as server:
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "aws_region_name": "us-east-1"}
        assert invoke(server.model("litellm/bedrock/converse/us.anthropic.claude-sonnet-5", **keys), task="Five") == 5
    body = server.requests[0].body
    assert body["inferenceConfig"]["maxTokens"] == 16_384
    assert "cachePoint" in body["system"][-1]
    assert "cachePoint" in body["messages"][-1]["content"][-1]


@pytest.mark.parametrize(
    ("name", "refused", "words"),
    [
        ("house", "max_tokens", "Unsupported parameter: 'max_tokens' is not supported with this model."),
        ("gpt-5-house", "max_completion_tokens", "Unrecognized request argument supplied: max_completion_tokens"),
    ],
)
def test_a_deployment_that_refuses_one_name_for_the_limit_gets_the_other_from_then_on(name, refused, words):
    budget = Budget(calls=9)
    with ModelServer(lambda request: Answer(words, status=400) if refused in request.body else "return 5") as server:
        model = server.model(f"openai/{name}", max_tokens=99)
        assert [invoke(model, budget, task="Five") for _ in range(2)] == [5, 5]
    sent = [[value for key, value in request.body.items() if key.startswith("max")] for request in server.requests]
    assert (sent, budget.spent.calls) == ([[99]] * 3, 3)


@pytest.mark.parametrize(
    ("words", "requests"), [("'max_tokens' is not supported", 2), ("max_tokens over 50 is not supported", 1)]
)
def test_the_other_name_is_tried_once_and_never_for_the_size(words, requests):
    with ModelServer(Answer(words, status=400)) as server, pytest.raises(ModelError, match=words):
        invoke(server.model(max_tokens=99), task="Five")
    assert len(server.requests) == requests


@pytest.mark.parametrize("name", ["openai/m", "litellm/hosted_vllm/m"])
def test_extra_body_joins_the_body_and_cannot_lift_a_budgets_limit(name):
    extras = {"extra_body": {"top_k": 3, "max_tokens": 10**6}, "extra_headers": {"X-Team": "a"}}
    with ModelServer("return 5") as server:
        assert invoke(server.model(name, **extras), Budget(tokens=9_000), task="Five") == 5
    (request,) = server.requests
    assert (request.body["top_k"], request.headers["x-team"]) == (3, "a")
    assert request.body["max_tokens"] < 9_000
    assert not request.body.keys() & extras.keys()


@pytest.mark.parametrize("wrong", [{"extra_body": {"n": 4}}, {"extra_body": "x"}, {"extra_query": {"a": 1}}])
def test_extras_that_cannot_be_sent_are_refused(wrong):
    with ModelServer() as server, pytest.raises(UsageError, match=r"n=|must be a dict|base_url="):
        server.model(**wrong)
