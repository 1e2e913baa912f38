"""What a model is told about a value: short, quick however large the value is, and silent about secrets.

Data is copied into the sandbox, so its head may be shown. Any other object stays in the host: only its interface is.
"""

import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from importlib.util import find_spec
from itertools import islice
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from invocant.values import tables
from invocant.values.locks import first_bytes

LIMIT = 900  # characters in a preview
HEAD = 160  # characters of a value's head
PARSED = 1_000_000  # bytes of the largest JSON file that is described by its structure
INSTRUCTION_LIMIT = 100_000
INSTRUCTION = r"(?i)(.*_)?(task|instructions?|guidance|guidelines|prompt|message|question|query|request|goal|rules)"
SCALARS = {"builtins": "NoneType bool int float complex range", "decimal": "Decimal", "fractions": "Fraction"}
SCALARS |= {"datetime": "date datetime time timedelta", "uuid": "UUID"}
OWN_NAME = r"(?m)(?<=\Afunction: )[^\s(]*(?=\()|(?<=^  )\w*(?=\.\w+\(.*\))|(?<=help\()\w*(?=\.method\))"
OWN_NAME += r"|(?<=^  First print\()\w*(?=\(\.\.\.\))"
LOADERS = {".json": "json.loads({}.read_text())", ".jsonl": "[json.loads(line) for line in {}.open()]"}
SECRET = r"(?i)key|token|secret|pass|pwd|auth|credential|dsn|cookie"


def is_instruction(name: str, value: object) -> bool:
    """Whether an input is text addressed to the model, which the prompt holds in full."""
    return isinstance(value, str) and len(value) <= INSTRUCTION_LIMIT and bool(re.fullmatch(INSTRUCTION, name))


def preview(value: object, name: str = "") -> str:
    """Describe `value`, which model code knows as `name`."""
    try:
        text = _describe(value, name)
    except Exception:
        text = f"{type(value).__name__} object"
    return _cut(text, LIMIT).encode(errors="backslashreplace").decode()[:LIMIT]


def signature(function: Callable[..., object], name: str) -> str:
    """The whole signature and docstring."""
    return f"{_call(function, name)}\n{_doc(function)}".strip()


def methods(obj: object) -> dict[str, Callable[..., object]]:
    """The public methods, found without running a property or `__getattr__`."""
    found = {}
    for name, (member, own) in _members(obj).items():
        if own and callable(member) and not isinstance(member, type):
            found[name] = member
        elif not own and _is_method(member):
            found[name] = member.__get__(obj, type(obj)) if hasattr(member, "__get__") else member
    return found


