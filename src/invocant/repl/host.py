"""What references and tools need of the kernel."""

from collections.abc import Callable
from typing import Any, Protocol


class Uses(Protocol):
    """Carries out uses of host objects."""

    def use(self, reference: str, op: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def describe(self, reference: Any, full: bool = False) -> str: ...


class Host(Protocol):
    """The way to the host."""

    builtins: dict[str, Any]

    @property
    def tools(self) -> Uses: ...

    @property
    def resolve(self) -> Callable[[Any], Any]: ...

    def ask(self, op: str, *args: Any) -> list[Any]: ...

    def ask_for_cell(self, op: str, *args: Any) -> list[Any]: ...
