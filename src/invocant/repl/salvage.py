"""Loading a pickle of which some parts will not load."""

import pickle
from collections.abc import Callable
from typing import Any, NoReturn


class Missing:
    """Stands for an object that could not be rebuilt. Every use of it fails, pickling included."""

    def __getattribute__(self, name: str) -> NoReturn:
        raise pickle.PicklingError("this did not load")

    def __bool__(self) -> NoReturn:
        raise pickle.PicklingError("this did not load")


def _tolerant(opcode: bytes, takes: int, gives: int = 1) -> Callable[["Salvager"], None]:
    """An instruction that, if it fails, leaves a `Missing` for its result or notes the object that it was to fill."""
    load: Any = pickle._Unpickler.dispatch[opcode[0]]

    def attempt(self: "Salvager") -> None:
        operands = self.stack[len(self.stack) - takes :]
        height = len(self.stack) - takes
        try:
            load(self)
        except Exception:
            del self.stack[height:]
            self.stack.append(Missing() if gives else operands[0])
            if not gives:
                self.spoil(operands[0])
            elif opcode == pickle.REDUCE and _sets_state(operands[0]):
                self.spoil(operands[1][0])

    return attempt


def _tolerant_of_marked(opcode: bytes, gives: int) -> Callable[["Salvager"], None]:
    """Likewise for an instruction whose operands follow a mark."""
    load: Any = pickle._Unpickler.dispatch[opcode[0]]

    def attempt(self: "Salvager") -> None:
        try:
            load(self)
        except Exception:
            self.stack.append(Missing()) if gives else self.spoil(self.stack[-1])

    return attempt


def _sets_state(function: Any) -> bool:
    return type(function) is not Missing and getattr(function, "__name__", "").endswith(("setstate", "_assign"))


class Salvager(pickle._Unpickler):
    """The standard library's unpickler in Python, which goes on past an object that will not load."""

    stack: list[Any]
    dispatch = pickle._Unpickler.dispatch | {  # type: ignore[assignment]
        pickle.STACK_GLOBAL[0]: _tolerant(pickle.STACK_GLOBAL, 2),
        pickle.BINPERSID[0]: _tolerant(pickle.BINPERSID, 1),
        pickle.REDUCE[0]: _tolerant(pickle.REDUCE, 2),
        pickle.NEWOBJ[0]: _tolerant(pickle.NEWOBJ, 2),
        pickle.NEWOBJ_EX[0]: _tolerant(pickle.NEWOBJ_EX, 3),
        pickle.BUILD[0]: _tolerant(pickle.BUILD, 2, gives=0),
        pickle.APPEND[0]: _tolerant(pickle.APPEND, 2, gives=0),
        pickle.SETITEM[0]: _tolerant(pickle.SETITEM, 3, gives=0),
        pickle.APPENDS[0]: _tolerant_of_marked(pickle.APPENDS, gives=0),
        pickle.SETITEMS[0]: _tolerant_of_marked(pickle.SETITEMS, gives=0),
        pickle.ADDITEMS[0]: _tolerant_of_marked(pickle.ADDITEMS, gives=0),
        pickle.FROZENSET[0]: _tolerant_of_marked(pickle.FROZENSET, gives=1),
    }

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.spoiled: dict[int, Any] = {}  # objects that were made but not filled, by id

    def spoil(self, value: Any) -> None:
        self.spoiled[id(value)] = value
