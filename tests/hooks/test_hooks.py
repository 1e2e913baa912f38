"""The four wrappers, through `invoke` and the real sandbox. The models are scripted."""

import logging
import traceback
from dataclasses import replace

import pytest
from support.model_server import Answer, ModelServer

from invocant import Budget, Children, Hook, Limits, Reject, Run, invoke
from invocant.errors import GaveUp, ModelError, UsageError
from invocant.hooks import Held, Outcome
from invocant.testing import Scripted

WRAPPERS = ["invoke", "query", "execute", "call"]
ROUTES = {
    "direct": "r = invoke('@leaf', tool=tool)",
    "many": "r = invoke_many([{'task': '@leaf', 'tool': tool}] * 3, return_exceptions=True)",
    "thread": "import threading; t = threading.Thread(target=lambda: invoke('@leaf', tool=tool)); t.start(); t.join()",
    "host tool": "r = delegate(tool)",
    "grandchild": "r = invoke('@middle', tool=tool)",
}


def hook(**methods):
    return type("Custom", (Hook,), {name: staticmethod(method) for name, method in methods.items()})()


def call_of(argument):
    return getattr(argument, "call", argument)


def last_message(model):
    return model.requests[-1].messages[-1]["content"]


@pytest.fixture
def tree(actor):
    """Run a tree that reaches a tool by this route, and swallows every error that it can."""

    def delegate(tool):
        try:
            return invoke("@leaf", tool=tool)
        except Exception:
            return None

    def tree(route, option, tool):
        code = f"try:\n    {ROUTES[route]}\nexcept BaseException:\n    pass\nreturn 'finished'"
        model = actor(root=code, middle=ROUTES["direct"] + "\nreturn r", leaf=["return tool()", "return 0"])
        return invoke(model, option, "@root", tool=tool, delegate=delegate)

    return tree


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("bug", [KeyError, StopIteration, UsageError])
def test_a_bug_in_a_hook_stops_the_tree_at_any_depth(tree, route, wrapper, bug):
    def broken(argument, proceed):
        if call_of(argument).inputs["task"] == "@leaf":
            raise bug("the bug")
        return proceed(argument)

    ran = []
    with pytest.raises(bug, match="the bug"):
        tree(route, hook(**{wrapper: broken}), lambda: ran.append(1))
    assert not ran


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_bug_in_a_hook_at_the_root_reaches_the_user(wrapper):
    ran, code = [], "try:\n    tool(1)\nexcept BaseException:\n    pass\nreturn 1"
    with pytest.raises(ZeroDivisionError):
        invoke(Scripted([code]), hook(**{wrapper: lambda *_: 1 / 0}), "Go", tool=ran.append)
    assert not ran


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_rejection_holds_on_every_route_and_the_tree_goes_on(tree, route, wrapper):
    refused, ran = [], []

    def refuse(argument, proceed):
        if not call_of(argument).turns and call_of(argument).inputs["task"] == "@leaf":
            refused.append(1)
            raise Reject("no")
        return proceed(argument)

    assert tree(route, Children(hook(**{wrapper: refuse})), lambda: ran.append(1)) == "finished"
    assert refused and not ran


@pytest.mark.parametrize("wrapper", WRAPPERS[1:])
def test_the_model_is_told_why_it_was_rejected(wrapper):
    def refuse(argument, proceed):
        if not argument.call.turns:
            raise Reject("not on Sundays")
        return proceed(argument)

    model = Scripted(lambda request: "return tool()")
    assert invoke(model, hook(**{wrapper: refuse}), "Go", tool=lambda: 5) == 5
    assert "not on Sundays" in last_message(model)


def test_the_first_hook_is_outermost_and_children_skips_the_root(actor):
    seen = []

    def named(name):
        return hook(invoke=lambda call, proceed: seen.append(f"{name}{call.depth}") or proceed(call))

    with named("a") as first:
        invoke(
            actor(root="return [invoke('@leaf')]", leaf="return 1"), named("b"), Children(named("c")), first, "@root"
        )
    assert seen == ["a0", "b0", "a1", "b1", "c1"]


@pytest.mark.parametrize("wrapper", ["query", "execute"])
def test_a_hook_that_forgets_to_return_is_named(wrapper):
    def forgetful(argument, proceed):
        proceed(argument)

    with pytest.raises(TypeError, match="forgetful returned NoneType"):
        invoke(Scripted(["return 1"]), hook(**{wrapper: forgetful}), "Go")


def test_an_async_wrapper_is_refused():
    async def call(tool_call, proceed): ...

    with pytest.raises(UsageError, match="plain function"):
        hook(call=call)


def test_a_guard_under_a_wrong_name_is_refused():
    with pytest.raises(UsageError, match="on_tool would never run"):

        class Guard(Hook):
            def on_tool(self, tool_call, proceed):
                raise Reject("No.")


def test_a_hook_may_call_invoke_without_meeting_itself():
    def judge(cell, proceed):
        return proceed(replace(cell, code=invoke(Scripted(["return 'return 2'"]), "Review", code=cell.code)))

    with hook(execute=judge), Budget() as budget:
        assert invoke(Scripted(["return 1"]), "Go") == 2
    assert budget.spent.calls == 2


def test_model_code_has_no_way_to_make_other_options():
    model = Scripted(["from invocant import NoSandbox\nx = invoke('Go', NoSandbox())", "return 1"])
    assert invoke(model, "Go") == 1
    assert "Error" in last_message(model)


