"""Finds the code in a model's reply."""

import ast
import keyword
import re
from typing import NamedTuple

_REASONING = "think|thinking|thought|thoughts|reasoning|reflection|scratchpad|analysis"
# A quote that follows a letter is an apostrophe. One that follows a backslash is skipped to keep the scan linear.
_STRING = r"""(?<![\w\\])[rbfuRBFU]{0,2}(?:
    \"\"\"(?:[^"\\]|\\[\s\S]|"(?!""))*+\"\"\" | '''(?:[^'\\]|\\[\s\S]|'(?!''))*+'''
    | "(?:[^"\\\n]|\\[\s\S])*+" | '(?:[^'\\\n]|\\[\s\S])*+')"""
_LITERAL = re.compile(rf"{_STRING} | \#.*", re.X)
_STRUCTURE = re.compile(rf"{_STRING} | \#.* | \\\n | [][(){{}}\n]", re.X)
_MARK = re.compile(
    rf"""(?P<string>{_STRING}) | \#.*
    | (?P<fence>`{{3,}}+|^[ \t]*+~{{3,}}+(?=[ \t]*+\w*+[ \t]*+$)) | `[^`\n]++`(?!`)
    | <(?P<slash>/?)(?i:(?P<tag>{_REASONING}|code|python|output|result|observation))(?:[ ][^<>\n]{{0,80}})?>""",
    re.X | re.M,
)
_INFO = re.compile(r"[ \t]*+[{.]{0,2}([\w+-]*+)[^`\n]{0,200}+(\n|\Z)|(?:(python3?|py) )?")
_PYTHON = re.compile(r"i?py(thon)?[\d.]*|pycon|python-repl|repl|code|tool_code", re.I)
_OUTPUT_TAGS = {"output", "out", "result", "observation", "stdout", "console", "text", "txt", "plaintext"}
_OUTPUT_LABEL = re.compile(
    r"""^[ *]*+(?:(?:the|expected|example|sample|this|which|it|will|repl)[ ]){0,3}
    (?:outputs?|results?|observation|prints?|stdout)(?:[ ]is|[ ]will[ ]be|[ ]would[ ]be)?\**+:(?![^\n=]{0,80}=)""",
    re.I | re.M | re.X,
)
_STATEMENT = re.compile(
    r"""(?:return|import|from|def|class|for|while|if|elif|else|try|except|finally|with|raise|assert|del|async|await
    |global|pass|print)\b(?!') | (?:match|case)\b.*:$ | @\w | (?!\[[^]]*+\]\(http)[(\[{] | [rbfu]{0,2}(?:\"\"\"|''')
    | [^\W\d][\w.]*+(?:[(\[]|(?:,[ ]?\*?[\w.]++)*+(?::[^=]*+)?[ ]*+[-+*/|&^%@<>]{0,2}=)""",
    re.X,
)
_SENTENCE = re.compile(rf"(?:\b(?!(?:{'|'.join(keyword.kwlist)})\b)[^\W\d]\w*+,? ){{2}}[^\W\d]")
_OPENING = re.compile(r"[A-Z][a-z]++(?:[ ,:!'\u2019]|\.?$|\. )|I[ '\u2019]|[-*>] |\*\*|\d+\. |[-=*_]{3,}$|</?\w+>$")


class _Block(NamedTuple):
    code: str
    certain: bool  # it is surely meant to run


