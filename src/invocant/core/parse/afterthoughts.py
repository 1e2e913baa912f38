"""Picks what to run from a reply that goes on after its first code: it may take that back, or guess what it gives."""

import ast
import re
from typing import Literal, NamedTuple

from invocant.core.parse.syntax import LITERAL, OUTPUT_LABEL, statements, tidy, tree_of

# Few replies need these patterns, so they are compiled on first use.
_RETRACTION = r"""(?imx) (?:^[ \t*\#>]*+|[.!?,:;\u2014-][ ]?) (?:(?:but|oh|no|hmm|sorry),?[ ]){0,2}
    (?: (?:wait|actually|on[ ]second\ thoughts?)[ ]?(?:[,.!:\u2014\u2026-]|$)
      | oops\b | correction\b | my[ ](?:mistake|bad)\b
      | (?:scratch|ignore|disregard)[ ](?:that|the[ ]above)\b | I[ ](?:made[ ]an?[ ](?:mistake|error)|was[ ]wrong)
      | (?:that|this)(?:['\u2019]s|[ ]is|[ ]was)[ ]?
        (?:wrong|incorrect|(?:not|n['\u2019]t)[ ](?:quite[ ])?(?:right|correct))
      | let[ ]me[ ](?:fix|correct|redo|reconsider)\b )"""
_CLAIM = r"(?i)\b(?:outputs?|results?|prints|printed|shows|gives|gave|returns|returned|got)\b[^.\n]{0,60}\d"
_SHOWN = r"(?i)<(?:output|result|observation)>|```(?:output|text|console)"
_COMMENTED_OUTPUT = r"(?i)# *(?:outputs?|results?|prints)(?: is)?:"


class Passage(NamedTuple):
    said: str  # the prose before the code
    code: str  # "" after the prose that ends a reply


class Plan(NamedTuple):
    code: str = ""
    # The note that tells the model why some of its code is left out, or all of it.
    note: Literal["", "guessed", "undecided"] = ""


def retracts(said: str) -> bool:
    return bool(said.strip() and re.search(_RETRACTION, said))


def is_afterthought(line: str) -> bool:
    return retracts(line) or bool(re.search(_CLAIM, line))


def plan_of(passages: list[Passage]) -> Plan:
    kept = _Kept()
    for passage in (piece for whole in passages for piece in _split_at_comments(whole)):
        if kept.codes and (end := kept.consider(passage)):
            return end
        if passage.code:
            kept.add(passage.code)
    return kept.plan()


class _Kept:
    """The code that stands so far."""

    def __init__(self) -> None:
        self.codes: list[str] = []
        self._prints = False

    def add(self, code: str) -> None:
        self.codes.append(code)
        self._prints = self._prints or "print(" in code

    def plan(self) -> Plan:
        return Plan(tidy("\n".join(self.codes)))

    def consider(self, passage: Passage) -> Plan | None:
        """The whole plan, if this passage settles it. It may also take the place of the last code."""
        last = self.codes[-1]
        if retracts(passage.said):
            return self._replace(passage.code) if _returns(last) else Plan(note="undecided")
        if not passage.code:
            return None
        if not _returns(last):
            return self.plan()._replace(note="guessed") if self._is_guess(passage) else None
        if not (_returns(passage.code) and _is_fixed(last)) or passage.code.strip() == last.strip():
            return self.plan()  # what follows a return would never run
        return Plan(note="undecided") if _is_fixed(passage.code) else self._replace(passage.code)

    def _replace(self, code: str) -> Plan | None:
        dropped = self.codes.pop()
        needs_dropped = (_bound(dropped) - _bound(code)) & set(re.findall(r"\w+", code))
        return Plan(note="undecided") if needs_dropped or not code else None

    def _is_guess(self, passage: Passage) -> bool:
        """Whether it rests on output that the model has yet to see."""
        said, code = passage
        if OUTPUT_LABEL.search(said) or re.search(_SHOWN, said) or (self._prints and re.search(_CLAIM, said)):
            return True
        if not _is_fixed(code):
            return False
        texts = re.findall(r"""['"]([^'"\n]{1,80})['"]""", code)
        is_only_text = bool(texts) and not re.search(r"\d", code)  # such as the 'Done.' after an action
        return self._prints or not is_only_text or any(text in said for text in texts)


def _split_at_comments(passage: Passage) -> list[Passage]:
    """A comment counts as prose if it takes back the return above it, or shows output before a fixed return."""
    if "\n#" not in passage.code:
        return [passage]
    lines = list(statements(passage.code))
    last = ""
    for at, line in enumerate(lines):
        if not line.startswith("#"):
            last = line if line.strip() else last
        elif (last.startswith("return") and retracts(line)) or (last and re.match(_COMMENTED_OUTPUT, line)):
            rest = "".join(lines[at + 1 :])
            if not last.startswith("return") and not _is_fixed(rest):
                break
            return [Passage(passage.said, "".join(lines[:at]).rstrip()), Passage(line, rest if _top(rest) else "")]
    return [passage]


def _top(code: str) -> list[str]:
    """The statements at the margin."""
    return [line for line in statements(tidy(code)) if line[0] not in "# \t\n"]


def _returns(code: str) -> bool:
    return any(re.match(r"return\b", line) for line in _top(code))


def _is_fixed(code: str) -> bool:
    """Whether it only returns a value that it spells out, as `return 42` and `n = 42; return Answer(n=n)` do."""
    trees = [tree_of(line) for line in _top(code)[:10]]
    body = [node for tree in trees if tree for node in tree.body]
    if not (all(trees) and body and isinstance(body[-1], ast.Return)):
        return False
    known: set[str] = set()
    for statement in body:
        nodes = list(ast.walk(statement))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
        called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
        records = {name for name in called if name[0].isupper()}
        if not isinstance(statement, ast.Assign | ast.Return) or read - records - known:
            return False
        known |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return True


def _bound(code: str) -> set[str]:
    """Roughly, the names that it sets."""
    binding = r"(?m)^[ \t]*+(?:(?:def|class|import|for)[ ](\w+)|(\w[\w, ]{0,80})(?:\[.{0,80}\] *)?[-+*/]?=(?!=))"
    found = re.findall(binding, LITERAL.sub('""', code))
    return {name for groups in found for name in re.findall(r"\w+", " ".join(groups))}
