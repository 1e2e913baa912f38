"""One use of a host object: through the hooks, with its intent on record before it happens."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from invocant.blocks import entered
from invocant.core import prompt
from invocant.core.desk import ToolDesk
from invocant.core.frame import Frame
from invocant.core.placing import Visit, check_async, is_alone_at_home, is_relay
from invocant.core.settings import Within
from invocant.core.shown import REFUSED
from invocant.errors import CallFailed, Cancelled, InvocantError, Reject, UsageError
from invocant.hooks import brief
from invocant.hooks.base import ToolCall, wrap
from invocant.hooks.brief import MAX_TEXT
from invocant.hooks.desk import running
from invocant.journal import events
from invocant.replay.effects import Block, Claim
from invocant.sandbox.boundary import building, keeping, operations, threads, tools
from invocant.sandbox.boundary.arguments import Arguments
from invocant.sandbox.boundary.changes import Snapshot, can_change
from invocant.sandbox.boundary.lending import Boundary, Lent
from invocant.sandbox.boundary.text import state
from invocant.stop import Stop
from invocant.values import operators
from invocant.values.attachments import FileRef
from invocant.values.channel import MAIN
from invocant.values.codec import Malformed
from invocant.values.exceptions import DeadReference, Mismatch, OutcomeUnknown
from invocant.values.kinds import ATOMS
from invocant.values.protocol import STOP, EffectResult, UseObject


@dataclass(slots=True)
class _Use:
    """A request from the sandbox, as far as it has been understood and carried out."""

    frame: Frame
    claim: Claim
    name: str
    op: str
    lent: Lent = field(init=False)
    function: Any = None
    timeout: float | None = None
    copies: tuple[Any, ...] = ()  # the arguments in the sandbox's order, as the hooks got them
    changes: list[Any] = field(default_factory=list)  # that the tool made to those
    kept: keeping.Parts | None = None  # of its result, that the host still holds
    taken: keeping.Parts | None = None  # of its arguments, that the tool has kept
    files: list[FileRef] = field(default_factory=list)  # in its result


def use(frame: Frame, claim: Claim, message: UseObject, was_in_flight: bool) -> EffectResult:
    """`was_in_flight` says that an earlier process started this call and never finished it."""
    if message.operation == operators.BUILD:
        return _build(frame, claim, message)
    request = _Use(frame, claim, message.reference.rpartition(" ")[2], message.operation)
    result: Any = None
    error: Exception | None
    try:
        tool_call = _prepare(request, message, was_in_flight)
    except (*REFUSED, AttributeError, TypeError, OutcomeUnknown) as refusal:
        error = refusal
    else:
        result, error = _through_hooks(request, tool_call)
        if frame.shared.after_tool:  # before the call counts as finished, so that a kill loses none of its changes
            frame.shared.after_tool()
        if error and frame.stop.error:
            return STOP
    name = request.name
    try:
        status, body = _answer(request, result, error)
    except REFUSED as refusal:
        what = "its result, or what it did to its arguments," if request.changes else "its result"
        error = TypeError(f"{name} ran, but {what} cannot cross: {refusal}")
        status, body = "error", tools.describe_error(error)
    if unknown := isinstance(error, OutcomeUnknown):
        frame.namespace.tell(prompt.note("unknown", name=name))
    text = "" if not frame.journal.writer else f"{type(error).__name__}: {error}" if error else brief.result(result)
    del error  # its traceback leads back here, and the cycle would keep the call's inputs in memory
    frame.write(
        events.EffectEnded(
            claim.step, claim.key, name, status, body, text=text[:MAX_TEXT], unknown=unknown, files=request.files
        )
    )
    frame.journal.commit()
    frame.namespace.note_tool_result(claim, len(body), hash((name, message.arguments, body)))
    return EffectResult(status, body)


def _build(frame: Frame, claim: Claim, message: UseObject) -> EffectResult:
    """Making a record is validation, which hooks do not see. It is recorded, since a default may be random."""
    text = ""
    try:
        status, body = "value", building.build(frame.shared.boundary, message.arguments, claim.key)
    except (*REFUSED, TypeError) as refusal:
        text = str(refusal)
        status, body = "error", tools.describe_error(ValueError(text) if isinstance(refusal, Mismatch) else refusal)
    frame.write(events.EffectEnded(claim.step, claim.key, message.attribute, status, body, text=text[:MAX_TEXT]))
    frame.namespace.note_tool_result(claim, len(body), hash((message.arguments, body)))
    return EffectResult(status, body)


def _prepare(request: _Use, message: UseObject, was_in_flight: bool) -> ToolCall:
    """Find the subject and check the arguments, or refuse."""
    frame, boundary = request.frame, request.frame.shared.boundary
    id, attribute, data = message.reference, message.attribute, message.arguments
    if request.op.startswith(operators.CALL_WITHIN):
        request.op, request.timeout = "call", _seconds(request.op.removeprefix(operators.CALL_WITHIN))
    aliases: set[str] = set()  # also of the arguments, since a tool may call what it is given
    record = Arguments(boundary, data, None, aliases) if id == operators.RECORD else None
    lent = request.lent = _copied_record(boundary, record.args) if record else boundary.find(id)
    name = request.name = f"{lent.name}.{attribute}" if attribute else lent.name
    function = request.function = tools.bind(lent, request.op, attribute)
    arguments = record or Arguments(boundary, data, function if request.op == "call" else None, aliases)
    if request.op == "call" and attribute and operations.is_view(lent.value, attribute):
        request.op = "view"
    if was_in_flight and not tools.is_repeatable(function, request.op):
        raise OutcomeUnknown(f"outcome unknown: the host restarted while {name} ran; check before repeating it")
    if request.op == "next":
        if not lent.advanced and id in frame.journal.records[frame.namespace.tree.root].advanced:
            raise DeadReference(f"{name} was partly used up before the host restarted, and its position is lost")
        lent.advanced = True
    aliases |= boundary.aliases(lent, attribute, function)
    if request.op in operators.TEXT:
        aliases |= {f"{owner}.{shown}" for owner in lent.aliases for shown, _ in state(lent.value)}
    arguments.coerce(name)
    request.copies = (*arguments.args, *arguments.kwargs.values())
    args = arguments.args[1:] if record else arguments.args
    return ToolCall(name, args, arguments.kwargs, frame.call, request.op, frozenset(aliases), request.claim.key)


def _seconds(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise Malformed("not a time limit") from None


def _copied_record(boundary: Boundary, args: tuple[Any, ...]) -> Lent:
    """The first argument, as the subject of an operation that its class has code for."""
    if not args or type(args[0]) not in boundary.classes.values() or boundary.is_lent(args[0]):
        raise Malformed("not a record")
    name = type(args[0]).__name__
    return Lent(operators.RECORD, args[0], name, frozenset([name]), list(operations.DUMPS))


def _answer(request: _Use, result: Any, error: Exception | None) -> tuple[str, bytes]:
    """The status and the body that `repl.tools.Tools.unwrap` reads."""
    boundary, key, op = request.frame.shared.boundary, request.claim.key, request.op
    changes = [boundary.encode(request.changes, f"{key}!", source=request.lent)] if request.changes else []
    if error:
        return "error", tools.describe_error(error, *changes)
    if result is NotImplemented and op in operators.WITH_OPERAND:
        return "declined", b""
    position = next((at for at, copy in enumerate(request.copies) if copy is result), None) if changes else None
    if position is not None and can_change([result]):
        status, body = "argument", boundary.encode(position, key)
    else:
        label = request.name + {"getattr": "", "call": "()", "view": "()"}.get(op, "[]")
        status = "part" if tools.gives_part(request.lent, op) else "value"
        body = boundary.encode(result, key, name=label, source=request.lent, files=request.files)
        if request.kept is not None and (request.kept or can_change(request.copies)):
            aliases = keeping.places(result, request.kept, request.copies, boundary.is_copied)
            if aliases.kept or aliases.given:
                status, body = "aliased", boundary.encode((body, *aliases), key)
    if changes:
        status, body = "changed", boundary.encode((status, body, *changes), key)
    if request.taken:
        paths = keeping.places(request.copies, request.taken, (), boundary.is_copied).kept
        status, body = "taken", boundary.encode((status, body, paths), key)
    return status, body


def _through_hooks(request: _Use, tool_call: ToolCall) -> tuple[Any, Exception | None]:
    """The result, or the error that is model code's to handle. Any other error is raised."""
    raised: list[Exception] = []
    frame, claim, lent = request.frame, request.claim, request.lent
    function, op = request.function, request.op
    boundary, blocks = frame.shared.boundary, frame.namespace.tree.blocks
    within = Within(frame.call, frame.settings, frame.journal, boundary, claim.key, frame.stop)
    within.is_repeatable = tools.is_repeatable(function, op)
    has_parts = can_change(request.copies)
    # What is assigned is meant to be kept, and changed later.
    watched = op not in ("setattr", "view") and has_parts
    snapshot = Snapshot(boundary, request.copies) if watched else None
    hooks = frame.tool_hooks
    desk = tool_call.desk = ToolDesk(frame, claim, function)
    edited = False  # a hook has changed the arguments, perhaps to add what model code must not see

    def perform(final: ToolCall) -> Any:
        nonlocal snapshot, edited
        frame.stop.check()
        if op == "exit":
            blocks.discard(Block(frame.id, claim.step, lent.id))
        given = (*final.args, *final.kwargs.values())
        if snapshot and hooks and (snapshot.changes() or not _are_last_of(given, request.copies)):
            snapshot, edited = Snapshot(boundary, given), True
        shown = brief.arguments(final) if frame.journal.writer else ""
        frame.write(events.ToolStarted(claim.step, claim.key, final.name, op, lent.id, claim.inline, shown))
        if frame.journal.writer and not tools.is_repeatable(function, op) and not tools.reads_collection(lent, op):
            frame.journal.commit(sync=True)
        threads.guard_engines(Within)
        desk.has_acted = True
        token = entered.set((within,))
        running_token = running.set(final)
        try:
            census = keeping.Census(given, boundary.is_copied) if has_parts else None
            ageings = gc.get_count()[2]
            box = [function(*final.args, **final.kwargs)]
            if type(box[0]) not in ATOMS:
                _finish(request, box, census, ageings)
            if census:
                request.taken = census.taken(box, ageings)
            return box[0]
        except Exception as error:
            if threads.is_wrong_thread(error):
                raise _wrong_thread(request) from error
            if not isinstance(error, InvocantError) or isinstance(error, CallFailed | UsageError):
                raised.append(error)
            raise
        finally:
            running.reset(running_token)
            entered.reset(token)

    result, failure = None, None
    try:
        check_async(frame, function)
        placed = perform if is_alone_at_home(frame) else _placed(request, within, perform)
        result = (wrap(hooks, "call", placed) if hooks else placed)(tool_call)
    except Exception as error:
        if not (error in raised or isinstance(error, Reject) or error is frame.stop.error):
            raise
        failure = error
    finally:
        raised.clear()
    if op == "enter" and not failure:
        blocks.add(Block(frame.id, claim.step, lent.id), partial(_leave, frame, lent))
    try:
        return result, _note_changes(request, snapshot, edited) or failure
    finally:
        del failure  # its traceback leads back here


