import openai
import pytest


def ask(client, code, **more):
    return client.chat.completions.create(model="agent", messages=[{"role": "user", "content": code}], **more)


def retry(server, code):
    return ask(server.client(), code, extra_headers={"x-stainless-retry-count": "1"})


def test_a_clients_own_retry_does_not_run_a_tool_again(serve, gate):
    paid = []
    server = serve(pay=paid.append, wait=gate.wait)
    ask(server.client(), "return 0 + 1")  # so that the time-out below is not spent on starting up
    with pytest.raises(openai.ConflictError, match="Idempotency-Key"):
        ask(server.client(timeout=3, max_retries=5), "return pay(1), wait()")
    assert paid == [1]


def test_another_replica_knows_of_the_first_attempt(serve):
    paid = []
    ask(serve(pay=paid.append).client(), "return pay(1)")
    with pytest.raises(openai.ConflictError):
        retry(serve(pay=paid.append), "return pay(1)")
    assert paid == [1]


def test_asking_again_on_purpose_and_retrying_what_never_began_both_run(serve):
    paid = []
    server = serve(pay=paid.append)
    retry(server, "return pay(1)")
    ask(server.client(), "return pay(1)")
    assert paid == [1, 1]
