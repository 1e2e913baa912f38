"""The messages in a call's context window, after the fixed start."""

from typing import Any

import msgspec

from invocant.journal.events import StoredMessage
from invocant.models.content import Content, Message, Part, parts_of


class Transcript(msgspec.Struct):
    messages: list[Message] = msgspec.field(default_factory=list)
    size: int = 0  # in bytes

    def say(self, role: str, content: str, carry: Any = None) -> None:
        if self.messages and self.messages[-1]["role"] == role:  # providers want the roles to alternate
            last = self.messages.pop()
            self.size -= size_of(last["content"])
            content = _joined(last["content"], content)
        message = Message(role=role, content=content)
        if carry:
            message["carry"] = carry
        self.messages.append(message)
        self.size += size_of(content)

    def take_back(self, ending: str) -> None:
        """Remove the end of the last message."""
        if not ending:
            return
        last = self.messages.pop()
        self.size -= size_of(last["content"])
        if rest := last["content"].removesuffix(ending).removesuffix("\n"):
            self.say(last["role"], rest)

    def cut(self, head: str, keep: int) -> None:
        kept = self.messages[len(self.messages) - keep :]
        self.messages = [Message(role="user", content=head), *kept]
        self.size = size_of_all(self.messages)


def _joined(first: str, second: str) -> str:
    if isinstance(first, Content) or isinstance(second, Content):
        return Content.of([*parts_of(first), *parts_of(second)])
    return f"{first}\n\n{second}"


def size_of(content: str) -> int:
    return (len(content) if content.isascii() else len(content.encode(errors="surrogatepass"))) + 16


def size_of_all(messages: list[Message]) -> int:
    return sum(size_of(message["content"]) for message in messages)


def to_stored(message: Message) -> StoredMessage:
    stored: StoredMessage = dict(message)
    if isinstance(content := message["content"], Content):
        stored |= {"content": str(content), "parts": msgspec.to_builtins(content.parts, builtin_types=(bytes,))}
    return stored


def from_stored(stored: StoredMessage) -> Message:
    content = stored["content"]
    if "parts" in stored:
        content = Content.of(msgspec.convert(stored["parts"], tuple[Part, ...], builtin_types=(bytes,)))
    message = Message(role=stored["role"], content=content)
    if "carry" in stored:
        message["carry"] = stored["carry"]
    return message
