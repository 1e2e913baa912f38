"""What the model reads. The wording is in `prompts/`."""

import re
import sys
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from invocant.models.content import Message
from invocant.sandbox.backend import Grants

FOLDER = Path(__file__).with_name("prompts")


def opening() -> list[Message]:
    """The system message and worked examples. The same for every call, so that providers can cache it."""
    return [{"role": role, "content": content} for role, content in _opening()]


def task(instructions: dict[str, str], previews: dict[str, str], returns: str | None) -> str:
    """The message that starts a call."""
    words = _load("turns")
    lines = [words["input"].format(name=name, a=_article(text), text=text) for name, text in previews.items()]
    for name, text in sorted(instructions.items(), key=lambda item: item[0] == "task"):
        lines.append(words["instruction"].format(name="Task" if name == "task" else name, text=text))
    if returns:
        lines.append(words["returns"].format(returns=returns))
    return "\n".join(lines) or words["no_task"]


def grants(granted: Grants) -> str:
    """What the sandbox allows beyond its default, a line each."""
    lines = []
    for name, line in _load("turns")["grants"].items():
        if value := getattr(granted, name):
            lines.append(line.format("" if value is True else ", ".join(map(str, value))) + "\n")
    return "".join(lines)


def feedback(code: str, output: str, exception: str | None, task: str = "") -> str:
    """The message after a cell that did not return. It repeats a one-line `task`, which small models forget."""
    words = _load("turns")
    lines = [words["output"].format(output=output.rstrip())] if output.strip() else []
    if exception:
        lines += [_without_middle(exception.rstrip()), _advice(code, exception.rstrip()[:2000])]
    else:
        lines = [*(lines or [words["silent"]]), words["go_on"]]
    reminder = re.findall(r"(?m)^Task: .{1,200}(?=\Z|\nReturn type: )", task)
    return "\n".join(lines + reminder[-1:])


def note(name: str, /, **fields: object) -> str:
    """A notice from the loop."""
    return str(_load("notes")[name].format(**fields)).strip()


def _article(text: str) -> str:
    return "an" if re.match("(?i)[aeio]", text) else "a"


def _without_middle(exception: str) -> str:
    """An error may quote a whole input, as `float(text)` does."""
    return re.sub(r"(?m)^(.{400}).{20,}(.{100})$", r"\1 ... \2", exception)


def _advice(code: str, exception: str) -> str:
    words = _load("turns")
    if (found := re.search(r"NameError: name '(\w+)'", exception)) and found[1] in sys.stdlib_module_names:
        return str(words["missing_import"].format(found[1]))
    if found := re.search(r"KeyError: '(\w+)'$", exception):
        # The result of a simple call, perhaps indexed, that was asked for the missing key.
        guess = rf"""(?<![\w.])(\w[\w.]*\([^()\n]{{0,200}}\))(\[[^][\n]{{0,80}}\])*\[['"]{found[1]}['"]\]"""
        if call := re.search(guess, code):
            return str(words["missing_key"].format(container=call[1]))
    hints = (
        hint.format(*m.groups()) for pattern, hint in words["hints"].items() if (m := re.search(pattern, exception))
    )
    return str(next(hints, words["retry"]))


@cache
def _opening() -> list[tuple[str, str]]:
    parts = re.split(r"^\[(system|user|assistant)\]$", (FOLDER / "opening.txt").read_text("utf-8"), flags=re.M)
    return [(role, content.strip()) for role, content in zip(parts[1::2], parts[2::2], strict=True)]


@cache
def _load(name: str) -> dict[str, Any]:
    return tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
