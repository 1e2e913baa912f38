"""Finds the code in a reply that has no `<run>` block: in fences, in tags, or bare."""

import keyword
import re
from typing import NamedTuple

from invocant.core.parse.afterthoughts import Passage, Plan, is_afterthought, plan_of, retracts
from invocant.core.parse.syntax import (
    OUTPUT_LABEL,
    REASONING,
    STATEMENT,
    STRING,
    acts,
    is_prose,
    statement_end,
    tidy,
    tree_of,
)
from invocant.values.patterns import pattern

_MARK = pattern(
    rf"""(?P<string>{STRING}) | \#.*
    | (?P<fence>`{{3,}}+|^[ \t]*+~{{3,}}+(?=[ \t]*+\w*+[ \t]*+$)) | `[^`\n]++`(?!`)
    | (?P<stub>(?:</(?:code|python|run)|``|^`)[ \t]*+$)
    | <(?P<slash>/?)(?i:(?P<tag>{REASONING}|code|python|run|output|result|observation))(?:[ ][^<>\n]{{0,80}})?>""",
    re.X | re.M,
)
_INFO = pattern(r"[ \t]*+[{.]{0,2}([\w+-]*+)[^`\n]{0,200}+(\n|\Z)|(?:(python3?|py) )?")
_PYTHON = pattern(r"i?py(thon)?[\d.]*|pycon|python-repl|repl|code|tool_code|run", re.I)
_OUTPUT_TAGS = {"output", "out", "result", "observation", "stdout", "console", "text", "txt", "plaintext"}


class _Block(NamedTuple):
    passage: Passage
    certain: bool  # it is surely meant to run


class _Split(NamedTuple):
    blocks: list[_Block]
    outside: str  # all blocks
    after: str  # the last block that is sure to run


def code_of(text: str) -> str:
    """The code to run, or "" if the reply holds none. Code with a syntax error is still code."""
    return plan_in(text).code


def plan_in(text: str) -> Plan:
    blocks, outside, after = _split(text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff"))
    if certain := [block.passage for block in blocks if block.certain]:
        return plan_of([*certain, *(_bare(after) if retracts(after) else [Passage(after, "")])])
    bare = _bare(outside)
    return plan_of(bare if _code_in(bare) else [block.passage for block in blocks[:1]])


def _code_in(passages: list[Passage]) -> str:
    return tidy("\n".join(passage.code for passage in passages))


def _next_mark(text: str, at: int) -> re.Match[str] | None:
    """The next fence or tag, or the stub of a closing one, that is not inside a string or a comment."""
    while mark := _MARK.search(text, at):
        if mark["fence"] or mark["tag"] or mark["stub"]:
            break
        at = mark.end()
        if mark["string"] and "\n" in mark[0]:
            word = re.search(r"(\w+) $", text[max(0, mark.start() - 12) : mark.start()])
            if word and not keyword.iskeyword(word[1]):  # Prose that mentions a triple quote.
                at = mark.start() + 3
    return mark


def _ends_reasoning(mark: re.Match[str]) -> bool:
    return bool(mark["slash"]) and mark["tag"].lower() in REASONING.split("|")


def _split(text: str) -> _Split:
    blocks: list[_Block] = []
    outside: list[str] = []
    at = 0
    said = 0  # how much of `outside` comes before the last block that is sure to run
    acted = False  # a block so far is sure to run
    invented = False  # Whatever follows invented output rests on it, so it must not run.
    while mark := _next_mark(text, at):
        before = text[at : mark.start()]
        at = mark.end()
        tag = (mark["tag"] or "").lower()
        if not invented:
            outside.append(before)
        if _ends_reasoning(mark):
            blocks.clear()
            outside.clear()
            said = 0
            acted = invented = False
        elif tag in REASONING.split("|"):
            end = re.compile(f"</{tag}>", re.I).search(text, at)
            at = end.end() if end else len(text)
        elif not (mark["slash"] or mark["stub"]) and not (tag and re.compile(r"\s*```").match(text, at)):
            language, body, at = _block(text, mark)
            python = bool(_PYTHON.fullmatch(language))
            code = tidy(body) if python or not language else ""
            tagged = python and (not tag or "\n" in body or not before.rpartition("\n")[2].strip())
            if language in _OUTPUT_TAGS or OUTPUT_LABEL.search(before) or not (language or acts(code)):
                invented = invented or acted or acts(_code_in(_bare(before)))
            if code and not invented:
                certain = tagged or (not tag and acts(code))
                blocks.append(_Block(Passage("\n".join(outside[said:]) if certain else "", code), certain))
                said = len(outside) if certain else said
                acted = acted or certain
    if not invented:
        outside.append(text[at:])
    return _Split(blocks, "\n".join(outside), "\n".join(outside[said:]))


def _block(text: str, opening: re.Match[str]) -> tuple[str, str, int]:
    """The language and body of the block that `opening` starts, and where it ends."""
    start = opening.end()
    language = (opening["tag"] or "").lower()
    if opening["fence"] and (info := _INFO.match(text, start)):
        word = (info[1] or info[3] or "").lower()
        if _PYTHON.fullmatch(word) or not acts(info[0].strip()):
            start = info.end()
            language = word
    if language and not _PYTHON.fullmatch(language):
        closer = (opening["fence"] or f"</{language}>").strip()
        end = text.find(closer, start)
        return (language, "", len(text) if end < 0 else end + len(closer))
    at = start
    while mark := _next_mark(text, at):
        at = mark.end()
        if _ends_reasoning(mark) or (mark["fence"] and re.compile(r"\w+\n").match(text, at)):  # Left unclosed.
            return language, text[start : mark.start()], mark.start()
        if mark["fence"] or mark["slash"] or mark["stub"]:
            return language, text[start : mark.start()], at
    return language, text[start:], len(text)


def _bare(text: str) -> list[Passage]:
    """Unfenced code, apart from the lines of prose around it."""
    passages: list[Passage] = []
    said: list[str] = []
    kept: list[str] = []
    at = 0
    margin: int | None = None  # the least indent of the code so far
    code_end = -1  # where the latest statement ended
    has_code = False  # in `kept`, besides comments
    while at < len(text):
        end = text.find("\n", at) + 1 or len(text)
        raw = text[at:end]
        line = raw.strip()
        indent = len(raw) - len(raw.lstrip())
        at_margin = margin is None or indent <= margin
        if quoted := re.fullmatch(r"`([^`]+)`", line):
            kept.append(quoted[1] + "\n")
            margin = margin or 0
            has_code = True
        elif not line or line[0] == "#":
            kept.append(raw)
        elif margin is not None and at_margin and OUTPUT_LABEL.match(line):
            break
        elif at_margin and _is_said(line, below_code=at == code_end):
            if has_code:
                passages.append(Passage("".join(said), "".join(kept).removesuffix("\n")))
                said, kept = [], []
                has_code = False
            said.append(raw)
        elif margin is not None or STATEMENT.match(line) or line.startswith(">>> ") or tree_of(line):
            end = code_end = statement_end(text, at)
            kept.append(text[at:end])
            margin = indent if margin is None else min(margin, indent)
            has_code = True
        at = end
    return [*passages, Passage("".join(said), "".join(kept) if has_code else "")]


def _is_said(line: str, below_code: bool) -> bool:
    """Right below code it takes more to be prose, since a line with a typo must not vanish."""
    return is_prose(line) and (not below_code or line[-1] in ".:!?。" or is_afterthought(line))
