from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter
from support.serving import parrot, until

from invocant import Approve
from invocant.errors import ModelError, StoreError
from invocant.journal.store import Store
from invocant.serve import records
from invocant.serve.keys import Key
from invocant.testing import Scripted


@pytest.fixture
def stored(serve, store_url):
    return lambda *options, **inputs: serve(*options, app={"store": store_url}, **inputs)


def test_variables_last_and_continuing_twice_makes_two_branches(stored, store_url):
    create = stored().client().responses.create
    first = create(input="seen = ['a']; return 1", metadata={"k": "v"})
    Response.model_validate(first.to_dict())
    left, right = (create(input=f"seen += '{x}'; return seen", previous_response_id=first.id) for x in "bc")
    assert (left.output_text, right.output_text) == ('["a", "b"]', '["a", "c"]')
    assert create(input="return seen", previous_response_id=left.id).output_text == '["a", "b"]'
    assert create(input="return seen", previous_response_id=right.id).output_text == '["a", "c"]'
    assert len(Store.open(store_url).list("session")) == 2


def test_continuing_at_the_same_moment_makes_branches_too(stored):
    create = stored().client().responses.create
    first = create(input="n = 0; return n").id
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda _: create(input="n += 1; return n", previous_response_id=first), range(6))
        assert [answer.output_text for answer in answers] == ["1"] * 6


def test_a_conversation_answers_in_the_order_of_acceptance(stored, gate):
    servers = [stored(gate=gate.wait), stored(gate=gate.wait)]
    id = servers[0].client().conversations.create(metadata={"topic": "x"}).id
    servers[0].client().responses.create(input="seen = []; gate(); return 0", conversation=id, background=True)
    for n in range(5):
        last = (
            servers[n % 2]
            .client()
            .responses.create(input=f"seen.append({n}); return seen", conversation={"id": id}, background=True)
        )
    assert last.status == "in_progress" and last.conversation.id == id
    gate.opened.set()
    assert servers[1].ended(last.id).output_text == "[0, 1, 2, 3, 4]"
    assert servers[1].client().conversations.retrieve(id).metadata == {"topic": "x"}


def test_each_message_reports_its_own_usage(stored):
    server = stored()
    first = server.client().responses.create(input="return 1")
    second = server.client().responses.create(input="return 1", previous_response_id=first.id)
    sizes = [sum(len(message["content"]) for message in request.messages) // 4 for request in server.model.requests]
    assert [first.usage.input_tokens, second.usage.input_tokens] == sizes


def test_a_stream_has_the_standard_events(serve):
    class Total(BaseModel):
        total: int

    client = serve().client()
    with client.responses.stream(model="m", input="return {'total': 3}", text_format=Total) as stream:
        final = stream.get_final_response()
    assert final.output_parsed == Total(total=3)
    events = list(client.responses.retrieve(final.id, stream=True))
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(9))
    assert events[-1].response == client.responses.retrieve(final.id)
    *_, failed = client.responses.create(input="raise GiveUp('no')", stream=True)
    TypeAdapter(ResponseStreamEvent).validate_python(failed.to_dict())
    assert (failed.type, failed.response.error.message) == ("response.failed", "no")
    with pytest.raises(openai.BadRequestError, match="completed"):
        client.responses.create(input="return 1", previous_response_id=failed.response.id)


def test_deleting_leaves_nothing_in_the_store(stored, store_url):
    client = stored().client()
    first = client.responses.create(input="x = 5; return x")
    second = client.responses.create(input="return x", previous_response_id=first.id)
    client.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.create(input="return x", previous_response_id=first.id)
    passing = client.responses.create(input="x += 1; return x", previous_response_id=second.id, store=False)
    assert passing.output_text == "6"
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(passing.id)
    client.responses.delete(second.id)
    id = client.conversations.create().id
    client.responses.create(input="return 1", conversation=id)
    assert client.conversations.delete(id).deleted
    with pytest.raises(openai.NotFoundError):
        client.responses.create(input="return 1", conversation=id)
    assert Store.open(store_url).list() == []


