"""`typing.TypedDict` on Python 3.11, where pydantic takes only that of `typing_extensions`.

pydantic is given a twin of each such class, and of each class with a field that leads to one.
"""

import copy
import dataclasses
import sys
import types
import typing
from typing import Annotated, Any, get_args, get_origin

import typing_extensions

from invocant.values import kinds, typetext


def _needs_twin(hint: Any) -> bool:
    return sys.version_info < (3, 12) and any(map(typing.is_typeddict, typetext.walk(hint)))


class Twins:
    def __init__(self) -> None:
        self.originals: dict[Any, type] = {}  # by twin
        self._twins: dict[Any, Any] = {}

    def of(self, hint: Any) -> Any:
        """The same type, in a form that pydantic takes."""
        if not _needs_twin(hint):
            return hint
        origin = get_origin(hint)
        args = get_args(hint)
        if origin is Annotated:
            return Annotated[self.of(args[0]), *args[1:]]
        if origin is types.UnionType:
            origin = typing.Union
        if origin is not None:
            inner = tuple(map(self.of, args))
            return self.of(origin)[inner[0] if len(inner) == 1 else inner]
        if hint in self._twins:
            return self._twins[hint]
        if (target := typetext.target(hint)) is not None:
            parameters = getattr(hint, "__type_params__", ())
            alias: Any = typing_extensions.TypeAliasType
            return alias(hint.__name__, self.of(target), type_params=parameters)
        return hint if kinds.is_model(hint) else self._class(hint)

    def _class(self, cls: Any) -> Any:
        # It is known before its fields are, since one of those may lead back to it.
        twin = self._twins[cls] = _bare_twin(cls)
        self.originals[twin] = cls
        twin.__annotations__ = {name: self.of(hint) for name, hint in typetext.hints(cls).items()}
        if kinds.is_typed_dict(cls):
            twin.__required_keys__ = cls.__required_keys__
            twin.__optional_keys__ = cls.__optional_keys__
            if hasattr(cls, "__pydantic_config__"):
                twin.__pydantic_config__ = cls.__pydantic_config__
        elif dataclasses.is_dataclass(cls):
            twin.__dataclass_fields__ = {name: copy.copy(field) for name, field in cls.__dataclass_fields__.items()}
            for name, field in twin.__dataclass_fields__.items():
                field.type = twin.__annotations__.get(name, field.type)
        return twin


def _bare_twin(cls: Any) -> Any:
    parameters = getattr(cls, "__parameters__", ())
    bases: list[Any] = [typing_extensions.TypedDict if kinds.is_typed_dict(cls) else cls]
    if parameters:
        bases.append(typing.Generic[parameters])  # type: ignore[index]
    return types.new_class(cls.__name__, tuple(bases), exec_body=lambda body: body.update(__module__=cls.__module__))
