"""Cells that only return a literal. The host reads these as data, so they need no sandbox.

Whatever is in any doubt is not one, and goes to the sandbox: this must give just what that would.
"""

import ast
from itertools import accumulate

from invocant.values import codec
from invocant.values.patterns import pattern
from invocant.values.preview import preview
from invocant.values.protocol import Ran

MAX_LENGTH = 100_000  # characters
MAX_NESTING = 20
MAX_DIGITS = 300  # within the lowest limit that a program can set on ints

# Python warns of any other escape, and the warning belongs in the cell's output.
_ESCAPE = r"""\\[\n\\'"abfnrtvxuU]"""
_STRING = "|".join(
    rf"{q * 3}(?:[^\\{q}]++|{_ESCAPE}|{q}(?!{q * 2}))*+{q * 3}|{q}(?!{q * 2})(?:[^\\{q}\r\n]++|{_ESCAPE})*+{q}"
    for q in "'\""
)
_COMMENT = r"#[^\r\n]*+"
_TEXT = pattern(f"{_STRING}|{_COMMENT}")
_OPENER = pattern("['\"#]")
# Of code with a "$" for each string and no comments. No value follows another, so only brackets make a tree deep.
_ATOM = rf"\$[$ \n]*+|-?[0-9][0-9_.]{{0,{MAX_DIGITS}}}+(?:[eE][-+]?[0-9]{{1,3}})?|True|False|None"
_SHAPE = pattern(rf"\n*+return\b(?:[(\[{{ \n]*+(?:{_ATOM})?+[)\]}} \n]*+(?:[,:]|\Z))++")
_STEP = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


def outcome(code: str) -> Ran | None:
    """What a root's sandbox would answer, if the code only returns text, numbers, lists, tuples and dicts."""
    if not _is_safe_to_parse(code):
        return None
    try:
        match ast.parse(code).body:
            case [ast.Return(node)] if not (node and _has_a_set(node, code)):
                value = ast.literal_eval(node) if node else None
            case _:
                return None
    # Some versions of Python raise SystemError when two threads parse at once.
    except (SyntaxError, ValueError, TypeError, RecursionError, SystemError):
        return None
    return Ran("returned", preview(value), codec.encode(value, repr))


def _is_safe_to_parse(code: str) -> bool:
    if len(code) > MAX_LENGTH or "/invocant-" in code:  # the sandbox puts its own scratch folder for an earlier one
        return False
    shape = _shape(code)
    if not _SHAPE.fullmatch(shape):
        return False
    return max(accumulate(_STEP.get(character, 0) for character in shape)) <= MAX_NESTING


def _shape(code: str) -> str:
    """It ends at a quote that starts no string, since a search from each later quote would take quadratic time."""
    parts = []
    at = 0
    while (start := _OPENER.search(code, at)) and (text := _TEXT.match(code, start.start())):
        parts += [code[at : text.start()], "" if text[0][0] == "#" else "$"]
        at = text.end()
    return "".join(parts) + code[at:]


def _has_a_set(node: ast.expr, code: str) -> bool:
    """The order of its items differs from one process to another."""
    return "{" in code and any(type(part) is ast.Set for part in ast.walk(node))
