"""The arguments of a call that the host makes, and how its inputs are packed for the sandbox."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from invocant.core.settings import Settings
from invocant.core.shown import REFUSED
from invocant.errors import UsageError
from invocant.options import Option
from invocant.replay.identity.marks import Identity, digest_of
from invocant.sandbox.boundary import tools
from invocant.sandbox.boundary.lending import Boundary
from invocant.values import returns
from invocant.values.attachments import File, FileRef

TABLE_FILES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet")


class BadInput(UsageError):
    """An input cannot be given to model code. If a tool made the call, the tool may handle this."""


class Encoding(NamedTuple):
    """How one input is encoded."""

    origin: str  # what the references in it are named after
    version: int  # of the format


class Packed(NamedTuple):
    inputs: dict[str, bytes]
    grants: list[str]  # the paths among them
    types: bytes  # the classes that model code may need
    files: list[FileRef]


@dataclass
class Arguments:
    options: list[Option]
    settings: Settings
    inputs: dict[str, Any]  # the scope's too
    returns: Any = None
    batch: tuple[int, int] | None = None
    boundary: Boundary = field(default_factory=Boundary)
    presets: frozenset[str] = frozenset()  # inputs that do not tell this call from another

    def __post_init__(self) -> None:
        if self.settings.within:
            self.boundary.outer = self.settings.within.boundary
        backend, tables = self.settings.backend, has_tables(self.inputs)
        if tables or not backend.can_start_late or any(isinstance(x, Path | File) for x in self.inputs.values()):
            backend.warm(tables)
        try:
            self.returns_text = None if self.returns is None else returns.describe(self.returns)
        except TypeError as error:
            raise UsageError(str(error)) from None

    @cached_property
    def identity(self) -> Identity:
        inputs = {name: value for name, value in self.inputs.items() if name not in self.presets}
        return Identity(inputs, self._returns_name)

    def digest_with_files(self) -> str:
        from invocant.replay.identity import files

        return digest_of(self.identity.marks | files.contents(map(str, self.identity.paths)))

    def digest_in_version_1(self) -> str:
        """What release 0.1.0 knew this call by. Objects with state count as equal, and paths by name."""
        names = sorted(self.inputs.keys() - self.presets)
        digest = sha256(repr((names, self._returns_name)).encode())
        boundary = Boundary()
        for name in names:
            digest.update(encode(boundary, name, self.inputs[name], Encoding("", 1), Path.absolute))
        return digest.hexdigest()[:24]

    def pack(self, inputs: dict[str, Any], encoding_of: Callable[[str], Encoding]) -> Packed:
        """`inputs` are this call's, as hooks left them."""
        boundary, within = self.boundary, self.settings.within
        grants: list[str] = []
        files: list[FileRef] = []

        def grant(path: Path) -> Path:
            if (within and path in within.boundary.made_paths) or not os.path.exists(path):
                return path
            grants.append(str(path.absolute()))
            return path.absolute()

        encoded = {
            name: encode(boundary, name, self._found(name, value), encoding_of(name), grant, files)
            for name, value in inputs.items()
        }
        kinds = [kind for lent in list(boundary.lent.values()) for kind in tools.classes_used(lent)]
        kinds += boundary.classes.values()
        kinds += [] if self.returns is None else returns.named_types(self.returns)
        return Packed(encoded, grants, boundary.encode_classes(dict.fromkeys(kinds)) if kinds else b"", files)

    @property
    def _returns_name(self) -> str:
        return str(self.returns_text).partition("\n")[0]

    def _found(self, name: str, value: Any) -> Any:
        """An input that is itself a path must exist, or be one that model code may create."""
        if not isinstance(value, Path) or os.path.exists(value):
            return value
        if not self.settings.backend.may_write(value):
            raise BadInput(f"The input `{name}` is the path {value}, but there is no such file or folder.")
        return value.absolute()


def encode(
    boundary: Boundary,
    name: str,
    value: Any,
    encoding: Encoding,
    on_path: Callable[[Path], Path],
    files: list[FileRef] | None = None,
) -> bytes:
    try:
        return boundary.encode(
            value, encoding.origin, name=name, on_path=on_path, version=encoding.version, files=files
        )
    except REFUSED as error:
        raise BadInput(f"The input `{name}` cannot cross into the sandbox: {error}") from None


def has_tables(inputs: dict[str, Any]) -> bool:
    """Whether an input, or the first item in one, is a pandas object or a file that pandas will read."""
    for value in inputs.values():
        if type(value) in (dict, list):
            value = next(iter(value.values() if type(value) is dict else value), None)
        if type(value).__module__.partition(".")[0] == "pandas":
            return True
        if isinstance(value, Path | File) and value.name.lower().endswith(TABLE_FILES):
            return True
    return False
