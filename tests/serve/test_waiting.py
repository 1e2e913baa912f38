"""Responses that wait for a person take nothing from the server, and go on wherever the answer finds room."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import psutil
import pytest
from mcp import Client, types
from support.serving import until

from invocant import Approve, AskLater, ask_user
from invocant.hooks.pending import answer
from invocant.journal.store import Store

APP = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from support.serving import parrot
from invocant import Agent, Approve
from invocant.testing import Scripted

def note(text):
    with open("notes.txt", "a") as notes:
        notes.write(text + "\\n")

def model(request):
    note("request " + parrot(request).split("'")[1])
    return parrot(request)

agent = Agent(Scripted(model), Approve("mail"), note=note, mail=lambda text: note(text))
"""


def at_rest(store, count):
    """Until this many responses wait and none is at work."""
    store = Store.open(store)
    until(lambda: len(store.list("response", status="waiting")) == count and not store.list(status="running"))


def reply(server, question, **body):
    return server.http("POST", f"/approvals/{question['id']}", json=body)


def test_waiting_responses_hold_nothing_and_each_goes_on_once_after_every_replica_is_killed(
    replica, store_url, tmp_path
):
    (tmp_path / "app.py").write_text(APP)
    arguments = "app.py", "--store", store_url, "--concurrency", 2
    first, responses = replica(*arguments), []
    assert first.client().responses.create(input="return str('warm')").output_text == "warm"
    server = psutil.Process(first.process.pid)
    idle = len(server.children(recursive=True)) + 1, server.num_threads()  # a spare sandbox may be on its way
    for n in range(6):
        code = f"note('{n}'); mail('mail {n}'); return 'sent {n}'"
        responses.append(first.client(max_retries=5).responses.create(input=code, background=True))
        at_rest(store_url, n + 1)
    assert first.client().responses.create(input="return 'free'").output_text == "free"
    until(lambda: len(server.children(recursive=True)) <= idle[0] and server.num_threads() <= idle[1] + 2)
    approvals = first.approvals()
    first.kill()
    assert answer(store_url, approvals[0]["id"], True)  # while no replica runs
    others = [replica(*arguments) for _ in range(2)]
    for n, approval in enumerate(approvals[1:]):
        assert reply(others[n % 2], approval, approve=True).status_code == 200
    assert [others[0].ended(one.id).output_text for one in responses] == [f"sent {n}" for n in range(6)]
    expected = [f"{what}{n}" for n in range(6) for what in ("", "mail ", "request ")]
    assert sorted((tmp_path / "notes.txt").read_text().splitlines()) == sorted(
        [*expected, "request warm", "request free"]
    )
    assert Store.open(store_url).list("approval") == []


def test_clients_that_stay_connected_and_messages_queued_behind_them_take_no_place(serve, tmp_path):
    sent = []
    server = serve(Approve("send"), send=sent.append, app={"concurrency": 1})
    client = server.client(max_retries=20)
    conversation = client.conversations.create().id
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.responses.create, input="send(1); x = 'one'; return x", conversation=conversation)
        at_rest(tmp_path / "store.db", 1)
        queued = client.responses.create(input="return x + ' more'", conversation=conversation, background=True)
        assert client.responses.create(input="return 'free'").output_text == "free"
        assert client.responses.retrieve(queued.id).status == "in_progress"
        reply(server, server.approvals()[0], approve=True)
        assert (first.result().output_text, server.ended(queued.id).output_text) == ("one", "one more")
    assert sent == [1]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_stream_hears_of_each_question_and_gets_the_answer(serve, tmp_path, elsewhere, monkeypatch):
    monkeypatch.setattr("invocant.serve.service.SWEEP", 2)  # so that the next question comes between two sweeps
    sent = []
    server, other = (serve(Approve("send"), send=sent.append, ask_user=ask_user) for _ in range(2))
    other = other if elsewhere else server
    steps, text = [], ""
    for event in server.client().responses.create(input="send(ask_user('How many?', int)); return 'ok'", stream=True):
        text += event.delta if event.type == "response.output_text.delta" else ""
        if "id" not in (progress := getattr(event, "progress", {})):
            continue
        steps.append(progress["step"])
        at_rest(tmp_path / "store.db", 1)
        (question,) = other.approvals()
        if question["type"] == "question":
            assert (question["question"], question["schema"]) == ("How many?", {"type": "integer"})
        for wrong in {"value": "many"}, {}:
            assert reply(other, question, **wrong).status_code == 400
        assert other.http("POST", f"/approvals/{question['id']}", "another", json={"approve": False}).status_code == 404
        assert reply(other, question, **{"value": 3} if steps == ["question"] else {"approve": True}).is_success
    assert (steps, text, sent, len(server.model.requests)) == (["question", "approval"], "ok", [3], 1)


def test_null_answers_a_question_only_if_it_was_sent(serve):
    server = serve(ask_user=ask_user)
    response = server.client().responses.create(input="return [ask_user('A limit?', int | None)]", background=True)
    until(server.approvals)
    (question,) = server.approvals()
    assert [reply(server, question, **body).status_code for body in ({}, {"approve": True})] == [400, 400]
    assert reply(server, question, value=None).is_success and server.ended(response.id).output_text == "[null]"


def test_a_question_that_expires_lets_its_response_go_on(serve):
    server = serve(AskLater(expires=1), ask_user=ask_user)
    code = r"exec('try: said = ask_user(\'Well?\')\nexcept TimeoutError as late: said = str(late)'); return said"
    response = server.client().responses.create(input=code, background=True)
    assert server.ended(response.id).output_text == "nobody answered in time" and server.approvals() == []


def test_a_waiting_response_ends_when_it_is_cancelled_or_its_client_goes(serve, tmp_path):
    sent, store = [], Store.open(tmp_path / "store.db")
    server = serve(Approve("send"), send=sent.append)
    background = server.client().responses.create(input="send(1)", background=True)
    with server.client().responses.create(input="send(2)", stream=True) as stream:
        attached = next(stream).response
        at_rest(store, 2)
        assert len(server.approvals(limit=1)) == 1
        with pytest.raises(openai.ConflictError):
            server.client().responses.delete(background.id)
    assert server.client().responses.cancel(background.id).status == server.ended(attached.id).status == "cancelled"
    assert server.ended(background.id).usage.output_tokens == 2
    assert (server.approvals(), store.list(status="waiting"), sent) == ([], [], [])


def test_the_user_of_an_mcp_client_is_asked_a_typed_question(serve):
    url = serve(ask_user=ask_user).url.removesuffix("/v1") + "/mcp"

    async def fill_in(context, form):
        kind = form.requested_schema["properties"]["answer"]["type"]
        return types.ElicitResult(action="accept", content={"answer": {"integer": 2, "string": "[3, 4]"}[kind]})

    async def talk():
        async with Client(url, elicitation_callback=fill_in) as client:
            code = "return ask_user('One?', int) + sum(ask_user('More?', list[int]))"
            return await client.call_tool("ask", {"message": code})

    assert asyncio.run(talk()).content[0].text == "9"
