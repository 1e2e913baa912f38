"""Puts new definitions into a Python file, so that a model need not repeat the rest."""

import ast
import io
import re
import textwrap
from typing import NamedTuple

_MARKER = re.compile(r"\s*# *EVOLVE-BLOCK-(START|END)\b")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Redefined(NamedTuple):
    text: str
    fixed: list[str]  # the names that were left alone, since they lie outside the marked blocks


def redefined(source: str, code: str) -> Redefined:
    """A statement that replaces nothing goes before the next one that does, or else after the last."""
    lines = _lines(source)
    given = [line for line in _lines(textwrap.dedent(code)) if not _MARKER.match(line)]
    statements = ast.parse(source).body
    old = {name: node for node in statements if (name := _name(node))}
    present = set(map(ast.dump, statements))
    replacements: dict[ast.stmt, list[str]] = {}
    fixed = []
    waiting: list[str] = []
    target = None
    for node in ast.parse("".join(given), "the new code").body:
        name = _name(node)
        if _is_docstring(node) or (name not in old and ast.dump(node) in present):
            continue
        if name in old and not _is_editable(old[name], lines):
            fixed += [] if ast.dump(node) in present else [name]
            continue
        waiting.append("".join(given[_span(node)]))
        if name in old:
            target = old[name]
            replacements[target], waiting = waiting, []
    if target is None:
        names = ", ".join(name for name, node in old.items() if _is_editable(node, lines))
        raise ValueError(f"Nothing was saved. The code must define one of these anew, or use write or edit: {names}")
    replacements[target] += waiting
    for node in sorted(replacements, key=lambda node: -node.lineno):
        lines[_span(node)] = ["\n\n".join(dict.fromkeys(replacements[node]))]
    return Redefined("".join(lines), fixed)


def as_saving(cell: str, name: str, source: bytes) -> str:
    """A small model often replies with the program's new functions, and no call to save them. This adds the call."""
    try:
        statements = ast.parse(cell).body
        if (quoted := _closed_too_late(statements, name)) is not None:
            cell, statements = quoted, ast.parse(quoted).body
        own = {node.name for node in ast.parse(source).body if isinstance(node, _DEFINITIONS)}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return cell
    definitions = [node for node in statements if isinstance(node, _DEFINITIONS)]
    names = [node.name for node in definitions if node.name in own]
    if not names or re.search(r"(?<![\w.])(write|edit|redefine)\(", cell):
        return cell
    code = "".join(_lines(cell)[: definitions[-1].end_lineno])  # what follows is an example of their use
    report = f"Rewrote {', '.join(names)}."
    match statements[-1]:
        case ast.Return(value=ast.Constant(value=str(said))):
            report = said
    return f"redefine({name!r}, {code!r})\nreturn {report!r}"


def _closed_too_late(statements: list[ast.stmt], name: str) -> str | None:
    """The code of a lone `redefine`, if the Worker's own `return` stands inside its quotes."""
    match statements:
        case [ast.Expr(ast.Call(ast.Name("redefine"), [ast.Constant(file), ast.Constant(str(code))]))] if file == name:
            return code if any(isinstance(node, ast.Return) for node in ast.parse(code).body) else None
    return None


def _lines(text: str) -> list[str]:
    """Split as Python's parser does, each with its end."""
    return [line.removesuffix("\n") + "\n" for line in io.StringIO(text, newline=None)]


def _name(node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return "__main__"
    return ""


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _span(node: ast.stmt) -> slice:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return slice(first - 1, node.end_lineno)


def _is_editable(node: ast.stmt, lines: list[str]) -> bool:
    markers = {number: found[1] for number, line in enumerate(lines, 1) if (found := _MARKER.match(line))}
    above = [kind for number, kind in markers.items() if number < node.lineno]
    return not markers or above[-1:] == ["START"]
