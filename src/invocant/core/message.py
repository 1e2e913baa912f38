"""A message to a session: a call that goes on in the record and the namespace of those before it."""

from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from invocant.core import loop, prompt, showing
from invocant.core.arguments import Arguments, Encoding, encode
from invocant.core.frame import Frame
from invocant.core.root import Root
from invocant.core.run import Place
from invocant.errors import GaveUp, LimitExceeded, StoreError, UsageError
from invocant.journal import events
from invocant.journal.callid import SESSION, CallId, MessageKey
from invocant.journal.events import Ended
from invocant.journal.journal import Journal
from invocant.options import Option
from invocant.replay.deferral import needs_no_sandbox
from invocant.replay.identity.marks import Identity, data_digest
from invocant.sandbox.boundary.lending import Boundary
from invocant.values.history import USER
from invocant.values.kinds import FUNCTIONS
from invocant.values.preview import is_instruction

MAX_VARIABLES = 2_000  # characters of their names and types that are kept for `/vars`


class MessageId(Option):
    """Names a message, so that sending it again is safe: it gives the same answer."""

    def __init__(self, id: str) -> None:
        self.digest = sha256(id.encode()).hexdigest()[:24]


class SessionMessage(Root):
    """The presets among its arguments are the agent's inputs, which every message has."""

    def __init__(self, arguments: Arguments, journal: Journal, name: MessageId | None) -> None:
        self._record = journal.records[SESSION]
        self._earlier_end = _earlier_end(journal, name)
        self._variables = ""  # after the message
        self._earlier_variables = self._record.end.variables if self._record.end else ""
        id = self._earlier_end.id if self._earlier_end else _id_of(arguments, journal, name)
        if id.message.inputs not in ("", data_digest(arguments.identity.marks)):
            raise UsageError("This MessageId was used for another message. Give each message its own.")
        after_tool = partial(_note_changes, journal, arguments.identity) if arguments.identity.objects else None
        super().__init__(arguments, Place(journal, id, after_tool))

    def record_of(self, attempt: CallId) -> CallId:
        return SESSION

    def recorded_end(self) -> Ended | None:
        return self._earlier_end or self._record.end

    def encoding_of(self, attempt: CallId, name: str) -> Encoding:
        if name not in self.arguments.presets:
            return Encoding(f"{attempt}:{name}", self.version_of(attempt))
        return Encoding(name, self._version_of_preset(name))

    def open(self, frame: Frame, attempt: CallId) -> None:
        frame.standing = cache(partial(self._standing, frame))
        frame.namespace.may_hand_over = False
        super().open(frame, attempt)

    def begin(self, frame: Frame, opened: events.Opened) -> None:
        record, presets = self._record, self.arguments.presets
        if record.opening.first_attempt not in ("", self.id) and not self.journal.has_finished(SESSION):
            self._displace_the_last(frame)
        # A preset is given again only when it has changed.
        digests = {name: sha256(value).digest() for name, value in opened.inputs.items() if name in presets}
        changed = {name: digest for name, digest in digests.items() if digest != record.digests.get(name)}
        given = {name: value for name, value in opened.inputs.items() if name in changed or name not in presets}
        inputs = {name: frame.call.inputs[name] for name in given}
        opened = opened.changed(form="message", inputs=given, digests=changed, marks=self.arguments.identity.marks)
        frame.open(opened, self.views(frame, inputs, opened.grants))
        said = "\n".join(text for name, text in inputs.items() if name not in presets and is_instruction(name, text))
        frame.write(events.TurnEnded(llm_response="", repl_output=USER + said))

    def play(self, frame: Frame) -> Any:
        try:
            result = loop.run(frame)
        except GaveUp:
            self.namespace.save()
            raise
        if self.namespace.tree.starts:
            self._variables = self.namespace.variables()[:MAX_VARIABLES]
            self.namespace.save()
        else:
            self._variables = _with_inputs(self._earlier_variables, frame.call.inputs)[:MAX_VARIABLES]
        return result

    def on_failure(self, error: BaseException) -> None:
        super().on_failure(error)
        with suppress(StoreError):
            _note_changes(self.journal, self.arguments.identity, at_last=True)

    def end(self, ended: Ended | None) -> None:
        """With no commit, since the session is about to sync as it lets go of its lease."""
        assert ended
        record = self._record
        self.journal.append(SESSION, ended.changed(variables=self._variables))
        if ended.final and record.checkpoint:
            self.journal.save(rebase=SESSION if record.checkpoint.steps == record.count else None)
        elif ended.final and needs_no_sandbox(record):
            self.journal.save(rebase=SESSION)

    def _standing(self, frame: Frame) -> showing.Views:
        """The presets, for a fresh window. They share the room with this message's inputs."""
        presets = self.arguments.presets
        if not presets:
            return {}
        shown = showing.of_root(frame.call.inputs, frame.call.model, frame.namespace.tree.survey, frame.stop)
        return {name: view for name, view in shown.items() if name in presets}

    def _displace_the_last(self, frame: Frame) -> None:
        """It was cut short, and will not go on."""
        from invocant.hooks.pending import withdraw

        frame.write(events.Notice(prompt.note("unanswered")))
        if self.journal.store:
            withdraw(self.journal.store, self.journal.id)

    def _version_of_preset(self, name: str) -> int:
        """That of an earlier release, if it gave this very preset, so that the model's changes to it last."""
        record = self._record
        version = record.preset_versions.get(name, 1)
        if name not in record.digests or version == events.VERSION:
            return events.VERSION
        boundary, value = Boundary(), self.arguments.inputs[name]
        encoded = encode(boundary, name, value, Encoding(name, version), _absolute_if_it_exists)
        is_untyped_reference = version == 1 and boundary.is_lent(value)
        is_same = sha256(encoded).digest() == record.digests[name] and not is_untyped_reference
        return version if is_same else events.VERSION


