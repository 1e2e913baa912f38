"""The sandbox's side of each use of a host object."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from invocant.repl import codec, errors, references

if TYPE_CHECKING:
    from invocant.repl.kernel import Kernel


class Tools:
    def __init__(self, kernel: "Kernel") -> None:
        self._kernel = kernel
        self._watched: list[tuple[Any, bytes]] = []

    def builtins(self) -> dict[str, Any]:
        """The names that compiled cells rely on."""
        return {"__awaitable__": _awaitable}

    def use(self, reference: str, op: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = codec.encode((args, kwargs), references.refer)
        status, body = self._kernel.ask_for_cell("use", reference, op, name, arguments)
        return self.unwrap(status, body)

    def unwrap(self, status: str, body: bytes) -> Any:
        value = codec.decode(body, self._kernel.resolve)
        if status == "error":
            raise errors.rebuild(self._kernel.builtins, *value)
        return references.read_only(value, self._watched) if status == "part" else value

    def describe(self, reference: references.Reference, full: bool = False) -> str:
        return str(self._kernel.ask("describe", reference._id, vars(reference).get("_method", ""), full)[0])

    def check_copies(self) -> None:
        """At the end of a cell: fail if it changed a copy of part of a host object."""
        watched, self._watched = self._watched, []
        if any(codec.encode(part, references.refer) != before for part, before in watched):
            raise TypeError(references.LOST_WRITE)


async def _awaitable(value: Any) -> Any:
    """Every `await` goes through this, since host tools have been awaited already."""
    return await value if isinstance(value, Awaitable) else value
