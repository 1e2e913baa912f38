"""Where a call that the host makes is recorded: in a `Run`, in the journal of the tool that made it, or in memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from invocant.core.arguments import Arguments
from invocant.core.message import MessageId
from invocant.core.run import CallName, Place, Run
from invocant.core.settings import Within
from invocant.errors import OtherInputs, UsageError
from invocant.journal.callid import UNSTORED, CallId
from invocant.journal.journal import Journal
from invocant.values.exceptions import OutcomeUnknown
from invocant.values.preview import is_instruction

if TYPE_CHECKING:
    from invocant.replay.identity.roster import Arrival


def title_of(inputs: Mapping[str, Any]) -> str:
    instructions = [value for name, value in inputs.items() if is_instruction(name, value)]
    task = inputs.get("task") if is_instruction("task", inputs.get("task")) else next(iter(instructions), None)
    return (task or ", ".join(inputs))[:200]


@contextmanager
def places_of(batch: list[Arguments]) -> Iterator[list[Place]]:
    """Where each call is recorded. They all have the same options."""
    options, settings = batch[0].options, batch[0].settings
    if any(isinstance(option, MessageId) for option in options):
        raise UsageError("MessageId names a message: pass it positionally to session.send. In a Run, use CallName.")
    if runs := [option for option in options if isinstance(option, Run)]:
        name = next((option for option in reversed(options) if isinstance(option, CallName)), None)
        if name and len(batch) > 1 and not callable(name.name):
            raise UsageError("Each call of invoke_many needs a name of its own: CallName(lambda inputs: ...).")
        with runs[-1].claim([_arrival(arguments, name) for arguments in batch], settings) as places:
            yield places
    elif within := settings.within:
        ids = [_id_within(within, arguments) for arguments in batch]
        if within.is_repeatable and within.journal.writer:
            yield _places_in_repeatable_tool(within.journal, ids, batch)
        else:
            yield [Place(within.journal, id) for id in ids]
    else:
        yield [Place(Journal(), UNSTORED) for _ in batch]


def _arrival(arguments: Arguments, name: CallName | None) -> "Arrival":
    from invocant.replay.identity.roster import Arrival

    named = name.of(arguments.inputs) if name else None
    body = "".join(option.kept_body for option in arguments.options)
    return Arrival(arguments.identity, title_of(arguments.inputs), named, arguments.digest_in_version_1, body)


def _places_in_repeatable_tool(journal: Journal, ids: list[CallId], batch: list[Arguments]) -> list[Place]:
    """These calls are made again if their tool is, so what their own tools changed in memory is put back too."""
    from invocant.replay.identity.alterations import Alterations
    from invocant.replay.identity.watch import Snapshot, Watch

    identities = [arguments.identity for arguments in batch]
    alterations = Alterations(journal, only=set(ids))
    snapshot = Snapshot()
    watches = [Watch(snapshot, identity.objects, identity.glance) for identity in identities]
    try:
        for id, identity, watch in zip(ids, identities, watches, strict=True):
            alterations.check_transactions(id, watch)
            alterations.take_up(id, {}, identity, watch, may_lose=False)
    except OtherInputs:
        raise OutcomeUnknown("outcome unknown: the host restarted, and lost what this tool had in memory") from None
    for id, identity, watch in zip(ids, identities, watches, strict=True):
        alterations.begin(id, identity, watch)
    return [Place(journal, id, partial(alterations.after_tool, id), partial(alterations.catch_up, id)) for id in ids]


def _id_within(within: Within, arguments: Arguments) -> CallId:
    """A tool that is repeated after a restart finds its calls again, unless their inputs have changed."""
    journal, number = within.journal, next(within.numbers)
    if not journal.writer:
        return within.key.made_by_tool(number, "")
    if journal.has_version_1:
        id = within.key.made_by_tool(number, arguments.digest_in_version_1())
        if id in journal.records:
            return id
    digest = arguments.digest_with_files()
    return within.key.made_by_tool(next(within.occurrences[digest]), digest)
