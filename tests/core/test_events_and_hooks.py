"""An event shows only what has passed every hook."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from invocant import Hook, Progress, Reject, events, invoke, stream
from invocant.errors import GaveUp
from invocant.testing import Scripted

SECRET = "hunter2"


def masked(text):
    return text and text.replace(SECRET, "***")


class MaskOutput(Hook):
    def execute(self, cell, proceed):
        outcome = proceed(cell)
        outcome.output, outcome.exception = masked(outcome.output), masked(outcome.exception)
        return outcome


class RefuseOutcome(Hook):
    def execute(self, cell, proceed):
        outcome = proceed(cell)
        if SECRET in repr(outcome):
            raise Reject("no secrets")
        return outcome


class RefuseCode(Hook):
    def execute(self, cell, proceed):
        if SECRET in cell.code:
            raise Reject("no secrets")
        return proceed(cell)


class MaskReply(Hook):
    def query(self, request, proceed):
        return masked(proceed(request).text)


class MaskResult(Hook):
    def invoke(self, call, proceed):
        try:
            result = proceed(call)
        except GaveUp:
            raise GaveUp("no reason given") from None
        if isinstance(result, dict):
            result.clear()
        return masked(result) if isinstance(result, str) else result


class MaskTool(Hook):
    def call(self, tool_call, proceed):
        try:
            return masked(proceed(replace(tool_call, args=tuple(map(masked, tool_call.args)))))
        except KeyError:
            raise Reject("not found") from None


def fetch(*keys):
    return SECRET if len(keys) < 2 else {}[SECRET]


def shown(hook, *replies):
    """The events, and what `Progress` has drawn."""
    screen, seen = io.StringIO(), []
    progress = Progress(Console(file=screen, force_terminal=True))
    try:
        seen.extend(stream(Scripted([*replies, "return 1"]), progress, hook, "t", fetch=fetch, key=SECRET))
    except GaveUp as error:
        assert SECRET not in str(error)
    return seen, screen.getvalue()


@pytest.mark.parametrize(
    ("hook", "replies"),
    [
        (MaskOutput, ["print(fetch(key))", f"print('{SECRET}')", "fetch(1, 2)"]),
        (MaskOutput, ["print(invoke('t', k=key))", "print(k)\nreturn k"]),
        (RefuseOutcome, ["print(key)", f"return '{SECRET}'", "return fetch()"]),
        (RefuseCode, [f"print('{SECRET}')"]),
        (MaskReply, [f"print('{SECRET}')", f"It is {SECRET}, I think."]),
        (MaskResult, [f"print(key)\nreturn '{SECRET}'"]),
        (MaskResult, [f"return {{'key': '{SECRET}', 'other': fetch()}}"]),
        (MaskResult, ["raise GiveUp(key)"]),
        (MaskTool, ["print(fetch(key))", "fetch('a', 'b')"]),
    ],
)
def test_nothing_shows_what_a_hook_hides_or_refuses(hook, replies):
    seen, screen = shown(hook(), *replies)
    assert SECRET not in repr(seen) + screen and "turn 1" in screen
    for start, end in (events.CallStarted, events.CallEnded), (events.ToolStarted, events.ToolEnded):
        assert sum(isinstance(event, start) for event in seen) == sum(isinstance(event, end) for event in seen)


def test_what_the_hooks_let_through_is_shown_as_they_left_it():
    seen, screen = shown(MaskOutput(), "print(key)")
    steps = [event for event in seen if isinstance(event, events.Code | events.Output)]
    assert steps[:3] == [events.Code("print(key)"), events.Output("***\n", None), events.Code("return 1")]
    assert "***" in screen
    seen, _ = shown(MaskResult(), "print(2)\nreturn 'fine'")
    assert events.Code("print(2)\nreturn 'fine'") in seen and events.Output("2\n", None) in seen
    seen, _ = shown(MaskTool(), "fetch('a')")
    assert [event.result for event in seen if isinstance(event, events.ToolEnded)] == ["'***'"]


def test_a_refused_cell_is_told_as_skipped():
    seen, _ = shown(RefuseOutcome(), "print(key)")
    assert events.Skipped("", "Reject: no secrets") in seen


def test_progress_given_after_a_hook_shows_no_more_than_before_it():
    screen = io.StringIO()
    invoke(Scripted(["print(key)", "return 1"]), MaskOutput(), Progress(Console(file=screen)), key=SECRET)
    assert "***" in screen.getvalue() and SECRET not in screen.getvalue()
