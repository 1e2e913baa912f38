"""Whether a reply in a conversation, with no `<run>` block, is the answer or bare code."""

import ast
import enum
import re
from itertools import islice

from invocant.core.parse.syntax import LITERAL, OPENING, SENTENCE, STATEMENT, statements, tree_of

_CALLABLE = (ast.Name, ast.Attribute, ast.Subscript, ast.Lambda)
_WORDS = r"""[\w.!?*"#] \w"""

# Words that open sentences and that no program starts with, as one may with `Total` or `Path`.
_FIRST_WORDS = """
About Absolutely According Actually After All Almost Already Also Although Always An And Another Anything Apologies Are
As At Based Be Because Before Below Besides Both But By Can Certainly Congratulations Could Currently Dear Definitely
Despite Did Do Does Done During Each Either Even Every Everything Exactly Excellent Finally First For Fortunately From
Glad Good Got Great Happy Has Have He Hello Her Here Hey Hi His Hmm How However I If In Indeed Instead Is It Its Just
Let Looking Looks Many Maybe Most My Neither No Not Nothing Now Of Oh OK Okay On Once One Only Or Our Overall Perfect
Perhaps Please Probably Right Several She Should Since So Some Something Sorry Sure Thank Thanks That The Their Then
There These They This Those Though Three To Today Two Understood Unfortunately Unless Until Using We Welcome Well What
When Where Whether Which While Who Why With Without Would Yes Yesterday You Your
"""
_FIRST_WORD = rf"""(?:{"|".join(_FIRST_WORDS.split())}) [,.:]?\Z | [A-Z]\w*+ (?:[?'] | !(?!=)) | \*\*"""


class _Kind(enum.Enum):
    ACTS = enum.auto()
    INERT = enum.auto()  # Python that does nothing, as a word or a number is
    UNCLEAR = enum.auto()  # starts as Python does, but has a syntax error or is too long to parse
    PROSE = enum.auto()


def is_program(text: str) -> bool:
    """Whether it starts by returning, or is nothing but statements, of which one does something."""
    kinds: set[_Kind] = set()
    for line in statements(re.sub(r"(?:</code>?|\n`{1,3})\Z", "", text)):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        kind = _kind(line)
        if not kinds and line.startswith("return") and (kind is _Kind.ACTS or re.match(r"""return f?['"([{]""", line)):
            return True
        if kind is _Kind.PROSE:
            return False
        kinds.add(kind)
    return _Kind.ACTS in kinds


def opens_as_prose(text: str) -> bool:
    """Whether a reply that starts so is very unlikely to be a program. Its last line may be unfinished."""
    for line in islice(statements(text), 20):
        words = line.strip()
        if not words or re.match(r"#(?!#+ )", words):  # a comment, or else a heading
            continue
        if STATEMENT.match(words):
            is_whole = line.endswith("\n") and not re.search("\"\"\"|'''", words)
            return is_whole and not words.startswith("return") and _kind(line) is _Kind.PROSE
        if not line.endswith("\n"):  # one word, or several with commas, may yet be variables
            return bool((" " in words and OPENING.match(words)) or re.search(_WORDS, words) or not words[:2].isascii())
        if _kind(line) is _Kind.PROSE:
            return True
    return False


def is_first_word(text: str) -> bool:
    """Whether a reply is prose, by no more than its first word."""
    return bool(re.match(_FIRST_WORD, text.rstrip(), re.X))


def final_return(text: str) -> str:
    """The last line, if that is a `return` at the margin. A fence that is left open makes it an example."""
    line = text.rpartition("\n")[2]
    is_return = line.startswith("return ") and _kind(line) is _Kind.ACTS
    return line if is_return and not text.count("```") % 2 else ""


def returns_literal(line: str) -> bool:
    match tree_of(line):
        case ast.Module(body=[ast.Return(value=ast.Constant())]):
            return not re.match("return r?f", line)
    return False


def _kind(raw: str) -> _Kind:
    masked = LITERAL.sub(lambda found: "" if found[0].startswith("#") else '""', raw)
    masked = " ".join(masked.replace("\\\n", " ").split())
    if not (tree := tree_of(_completed(masked))):
        if not STATEMENT.match(masked) or SENTENCE.search(masked) or masked.endswith((".", "!", "?")):
            return _Kind.PROSE
        is_much = len(masked) > 300 or sum(map(masked.count, "([{")) > 12
        return _Kind.ACTS if is_much and masked[0] not in "([{" else _Kind.UNCLEAR
    if raw[0] not in " \t" and _reads_as_prose(masked):
        return _Kind.PROSE
    return _Kind.ACTS if any(map(_acts, tree.body)) else _Kind.INERT


def _completed(line: str) -> str:
    """One line of a compound statement, with what it needs around it to be parsed."""
    word = re.split(r"\W", line, maxsplit=1)[0]
    body = " pass" if line.endswith(":") else ""
    if line.startswith("@"):
        return f"{line}\nclass _: pass"
    if word in ("elif", "else"):
        return f"if _: pass\n{line}{body}"
    if word in ("except", "finally"):
        return f"try: pass\n{line}{body}"
    if word == "try":
        return f"{line}{body}\nfinally: pass"
    if word == "match" and body:
        return f"{line}\n case _: pass"
    if word == "case" and ":" in line:
        return f"match _:\n {line}{body}"
    return line + body


def _reads_as_prose(line: str) -> bool:
    """Though it parses: "Done", "- one", "Answer: x = 5", "Paris (France)", "O(n)"."""
    is_label = re.match(r"[A-Z][a-z]++:|[A-Z]\(\w{0,2}(?:\^\d)?\)$|[A-Z]\w*+ \(", line)
    return bool(is_label or (OPENING.match(line) and not STATEMENT.match(line)))


def _acts(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=value):
            calls = [node.func for node in ast.walk(value) if isinstance(node, ast.Call)]
            # Not "2(x + 1)", nor a link: "[docs](example.com)".
            return isinstance(value, ast.Await) or any(isinstance(called, _CALLABLE) for called in calls)
        case ast.AnnAssign(value=None) | ast.Pass() | ast.Break() | ast.Continue() | ast.Raise(exc=None):
            return False
    return True
