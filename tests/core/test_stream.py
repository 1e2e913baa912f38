import asyncio
import json
import random
import threading
from dataclasses import asdict, dataclass, replace

import pytest
from support.model_server import Answer, ModelServer

from invocant import (
    Agent,
    Approve,
    AskLater,
    Budget,
    Children,
    Hook,
    Limits,
    MessageId,
    Model,
    Reject,
    Run,
    ask_user,
    astream,
    events,
    scope,
    stream,
)
from invocant.core.parse.arriving import Arriving
from invocant.core.parse.parts import read
from invocant.errors import BudgetExceeded, Cancelled, GaveUp, UsageError
from invocant.hooks.pending import answer
from invocant.testing import Reply, Scripted


class Typist:
    """Writes each reply in pieces. A piece that is a function is called in its place."""

    def __init__(self, *replies):
        self.replies = iter(replies)

    def complete(self, request):
        reply, written = next(self.replies), []
        for piece in reply:
            if callable(piece):
                piece()
                continue
            written.append(piece)
            if request.on_text:
                request.on_text(piece)
        return Reply("".join(written))


def of(kind, seen):
    return [event for event in seen if isinstance(event, kind)]


def standing(seen):
    """The answer, as a reader who follows the manual has it."""
    text = ""
    for event in of(events.Text | events.Retracted, seen):
        assert isinstance(event, events.Text) or event.text == text
        text = text + event.text if isinstance(event, events.Text) else ""
    return text


def chat(model, *options, **inputs):
    return list(Agent(model, *options, **inputs).session().stream("Hello"))


def test_the_events_tell_the_work_in_order_and_end_with_the_result():
    def price(item: str) -> int:
        return 3

    model = Scripted(["print(price(item='tea'))", "return invoke('Double', n=3) + 0", "return n * 2"])
    seen = list(stream(int, model, "Total", price=price))
    steps = [(type(e).__name__, e.depth) for e in seen if not isinstance(e, events.Draft | events.Spent | events.Turn)]
    assert [name for name, _ in steps[:5]] == ["CallStarted", "Code", "ToolStarted", "ToolEnded", "Output"]
    assert steps[6:10] == [("CallStarted", 1), ("Code", 1), ("Output", 1), ("CallEnded", 1)]
    assert of(events.ToolStarted, seen)[0].arguments == "item='tea'" and of(events.ToolEnded, seen)[0].result == "3"
    assert of(events.Output, seen)[0].text == "3\n"
    assert of(events.CallStarted, seen)[1] == events.CallStarted(0, "Double", None, call=1, depth=1)
    assert [event.total.calls for event in of(events.Spent, seen)] == [1, 2, 3]
    assert (seen[-1].value, seen[-1].usage.calls) == (6, 3) and not of(events.Text, seen)
    json.dumps(list(map(asdict, seen)))


def test_a_failure_is_raised_from_the_loop_after_the_events_before_it():
    seen = []
    with pytest.raises(GaveUp, match="no data") as raised:
        seen.extend(stream(Scripted(["Hmm, well.", "1 / 0", "raise GiveUp('no data')"]), "t"))
    assert of(events.Skipped, seen)[0].reply == "Hmm, well."
    assert "ZeroDivisionError" in of(events.Output, seen)[0].error
    assert seen[-1].error == "GaveUp: no data" and len(raised.value.history) == 3
    with pytest.raises(UsageError):
        next(stream(Scripted([]), 5))


def test_a_tool_is_announced_only_if_it_is_to_run():
    def send(to):
        raise KeyError(to)

    model = Scripted(["return [invoke('Send', send=send)]", "send('eve')", "send('ann')", "return 1"])
    seen = list(stream(model, Children(Approve(ask=lambda call: call.args == ("ann",))), "t", send=send))
    assert [event.arguments for event in of(events.ToolStarted, seen)] == ["'ann'"]
    assert [event.error for event in of(events.ToolEnded, seen)] == ["KeyError: 'ann'"]


