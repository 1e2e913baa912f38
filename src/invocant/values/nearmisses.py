"""Values that are not quite the record that was asked for, and can mean only one thing.

A tuple for several fields is not among them: two numbers in the wrong order would pass unnoticed.
"""

from typing import Any

from invocant.values import kinds, records, shapes, typetext


def readings(kind: Any, value: Any) -> list[Any]:
    """What to try as a `kind`, in order. If all fail, the last one's error says most."""
    record = shapes.core(kind)
    fields = shapes.given_fields(record)
    if not fields or kinds.is_root_model(record) or _is_instance(value, record):
        return [value]
    if (named := _by_name(value)) is not None and any(key in named for field in fields for key in _keys(field)):
        return [value] if type(value) is dict else [value, named]
    if len(fields) > 1:
        return [value]
    bare = {fields[0].name: value}
    # A dict of other keys would pass for a record that has a default, and its content would be lost.
    return [bare] if type(value) is dict and value and not _reads_any_key(record) else [value, bare]


def _is_instance(value: Any, record: type) -> bool:
    return not kinds.is_typed_dict(record) and isinstance(value, record)


def _by_name(value: Any) -> dict[Any, Any] | None:
    if type(value) is dict:
        return value
    if kinds.is_a(value, "pandas", "Series") and value.index.is_unique and value.size < 1_000:
        return dict(value.items())
    if kinds.field_names(type(value)) is not None:  # as when model code has defined the class again
        return dict(records.contents(value))
    return None


def _keys(field: typetext.Field) -> list[str]:
    aliases = [getattr(info, name, None) for info in field.metadata for name in ("alias", "validation_alias")]
    return [field.name, *(alias for alias in aliases if isinstance(alias, str))]


def _reads_any_key(record: type) -> bool:
    """Whether the user's validators or settings may make sense of keys that are not fields."""
    validators = getattr(getattr(record, "__pydantic_decorators__", None), "model_validators", {}).values()
    aliases = [field.validation_alias for field in getattr(record, "__pydantic_fields__", {}).values()]
    return (
        any(validator.info.mode != "after" for validator in validators)
        or not all(isinstance(alias, str | None) for alias in aliases)
        or getattr(record, "model_config", {}).get("extra") == "allow"
    )