def code_of(text: str) -> str:
    """The code to run, or "" if the reply holds none. Code with a syntax error is still code."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")
    blocks, outside = _split(text)
    certain = [block.code for block in blocks if block.certain]
    return "\n".join(certain) or _bare(outside) or (blocks[0].code if blocks else "")


def _next_mark(text: str, at: int) -> re.Match[str] | None:
    """The next fence or tag that is not inside a string or a comment."""
    while mark := _MARK.search(text, at):
        if mark["fence"] or mark["tag"]:
            break
        at = mark.end()
        if mark["string"] and "\n" in mark[0]:
            word = re.search(r"(\w+) $", text[max(0, mark.start() - 12) : mark.start()])
            if word and not keyword.iskeyword(word[1]):  # Prose that mentions a triple quote.
                at = mark.start() + 3
    return mark


def _ends_reasoning(mark: re.Match[str]) -> bool:
    return bool(mark["slash"]) and mark["tag"].lower() in _REASONING.split("|")


def _split(text: str) -> tuple[list[_Block], str]:
    """The blocks of code, and the text outside all blocks."""
    blocks: list[_Block] = []
    outside: list[str] = []
    at = 0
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
            acted = invented = False
        elif tag in _REASONING.split("|"):
            end = re.compile(f"</{tag}>", re.I).search(text, at)
            at = end.end() if end else len(text)
        elif not mark["slash"] and not (tag and re.compile(r"\s*```").match(text, at)):
            language, body, at = _block(text, mark)
            python = bool(_PYTHON.fullmatch(language))
            code = _tidy(body) if python or not language else ""
            tagged = python and (not tag or "\n" in body or not before.rpartition("\n")[2].strip())
            if language in _OUTPUT_TAGS or _OUTPUT_LABEL.search(before) or not (language or _acts(code)):
                invented = invented or acted or _acts(_bare(before))
            if code and not invented:
                certain = tagged or (not tag and _acts(code))
                blocks.append(_Block(code, certain))
                acted = acted or certain
    return blocks, "\n".join(outside if invented else [*outside, text[at:]])


def _block(text: str, opening: re.Match[str]) -> tuple[str, str, int]:
    """The language and body of the block that `opening` starts, and where it ends."""
    start = opening.end()
    language = (opening["tag"] or "").lower()
    if opening["fence"] and (info := _INFO.match(text, start)):
        word = (info[1] or info[3] or "").lower()
        if _PYTHON.fullmatch(word) or not _acts(info[0].strip()):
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
        if mark["fence"] or mark["slash"]:
            return language, text[start : mark.start()], at
    return language, text[start:], len(text)


def _tidy(code: str) -> str:
    """Without surrounding blank lines, a shared indent or interactive prompts."""
    code = code.rstrip()
    body = code.lstrip()
    indent = code[: len(code) - len(body)].rpartition("\n")[2]
    if indent and all(line.startswith(indent) for line in _LITERAL.sub("", body).split("\n")[1:] if line.strip()):
        body = body.replace("\n" + indent, "\n")
    if body.startswith(">>> "):
        return "\n".join(line[4:] for line in body.split("\n") if line.startswith((">>> ", "... ")))
    return body


def _acts(code: str) -> bool:
    """Whether an untagged block starts like a program rather than like printed data."""
    line = _LITERAL.sub('""', re.sub(r"\A(?:#.*\s*+)*+", "", code)).partition("\n")[0]
    return bool(_STATEMENT.match(line)) and line[0] not in "([{" and not _is_prose(line)


def _is_prose(line: str) -> bool:
    masked = _LITERAL.sub('""', line)
    if _STATEMENT.match(line):
        return masked.rstrip(")").endswith((".", "!", "?")) and bool(_SENTENCE.search(masked))
    return bool(_OPENING.match(line)) or (bool(_SENTENCE.search(masked) or not masked.isascii()) and not _parses(line))


def _parses(line: str) -> bool:
    # The parser sees one short, shallow line: on more it can overflow a thread's stack or take quadratic time.
    # Escapes and numbers are blanked because it warns about some of them.
    line = re.sub(r"(?<!\w)\d[\w.]*", "0", re.sub(r"\\.?", "$", _LITERAL.sub('""', line)))
    if len(line) > 300 or sum(map(line.count, "([{")) > 12:
        return False
    try:
        ast.parse(line)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def _bare(text: str) -> str:
    """Unfenced code, without the lines of prose around it."""
    kept: list[str] = []
    at = 0
    margin: int | None = None  # the least indent of the code so far
    code_end = -1  # where the latest statement ended
    while at < len(text):
        end = text.find("\n", at) + 1 or len(text)
        raw = text[at:end]
        line = raw.strip()
        indent = len(raw) - len(raw.lstrip())
        if quoted := re.fullmatch(r"`([^`]+)`", line):
            kept.append(quoted[1] + "\n")
            margin = margin or 0
        elif not line or line[0] == "#":
            kept.append(raw)
        elif margin is not None and indent <= margin and _OUTPUT_LABEL.match(line):
            break
        elif (margin is None or indent <= margin) and (at != code_end or line[-1] in ".:!?。") and _is_prose(line):
            pass  # Right below code only a full sentence is prose: a line with a typo must not vanish.
        elif margin is not None or _STATEMENT.match(line) or line.startswith(">>> ") or _parses(line):
            end = code_end = _statement_end(text, at)
            kept.append(text[at:end])
            margin = indent if margin is None else min(margin, indent)
        at = end
    return "" if margin is None else _tidy("".join(kept))


def _statement_end(text: str, at: int) -> int:
    depth = 0
    for token in _STRUCTURE.finditer(text, at):
        if token[0] == "\n" and depth <= 0:
            return token.end()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return len(text)