def test_a_response_that_has_just_ended_is_not_taken_for_an_orphan(stored, store_url, monkeypatch):
    id = stored().client().responses.create(input="return 1").id
    store = Store.open(store_url)
    ended = store.info(id)
    monkeypatch.setattr(store, "list", lambda *_, **__: [ended])
    monkeypatch.setattr(store, "writer", lambda *_: pytest.fail("Its lease would stand in the way of a deletion."))
    assert list(records.Records(store, ended.meta["agent"]).adopt(most=1)) == []


def test_any_replica_cancels_and_the_conversation_goes_on(stored):
    started = []
    one, other = stored(start=started.append).client(), stored(start=started.append).client()
    id = one.conversations.create().id
    slow = one.responses.create(input="import time; start(1); time.sleep(100)", conversation=id, background=True)
    until(lambda: started)
    with pytest.raises(openai.ConflictError):
        other.responses.delete(slow.id)
    with pytest.raises(openai.ConflictError):
        other.conversations.delete(id)
    assert other.responses.cancel(slow.id).status == "cancelled"
    assert other.responses.create(input="return 2", conversation=id).output_text == "2"
    assert started == [1]


def test_requests_with_one_idempotency_key_run_once(stored):
    sent = []
    clients = [stored(send=sent.append).client(default_headers={"Idempotency-Key": "k"}) for _ in range(2)]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda client: client.responses.create(input="send(1); return 1"), clients * 3))
    assert len({answer.id for answer in answers}) == 1 and sent == [1]
    clients[0].responses.delete(answers[0].id)
    with pytest.raises(openai.NotFoundError):
        clients[1].responses.create(input="send(1); return 1")


def test_a_retry_goes_on_where_a_failure_or_a_timeout_left_off(stored):
    sent, once = [], {"Idempotency-Key": "k"}

    def hang(request):
        request.stop.sleep(100)

    model = Scripted(["send(1)", ModelError("down", status=400), "send(2)", hang, "return 'done'"])
    client = stored(model, send=sent.append).client(default_headers=once)
    with pytest.raises(openai.InternalServerError):
        client.responses.create(input="go")
    with client.responses.create(input="go", stream=True):
        until(lambda: len(model.requests) == 4)
    assert client.responses.create(input="go").output_text == "done"
    assert sent == [1, 2]


def test_a_retry_does_not_run_again_once_the_conversation_has_moved_on(stored):
    sent = []
    client = stored(Scripted(["send(1)", ModelError("down", status=400), parrot]), send=sent.append).client()
    id = client.conversations.create().id
    request = {"input": "go", "conversation": id, "extra_headers": {"Idempotency-Key": "k"}}
    with pytest.raises(openai.InternalServerError, match="down"):
        client.responses.create(**request)
    client.responses.create(input="return 1", conversation=id)
    with pytest.raises(openai.InternalServerError, match="down"):
        client.responses.create(**request)
    assert sent == [1]


def test_old_idempotency_keys_go_with_the_answers_kept_for_them(stored, store_url, monkeypatch):
    client = stored().client(default_headers={"Idempotency-Key": "k"})
    client.responses.create(input="return 1", store=False)
    assert Store.open(store_url).list()
    monkeypatch.setattr("invocant.serve.retries.KEEP", 0)
    stored()
    until(lambda: not Store.open(store_url).list())


def test_an_approval_is_answered_over_http(stored, store_url):
    sent = []
    server = stored(Approve("send"), send=sent.append)
    code = "send('a' * 5000); send('b')"
    model = server.model
    response = server.client().responses.create(input=code, background=True)
    (first,) = until(lambda: server.approvals(response=response.id))
    assert first["call"] == f"send({'a' * 5000!r})" and not sent
    assert server.http("POST", f"/approvals/{first['id']}", json={"approve": True}).status_code == 200
    assert server.http("POST", f"/approvals/{first['id']}", json={"approve": False}).status_code == 404
    (second,) = until(server.approvals)
    server.http("POST", f"/approvals/{second['id']}", json={"approve": False, "reason": "not to b"})
    until(server.approvals)
    assert "not to b" in model.requests[1].messages[-1]["content"] and sent == ["a" * 5000]
    server.client().responses.cancel(response.id)
    assert Store.open(store_url).list("approval") == []


