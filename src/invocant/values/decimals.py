"""The settings of `decimal`'s context, as data. The module is imported only where they are not the standard ones."""

import sys
from typing import Any

Settings = list[Any]  # empty for the standard ones

_NAMES = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_STANDARD = [28, "ROUND_HALF_EVEN", -999_999, 999_999, 1, 0, "DivisionByZero InvalidOperation Overflow"]


def current() -> Settings:
    if not (getcontext := getattr(sys.modules.get("decimal"), "getcontext", None)):
        return []
    context = getcontext()
    traps = " ".join(sorted(signal.__name__ for signal, is_set in context.traps.items() if is_set))
    settings = [*(getattr(context, name) for name in _NAMES), traps]
    return [] if settings == _STANDARD else settings


def adopt(settings: Settings) -> None:
    if not settings:
        return
    import decimal

    *values, traps = settings
    signals = [getattr(decimal, name) for name in traps.split()]
    decimal.setcontext(decimal.Context(**dict(zip(_NAMES, values, strict=True)), traps=signals))
