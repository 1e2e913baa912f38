"""Tells Python from prose, a statement at a time, in text that may be neither."""

import ast
import keyword
import re
from collections.abc import Iterator

from invocant.values.patterns import pattern

REASONING = "think|thinking|thought|thoughts|reasoning|reflection|scratchpad|analysis"  # tags
# A quote that follows a letter is an apostrophe. One that follows a backslash is skipped to keep the scan linear.
STRING = r"""(?<![\w\\])[rbfuRBFU]{0,2}(?:
    \"\"\"(?:[^"\\]|\\[\s\S]|"(?!""))*+\"\"\" | '''(?:[^'\\]|\\[\s\S]|'(?!''))*+'''
    | "(?:[^"\\\n]|\\[\s\S])*+" | '(?:[^'\\\n]|\\[\s\S])*+')"""
LITERAL = pattern(rf"{STRING} | \#.*", re.X)
_STRUCTURE = pattern(rf"{STRING} | \#.* | \\\n | [][(){{}}\n]", re.X)
OUTPUT_LABEL = pattern(
    r"""^[ *]*+(?:(?:the|expected|example|sample|this|which|it|will|repl)[ ]){0,3}
    (?:outputs?|results?|observation|prints?|stdout)(?:[ ]is|[ ]will[ ]be|[ ]would[ ]be)?\**+:(?![^\n=]{0,80}=)""",
    re.I | re.M | re.X,
)
STATEMENT = pattern(
    r"""(?:return|import|from|def|class|for|while|if|elif|else|try|except|finally|with|raise|assert|del|async|await
    |global|pass|print)\b(?!') | (?:match|case)\b.*:$ | @\w | (?!\[[^]]*+\]\(http)[(\[{] | [rbfu]{0,2}(?:\"\"\"|''')
    | [^\W\d][\w.]*+(?:[(\[]|(?:,[ ]?\*?[\w.]++)*+(?::[^=]*+)?[ ]*+[-+*/|&^%@<>]{0,2}=)""",
    re.X,
)
SENTENCE = pattern(rf"(?:\b(?!(?:{'|'.join(keyword.kwlist)})\b)[^\W\d]\w*+,? ){{2}}[^\W\d]")
OPENING = pattern(r"[A-Z][a-z]++(?:[ ,:!'\u2019]|\.?$|\. )|I[ '\u2019]|[-*>] |\*\*|\d+\. |[-=*_]{3,}$|</?\w+>$")


def tidy(code: str) -> str:
    """Without surrounding blank lines, a shared indent or interactive prompts."""
    code = code.rstrip()
    body = code.lstrip()
    indent = code[: len(code) - len(body)].rpartition("\n")[2]
    if indent and all(line.startswith(indent) for line in LITERAL.sub("", body).split("\n")[1:] if line.strip()):
        body = body.replace("\n" + indent, "\n")
    if body.startswith(">>> "):
        return "\n".join(line[4:] for line in body.split("\n") if line.startswith((">>> ", "... ")))
    return body


def acts(code: str) -> bool:
    """Whether a text starts like a program rather than like printed data."""
    line = LITERAL.sub('""', re.sub(r"\A(?:#.*\s*+)*+", "", code)).partition("\n")[0]
    return bool(STATEMENT.match(line)) and line[0] not in "([{" and not is_prose(line)


def is_prose(line: str) -> bool:
    masked = LITERAL.sub('""', line)
    if STATEMENT.match(line):
        return masked.rstrip(")").endswith((".", "!", "?")) and bool(SENTENCE.search(masked))
    return bool(OPENING.match(line)) or (bool(SENTENCE.search(masked) or not masked.isascii()) and not tree_of(line))


def tree_of(line: str) -> ast.Module | None:
    """One statement, with its strings and numbers blanked. None if it is not Python, or is too much to parse."""
    # The parser sees one short, shallow line: on more it can overflow a thread's stack or take quadratic time.
    # Escapes and numbers are blanked because it warns about some of them.
    line = re.sub(r"(?<!\w)\d[\w.]*", "0", re.sub(r"\\.?", "$", LITERAL.sub('""', line)))
    if len(line) > 300 or sum(map(line.count, "([{")) > 12:
        return None
    try:
        return ast.parse(line)
    except (SyntaxError, ValueError, RecursionError):
        return None


def statement_end(text: str, at: int) -> int:
    depth = 0
    for token in _STRUCTURE.finditer(text, at):
        if token[0] == "\n" and depth <= 0:
            return token.end()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return len(text)


def statements(text: str) -> Iterator[str]:
    """Each line, with those that continue it."""
    at = 0
    while at < len(text):
        end = statement_end(text, at)
        yield text[at:end]
        at = end
