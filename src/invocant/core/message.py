"""A message to a session: a call that goes on in the record and the namespace of those before it."""

from contextlib import suppress
from hashlib import sha256
from typing import Any

from invocant.core import loop, prompt
from invocant.core.frame import Frame
from invocant.core.lifecycle import record_end
from invocant.core.root import Root
from invocant.core.run import Place
from invocant.errors import GaveUp, StoreError, UsageError
from invocant.hooks.base import Call
from invocant.journal.journal import Journal
from invocant.options import Option
from invocant.replay.identity.marks import data_digest
from invocant.values.inputs import describe

RECORD = "session"


class MessageId(Option):
    """Names a message, so that sending it again is safe: it gives the same answer."""

    def __init__(self, id: str) -> None:
        self.digest = sha256(id.encode()).hexdigest()[:24]


class Message(Root):
    """Its `presets` are the agent's inputs, which every message has."""

    _variables = ""  # after the message

    def answer(self, journal: Journal, name: MessageId | None) -> Any:
        """Go on with the message that was cut short if this is it, or give a named message's stored answer."""
        record, data = journal.records[RECORD], data_digest(self.identity.marks)
        last = record.opening.partition("+")[0]
        id, end = f"m{record.count}-{name.digest}-{data}" if name else f"m{record.count}-{data}", None
        if name and last.split("-")[1:2] == [name.digest]:
            id = last
        elif name and journal.store and (seq := record.answered.get(name.digest)):
            end = next(journal.store.entries(journal.id, after=seq - 1, upto=seq)).data
            id = end["id"]
        elif not name and self._was_cut_short(journal, last):
            id = last
        if id.split("-")[2:] not in ([], [data]):
            raise UsageError("This MessageId was used for another message. Give each message its own.")

        def note_changes(at_last: bool = False) -> None:
            if places := self.identity.changed(at_last) - journal.changing:
                journal.append("changing", "", places=sorted(places))
                journal.commit()

        try:
            return self.run(Place(journal, id, note_changes if self.identity.objects else None), end)
        except BaseException:
            with suppress(StoreError):
                note_changes(at_last=True)
            raise

    def _was_cut_short(self, journal: Journal, last: str) -> bool:
        """Whether the session's last message is this one, and has no answer."""
        record = journal.records[RECORD]
        if not last or (record.end and (record.end["final"] or record.end["error"] == "LimitExceeded")):
            return False
        if record.marks is None:
            return last.endswith(self.digest_in_version_1())
        differing = {place for place, _ in record.marks.items() ^ self.identity.marks.items()}
        return last.count("-") == 1 and differing <= journal.changing

    def _record(self, id: str) -> str:
        return RECORD

    def _origin(self, id: str, name: str) -> str:
        return name if name in self.presets else f"{id}:{name}"

    def _open(self, frame: Frame, id: str) -> None:
        presets = {name: value for name, value in frame.call.inputs.items() if name in self.presets}
        frame.standing = prompt.task(*describe(presets), None) if presets else ""
        super()._open(frame, id)

    def _begin(self, frame: Frame, encoded: dict[str, bytes], **data: Any) -> None:
        record = frame.record
        if record.opening.partition("+")[0] not in ("", frame.call.id) and not (record.end or {}).get("final"):
            frame.write("notice", text=prompt.note("unanswered"))
            if store := frame.journal.store:
                from invocant.hooks.pending import withdraw

                withdraw(store, frame.journal.id)
        # A preset is given again only when it has changed.
        digests = {name: sha256(value).digest() for name, value in encoded.items() if name in self.presets}
        changed = {name: digest for name, digest in digests.items() if digest != record.digests.get(name)}
        given = {name: value for name, value in encoded.items() if name in changed or name not in digests}
        instructions, previews = describe({name: frame.call.inputs[name] for name in given})
        frame.open(
            "message",
            prompt=frame.task(instructions, previews),
            inputs=given,
            digests=changed,
            marks=self.identity.marks,
            **data,
        )
        said = "\n".join(text for name, text in instructions.items() if name not in self.presets)
        frame.write("turn", llm_response="", repl_output=f"User: {said}", repl_exception=None, feedback=None)

    def _play(self, frame: Frame) -> Any:
        try:
            result = loop.run(frame)
        except GaveUp:
            frame.save()
            raise
        self._variables = frame.variables()[:2_000]
        frame.save()
        return result

    def _end(self, journal: Journal, call: Call, outcome: BaseException | str, **data: Any) -> None:
        """With no commit, since the session is about to sync as it lets go of its lease."""
        record = journal.records[RECORD]
        record_end(journal, RECORD, call, outcome, variables=self._variables, **data)
        if isinstance(outcome, str | GaveUp) and record.checkpoint:
            journal.save(rebase=RECORD if record.checkpoint["steps"] == record.count else None)
