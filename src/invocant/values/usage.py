"""How to use a function or an object, for the model. It never advises a call, since any call may cost something."""

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from invocant.values import interfaces, kinds, literals, secrets, signatures, typetext
from invocant.values.fitting import SHORT, Preview, fullest
from invocant.values.literals import HEAD, cut

MAX_SIZE = 8_000  # bytes for one function or object; the rest is for help() to give
MAX_CLASS_DOC = 1_000  # characters; a longer docstring is mostly on how to make such an object
MAX_METHODS = 80  # that are shown with their signatures
PROTOCOLS = {"__len__": "len()", "__getitem__": "indexing", "__iter__": "iteration", "__enter__": "with"}
PROPERTIES = (property, functools.cached_property)

Method = Callable[..., object]


def manual(function: Method, name: str) -> str:
    """The whole signature and docstring, and the records that it uses."""
    return "\n".join(filter(None, [interfaces.call(function, name), interfaces.doc(function), *_records([function])]))


def of_function(function: Method, name: str, room: int) -> Preview:
    room = min(room, MAX_SIZE)
    return fullest(map(_indented, _function_forms(function, name or getattr(function, "__name__", ""), room)), room)


def of_object(obj: Any, name: str, room: int) -> Preview:
    if kinds.library(type(obj)) in sys.stdlib_module_names:  # the model knows these
        room = SHORT
    elif not kinds.is_value(type(obj)):
        room = min(room, MAX_SIZE)
    return fullest((_indented(lines) if lines else None for lines in _Object(obj, name).forms(room)), room)


def _function_forms(function: Method, name: str, room: int) -> Iterator[list[str]]:
    call = f"{'class' if isinstance(function, type) else 'function'}: {interfaces.call(function, name)}"
    doc = interfaces.doc(function)
    records = _records([function])
    yield [call, doc, *records]
    more = f"This is cut short; help({name}) gives all of it."
    yield [call, cut(doc, room // 2), *records, more]
    yield [call, cut(doc, HEAD * 2), more]


class _Object:
    def __init__(self, obj: Any, name: str) -> None:
        self._obj = obj
        self._name = name
        self._methods = interfaces.methods(obj)
        self._attributes = {key: m for key, m in interfaces.members(obj).items() if key not in self._methods}

    def forms(self, room: int) -> Iterator[list[str] | None]:
        """Its lines, in ever less detail."""
        obj, methods = self._obj, self._methods
        title = f"{type(obj).__name__} object."
        doc = interfaces.doc(obj)
        if len(doc) > MAX_CLASS_DOC or kinds.library(type(obj)) == "invocant":
            doc = _summary(doc)
        head = [f"{title} {_summary(doc)}".strip(), *self._abilities()]
        names = [cut("Attributes: " + ", ".join(self._attributes), HEAD * 2)] if self._attributes else []
        more = f"help({self._name}.method) explains one"
        if len(methods) <= MAX_METHODS:
            calls = {interfaces.call(m, f"{self._name}.{key}"): interfaces.doc(m) for key, m in methods.items()}
            records = _records([*methods.values(), *([obj] if callable(obj) else [])])
            explained = [_explained(call, text) for call, text in calls.items()]
            fields = self._fields()
            values = {key: literals.whole(value, room) for key, value in fields.items()}
            attributes = self._attribute_lines(_without_secrets(values))
            everything = [f"{title} {doc}".strip(), *head[1:], *attributes, *explained, *records]
            yield everything if all(values.values()) else None
            starts = _without_secrets({key: literals.start(value, HEAD, depth=1) for key, value in fields.items()})
            yield [*head, *self._attribute_lines(starts), *explained, *records]
            yield [*head, *names, *explained, *records]
            summaries = [_explained(call, _summary(text)) for call, text in calls.items()]
            note = f"The docs are cut short; {more}."
            yield [*head, *names, *summaries, *records, note]
            yield [*head, *names, *summaries, note]
            yield [*head, *names, *calls, note]
        yield [*head, *names, f"{len(methods)} methods; dir() lists them, {more}: {', '.join(methods)}"]

    def _abilities(self) -> Iterator[str]:
        obj = self._obj
        if isinstance(obj, Iterator):
            yield "An iterator: it can be looped over once."
        elif able := [use for method, use in PROTOCOLS.items() if hasattr(type(obj), method)]:
            yield f"Supports {', '.join(able)}."
        if callable(obj):
            method = type(obj).__call__
            yield _explained(
                interfaces.call(obj, self._name), interfaces.doc(method) if inspect.isfunction(method) else ""
            )

    def _attribute_lines(self, values: dict[str, str]) -> list[str]:
        """A line for each that there is something to say about, and one for the rest."""
        hints = typetext.hints(type(self._obj))
        lines, bare = [], []
        for key in sorted(self._attributes, key=lambda key: list(hints).index(key) if key in hints else len(hints)):
            name = f"{self._name}.{key}"
            if isinstance(member := self._attributes[key].value, PROPERTIES):
                lines.append(_property(name, member))
            elif key in hints:
                line = f"{name}: {interfaces.annotation(hints[key], hints[key])}"
                lines.append(f"{line} = {values[key]}" if key in values else line)
            else:
                bare.append(key)
        return [*lines, cut("Attributes: " + ", ".join(bare), HEAD * 4)] if bare else lines

    def _fields(self) -> dict[str, Any]:
        """Only of what would be a record but for its properties. An object with methods may be a client."""
        cls = type(self._obj)
        if self._methods or not kinds.is_value(cls):
            return {}
        names = (name for name in literals.shown_fields(cls) if name in self._attributes)
        return {name: getattr(self._obj, name) for name in names if not secrets.NAME.search(name)}


def _without_secrets(values: dict[str, str | None]) -> dict[str, str]:
    return {name: text for name, text in values.items() if text and not secrets.TEXT.search(text)}


def _property(name: str, member: Any) -> str:
    getter = member.fget if isinstance(member, property) else member.func
    hint = signatures.hints(getter).get("return", Any)
    typed = name if hint is Any else f"{name}: {typetext.name(hint)}"
    return _explained(typed, f"A property. {inspect.cleandoc(member.__doc__ or '')}".strip())


def _records(functions: Iterable[Method]) -> list[str]:
    """The definitions of the records, enums and aliases that these take or give."""
    parts = (part for f in functions for hint in interfaces.types_used(f) for part in typetext.walk(hint))
    return [*dict.fromkeys(filter(None, (typetext.definition(part, _has_harmless_default) for part in parts)))]


def _has_harmless_default(field: typetext.Field) -> bool:
    if field.default in ("[]", "{}", "set()", "()") or field.default.startswith(f"{typetext.name(field.hint)}."):
        return True
    try:
        return interfaces.is_harmless(field.name, ast.literal_eval(field.default))
    except (ValueError, SyntaxError):
        return False


def _explained(call: str, doc: str) -> str:
    comments = "\n  # ".join(line for line in doc.splitlines() if line.strip())
    return f"{call}  # {comments}" if comments else call


def _summary(doc: str) -> str:
    return cut(" ".join(doc.partition("\n\n")[0].split()), HEAD * 2)


def _indented(lines: list[str]) -> str:
    return "\n  ".join(line for line in "\n".join(lines).splitlines() if line.strip())
