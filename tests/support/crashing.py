"""Stopping a stored run in this process, as the death of its host would."""

import pytest

from invocant import Run, invoke, repeatable
from invocant.testing import Scripted


class Crash(BaseException):
    """Stands for the death of the host: nothing handles it."""


def crash(*_):
    raise Crash


def crash_once():
    armed = [True]
    return repeatable(lambda: armed and armed.pop() and crash())


def interrupted(store, before, after, *options, **inputs):
    """Run `before` until it crashes, resume with `after`, and give the result and all that the model then saw."""
    with pytest.raises(Crash), Run("r", store=store):
        invoke(Scripted([*before, crash]), *options, **inputs)
    with Run("r", store=store):
        result = invoke(model := Scripted(after), *options, **inputs)
    return result, "\n".join(message["content"] for request in model.requests[-1:] for message in request.messages)