def _describe(value: Any, name: str) -> str:
    kind = type(value)
    if hasattr(kind, "__preview__"):
        # The host does not know what the variable is called.
        return re.sub(OWN_NAME, name, value.__preview__) if name else str(value.__preview__)
    if kind.__name__ == "History" and kind.__module__.startswith("invocant."):
        return f"History of {len(value)} turns; index it, or call {name}.search(query, k=5)"
    if isinstance(value, ModuleType):
        return f"module {value.__name__}"
    if isinstance(value, Path):
        return _path(value, name or "path")
    if kind in (str, bytes, bytearray):
        size = f" of length {len(value)}" if len(value) > HEAD else ""
        return f"{kind.__name__}{size}: {_literal(value, HEAD)}"
    if _is_collection(value):
        return f"{kind.__name__}{_contents(value)}: {_literal(value, LIMIT // 2 if len(value) <= 12 else HEAD // 2)}"
    if _is(value, "numpy", "ndarray"):
        return f"numpy array of {value.dtype}, shape {value.shape}: {_literal(value.flat[:13].tolist(), HEAD)}"
    if table := tables.table(value):
        return _frame(table)
    if column := tables.column(value):
        return f"{column.kind} of {len(value)} {column.dtype}, which starts {_literal(column.head, HEAD)}"
    if _is(value, "pyarrow", "Scalar"):
        return f"pyarrow Scalar of {value.type}: {_literal(value.as_py(), HEAD)}"
    if _is(value, "pyarrow", "Schema"):
        return f"pyarrow Schema: {', '.join(f'{field.name!r} ({field.type})' for field in islice(value, 60))}"
    if _is(value, "pyarrow", "DataType") or _is(value, "polars", "DataType") or _is(value, "polars", "Schema"):
        return f"{kind.__module__.partition('.')[0]} {value}"
    if _is(value, "pandas", "Series"):
        head = dict(value.iloc[:5].items())
        return f"pandas Series of {len(value)} {value.dtype}, which starts {_literal(head, HEAD)}"
    if _is_scalar(value) or _fields(value) is not None:
        return f"{kind.__name__}: {_literal(value, LIMIT // 2)}"
    if inspect.isroutine(value) or isinstance(value, type) or _is(value, "functools", "partial"):
        text = signature(value, name)
        if re.search(r"-> (list\[)?dict(\[str, (Any|object)\])?\]?$", text.partition("\n")[0]):
            text += f"\nFirst print({name}(...)) to see its keys."
        return f"{'class' if isinstance(value, type) else 'function'}: {text}".replace("\n", "\n  ")
    return _interface(value, name or "obj")


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room - 3] + "..."


def _is(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a heavy module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_scalar(value: object) -> bool:
    plain = any(_is(value, module, name) for module, names in SCALARS.items() for name in names.split())
    return plain or value is None or isinstance(value, Enum | PurePath) or _is(value, "numpy", "generic")


def _is_collection(value: object) -> bool:
    standard = type(value).__module__ in ("builtins", "collections", "invocant.repl.references")
    return standard and (isinstance(value, list | tuple | set | frozenset | dict) or _is(value, "collections", "deque"))


def _fields(value: Any) -> list[str] | None:
    """The fields to show of a record: a named tuple, or a dataclass or pydantic model with no methods of its own."""
    kind = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return list(kind._fields)
    fields = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "__pydantic_fields__", None)
    if not fields or any(not own and _is_method(member) for member, own in _members(value).values()):
        return None
    return [name for name, field in fields.items() if field.repr and not name.startswith("_")]


def _contents(value: Any) -> str:
    def kinds(items: Any) -> str:
        return " | ".join(islice(dict.fromkeys(type(item).__name__ for item in islice(items, 50)), 4))

    if not value:
        return ""
    inner = f"{kinds(value)}, {kinds(value.values())}" if isinstance(value, dict) else kinds(value)
    return f"[{inner}] of length {len(value)}"