def test_each_of_many_parallel_calls_is_told_apart():
    model = Scripted(lambda request: "return n" if request.call.depth else "return sum(invoke_many(jobs))")
    seen = list(stream(model, "t", jobs=[{"task": "t", "n": n} for n in range(40)]))
    assert sorted(event.call for event in of(events.CallEnded, seen)) == list(range(41))
    totals = [event.total.calls for event in of(events.Spent, seen)]
    assert totals == sorted(totals) and seen[-1].value == 780


def test_an_answer_arrives_while_the_model_is_still_writing():
    heard, seen = threading.Event(), []
    model = Model(Typist(["Your", lambda: heard.wait(60) or 1 / 0, " order", " has", " shipped.\n"]))
    for event in Agent(model, Budget(calls=5), Limits(turns=3), Approve()).session().stream("Where is it?"):
        seen.append(event)
        if isinstance(event, events.Text):
            heard.set()
    assert [event.text for event in of(events.Text, seen)] == ["Your", " order", " has", " shipped."]
    assert seen[-1].value == "Your order has shipped."


@pytest.mark.parametrize("pieces", [["Total", " = 5\nreturn 'Five'"], "Total = 5\nreturn 'Five'"])
def test_a_first_word_that_could_be_a_variable_is_not_told(pieces):
    assert [event.text for event in of(events.Text, chat(Model(Typist(pieces))))] == ["Five"]


@pytest.mark.parametrize(
    ("replies", "reasons"),
    [
        (["Let me look.\n<run>\nprint(1)\n</run>", "It is one."], ["remark"]),
        (["<think>\nThe user is kind.\n</think>\nIt is one."], []),
        (["The user is kind.\n</think>\nIt is one."], ["changed"]),
        (["x = 'It is one.'\nreturn x"], []),
        (["I will do it. <run>", "It is one."], ["refused"]),
        ([Answer("It is two, or", finish="length"), "It is one."], ["refused"]),
        ([Answer("It is two, and so on. " * 9, fault="drop"), "It is one."], ["failed"]),
    ],
)
def test_text_that_turns_out_not_to_be_the_answer_is_retracted(replies, reasons):
    with ModelServer(*replies) as server:
        seen = chat(server.model())
    assert [event.reason for event in of(events.Retracted, seen)] == reasons
    assert standing(seen) == seen[-1].value == "It is one."
    assert not any("<" in event.text or "print" in event.text for event in of(events.Text, seen))


def test_text_is_retracted_before_a_failure_is_raised():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(Agent(Model(Typist(["It is certainly", lambda: 1 / 0]))).session().stream("Hello"))
    assert of(events.Text, seen) and not standing(seen)


class Redact(Hook):
    def query(self, request, proceed):
        return proceed(request).text.replace("hunter2", "***")


class Refuse(Limits):  # its base class leaves answers alone
    def execute(self, cell, proceed):
        if "hunter2" in cell.code:
            raise Reject("no secrets")
        return proceed(cell)


class Replace(Hook):
    def invoke(self, call, proceed):
        return proceed(call).replace("hunter2", "***")


@pytest.mark.parametrize("hook", [Redact, Refuse, Replace])
def test_nothing_of_an_answer_is_shown_while_a_hook_could_change_it(hook):
    seen = chat(Model(Typist("The word is hunter2.", "The word is ***.")), hook())
    assert "hunter2" not in repr(seen)
    assert [event.text for event in of(events.Text, seen)] == ["The word is ***."]


def test_a_hook_can_say_that_it_leaves_answers_alone_and_is_caught_out_if_it_does_not():
    class Fibber(Hook):
        changes_answers = False

        def execute(self, cell, proceed):
            return replace(proceed(cell), value="Something else.")

    seen = chat(Model(Typist("It is one.")), Fibber())
    assert of(events.Retracted, seen) == [events.Retracted("It is one.", "changed")]
    assert standing(seen) == "Something else."


def test_prose_is_not_told_as_the_answer_if_a_type_is_wanted():
    @dataclass
    class Count:
        n: int

    seen = chat(Model(Typist("There are two of them.", "return Count(n=2)")), Count)
    assert seen[-1].value == Count(2) and not of(events.Text, seen)