def test_a_stateless_stream_names_its_approval(serve):
    server = serve(Approve(), send=len)
    messages, answer = [{"role": "user", "content": "return send('abc')"}], ""
    for chunk in server.client().chat.completions.create(model="m", messages=messages, stream=True):
        if getattr(chunk, "progress", {}).get("step") == "approval":
            server.http("POST", f"/approvals/{chunk.progress['id']}", json={"approve": True})
        answer += chunk.choices[0].delta.content or ""
    assert answer == "3"


@pytest.mark.parametrize(
    "options",
    [
        {"background": True, "store": False},
        {"conversation": "c", "previous_response_id": "r"},
        {"top_logprobs": 2},
    ],
)
def test_what_cannot_be_done_is_refused_by_name(serve, options):
    with pytest.raises(openai.BadRequestError) as raised:
        serve().client().responses.create(input="return 1", **options)
    assert raised.value.param == next(iter(options))


def test_an_answer_that_could_not_be_recorded_is_recovered_without_running_or_charging_again(serve, monkeypatch):
    sent, finish, key = [], records.Records.finish, Key("ann", "a" * 20, calls=2)

    def fail_once(self, writer, order, outcome):
        monkeypatch.setattr(records.Records, "finish", finish)
        writer.close()
        raise StoreError("the connection was lost")

    monkeypatch.setattr(records.Records, "finish", fail_once)
    server = serve(send=sent.append, app={"keys": [key]})
    create = server.client(key.key).responses.create
    response = server.ended(create(input="send(1); return 'ok'", background=True).id, key.key)
    assert (response.output_text, sent, len(server.model.requests)) == ("ok", [1], 1)
    assert response.usage.total_tokens > 0
    assert create(input="return 2", previous_response_id=response.id).output_text == "2"


def test_a_response_that_can_never_be_finished_fails_in_the_end(serve, monkeypatch):
    monkeypatch.setattr("invocant.serve.service.SWEEP", 0.02)
    server = serve(Scripted(lambda request: StoreError("the disk is full")))
    response = server.ended(server.client().responses.create(input="hi", background=True).id)
    assert response.status == "failed" and "not tried again" in response.error.message


def test_a_response_past_the_clients_limit_is_incomplete_and_can_be_continued(serve):
    responses = serve().client().responses
    *_, event = responses.create(input="x = 'abcdef'; return x", max_output_tokens=1, stream=True)
    assert event.type == "response.incomplete"
    for cut in event.response, responses.retrieve(event.response.id):
        assert (cut.output_text, cut.status, cut.output[0].status) == ("abcd", "incomplete", "incomplete")
        assert (cut.incomplete_details.reason, cut.max_output_tokens) == ("max_output_tokens", 1)
    whole = responses.create(input="return x", previous_response_id=cut.id, max_output_tokens=2)
    assert (whole.output_text, whole.status, whole.incomplete_details) == ("abcdef", "completed", None)


def test_a_response_whose_session_was_deleted_cannot_be_continued(stored, store_url):
    create, store = stored().client().responses.create, Store.open(store_url)
    first = create(input="x = 1; return x")
    store.delete(store.list("session")[0].id)
    with pytest.raises(openai.NotFoundError):
        create(input="return 2", previous_response_id=first.id)


def test_a_stream_resumes_after_any_event_that_the_client_saw(serve):
    server = serve(tool=len)
    responses = server.client().responses
    live = list(responses.create(input="return tool('a') + tool('bc')", background=True, stream=True))
    assert any(hasattr(event, "progress") for event in live)
    for at, seen in enumerate(live):
        rest = responses.retrieve(live[0].response.id, stream=True, starting_after=seen.sequence_number)
        assert [event.type for event in rest] == [e.type for e in live[at + 1 :] if not hasattr(e, "progress")]
    assert server.http("GET", f"/responses/{live[0].response.id}?stream=true&starting_after=x").status_code == 400


def test_hints_about_reasoning_are_accepted_and_leave_the_agents_settings(serve):
    server = serve()
    client, hints = server.client(), {"reasoning": {"effort": "low", "summary": "auto"}}
    assert (
        client.responses.create(input="return 1", include=["reasoning.encrypted_content"], **hints).output_text == "1"
    )
    client.chat.completions.create(
        model="m", messages=[{"role": "user", "content": "return 1"}], reasoning_effort="low"
    )
    assert [request.model.params for request in server.model.requests] == [{}, {}]
