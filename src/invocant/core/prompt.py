"""What the model reads. The wording is in `prompts/`."""

import re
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
    words = wording("turns")
    lines = [words["input"].format(name=name, a=_article(text), text=text) for name, text in previews.items()]
    for name, text in sorted(instructions.items(), key=lambda item: item[0] == "task"):
        lines.append(words["instruction"].format(name="Task" if name == "task" else name, text=text))
    if returns:
        lines.append(words["returns"].format(returns=returns))
    return "\n".join(lines) or words["no_task"]


def grants(granted: Grants) -> str:
    """What the sandbox allows beyond its default, a line each."""
    lines = []
    for name, line in wording("turns")["grants"].items():
        if value := getattr(granted, name):
            lines.append(line.format("" if value is True else ", ".join(map(str, value))) + "\n")
    return "".join(lines)


def note(name: str, /, **fields: object) -> str:
    """A notice from the loop."""
    return str(wording("notes")[name].format(**fields)).strip()


def _article(text: str) -> str:
    return "an" if re.match("(?i)[aeio]", text) else "a"


@cache
def _opening() -> list[tuple[str, str]]:
    parts = re.split(r"^\[(system|user|assistant)\]$", (FOLDER / "opening.txt").read_text("utf-8"), flags=re.M)
    return [(role, content.strip()) for role, content in zip(parts[1::2], parts[2::2], strict=True)]


@cache
def wording(name: str) -> dict[str, Any]:
    return tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
