"""The sandbox's side of each use of a host object."""

from typing import TYPE_CHECKING, Any

from invocant.repl import changes, proxies, references, scheduling
from invocant.values import codec, exceptions

if TYPE_CHECKING:
    from invocant.repl.kernel import Kernel


class Tools:
    def __init__(self, kernel: "Kernel") -> None:
        self._kernel = kernel
        self._watched: list[tuple[Any, bytes]] = []

    def builtins(self) -> dict[str, Any]:
        """The names that compiled cells rely on."""
        return {
            "__awaitable__": scheduling.awaitable,
            "__later__": scheduling.later,
            "__scheduler__": scheduling.scheduler,
            "__printable__": proxies.printable,
            "__json__": proxies.json_writer,
        }

    def use(self, reference: str, op: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = codec.encode((args, kwargs), references.refer)
        status, body = self._kernel.ask_for_cell("use", reference, op, name, arguments)
        return self.unwrap(status, body, (*args, *kwargs.values()))

    def unwrap(self, status: str, body: bytes, arguments: tuple[Any, ...] = ()) -> Any:
        if status == "declined":
            return NotImplemented
        value = codec.decode(body, self._kernel.resolve)
        if status == "changed":
            status, body, changed = value
            self._apply(arguments, changed)
            return self.unwrap(status, body, arguments)
        if status == "error":
            for changed in value[4:]:
                self._apply(arguments, changed)
            raise exceptions.rebuild(self._kernel.builtins, *value[:4])
        if status == "argument":
            return arguments[value]
        return references.read_only(value, self._watched) if status == "part" else value

    def _apply(self, arguments: tuple[Any, ...], changed: bytes) -> None:
        changes.apply(arguments, codec.decode(changed, self._kernel.resolve))

    def describe(self, reference: proxies.Proxy, full: bool = False) -> str:
        return str(self._kernel.ask("describe", reference._id, vars(reference).get("_method", ""), full)[0])

    def check_copies(self) -> None:
        """At the end of a cell: fail if it changed a copy of part of a host object."""
        watched, self._watched = self._watched, []
        if any(codec.encode(part, references.refer) != before for part, before in watched):
            raise TypeError(references.LOST_WRITE)
