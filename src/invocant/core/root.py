"""A call that the host makes. It gets a sandbox of its own."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from invocant.blocks import entered, follow_work
from invocant.core import dispatch, loop, prompt
from invocant.core.frame import Frame
from invocant.core.lifecycle import drive, history_of, record_end, stop_everything, through_hooks
from invocant.core.run import Place
from invocant.core.settings import Settings
from invocant.core.shown import REFUSED
from invocant.core.spending import take_over_spending
from invocant.errors import CallFailed, Cancelled, GaveUp, Reject, StoreError, UsageError
from invocant.hooks.base import Call
from invocant.hooks.budget import Budget
from invocant.journal.journal import Journal
from invocant.models.model import Model, default_model
from invocant.replay.identity import files
from invocant.replay.identity.marks import Identity, digest_of
from invocant.replay.tree import Tree
from invocant.sandbox import process
from invocant.sandbox.boundary import tools
from invocant.sandbox.boundary.lending import Boundary
from invocant.sandbox.policy import NoSandbox, Sandbox
from invocant.values import returns
from invocant.values.codec import Untransferable
from invocant.values.inputs import describe
from invocant.values.preview import preview


@dataclass
class Root:
    settings: Settings
    inputs: dict[str, Any]
    returns: Any = None
    batch: tuple[int, int] | None = None
    boundary: Boundary = field(default_factory=Boundary)
    presets: frozenset[str] = frozenset()  # inputs that do not tell this call from another
    _returned: list[Any] = field(default_factory=list)  # what the model gave, and its encoding
    _bad_input: UsageError | None = None

    def __post_init__(self) -> None:
        if self.settings.within:
            self.boundary.outer = self.settings.within.boundary
        self.inputs = self.settings.scope | self.inputs
        if isinstance(self.settings.sandbox, Sandbox):
            process.warm(_has_tables(self.inputs))
        try:
            self._described = None if self.returns is None else returns.describe(self.returns)
        except TypeError as error:
            raise UsageError(str(error)) from None

    @cached_property
    def identity(self) -> Identity:
        inputs = {name: value for name, value in self.inputs.items() if name not in self.presets}
        return Identity(inputs, str(self._described).partition("\n")[0])

    def digest_with_files(self) -> str:
        return digest_of(self.identity.marks | files.contents(map(str, self.identity.paths)))

    def digest_in_version_1(self) -> str:
        """What release 0.1.0 knew this call by. Objects with state count as equal, and paths by name."""
        names = sorted(self.inputs.keys() - self.presets)
        digest, boundary = sha256(repr((names, str(self._described).partition("\n")[0])).encode()), Boundary()
        for name in names:
            digest.update(self._encode(boundary, name, self.inputs[name], "", Path.absolute))
        return digest.hexdigest()[:24]

    def run(self, place: Place, end: dict[str, Any] | None = None) -> Any:
        """`end` is this call's, if it has ended and is no longer the last of its record."""
        journal, id = place.journal, place.id
        settings, parent = self.settings, self.settings.within.call if self.settings.within else None
        model = parent.model if parent and not settings.model else settings.model or default_model()
        call = Call(dict(self.inputs), model, id, settings.ordered_hooks(), parent, self.returns, self.batch)
        call.depth, call.loop = parent.depth + 1 if parent else 0, settings.loop
        take_over_spending(call, settings, journal)
        if (end := end or journal.records[self._record(id)].end) and end["id"] == id and end["final"]:
            return self._stored(end, call, journal)
        # An `invoke` that a hook makes is not part of this call, and must not come back through that hook.
        token = entered.set(tuple(o for o in entered.get() if isinstance(o, Model | Budget | Sandbox | NoSandbox)))
        try:
            result = through_hooks(call, settings.stops, lambda c, attempt: self._attempt(c, place, attempt))
        except BaseException as error:
            if parent and not (error is self._bad_input or isinstance(error, CallFailed | Reject | Cancelled)):
                stop_everything(parent, error)
            with suppress(StoreError):
                self._end(journal, call, error)
            raise
        finally:
            entered.reset(token)
        if journal.writer:
            self._end(journal, call, preview(result), **self._storable(result))
        elif parent:
            journal.forget(id, finished=True)
        return result

    def _storable(self, result: Any) -> dict[str, Any]:
        try:
            return {"value": self.boundary.encode_result(result)}
        except REFUSED:  # validation has built objects, such as a URL, and must do so again
            from_model = self._returned and self._returned[0] is result
            return {"value": self._returned[1] if from_model else b"", "unchecked": True}

    def _end(self, journal: Journal, call: Call, outcome: BaseException | str, **data: Any) -> None:
        if journal.writer:
            record_end(journal, call.id, call, outcome, **data)
            journal.commit(sync=not call.parent)

    def _stored(self, end: dict[str, Any], call: Call, journal: Journal) -> Any:
        if "value" not in end:
            error = GaveUp(end["text"])
            error.history, error.usage = history_of(journal, self._record(call.id)), call.usage
            raise error
        self._pack(self.inputs, call.id)  # so that host objects among the inputs are known again
        try:
            if not end["value"]:
                raise Untransferable("a hook returned an object that is not data")
            return self.boundary.decode(end["value"], self.returns, ours="unchecked" not in end)
        except REFUSED as error:
            raise StoreError(f"This call has finished, but its stored result cannot be rebuilt: {error}") from None

    def _attempt(self, call: Call, place: Place, id: str) -> Any:
        call.model.context_window  # noqa: B018 - a missing key or model file is reported before anything starts
        tree = Tree(place.journal, self.boundary, self.settings, dispatch.serve)
        tree.after_tool = place.after_tool
        frame = tree.root = Frame(tree, call, self._record(id), self.settings)
        patient = True
        try:
            with frame.stop.watch(tree.stopped):
                return drive(frame, lambda: self._open(frame, id), self._play)
        except BaseException as error:
            patient = isinstance(error, CallFailed)
            raise
        finally:
            tree.close(patient)
            self._returned = frame.result or []

    def _play(self, frame: Frame) -> Any:
        return loop.run(frame)

    def _open(self, frame: Frame, id: str) -> None:
        record, within = frame.record, self.settings.within
        try:
            encoded, grants, frame.types = self._pack(frame.call.inputs, id)
        except UsageError as error:
            self._bad_input = error  # if a tool made this call, the tool may handle it
            raise
        if self.boundary.lent:
            follow_work()  # a tool may start threads
        frame.returns = self._described
        statuses = ((path, os.stat(path)) for path in grants if os.path.isfile(path))
        stamps = {path: f"{stat.st_size} {stat.st_mtime_ns}" for path, stat in statuses}
        if record.opening != id:
            self._begin(
                frame,
                encoded,
                opening=id,
                parent=within.key if within else None,
                scope=list(self.settings.scope),
                grants=grants,
                stamps=stamps,
                tables=_has_tables(frame.call.inputs),
                seed=os.urandom(16),
            )
        elif changed := [path for path, stamp in stamps.items() if record.stamps.get(path) != stamp]:
            frame.write("notice", text=prompt.note("changed", names=", ".join(changed[:20])), stamps=stamps)
        frame.tree.start()
        frame.sync()

    def _begin(self, frame: Frame, encoded: dict[str, bytes], **data: Any) -> None:
        frame.open("call", prompt=frame.task(*describe(frame.call.inputs)), inputs=encoded, **data)

    def _record(self, id: str) -> str:
        return id

    def _origin(self, id: str, name: str) -> str:
        """What the references in an input are named after."""
        return f":{name}"

    def _pack(self, inputs: dict[str, Any], id: str) -> tuple[dict[str, bytes], list[str], bytes]:
        """The encoded inputs, the paths among them, and the classes that model code may need."""
        boundary, within, sandbox = self.boundary, self.settings.within, self.settings.sandbox
        grants: list[str] = []

        def grant(path: Path) -> Path:
            if (within and path in within.boundary.made_paths) or not os.path.exists(path):
                return path
            grants.append(str(path.absolute()))
            return path.absolute()

        encoded = {}
        for name, value in inputs.items():
            if isinstance(value, Path) and not os.path.exists(value) and isinstance(sandbox, Sandbox):
                if not any(value.resolve().is_relative_to(folder) for folder in sandbox.write):
                    raise UsageError(f"The input `{name}` is the path {value}, but there is no such file or folder.")
                value = value.absolute()
            encoded[name] = self._encode(boundary, name, value, self._origin(id, name), grant)
        kinds = [kind for lent in list(boundary.lent.values()) for kind in tools.classes_used(lent)]
        kinds += [*boundary.classes.values(), *(() if self.returns is None else returns.named_types(self.returns))]
        return encoded, grants, boundary.encode_classes(dict.fromkeys(kinds)) if kinds else b""

    @staticmethod
    def _encode(
        boundary: Boundary, name: str, value: Any, origin: str, on_path: Callable[[Path], Path] | None = None
    ) -> bytes:
        try:
            return boundary.encode(value, origin, name=name, on_path=on_path)
        except REFUSED as error:
            raise UsageError(f"The input `{name}` cannot cross into the sandbox: {error}") from None


def _has_tables(inputs: dict[str, Any]) -> bool:
    """Whether an input, or the first item in one, is a pandas object."""
    for value in inputs.values():
        if type(value) in (dict, list):
            value = next(iter(value.values() if type(value) is dict else value), None)
        if type(value).__module__.partition(".")[0] == "pandas":
            return True
    return False
