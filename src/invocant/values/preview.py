"""What a model is told about a value: short, quick however large the value is, and silent about secrets.

Data is copied into the sandbox, so its head may be shown. Any other object stays in the host: only its interface is.
"""

import inspect
import json
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from invocant.values import interfaces, kinds, tables
from invocant.values.history import History, HistoryEntry
from invocant.values.kinds import Kind, is_a
from invocant.values.locks import first_bytes

LIMIT = 900  # characters in a preview
HEAD = 160  # characters of a value's head
PARSED = 1_000_000  # bytes of the largest JSON file that is described by its structure
INSTRUCTION_LIMIT = 100_000
INSTRUCTION = r"(?i)(.*_)?(task|instructions?|guidance|guidelines|prompt|message|question|query|request|goal|rules)"
PROTOCOLS = {"__len__": "len()", "__getitem__": "indexing", "__iter__": "iteration", "__enter__": "with"}
LOADERS = {".json": "json.loads({}.read_text())", ".jsonl": "[json.loads(line) for line in {}.open()]"}
# Where a preview that was written under another name has that name.
_NAME_PLACES = (
    r"(?<=\Afunction: )[^\s(]*(?=\()",  # function: NAME(
    r"(?<=^  )\w*(?=\.\w+\(.*\))",  # NAME.method(...)
    r"(?<=help\()\w*(?=\.method\))",  # help(NAME.method)
    r"(?<=^  First print\()\w*(?=\(\.\.\.\))",  # First print(NAME(...))
)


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
    return f"{interfaces.call(function, name)}\n{interfaces.doc(function)}".strip()


def _describe(value: Any, name: str) -> str:
    cls = type(value)
    if hasattr(cls, "__preview__"):
        text = str(value.__preview__)
        return re.sub("|".join(_NAME_PLACES), name, text, flags=re.MULTILINE) if name else text
    kind = kinds.of(cls)
    if cls is History:
        return f"History of {len(value)} turns; index it, or call {name}.search(query, k=5)"
    if kind is Kind.MODULE:
        return f"module {value.__name__}"
    if isinstance(value, Path):
        return _path(value, name or "path")
    if cls in (str, bytes, bytearray):
        size = f" of length {len(value)}" if len(value) > HEAD else ""
        return f"{cls.__name__}{size}: {_literal(value, HEAD)}"
    if _is_collection(value):
        return f"{cls.__name__}{_contents(value)}: {_literal(value, LIMIT // 2 if len(value) <= 12 else HEAD // 2)}"
    # What is refused at the boundary, such as a subclass of a table, may be passed within the sandbox.
    if kind in (Kind.DATA, Kind.TABLE, Kind.REFUSED) and (text := _of_library(value)):
        return text
    if kind in (Kind.RECORD, Kind.ENUM, Kind.PATH) or kinds.is_scalar(cls) or isinstance(value, HistoryEntry):
        return f"{cls.__name__}: {_literal(value, LIMIT // 2)}"
    if kind is Kind.FUNCTION or isinstance(value, type) or inspect.isroutine(value):
        text = signature(value, name)
        if interfaces.gives_unknown_keys(value):
            text += f"\nFirst print({name}(...)) to see its keys."
        return f"{'class' if isinstance(value, type) else 'function'}: {text}".replace("\n", "\n  ")
    return _interface(value, name or "obj")


def _of_library(value: Any) -> str:
    """Data of numpy, pandas, polars or Arrow; "" for other data."""
    if is_a(value, "numpy", "ndarray"):
        return f"numpy array of {value.dtype}, shape {value.shape}: {_literal(value.flat[:13].tolist(), HEAD)}"
    if table := tables.table(value):
        return _frame(table)
    if column := tables.column(value):
        return f"{column.kind} of {len(value)} {column.dtype}, which starts {_literal(column.head, HEAD)}"
    if is_a(value, "pyarrow", "Scalar"):
        return f"pyarrow Scalar of {value.type}: {_literal(value.as_py(), HEAD)}"
    if is_a(value, "pyarrow", "Schema"):
        return f"pyarrow Schema: {', '.join(f'{field.name!r} ({field.type})' for field in islice(value, 60))}"
    if is_a(value, "pyarrow", "DataType") or is_a(value, "polars", "DataType", "Schema"):
        return f"{kinds.library(type(value))} {value}"
    if is_a(value, "pandas", "Series"):
        head = dict(value.iloc[:5].items())
        return f"pandas Series of {len(value)} {value.dtype}, which starts {_literal(head, HEAD)}"
    return ""


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room - 3] + "..."


def _is_collection(value: object) -> bool:
    is_standard = type(value).__module__ in ("builtins", "collections", "invocant.repl.copies")
    return is_standard and isinstance(value, list | tuple | set | frozenset | dict | deque)


def _shown_fields(record: Any) -> list[str]:
    cls = type(record)
    declared = cls.model_fields if kinds.is_model(cls) else getattr(cls, "__dataclass_fields__", {})
    return [name for name in kinds.field_names(cls) or () if name not in declared or declared[name].repr]


def _contents(value: Any) -> str:
    def classes(items: Any) -> str:
        names = dict.fromkeys(type(item).__name__ for item in islice(items, 50))
        return " | ".join(islice(names, 4))

    if not value:
        return ""
    inner = f"{classes(value)}, {classes(value.values())}" if isinstance(value, dict) else classes(value)
    return f"[{inner}] of length {len(value)}"