@pytest.fixture(params=["root", "child"])
def edited(request):
    """Run these replies under a hook, with x=1, as the root or as a sub-call."""

    def edited(replies, **methods):
        if request.param == "root":
            return invoke(model := Scripted(replies), hook(**methods), "Go", x=1), model
        model = Scripted(["r = invoke('Go', x=1)\nreturn r", *replies])
        return invoke(model, Children(hook(**methods)), "Delegate"), model

    return edited


def test_edit_inputs(edited):
    def swap(call, proceed):
        call.inputs["double"] = lambda n: n * 2
        call.inputs["y"] = call.inputs.pop("x") + 1
        return proceed(call)

    assert edited(["return double(y), 'x' in globals()"], invoke=swap)[0] == (4, False)


def test_edit_messages_for_one_request_only(edited):
    def remind(request, proceed):
        request.messages[0]["content"] += "!EDIT"
        del request.messages[1:3]
        request.messages.append({"role": "user", "content": "Hurry"})
        return proceed(request)

    _, model = edited(["print(x)", "return x"], query=remind)
    sent = [message["content"] for message in model.requests[-1].messages]
    assert sent[0].count("!EDIT") == sent.count("Hurry") == 1


def test_supply_or_edit_a_reply(edited):
    assert edited([], query=lambda request, proceed: "return 7")[0] == 7
    assert edited(["return x"], query=lambda request, proceed: proceed(request).text + " + 1")[0] == 2


def test_edit_code_and_variables(edited):
    def prepare(cell, proceed):
        return proceed(replace(cell, code="y = 5; del x\n" + cell.code.replace("BAD", "y")))

    assert edited(["return BAD, 'x' in globals()"], execute=prepare)[0] == (5, False)


def test_withhold_the_history(edited):
    def withhold(cell, proceed):
        return proceed(replace(cell, code="__history__ = []\n" + cell.code))

    assert edited(["print(x)", "return len(__history__)"], execute=withhold)[0] == 0


def test_supply_or_edit_an_outcome(edited):
    assert edited(["1 / 0"], execute=lambda cell, proceed: Outcome(returned=True, value=3))[0] == 3
    _, model = edited(["print('secret')", "return 1"], execute=lambda c, proceed: replace(proceed(c), output="[cut]"))
    assert "[cut]" in last_message(model) and "secret" not in last_message(model)


def test_refuse_a_returned_value_and_keep_the_variables(edited):
    def validate(cell, proceed):
        outcome = proceed(cell)
        if outcome.returned and outcome.value < 0:
            raise Reject("must be positive")
        return outcome

    result, model = edited(["y = -4\nreturn y", "return -y"], execute=validate)
    assert result == 4 and "must be positive" in last_message(model)


def test_a_hand_over_meets_the_same_validation(edited):
    def validate(cell, proceed):
        if (outcome := proceed(cell)).returned and outcome.value < 0:
            raise Reject("must be positive")
        return outcome

    assert edited(["return invoke('Go on')", "return -1", "return 1"], execute=validate)[0] == 1


def test_supply_edit_or_repeat_a_result(edited):
    assert edited([], invoke=lambda call, proceed: 9)[0] == 9
    assert edited(["return [x]"], invoke=lambda call, proceed: [*proceed(call), 2])[0] == [1, 2]
    assert edited(["return 3", "return 4"], invoke=lambda call, proceed: proceed(call) + proceed(call))[0] == 7


def test_edit_a_tool_call_and_its_result():
    edit = hook(call=lambda tool_call, proceed: proceed(replace(tool_call, args=(10,))) + 1)
    assert invoke(Scripted(["return double(1)"]), edit, "Go", double=lambda n: n * 2) == 21


def test_abort_one_call_and_let_its_parent_go_on():
    def abort(cell, proceed):
        raise GaveUp("enough")

    model = Scripted(["try:\n    invoke('Go')\nexcept GaveUp as error:\n    return str(error)", "return 1"])
    assert invoke(model, Children(hook(execute=abort)), "Delegate") == "enough"


def test_withhold_recursion():
    model = Scripted(["x = invoke('Help')", "return 1"])
    assert invoke(model, Limits(depth=0), "Go") == 1
    assert "without invoke" in last_message(model)


def test_what_cannot_leave_the_sandbox_is_held_and_still_passes(actor):
    seen = []
    watch = hook(invoke=lambda call, proceed: seen.append(call.inputs["f"]) or proceed(call))
    model = actor(root="return invoke('@leaf', f=lambda: 4)()", leaf="return f")
    assert invoke(model, Children(watch), "@root") == 4
    assert isinstance(seen[0], Held)


def test_a_key_is_in_no_error_log_repr_or_journal(tmp_path, caplog):
    key, shown = "sk-0123456789abcdef", []
    caplog.set_level(logging.DEBUG)
    watch = hook(**dict.fromkeys(WRAPPERS, lambda argument, proceed: shown.append(repr(argument)) or proceed(argument)))
    answers = (
        Answer(f"Busy, {key}", status=500),
        "import os\nprint(os.environ, tool())",
        Answer(f"Bad {key}", status=401),
    )
    with ModelServer(*answers) as server, pytest.raises(ModelError) as caught:
        invoke(server.model(api_key=key), watch, Run("r", store=tmp_path / "runs.db"), "Go", tool=lambda: key[:2])
    assert key in server.requests[0].headers["authorization"]
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir() if path.is_file()).decode("latin-1")
    assert "Bad [hidden]" in stored
    for text in (*shown, *traceback.format_exception(caught.value), caplog.text, stored):
        assert key not in text