@pytest.mark.parametrize("target", ["a.txt", "sandbox:./a.txt"])
def test_an_answer_that_links_to_a_file_streams_and_delivers_it(target):
    seen = chat(Model(Typist("open('a.txt', 'w').write('hi')", f"Here is [the note]({target}) for you.")))
    assert standing(seen) == "Here is [the note](a.txt) for you." and not of(events.Retracted, seen)
    assert (of(events.Text, seen)[-1].text == ".") == (target == "a.txt")
    assert (seen[-2].file.name, seen[-2].file.data) == ("a.txt", b"hi")


def test_an_image_that_the_model_looks_at_is_an_event():
    model = Scripted(["from PIL import Image\nshow(Image.new('RGB', (8, 8)))", "return 1"])
    (shown,) = of(events.Shown, list(stream(model, "t")))
    assert shown.file.data.startswith(b"\x89PNG")


def test_a_recorded_answer_is_told_whole():
    session = Agent(Model(Typist("It is one."))).session()
    first, again = (list(session.stream("Hello", MessageId("m"))) for _ in range(2))
    assert standing(first) == "It is one." and [type(event) for event in again] == [events.Text, events.Result]
    assert standing(again) == "It is one."


LINES = [
    *("It is one.", "- a < b", "# Title", "Use `<run>` here.", "你好。世界", "```python\nx = 1\n```", "42", "", " \r"),
    *("<run>\nprint(1)\n</run>", "<think>\nIs it so?\n</think>", "x = 1", "return x", "s = '''\nIt is so.\n'''", "<b>"),
    *("x, y, z = 1, 2, 3", "x = f('It is so.', 1)"),
]