def _literal(value: Any, room: int, depth: int = 0) -> str:
    """Like `repr`, but it stops after about `room` characters and only names what is not data."""
    if type(value) in (str, bytes, bytearray):
        room = min(max(room, 40), HEAD)
        return repr(value[:room]) + "..." * (len(value) > room)
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, PurePath):
        return f"Path({value.name!r})"
    if _is_scalar(value) and sys.getsizeof(value) < 500:
        return _cut(str(value) if _is(value, "numpy", "generic") else repr(value), HEAD)
    pairs: Iterator[tuple[str, object]]
    if depth > 4:
        return "..."
    if (fields := _fields(value)) is not None:
        left, right, pairs = f"{type(value).__name__}(", ")", ((f"{f}=", getattr(value, f)) for f in fields)
    elif table := tables.table(value):
        return f"<{table.kind} of {len(value)} rows, columns {_literal(table.names[:13], room, depth + 1)}>"
    elif column := tables.column(value):
        return f"<{column.kind} of {len(value)} {_cut(column.dtype, HEAD // 2)}>"
    elif not _is_collection(value):
        return f"<{type(value).__name__}>"
    elif isinstance(value, dict):
        left, right, pairs = "{", "}", ((f"{_literal(k, 40, depth + 1)}: ", v) for k, v in value.items())
    else:
        left, right = "()" if isinstance(value, tuple) else "{}" if isinstance(value, set | frozenset) else "[]"
        pairs = (("", item) for item in value)
    # The keys of a first record say more than a second record would.
    record = depth == 1 and (fields is not None or isinstance(value, dict)) and room > HEAD // 4
    parts: list[str] = []
    room = max(room, LIMIT // 3) if record else room
    for label, item in pairs:
        if parts and (room <= 0 or (len(parts) == 5 and not fields and len(value) > (24 if label else 12))):
            parts.append("...")
            break
        parts.append(label + _literal(item, room // 2 if label else room, depth + 1))
        room -= len(parts[-1]) + 2
    return left + ", ".join(parts) + right


def _frame(table: tables.Table) -> str:
    rows, width = table.value.shape
    title = f"{table.kind} of {rows} rows and {width} columns:"
    corner = [tables.corner(table, at) for at in range(len(table.names))]
    names = [f"{_literal(name, 40)} ({_cut(c.dtype, HEAD)})" for name, c in zip(table.names, corner, strict=True)]
    # Distinct values, so that a column of labels shows more than one of them.
    heads = [", ".join([*dict.fromkeys(_literal(cell, 40) for cell in column.head)][:3]) for column in corner]
    more = ", ..." * (rows > 3)
    text = "\n  ".join([title, *(f"{name}: {head}{more}" for name, head in zip(names, heads, strict=True))])
    return text if len(text) <= LIMIT else f"{title} {', '.join(names)}"


def _path(path: Path, name: str) -> str:
    if path.is_dir():
        with os.scandir(path) as entries:
            names = sorted(entry.name + "/" * entry.is_dir() for entry in islice(entries, 1000))
        listed = (_cut(repr(names[:12])[1:-1], 400) or "nothing") + ", ..." * (len(names) > 12)
        usage = f"Each path in {name}.iterdir() has .name, .read_text() and .stat().st_size"
        return f"Path of a folder that holds {listed}\n  {usage}"
    if not path.is_file():  # opening a pipe would block, or eat what it holds
        return f"Path of {path.name!r}, which {'is not a regular file' if path.exists() else 'does not exist'}"
    status = path.stat()
    size = status.st_size
    head = first_bytes(path, 4096)
    about = f"{path.suffix} file ({size} bytes)".lstrip()  # shown the file's name, a model opens that instead
    if head.count(0) > max(1, len(head) // 1000) or b"\0" in head[:16]:  # exports of text can hold a stray one
        return f"Path of a binary {about}, which starts {head[:16]!r}"
    suffix = path.suffix.lower()
    if suffix == ".json" and size <= PARSED:
        with suppress(ValueError, RecursionError):
            data = _describe(json.loads(path.read_text()), name)
            return f"Path of a {about}, whose text is a {data}\n  Read it with {LOADERS[suffix].format(name)}"
    lines = [line for line in head.decode("utf-8-sig", "replace").splitlines() if line.strip(" \t,;")]
    # A title or comments above a table must not crowd out its header and rows.
    separators = [sum(map(line.count, ",;\t|")) for line in lines[:12]]
    above = next((at for at, count in enumerate(separators[:6]) if count and count in separators[at + 1 : at + 2]), 0)
    shown = [_cut(line, HEAD if at else LIMIT // 2) for at, line in enumerate(lines[: above + 4])]
    load = LOADERS.get(suffix, "{}.read_text().splitlines()")
    if suffix == ".csv" and not above and "," in "".join(lines[:1]):
        load = "pd.read_csv({})" if find_spec("pandas") else "list(csv.DictReader({}.open(encoding='utf-8-sig')))"
    return "\n  ".join([f"Path of a {about}, which starts:", *shown, f"Read it with {load.format(name)}"])


def _members(obj: object) -> dict[str, tuple[Any, bool]]:
    """Each public attribute as it is stored, and whether the instance holds it."""
    found: dict[str, tuple[Any, bool]] = {}
    for base in reversed(type(obj).__mro__):
        if base.__module__ != "pydantic.main":
            found |= {name: (member, False) for name, member in vars(base).items()}
    if type(obj).__dictoffset__ and not isinstance(obj, type):
        found |= {name: (member, True) for name, member in object.__getattribute__(obj, "__dict__").items()}
    return {name: entry for name, entry in found.items() if isinstance(name, str) and not name.startswith("_")}


def _is_method(member: object) -> bool:
    wrapped = isinstance(member, classmethod) or _is(member, "functools", "partialmethod")
    return wrapped or (callable(member) and not isinstance(member, type))


def _interface(obj: Any, name: str) -> str:
    kind, found = type(obj), methods(obj)
    lines = [f"{kind.__name__} object. {_summary(obj)}".strip()]
    if isinstance(obj, Iterator):
        lines.append("An iterator: it can be looped over once.")
    elif able := [use for method, use in PROTOCOLS.items() if hasattr(kind, method)]:
        lines.append(f"Supports {', '.join(able)}.")
    if callable(obj):
        lines.append(_call(obj, name))
    if attributes := [key for key in _members(obj) if key not in found]:
        lines.append(_cut("Attributes: " + ", ".join(attributes), HEAD * 2))
    styles: tuple[Callable[[str, Any], str], ...] = (
        lambda key, m: f"{_call(m, key)}  # {_summary(m)}".removesuffix("  # "),
        lambda key, m: _call(m, key),
    )
    for describe in styles:
        text = "\n  ".join(lines + [describe(f"{name}.{key}", method) for key, method in islice(found.items(), 40)])
        if len(text) <= LIMIT and len(found) <= 40:
            return text
    lines.append(f"{len(found)} methods; dir() lists them, help({name}.method) explains one: {', '.join(found)}")
    return "\n  ".join(lines)


PROTOCOLS = {"__len__": "len()", "__getitem__": "indexing", "__iter__": "iteration", "__enter__": "with"}


def _doc(thing: Any) -> str:
    while _is(thing, "functools", "partial"):
        thing = thing.func
    doc = thing.__doc__ if inspect.isroutine(thing) or isinstance(thing, type) else type(thing).__doc__
    # A dataclass with no docstring is given one that spells out its defaults.
    generated = isinstance(doc, str) and doc.startswith(f"{getattr(thing, '__name__', type(thing).__name__)}(")
    return inspect.cleandoc(doc) if isinstance(doc, str) and not generated else ""


def _summary(thing: object) -> str:
    return _cut(" ".join(_doc(thing).partition("\n\n")[0].split()), HEAD * 2)


class _Verbatim(str):
    __repr__ = str.__str__


def _call(function: Callable[..., object], name: str) -> str:
    name = name or getattr(function, "__name__", "")
    try:
        found = inspect.signature(function)
    except (TypeError, ValueError):
        return f"{name}(...)"

    def bare(annotation: object) -> object:
        text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        return (
            annotation
            if annotation is found.empty
            else _Verbatim(re.sub(r"(?<![\w'.])([A-Za-z_]\w*\.|<locals>\.)+(?=[A-Za-z_])", "", text))
        )

    def default(parameter: inspect.Parameter) -> object:
        value = parameter.default
        word = (
            type(value) is str
            and re.fullmatch(r"[A-Za-z_ ,.-]{0,16}\d?", value)
            and not re.search(SECRET, parameter.name)
        )
        number = type(value) in (int, float) and abs(value) < 1e6
        return (
            value
            if word or number or value is None or value is found.empty or type(value) is bool
            else _Verbatim("...")
        )

    parameters = [p.replace(annotation=bare(p.annotation), default=default(p)) for p in found.parameters.values()]
    return f"{name}{found.replace(parameters=parameters, return_annotation=bare(found.return_annotation))}"