def _placed(request: _Use, within: Within, perform: Callable[[ToolCall], Any]) -> Callable[[ToolCall], Any]:
    """`perform`, in the thread that the tool belongs in."""
    frame = request.frame
    if is_relay(request.function):
        within.home = frame.shared.home
    visit = Visit(frame, request.claim.lane, request.op, request.lent.id, frame.stop)
    visit.prepare()
    return partial(visit.run, request.function, perform)


def _finish(request: _Use, box: list[Any], census: keeping.Census | None, ageings: int) -> None:
    """Await the result in `box`, and note what the host keeps of it. No variable may refer to it meanwhile."""
    frame = request.frame
    direct = id(box[0])
    box[0] = tools.wait_for(box[0], frame.settings.loop, frame.stop, request.timeout)
    if tools.may_give_kept(request.lent, request.op):
        census = census or keeping.Census((), frame.shared.boundary.is_copied)
        request.kept = census.kept(box, ageings, was_awaited=id(box[0]) != direct, source=request.lent.value)


def _are_last_of(given: tuple[Any, ...], copies: tuple[Any, ...]) -> bool:
    """Whether the tool gets the copies in their places. A copied record that is the subject comes before them."""
    mutable = [[id(value) for value in values if can_change([value])] for values in (given, copies)]
    return mutable[0] in (mutable[1], mutable[1][1:])


def _note_changes(request: _Use, snapshot: Snapshot | None, edited: bool) -> Exception | None:
    try:
        changes = snapshot.changes() if snapshot else []
    except REFUSED as refusal:
        return TypeError(f"{request.name} ran, but what it did to its arguments cannot cross: {refusal}")
    if changes and edited:
        return TypeError(f"{request.name} ran and changed an argument, but a hook gave it a copy: yours is as before")
    request.changes = changes
    return None


def _wrong_thread(request: _Use) -> Exception:
    """Model code can stop using threads. Otherwise only the caller can mend it."""
    if request.claim.inline and request.frame.namespace.lane == MAIN:
        return UsageError(f"{request.name} {threads.FOR_CALLER}")
    return Reject(f"{request.name} {threads.FOR_MODEL}")


def _leave(frame: Frame, lent: Lent) -> None:
    leave, stop = tools.bind(lent, "exit", ""), Stop()
    visit = Visit(frame, frame.namespace.lane, "exit", lent.id, stop)
    left = visit.run(leave, leave, Cancelled.__name__, "the cell ended inside this block")
    tools.wait_for(left, frame.settings.loop, stop)
