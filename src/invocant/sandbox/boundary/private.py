"""What a copied record holds besides its fields. That stays in the host, and is put back when the copy returns."""

import enum
from typing import Any

from msgspec import Struct

from invocant.values import kinds


class Private(Struct, eq=False):
    owner: type
    attributes: dict[str, Any]

    @property
    def can_change(self) -> bool:
        return not all(map(_is_fixed, self.attributes.values()))

    def put_in(self, record: Any) -> None:
        if kinds.is_model(type(record)):
            record.__pydantic_private__ = dict(self.attributes)
        else:
            vars(record).update(self.attributes)


def held_by(record: Any, fields: Any) -> Private | None:
    """None if making a record from these fields would give it all that this one has."""
    attributes = getattr(record, "__pydantic_private__", None)
    if attributes is not None:
        return None if _are_defaults(type(record), attributes) else Private(type(record), dict(attributes))
    stored = getattr(record, "__dict__", None)
    if not stored or isinstance(record, enum.Enum | tuple) or stored.keys() <= fields.keys():
        return None
    if kinds.is_model(type(record)):
        return None
    attributes = {name: value for name, value in stored.items() if name not in fields and not name.startswith("__")}
    return Private(type(record), attributes) if attributes else None


def differ(before: Private | None, now: Private | None) -> bool:
    if before is None or now is None:
        return before is not now
    old = before.attributes
    new = now.attributes
    return old.keys() != new.keys() or any(old[name] is not new[name] for name in old)


def _is_fixed(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_fixed, value))
    return isinstance(value, enum.Enum) or (kinds.is_data(type(value)) and type(value).__hash__ is not None)


def _are_defaults(model: Any, attributes: dict[str, Any]) -> bool:
    """Found without running the model's code, so only for defaults that are constants or empty collections."""
    declared = model.__private_attributes__
    has_own_setup = hasattr(model.model_post_init, "__wrapped__")
    if has_own_setup or attributes.keys() != declared.keys():
        return False
    for name, value in attributes.items():
        default = declared[name].default
        factory = declared[name].default_factory
        if type(value) in (list, dict, set) and not value:
            is_default = factory is type(value) or (type(default) is type(value) and not default)
        else:
            is_default = factory is None and value is default and _is_fixed(value)
        if not is_default:
            return False
    return True
