"""Reads a reply as Markdown, for its `<run>` blocks and for what it says apart from its reasoning."""

import re
from typing import NamedTuple

from invocant.core.parse.afterthoughts import Passage
from invocant.core.parse.syntax import REASONING, STRING, tidy

# Few replies need these patterns, so they are compiled on first use.
_START = r"(?:^[ ]{0,3}|(?<=</think>)[ ]?|(?<=</thinking>)[ ]?)"  # of a line, once reasoning is left out
_TOKEN = rf"""(?mx)
      (?P<fence>^[ \t]*+(?:`{{3,}}+|~{{3,}}+)(?=[^`\n]*+$) | (?<!`)`{{3,}}+(?=\w++[ \t]*+$))
    | (?<!`)`++[^`\n]++`++
    | (?:[=(,]|\breturn)[ ]?(?=[rbf]{{0,2}}(?:\"\"\"|''')){STRING}
    | (?<![\w\\])[rbf]?(?:"(?!")[^"\n]*+"|'(?!')[^'\n]*+')
    | (?P<run>{_START}<run>[ \t]*+$)
    | (?P<stray>{_START}</?run> | </?run>[ \t]*+$)
    | {_START}<(?P<reasoning>(?i:{REASONING}))>
    | (?P<mention><think(?:ing)?>)
    | (?P<reasoned>(?<![ ])</think(?:ing)?> | </think(?:ing)?>[ \t]*+$)"""
_IN_RUN = rf"(?mx){STRING} | \#.* | (?P<end>(?:</(?:run|code)>?|(?<!`)``|^`|^[ \t]*+<run>)[ \t]*+$)"


class Markup(NamedTuple):
    shown: str  # all but the reasoning
    runs: list[Passage]  # none if it has no block; else the last is the prose after them
    has_stray_tag: bool  # outside the blocks, a line starts or ends with `<run>` or `</run>`


def markup_of(text: str) -> Markup:
    text = text.replace("\r\n", "\n").lstrip("\ufeff")
    if "<" not in text:
        return Markup(text.strip(), [], False)
    shown: list[str] = []
    runs: list[Passage] = []
    said = 0  # how much of `shown` comes before the last block
    start = at = 0  # of the text that is not yet in `shown`; of the search
    has_stray_tag = mentions_reasoning = False
    while token := re.compile(_TOKEN).search(text, at):
        at = token.end()
        if token["fence"]:
            at = _fence_end(text, at, token["fence"].strip())
        elif token["run"]:
            shown.append(text[start : token.start()])
            code, at = _run(text, at)
            runs.append(Passage("".join(shown[said:]), code))
            said = len(shown)
            start = at
        elif token["reasoning"]:
            shown.append(text[start : token.start()])
            end = re.compile(f"</{token['reasoning']}>", re.I).search(text, at)
            start = at = end.end() if end else len(text)
        elif token["reasoned"] and not mentions_reasoning:  # the provider's template opened it
            shown, runs = [], []
            said = 0
            start = at
            has_stray_tag = False
        has_stray_tag |= bool(token["stray"])
        mentions_reasoning |= bool(token["mention"])
    shown.append(text[start:])
    return Markup("".join(shown).strip(), runs and [*runs, Passage("".join(shown[said:]), "")], has_stray_tag)


def _fence_end(text: str, at: int, fence: str) -> int:
    """A fence with a language inside another one opens a block, as models mean it to."""
    depth = 1
    for line in re.compile(rf"(?m)(?<![`~]){fence}{fence[0]}*+(\w*+)[ \t]*+$").finditer(text, at):
        depth += 1 if line[1] else -1
        if not depth:
            return line.end()
    return len(text)


def _run(text: str, start: int) -> tuple[str, int]:
    """The code of the block that starts here, and where the block ends. It may be left open, or hold a fence."""
    closer = next((token for token in re.compile(_IN_RUN).finditer(text, start) if token["end"]), None)
    end = closer.start() if closer else len(text)
    code = tidy(text[start:end])
    if code.startswith("```"):
        code = tidy(code.partition("\n")[2].rstrip("`"))
    return code, closer.end() if closer and "<run>" not in closer[0] else end
