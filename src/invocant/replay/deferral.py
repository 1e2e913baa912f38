"""When a root can do without its sandbox: nothing has run that needs one, and starting it could tell nothing new."""

from typing import Any

from invocant.journal.events import Opened
from invocant.journal.record import CellStep, OpenStep, Record
from invocant.replay import literal
from invocant.values import codec
from invocant.values.codec import forms

MAX_INPUTS = 2**20  # bytes. More might not fit in the sandbox's memory.


def needs_no_sandbox(record: Record) -> bool:
    """Otherwise it starts before the model is asked, so that an error costs nothing and lost variables are told of."""
    return not record.checkpoint and all(map(_can_wait, record.steps.values()))


def _can_wait(step: OpenStep | CellStep) -> bool:
    if isinstance(step, OpenStep):
        return _is_sure_to_load(step.opened)
    has_returned = step.done is not None and step.done.status == "returned" and not step.done.once
    return has_returned and literal.outcome(step.cell.code) is not None


def _is_sure_to_load(opened: Opened) -> bool:
    inputs = opened.inputs.values()
    if opened.form == "handover" or opened.grants or sum(map(len, inputs)) > MAX_INPUTS:
        return False
    return not any(map(_needs_an_import, inputs))


def _needs_an_import(data: bytes) -> bool:
    """Whether it holds a module, or a type from outside the standard library."""
    found = codec.forms_in(data)
    if not all(form.is_standard for form in found):
        return True
    tags = []

    def note(payload: Any) -> None:
        tags.append(payload[0])

    if any(form.code == forms.REFERENCE for form in found):
        codec.decode(data, note)
    return "module" in tags
