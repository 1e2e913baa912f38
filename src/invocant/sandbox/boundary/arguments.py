"""A tool's arguments, checked and coerced by its annotations."""

import inspect
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from invocant.sandbox.boundary.lending import Boundary, Lent
from invocant.sandbox.boundary.repeats import Joiner
from invocant.values import codec, losses, returns, typetext
from invocant.values.signatures import hints

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_shapes: WeakKeyDictionary[Any, dict[bool, "_Shape | None"]] = WeakKeyDictionary()


def classes_used(lent: Lent) -> Iterator[type]:
    """The records and enums that the annotations of an object and its methods mention."""
    for tool in [lent.value, *(inspect.getattr_static(lent.value, name, None) for name in lent.methods)]:
        for hint in hints(tool).values() if callable(tool) or isinstance(tool, classmethod) else ():
            if not returns.is_scalar(hint):
                yield from returns.named_types(hint)


class _Shape:
    """The parameters of one tool, and the type of each."""

    def __init__(self, tool: Any) -> None:
        self.hints = dict(hints(tool))
        self.signature: inspect.Signature | None = None
        self.is_borrowed = False  # from the function that it wraps, which may get other arguments
        with suppress(TypeError, ValueError):
            self.signature = inspect.signature(tool, follow_wrapped=False)
        if not self.signature or all(p.kind in _VARIADIC for p in self.signature.parameters.values()):
            with suppress(TypeError, ValueError):
                own = self.signature
                self.signature = inspect.signature(tool)
                self.is_borrowed = own != self.signature
        parameters = list(self.signature.parameters.values()) if self.signature else []
        self.positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self.keywords = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        self.more_positional = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")
        self.more_keywords = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")
        self.optional = {p.name for p in parameters if p.default is None}
        self.is_simple = len(parameters) == len(self.positional)
        for parameter in parameters:
            if type(parameter.default).__name__ == "FieldInfo" and parameter.name in self.hints:
                self.hints[parameter.name] = Annotated[self.hints[parameter.name], parameter.default]
        self.hints = {p.name: self.hints[p.name] for p in parameters if self.hints.get(p.name, Any) is not Any}
        # A call with positional arguments of just these types needs no further look.
        self.exact_types = tuple(map(self.hints.get, self.positional)) if self.is_simple else None

    def names_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        """The parameter that each positional argument goes to."""
        if self.is_simple and not kwargs and len(args) == len(self.positional):
            return self.positional
        try:
            if self.signature:
                self.signature.bind(*args, **kwargs)
        except TypeError:
            if not self.is_borrowed:
                raise
            return [""] * len(args)
        return (self.positional + [self.more_positional] * len(args))[: len(args)]

    def keyword_hint(self, name: str) -> Any:
        if name in self.keywords:
            return self.hints.get(name, Any)
        hint = self.hints.get(self.more_keywords, Any)
        if typing.get_origin(hint) is typing.Unpack:
            hint = typetext.hints(typing.get_args(hint)[0]).get(name, Any)
            return (
                typing.get_args(hint)[0] if typing.get_origin(hint) in (typing.Required, typing.NotRequired) else hint
            )
        return hint


def _shape(tool: Any) -> _Shape | None:
    """None for a tool without annotations."""
    is_method = isinstance(tool, types.MethodType)
    try:
        key = tool.__func__ if is_method else tool
        known = _shapes.get(key) or _shapes.setdefault(key, {})
    except TypeError:  # it cannot be hashed or weakly referred to
        known = {}
    if is_method not in known:
        known[is_method] = _Shape(tool) if hints(tool) else None
    return known[is_method]


class Arguments:
    """A call's arguments, as they came from the sandbox."""

    def __init__(self, boundary: Boundary, data: bytes, tool: Any, names: set[str]) -> None:
        """`names` collects the aliases of the host objects among them."""
        self._boundary = boundary
        self._shape = _shape(tool) if tool is not None else None
        self._checked: dict[int, Any] = {}
        declared = Any if self._shape and self._shape.hints else None
        match boundary.decode(data, declared, checked=self._checked, names=names):
            case tuple(args), dict(kwargs), *repeats if not kwargs or all(isinstance(name, str) for name in kwargs):
                self.args = args
                self.kwargs = kwargs
                self._repeats = repeats
            case _:
                raise codec.Malformed("not the arguments of a call")

    def coerce(self, tool_name: str) -> None:
        try:
            if self._shape:
                self._convert(self._shape)
            if self._repeats:  # afterwards, since pydantic copies what it checks
                self._join_repeats()
        except TypeError as error:
            raise TypeError(f"{error}; {tool_name} did not run") from None

    def _convert(self, shape: _Shape) -> None:
        if not self.kwargs and tuple(map(type, self.args)) == shape.exact_types:
            return
        pairs = zip(shape.names_for(self.args, self.kwargs), self.args, strict=True)
        self.args = tuple([self._one(name, shape.hints.get(name, Any), value) for name, value in pairs])
        if self.kwargs:
            self.kwargs = {name: self._one(name, shape.keyword_hint(name), v) for name, v in self.kwargs.items()}

    def _join_repeats(self) -> None:
        joiner = Joiner(self._boundary, (*self.args, *self.kwargs.values()))
        for link in self._repeats:
            joiner.join(link)
        count = len(self.args)
        self.args = joiner.arguments[:count]
        self.kwargs = dict(zip(self.kwargs, joiner.arguments[count:], strict=True))

    def _one(self, name: str, hint: Any, value: Any) -> Any:
        if type(value) is hint or hint is Any:
            return value
        if value is None and self._shape and name in self._shape.optional:
            return value
        if self._boundary.is_lent(value) and _is_instance(value, hint):
            return value  # a check of its items would use it up, or hand the tool a copy
        try:
            coerced = returns.coerce(hint, value, self._checked)
            if coerced is value:
                return value
            losses.refuse(value, coerced)
        except returns.Mismatch as error:
            raise TypeError(f"argument `{name}`: {error}") from None
        except TypeError:  # pydantic cannot check this annotation
            return value
        if _is_richer(value, coerced):
            return value
        self._boundary.note_paths(coerced)
        return coerced


def _is_richer(value: Any, coerced: Any) -> bool:
    """Such as a Counter for a dict."""
    return type(coerced) is dict and isinstance(value, dict) and losses.same_items(value, coerced)


def _is_instance(value: Any, hint: Any) -> bool:
    origin = typing.get_origin(hint)
    args = typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_is_instance(value, arg) for arg in args)
    try:
        return origin is not Annotated and isinstance(value, origin or hint)
    except TypeError:
        return False
