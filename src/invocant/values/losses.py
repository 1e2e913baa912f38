"""The conversions that pydantic allows although they drop or invent information."""

import operator
from collections import deque
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Integral, Rational
from typing import Any

from invocant.values import kinds, records
from invocant.values.exceptions import Mismatch

_ORDERED = (list, tuple, deque)


def same_items(given: dict[Any, Any], made: dict[Any, Any]) -> bool:
    return all(map(operator.is_, [*given, *given.values()], [*made, *made.values()]))


def refuse(given: Any, made: Any) -> None:
    """Raise `Mismatch` if `made` says less than, or something other than, the `given` that it was coerced from."""
    if given is made:
        return
    if type(made) is float and isinstance(given, Rational | Decimal):
        _refuse_rounding(given, made)
    elif isinstance(made, date | time) and _is_number(given):
        raise Mismatch(f"{given!r} is ambiguous as a {type(made).__name__}: give one, or ISO text")
    elif type(made) is date and isinstance(given, datetime) and given.tzinfo:
        raise Mismatch("a date would lose the time zone: give a date")
    elif isinstance(made, set | frozenset) and isinstance(given, (*_ORDERED, set, frozenset)):
        if len(made) < len(given):
            raise Mismatch("a set would drop the repeated items: give a set")
    elif isinstance(given, dict) and kinds.field_names(type(made)) is not None:
        _refuse_in_record(given, made)
    elif type(made) is dict and isinstance(given, dict):
        _refuse_in_dict(given, made)
    elif isinstance(made, _ORDERED) and isinstance(given, _ORDERED) and len(made) == len(given):
        for pair in zip(given, made, strict=True):
            refuse(*pair)


def _is_number(value: Any) -> bool:
    """pydantic reads one as seconds since 1970, so 20250101 would be a day of that year."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return isinstance(value, int | float | Decimal)


def _refuse_rounding(given: Any, made: float) -> None:
    from fractions import Fraction

    rounded = made == float(given) and made != (int(given) if isinstance(given, Integral) else given)
    if rounded and Fraction(repr(made)) != given:
        raise Mismatch(f"{given!r:.60} would be rounded as a float: give a float")


def _refuse_in_dict(given: dict[Any, Any], made: dict[Any, Any]) -> None:
    if len(made) < len(given):
        dropped = [key for key in given if key not in made and isinstance(key, str | int | float)]
        raise Mismatch(f"some keys would be dropped or merged: {dropped!r:.200}")
    for key in given.keys() & made.keys():
        refuse(given[key], made[key])


def _refuse_in_record(given: dict[Any, Any], made: Any) -> None:
    kind = type(made)
    fields = records.contents(made)
    if kinds.is_root_model(kind):
        return refuse(given, made.root)
    for name in given.keys() & fields.keys():
        refuse(given[name], fields[name])
    declared = getattr(kind, "__pydantic_fields__", {}).values()
    aliases = [field.validation_alias or field.alias for field in declared]
    validators = getattr(getattr(kind, "__pydantic_decorators__", None), "model_validators", {}).values()
    reads_any_key = any(validator.info.mode != "after" for validator in validators)
    reads_any_key |= not all(isinstance(alias, str | None) for alias in aliases)
    known = {*fields, *getattr(kind, "__dataclass_fields__", ()), *(a for a in aliases if isinstance(a, str))}
    unknown = [key if isinstance(key, str) else type(key) for key in given if key not in known]
    if unknown and not reads_any_key:
        raise Mismatch(f"{kind.__name__} has no field {unknown[0]!r:.60}; it has {', '.join(fields)}")
    return None