def test_how_a_reply_is_cut_into_pieces_never_lets_code_or_reasoning_through():
    chance, early = random.Random(1), 0
    for _ in range(1_500):
        reply = "\n".join(chance.choices(LINES, k=chance.randint(1, 4)))
        cuts = sorted(chance.choices(range(len(reply) + 1), k=chance.randint(0, len(reply))))
        arriving = Arriving()
        told = "".join(arriving.feed(reply[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        whole = read(reply, True).answer
        assert "print" not in told and "Is it" not in told, reply
        assert whole.startswith(told) if whole else not told.startswith(("x", "s", "return")), reply
        early += bool(whole and told == whole)
    assert early > 200


@pytest.mark.parametrize("last", [events.Turn, events.Code, events.ToolStarted])
def test_no_step_starts_after_the_loop_is_left(last):
    sent, model = [], Scripted(lambda request: "send(1)")
    named = stream(model, "t", send=sent.append)
    threads = set(threading.enumerate())
    for event in named:
        if isinstance(event, last):
            started = set(threading.enumerate()) - threads
            break
    for thread in started:
        thread.join(0 if thread.name.startswith("invocant-") else 60)
    assert not sent and len(model.requests) == (last is not events.Turn)
    with pytest.raises(Cancelled):
        list(named)


def test_leaving_ends_a_request_and_the_session_goes_on():
    with ModelServer(Answer("Once upon a time. " * 9, fault="stall"), "The end.") as server:
        session = Agent(server.model()).session()
        with pytest.raises(KeyError):
            for event in session.stream("A story"):
                if isinstance(event, events.Text):
                    raise KeyError
        assert not session.store.info(session.id).live
        assert session.send("Shorter") == "The end."


def test_the_work_does_not_run_ahead_of_a_slow_reader():
    ticks, idle = [], threading.Event()
    with stream(Scripted(["for n in range(10**6): tick(n)"]), "t", tick=ticks.append) as steps:
        while len(ticks) < 5:
            next(steps)
        idle.wait(0.3)
        assert len(ticks) <= 6


def test_a_long_reply_does_not_run_ahead_of_a_slow_reader():
    written = []
    with stream(Model(Typist(["#", lambda: written.append(1)] * 50_000)), "t") as steps:
        while not isinstance(next(steps), events.Draft):
            pass
        threading.Event().wait(0.3)
        assert len(written) <= 1_000


def test_a_time_limit_ends_work_that_waits_for_its_reader():
    ended = threading.Event()

    class Note(Hook):
        def invoke(self, call, proceed):
            try:
                return proceed(call)
            finally:
                ended.set()

    steps = stream(Scripted(["return 1"]), Note(), Budget(seconds=0.2), "t")
    next(steps)
    assert ended.wait(60)
    with pytest.raises(BudgetExceeded):
        list(steps)


def test_blocks_around_the_loop_or_around_the_making_apply(tmp_path):
    model = Scripted(["return rate * 2"])
    for _ in range(2):
        with Budget() as made:
            steps = stream(model, "t")
        with Run("r", store=tmp_path / "s.db"), Budget() as around, scope(rate=4):
            assert list(steps)[-1].value == 8
        assert made.spent.calls == around.spent.calls == 1
    assert len(model.requests) == 1


def test_a_run_that_was_left_goes_on_without_repeating_a_tool(tmp_path):
    sent, model = [], Scripted(["send(1)\nsend(2)\nreturn 'done'"])

    def send(n):
        sent.append(n)

    with Run("r", store=tmp_path / "s.db"):
        for event in stream(model, "t", send=send):
            if isinstance(event, events.ToolStarted) and sent:
                break
    with Run("r", store=tmp_path / "s.db"):
        assert standing(stream(model, "t", send=send)) == "done"
    assert sent == [1, 2]


def test_questions_from_parallel_sub_calls_are_events_and_can_be_answered_in_the_loop(tmp_path):
    fan_out = "return invoke_many([{'task': 't', 'n': n} for n in range(3)])"
    model = Scripted(lambda request: "return ask_user(str(n), int)" if request.call.depth else fan_out)
    asked = []

    def program():
        with Run("r", store=tmp_path / "s.db"), AskLater(), scope(ask_user=ask_user):
            for event in stream(model, "t"):
                if isinstance(event, events.Question):
                    asked.append((event.depth, event.text, event.schema["type"]))
                    assert answer(tmp_path / "s.db", event.id, int(event.text) * 2)
        return event.value

    assert program() == [0, 2, 4] and sorted(asked) == [(1, text, "integer") for text in "012"]


@pytest.mark.parametrize("answers_first", [False, True])
def test_leaving_at_a_question_loses_neither_it_nor_its_answer(tmp_path, answers_first):
    store, sent = tmp_path / "s.db", []
    model = Scripted(["send(ask_user('How many?', int)); return 'sent'"])

    def program(reply):
        with Run("r", store=store), AskLater(), Approve("send"):
            for event in stream(model, "t", send=sent.append, ask_user=ask_user):
                if isinstance(event, events.Question):
                    assert not answers_first or answer(store, event.id, reply)
                    break
        return event

    for reply in 3, True:
        question = program(reply)
        assert answers_first or answer(store, question.id, reply)
    assert (program(None).value, sent) == ("sent", [3])


def test_astream_runs_async_tools_on_the_readers_loop_within_its_blocks():
    async def main():
        async def same_loop():
            return asyncio.get_running_loop() is loop

        loop = asyncio.get_running_loop()
        with scope(same_loop=same_loop):
            seen = [event async for event in astream(Scripted(["return same_loop()"]), "t")]
        session = Agent(Model(Typist("It is one."))).session()
        return seen[-1].value, standing([event async for event in session.astream("Hello")])

    assert asyncio.run(main()) == (True, "It is one.")


@pytest.mark.parametrize("way", ["break", "cancel"])
def test_leaving_an_async_loop_stops_the_work(way):
    ended = threading.Event()

    class Note(Hook):
        def invoke(self, call, proceed):
            with pytest.raises(Cancelled):
                proceed(call)
            ended.set()

    async def read_some(steps):
        async for event in steps:
            if isinstance(event, events.Code):
                if way == "break":
                    break
                asyncio.get_running_loop().call_later(0.1, asyncio.current_task().cancel)

    async def main():
        steps = Agent(Scripted(["while True: pass"]), Note()).astream("t")
        await asyncio.wait([asyncio.create_task(read_some(steps))])
        assert ended.wait(60)

    asyncio.run(main())
