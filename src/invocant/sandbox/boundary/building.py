"""Run a record class's own code for its stand-in: when one is made, and when a validated field is assigned."""

from typing import Any

from invocant.sandbox.boundary import classes, edits, originals, private, rebuilding
from invocant.sandbox.boundary.lending import Boundary
from invocant.values import codec, records
from invocant.values.exceptions import Mismatch
from invocant.values.records import Origin
from invocant.values.specs import Built


def build(boundary: Boundary, request: bytes, key: str) -> bytes:
    """An encoded `Built`. Nothing is lent for it, so the record still goes to the host after a restart."""
    checked: dict[int, Any] = {}
    recipe = b""
    match boundary.decode(request, Any, checked=checked):
        case (bytes(spec), dict(given)), _:
            before = originals.prints_of(given, boundary.is_copy)
            record = rebuilding.construct(boundary, boundary.class_of(spec, ours=False), given, checked)
            recipe = request
        case (record, str(name), value), _ if boundary.is_copy(record) and name in records.contents(record):
            before = originals.prints_of(records.contents(record) | {name: value}, boundary.is_copy)
            _assign(record, name, value)
        case _:
            raise codec.Malformed("not a record to build")
    fields = records.contents(record)
    changed = originals.differing(before, originals.prints_of(fields, boundary.is_copy))
    made = {name: fields[name] for name in changed if name in fields}
    shown = {name: value for name, value in made.items() if boundary.can_copy(value)}
    is_partial = len(shown) < len(made) or private.held_by(record, fields) is not None
    needs_recipe = is_partial or classes.is_guarded(type(record))
    origin = Origin(boundary.vouch_for(record), recipe if needs_recipe else b"", is_partial)
    built = Built(shown, records.ungiven(record), tuple(origin))
    return boundary.encode(tuple(built), key, copy_records=True)


def _assign(record: Any, name: str, value: Any) -> None:
    try:
        setattr(record, name, value)
    except Exception as error:
        raise Mismatch(f"{type(record).__name__}.{name}: {edits.reason(error)}") from None
