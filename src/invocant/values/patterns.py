"""Regular expressions that cost nothing until they are used."""

import re
from typing import Any, cast


class _Uncompiled:
    def __init__(self, source: str, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = method = getattr(re.compile(self._source, self._flags), name)
        return method


def pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Compiled on first use: a call needs few of these, and together they would slow a program's start."""
    return cast(re.Pattern[str], _Uncompiled(source, flags))
