"""What model code may touch."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path

from invocant.errors import UsageError
from invocant.options import Option

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
MIN_MEMORY = 64 << 20


class SandboxOption(Option):
    """Says where model code runs. `backend.py` has a `Backend` for each kind."""


class Sandbox(SandboxOption):
    """Grants beyond the default, which is installed packages, `Path` inputs and a private scratch folder.

    `timeout` is seconds a cell. `memory` is bytes, or text such as "512MB".
    """

    def __init__(
        self,
        *,
        read: Paths = (),
        write: Paths = (),
        network: bool = False,
        subprocess: bool = False,
        timeout: float = 120,
        memory: int | str = 4 << 30,
    ) -> None:
        self.read = existing_paths("read", read)
        self.write = existing_paths("write", write)
        self.network = _flag("network", network)
        self.subprocess = _flag("subprocess", subprocess)
        self.timeout = _seconds(timeout)
        self.memory = _bytes(memory)

    def __repr__(self) -> str:
        return f"Sandbox({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class NoSandbox(SandboxOption):
    """Run model code in this process, with all that this process can reach."""

    def __init__(self, *, timeout: float = 120) -> None:
        self.timeout = _seconds(timeout)

    def __repr__(self) -> str:
        return f"NoSandbox(timeout={self.timeout!r})"


def existing_paths(name: str, value: Paths) -> tuple[Path, ...]:
    items = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    paths = []
    for item in items:
        if not isinstance(item, str | os.PathLike) or item == "":  # "" would grant the working directory
            raise UsageError(f"{name} takes a path or a list of paths, not {item!r}")
        try:
            paths.append(Path(item).expanduser().resolve(strict=True))
        except (OSError, RuntimeError, ValueError) as error:
            raise UsageError(f"Cannot grant {name} access to {os.fspath(item)!r}: {error}") from None
    return tuple(paths)


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):  # a list of hosts, or "false", must not grant everything
        raise UsageError(f"{name} is True or False, not {value!r}")
    return value


def _seconds(value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UsageError(f"timeout is a positive number of seconds, not {value!r}")
    return value


def _bytes(value: int | str) -> int:
    match = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) *(?:([KMGT])I?)?B?", str(value).strip().upper())
    size = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if not MIN_MEMORY <= size < 1 << 62:
        raise UsageError(f'memory is a number of bytes or text such as "512MB", at least 64MB, not {value!r}')
    return size