def _literal(value: Any, room: int, depth: int = 0) -> str:
    """Like `repr`, but it stops after about `room` characters and only names what is not data."""
    cls = type(value)
    if cls in (str, bytes, bytearray):
        room = min(max(room, 40), HEAD)
        return repr(value[:room]) + ("..." if len(value) > room else "")
    kind = kinds.of(cls)
    if kind is Kind.ENUM:
        return f"{cls.__name__}.{value.name}"
    if kind is Kind.PATH:
        return f"Path({value.name!r})"
    if kinds.is_scalar(cls) and sys.getsizeof(value) < 500:
        return _cut(str(value) if is_a(value, "numpy", "generic") else repr(value), HEAD)
    if depth > 4:
        return "..."
    if kind is Kind.RECORD or isinstance(value, HistoryEntry):
        fields = ((f"{name}=", getattr(value, name)) for name in _shown_fields(value))
        return f"{cls.__name__}({_items(fields, _widened(room, depth), depth)})"
    if table := tables.table(value):
        return f"<{table.kind} of {len(value)} rows, columns {_literal(table.names[:13], room, depth + 1)}>"
    if column := tables.column(value):
        return f"<{column.kind} of {len(value)} {_cut(column.dtype, HEAD // 2)}>"
    if not _is_collection(value):
        return f"<{cls.__name__}>"
    if isinstance(value, dict):
        pairs = ((f"{_literal(key, 40, depth + 1)}: ", item) for key, item in value.items())
        return "{" + _items(pairs, _widened(room, depth), depth, is_long=len(value) > 24) + "}"
    items = _items((("", item) for item in value), room, depth, is_long=len(value) > 12)
    if isinstance(value, tuple):
        return f"({items})"
    return "{" + items + "}" if isinstance(value, set | frozenset) else f"[{items}]"


def _widened(room: int, depth: int) -> int:
    """The keys of a first record say more than a second record would."""
    return max(room, LIMIT // 3) if depth == 1 and room > HEAD // 4 else room


def _items(labelled: Iterator[tuple[str, object]], room: int, depth: int, is_long: bool = False) -> str:
    parts: list[str] = []
    for label, item in labelled:
        if parts and (room <= 0 or (is_long and len(parts) == 5)):
            parts.append("...")
            break
        parts.append(label + _literal(item, room // 2 if label else room, depth + 1))
        room -= len(parts[-1]) + 2
    return ", ".join(parts)


def _frame(table: tables.Table) -> str:
    rows, width = table.value.shape
    title = f"{table.kind} of {rows} rows and {width} columns:"
    corner = [tables.corner(table, at) for at in range(len(table.names))]
    names = [f"{_literal(name, 40)} ({_cut(c.dtype, HEAD)})" for name, c in zip(table.names, corner, strict=True)]
    # Distinct values, so that a column of labels shows more than one of them.
    heads = [", ".join([*dict.fromkeys(_literal(cell, 40) for cell in column.head)][:3]) for column in corner]
    more = ", ..." if rows > 3 else ""
    text = "\n  ".join([title, *(f"{name}: {head}{more}" for name, head in zip(names, heads, strict=True))])
    return text if len(text) <= LIMIT else f"{title} {', '.join(names)}"


def _folder(path: Path, name: str) -> str:
    with os.scandir(path) as entries:
        names = sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in islice(entries, 1000))
    listed = _cut(", ".join(map(repr, names[:12])), 400) or "nothing"
    more = ", ..." if len(names) > 12 else ""
    usage = f"Each path in {name}.iterdir() has .name, .read_text() and .stat().st_size"
    return f"Path of a folder that holds {listed}{more}\n  {usage}"


def _path(path: Path, name: str) -> str:
    if path.is_dir():
        return _folder(path, name)
    if not path.is_file():  # opening a pipe would block, or eat what it holds
        return f"Path of {path.name!r}, which {'is not a regular file' if path.exists() else 'does not exist'}"
    size = path.stat().st_size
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


def _interface(obj: Any, name: str) -> str:
    cls = type(obj)
    methods = interfaces.methods(obj)
    lines = [f"{cls.__name__} object. {_summary(obj)}".strip()]
    if isinstance(obj, Iterator):
        lines.append("An iterator: it can be looped over once.")
    elif able := [use for method, use in PROTOCOLS.items() if hasattr(cls, method)]:
        lines.append(f"Supports {', '.join(able)}.")
    if callable(obj):
        lines.append(interfaces.call(obj, name))
    if attributes := [key for key in interfaces.members(obj) if key not in methods]:
        lines.append(_cut("Attributes: " + ", ".join(attributes), HEAD * 2))
    if len(methods) <= 40:
        for describe in (_explained, interfaces.call):
            text = "\n  ".join(lines + [describe(method, f"{name}.{key}") for key, method in methods.items()])
            if len(text) <= LIMIT:
                return text
    lines.append(f"{len(methods)} methods; dir() lists them, help({name}.method) explains one: {', '.join(methods)}")
    return "\n  ".join(lines)


def _explained(function: Callable[..., object], name: str) -> str:
    call = interfaces.call(function, name)
    return f"{call}  # {summary}" if (summary := _summary(function)) else call


def _summary(thing: object) -> str:
    first_paragraph = interfaces.doc(thing).partition("\n\n")[0]
    return _cut(" ".join(first_paragraph.split()), HEAD * 2)
