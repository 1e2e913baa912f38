"""A record from the sandbox, as an instance of its class: new, unchanged or edited."""

from collections.abc import Callable
from typing import Any, Protocol

from invocant.sandbox.boundary import classes, originals, private
from invocant.sandbox.boundary.edits import Editor
from invocant.sandbox.boundary.originals import Fields, Originals, Prints
from invocant.values import losses, records
from invocant.values.codec import Malformed
from invocant.values.records import Origin


class Lender(Protocol):
    """What this needs of the `Boundary`."""

    originals: Originals

    def is_copy(self, value: Any) -> bool: ...

    def can_copy(self, value: Any) -> bool: ...

    def note_paths(self, value: Any) -> None: ...


def construct(lender: Lender, kind: type, given: Any, checked: dict[int, Any]) -> Any:
    """A new record, from what model code gave its constructor."""
    record = classes.construct(kind, given, checked)
    losses.refuse(classes.as_given(kind, given), record)
    lender.note_paths(record)
    return record


class Rebuilder:
    """Serves one value."""

    def __init__(self, lender: Lender, checked: dict[int, Any], decode: Callable[[bytes], Any]) -> None:
        """`checked` has the objects that need no validation, by id. `decode` reads a recipe."""
        self._lender = lender
        self._checked = checked
        self._decode = decode
        self._editor = Editor(lender.is_copy, checked)

    def stored(self, kind: type, body: Any) -> Any:
        """One that the host encoded itself."""
        if classes.has_validators(kind) and type(body) is dict:
            return self._editor.assemble(kind, body)
        return classes.construct(kind, body, self._checked)

    def received(self, kind: type, body: Any, origin: Any = None) -> Any:
        if classes.has_validators(kind) and type(body) is dict:
            match origin:
                case bytes(), bytes(), bool():
                    return self._from_origin(kind, body, Origin(*origin))
                case None if self._lender.originals.has(kind, self._prints(body)):  # as from release 0.1.0
                    return self._editor.assemble(kind, body)
        return construct(self._lender, kind, body, self._checked)

    def _from_origin(self, kind: type, fields: Fields, origin: Origin) -> Any:
        classes.refuse_unknown(kind, fields)
        before = self._lender.originals.get(kind, origin.token)
        if not origin.recipe or (before is not None and not origin.is_partial):
            return self._with_edits(kind, fields, before)
        given = self._arguments(origin.recipe)
        edited = originals.differing(self._prints(given), self._prints(fields))
        made = construct(self._lender, kind, given, self._checked)
        contents = records.contents(made)
        unseen = {name: v for name, v in contents.items() if name not in edited and not self._lender.can_copy(v)}
        record = self._with_edits(kind, fields | unseen, before or self._prints(contents))
        if held := private.held_by(made, contents):
            held.put_in(record)
        return record

    def _with_edits(self, kind: type, fields: Fields, before: Prints | None) -> Any:
        now = self._prints(fields)
        changed = None if before is None else originals.differing(before, now)
        if changed == [] or self._lender.originals.has(kind, now):
            return self._editor.assemble(kind, fields)
        record = self._editor.edited(kind, fields, changed)
        self._lender.note_paths([getattr(record, name) for name in changed or fields if name in fields])
        return record

    def _arguments(self, recipe: bytes) -> Fields:
        try:
            request = self._decode(recipe)
        except RecursionError:
            raise Malformed("records are nested too deeply") from None
        match request:
            case (_, dict(given)), _:
                return given
        raise Malformed("not the recipe of a record")

    def _prints(self, fields: Fields) -> Prints:
        return originals.prints_of(fields, self._lender.is_copy)
