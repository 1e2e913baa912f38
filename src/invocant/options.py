"""What all options share: `with` makes one cover every call in its block."""

from typing import ClassVar, Self

from invocant import blocks


class Option:
    """Pass it positionally to `invoke`, or enter it. Either way it covers the call and all below."""

    guards: ClassVar[bool] = True  # a call that this should cover, and cannot, is refused
    kept_body = ""  # the source that it has the call run, which a resumed `Run` must find unchanged

    def __enter__(self) -> Self:
        blocks.enter(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        blocks.leave(self)


class Conversation(Option):
    """The call answers a message in a conversation, as a session's calls do. Its sub-calls do not."""

    guards = False
