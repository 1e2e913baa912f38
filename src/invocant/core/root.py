"""A call that the host makes. It gets a sandbox of its own, if it needs one."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from invocant.blocks import entered, follow_work
from invocant.core import prompt, showing
from invocant.core.arguments import Arguments, BadInput, Encoding, Packed, has_tables
from invocant.core.dispatch import Dispatcher
from invocant.core.frame import Frame, Shared
from invocant.core.home import Home
from invocant.core.lifecycle import Lifecycle, history_of, stop_everything
from invocant.core.run import Place
from invocant.core.shown import REFUSED
from invocant.errors import CallFailed, Cancelled, GaveUp, Reject, StoreError
from invocant.hooks.base import Call
from invocant.hooks.budget import Budget
from invocant.journal import events
from invocant.journal.callid import SESSION, CallId
from invocant.journal.events import CellDone, Ended
from invocant.journal.journal import Journal
from invocant.models.model import Model, default_model
from invocant.replay.recovery import RootNamespace
from invocant.replay.tree import Tree
from invocant.sandbox.policy import SandboxOption
from invocant.sandbox.survey import Survey
from invocant.values import returns
from invocant.values.attachments import Answer, File, FileRef, files_in, link_to, shelf, working_file
from invocant.values.codec import Untransferable
from invocant.values.preview import preview

PATIENT, HASTY = 30, 0.5  # seconds to wait, as a call ends, for the work that it has in flight


class Returned(NamedTuple):
    """What model code returned, before hooks."""

    value: Any
    encoded: bytes


class Root(Lifecycle):
    def __init__(self, arguments: Arguments, place: Place) -> None:
        settings = arguments.settings
        parent = settings.within.call if settings.within else None
        call = Call(
            inputs=dict(arguments.inputs),
            model=settings.model or (parent.model if parent else default_model()),
            id=place.id,
            hooks=settings.ordered_hooks(),
            parent=parent,
            returns=arguments.returns,
            batch=arguments.batch,
            depth=parent.depth + 1 if parent else 0,
            loop=settings.loop,
        )
        super().__init__(call, settings, place.journal, settings.stops)
        self.arguments = arguments
        self._place = place
        self._returned: Returned | None = None
        self._found: dict[str, FileRef] = {}  # by the paths that results gave for files

    def run(self) -> Any:
        # An `invoke` that a hook makes is not part of this call, and must not come back through that hook.
        token = entered.set(tuple(o for o in entered.get() if isinstance(o, Model | Budget | SandboxOption)))
        kept = shelf.set(self.journal)
        try:
            return super().run()
        finally:
            shelf.reset(kept)
            entered.reset(token)

    def record_of(self, attempt: CallId) -> CallId:
        """The record that an attempt goes in."""
        return attempt

    def recorded_end(self) -> Ended | None:
        return self.journal.records[self.record_of(self.id)].end

    def has_finished(self) -> bool:
        ended = self.recorded_end()
        return ended is not None and ended.id == self.id and ended.final

    def recorded_result(self) -> Any:
        ended = self.recorded_end()
        assert ended
        if ended.value is None:
            error = GaveUp(ended.text)
            error.history = history_of(self.journal, self.record_of(self.id))
            error.usage = self.call.usage
            raise error
        self._pack(self.arguments.inputs, self.id)  # so that host objects among the inputs are known again
        try:
            if not ended.value:
                raise Untransferable("a hook returned an object that is not data")
            if ended.unchecked:
                return self._checked(ended.value, self.arguments.returns, partial(_found_before, self.journal, ended))
            return self.arguments.boundary.decode(ended.value, self.arguments.returns, ours=True)
        except REFUSED as error:
            raise StoreError(f"This call has finished, but its stored result cannot be rebuilt: {error}") from None

    @contextmanager
    def frame_for(self, call: Call, attempt: CallId) -> Iterator[Frame]:
        call.model.context_window  # noqa: B018 - a missing key or model file is reported before anything starts
        settings, id = self.settings, self.record_of(attempt)
        home = settings.home or Home()
        shared = Shared(call, self.arguments.boundary, home, self._place.after_tool, self._place.after_cell, _rehearse)
        tree = Tree(self.journal, id, settings.backend, Dispatcher(shared, self.journal, id), settings.hooks_see_values)
        tree.waiter = home if home.is_here else None
        namespace = self.namespace = RootNamespace(tree, id)
        is_prose = call.returns is str and (settings.is_conversation or id == SESSION)
        namespace.delivers = is_prose or returns.takes_files(call.returns)

        def on_stop() -> None:
            if not isinstance(namespace.stop.error, CallFailed):  # a spent budget lets the work in flight be recorded
                tree.kill()

        is_orderly = True
        try:
            with namespace.stop.watch(on_stop):
                yield Frame(call, settings, namespace, shared, self.arguments.returns_text, partial(self._value, call))
        except BaseException as error:
            is_orderly = isinstance(error, CallFailed)
            raise
        finally:
            try:
                if is_orderly:
                    namespace.finish()
            finally:
                tree.close(PATIENT if is_orderly else HASTY)

    def open(self, frame: Frame, attempt: CallId) -> None:
        packed = self._pack(frame.call.inputs, attempt)
        if self.arguments.boundary.lent:
            follow_work()  # a tool may start threads
        frame.types = packed.types
        stamps = _stamps(packed.grants)
        if frame.record.opening != attempt:
            self.begin(frame, self._opened(frame, attempt, packed, stamps))
        elif changed := [path for path, stamp in stamps.items() if frame.record.stamps.get(path) != stamp]:
            frame.write(events.Notice(prompt.note("changed", names=", ".join(changed[:20])), stamps))
        frame.namespace.sync()

    def begin(self, frame: Frame, opened: events.Opened) -> None:
        """Record the inputs. `opened` has all but the prompt."""
        frame.open(opened, self.views(frame, frame.call.inputs, opened.grants))

    def views(self, frame: Frame, inputs: dict[str, Any], grants: list[str]) -> showing.Views:
        """What the prompt shows of these inputs. `grants` are the paths among them."""
        survey = Survey(self.settings.backend, partial(map, Path, grants), has_tables(frame.call.inputs))
        with closing(survey):  # so that its memory is free for the call
            return showing.of_root(inputs, frame.call.model, survey, frame.call.stop)

    def encoding_of(self, attempt: CallId, name: str) -> Encoding:
        return Encoding(f":{name}", self.version_of(attempt))

    def version_of(self, attempt: CallId) -> int:
        """A call goes on in the format that it began in, since its record names references as that does."""
        record = self.journal.records[self.record_of(attempt)]
        has_begun = record.opening == attempt or (record.end is not None and record.end.id == attempt)
        return record.version if has_begun and record.count + record.turn_count else events.VERSION

    def success(self, value: Any) -> Ended | None:
        if not self.journal.writer:
            if self.call.parent:
                self.journal.forget_tree(self.id)
            return None
        files: list[FileRef] = []
        try:
            encoded = self.arguments.boundary.encode_result(value, files)
            return self.ending(preview(value), value=encoded, files=list(dict.fromkeys(files)))
        except REFUSED:  # validation has built objects, such as a URL, and must do so again
            returned = self._returned
            encoded = returned.encoded if returned and returned.value is value else b""
            files = [file.ref for file in files_in(value) if self.journal.contents.has(file.digest)]
            return self.ending(preview(value), value=encoded, unchecked=True, files=files, found=self._found)

    def on_failure(self, error: BaseException) -> None:
        """The tool that made this call may handle its failure, but not a fault of the infrastructure."""
        if self.call.parent and not isinstance(error, BadInput | CallFailed | Reject | Cancelled):
            stop_everything(self.call.parent, error)

    def end(self, ended: Ended | None) -> None:
        super().end(ended)
        self.journal.commit(sync=not self.call.parent)

    def _value(self, call: Call, done: CellDone) -> Any:
        encoded = done.value or b""
        try:
            self._returned = Returned(self._checked(encoded, call.returns, self._find), encoded)
        except REFUSED:
            if call.returns is str and self.namespace.delivers:
                with suppress(*REFUSED):
                    if type(file := self._checked(encoded, None, self._find)) is File:
                        return Answer(link_to(file), [file])
            raise
        return self._returned.value

    def _checked(self, encoded: bytes, kind: Any, find: Callable[[str], File]) -> Any:
        token = working_file.set(find)
        try:
            return self.arguments.boundary.decode(encoded, kind)
        finally:
            working_file.reset(token)

    def _find(self, path: str) -> File:
        file = self.namespace.working_file(path)
        self._found[path] = file.ref
        return file

    def _pack(self, inputs: dict[str, Any], attempt: CallId) -> Packed:
        return self.arguments.pack(inputs, partial(self.encoding_of, attempt))

    def _opened(self, frame: Frame, attempt: CallId, packed: Packed, stamps: dict[str, str]) -> events.Opened:
        within = self.settings.within
        return events.Opened(
            form="call",
            prompt="",
            turn=frame.record.turn_count,
            inputs=packed.inputs,
            types=packed.types,
            opening=attempt,
            parent=within.key if within else None,
            scope=list(self.settings.scope),
            grants=packed.grants,
            files=list(dict.fromkeys(packed.files)),
            stamps=stamps,
            tables=has_tables(frame.call.inputs),
            seed=os.urandom(16),
            version=events.VERSION,
        )


def _found_before(journal: Journal, ended: Ended, path: str) -> File:
    if path not in ended.found:
        raise ValueError("not a file")
    return journal.load(ended.found[path])


def _rehearse(frame: Frame, questions: int, is_answered: Callable[[], bool]) -> bool:
    from invocant.core import rehearsal  # few calls ever wait

    return rehearsal.comes_back(frame, questions, is_answered)


def _stamps(paths: list[str]) -> dict[str, str]:
    statuses = ((path, os.stat(path)) for path in paths if os.path.isfile(path))
    return {path: f"{status.st_size} {status.st_mtime_ns}" for path, status in statuses}
