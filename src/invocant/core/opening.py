"""The messages that every request of a call starts with. They stay the same, so that providers can cache them."""

from functools import cache, lru_cache
from typing import Literal, NamedTuple

from invocant.core.prompt import FOLDER, Wording, messages_of
from invocant.journal.transcript import size_of_all
from invocant.models.content import Message

Topic = Literal["tools", "tables", "recall"]  # each has a file of examples in the small wording
SIGNS: dict[Topic, tuple[str, ...]] = {  # in previews
    "tools": (" is a function", " object"),
    "tables": ("a table of ", "DataFrame"),
}


class Opening(NamedTuple):
    messages: list[Message]
    size: int  # in bytes


def topics_of(task: str) -> tuple[Topic, ...]:
    """What the inputs of a call that starts with this message ask examples of."""
    return tuple(topic for topic, signs in SIGNS.items() if any(sign in task for sign in signs))


@lru_cache(maxsize=64)
def opening(wording: Wording, is_conversation: bool, surroundings: str, topics: tuple[Topic, ...] = ()) -> Opening:
    """The system message, which tells of `surroundings`, and any examples, with those on `topics` last."""
    text = wording.replacement or _built_in(wording.name, "conversation" if is_conversation else "call")
    if wording.name == "small" and not wording.replacement:
        text += "".join(_built_in("small", topic) for topic in topics)
    system, *examples = messages_of(text)
    rules = wording.lines["conversation"] if is_conversation and wording.replacement else ""
    ours = "\n".join(filter(None, [system["content"], rules, surroundings]))
    messages = [Message(role="system", content="\n\n".join([ours, *wording.added])), *examples]
    return Opening(messages, size_of_all(messages))


@cache
def _built_in(name: str, form: str) -> str:
    return (FOLDER / name / f"{form}.txt").read_text("utf-8")