def _earlier_end(journal: Journal, name: MessageId | None) -> Ended | None:
    """Of the message of this name, if it has been answered."""
    if not (name and (seq := journal.records[SESSION].answered.get(name.digest))):
        return None
    return next(journal.stored(Ended, after=seq - 1, upto=seq))


def _id_of(arguments: Arguments, journal: Journal, name: MessageId | None) -> CallId:
    """The last message's, if this is that one again, or else a new one."""
    record, data = journal.records[SESSION], data_digest(arguments.identity.marks)
    last = record.opening.first_attempt
    if name:
        return last if last and last.message.name == name.digest else MessageKey(record.count, name.digest, data).id
    return last if last and _was_cut_short(arguments, journal) else MessageKey(record.count, data).id


def _was_cut_short(arguments: Arguments, journal: Journal) -> bool:
    """Whether the session's last message has these arguments, no name and no answer."""
    record = journal.records[SESSION]
    last = record.opening.message
    if last.inputs or (record.end and (record.end.final or record.end.error == LimitExceeded.__name__)):
        return False
    if record.version == 1:
        return last.name == arguments.digest_in_version_1()
    differing = {place for place, _ in record.marks.items() ^ arguments.identity.marks.items()}
    return differing <= journal.changing


def _with_inputs(variables: str, inputs: dict[str, Any]) -> str:
    """The variables of a session in which no code has run, listed as the sandbox would list them."""
    listed = {item.partition(" ")[0]: item for item in variables.split(", ") if item}
    for name, value in inputs.items():
        listed[name] = f"{name} ({'Function' if isinstance(value, FUNCTIONS) else type(value).__name__})"
    return ", ".join(listed.values())


def _note_changes(journal: Journal, identity: Identity, at_last: bool = False) -> None:
    journal.note_changing(identity.changed(at_last))


def _absolute_if_it_exists(path: Path) -> Path:
    return path.absolute() if path.exists() else path
