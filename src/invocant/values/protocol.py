"""The shape of everything that the sandbox may send. Anything else ends the sandbox."""

from typing import Annotated, Any, Literal

import msgspec

from invocant.values import codec
from invocant.values.channel import Channel

Count = Annotated[int, msgspec.Meta(ge=0, le=2**48)]
Name = Annotated[str, msgspec.Meta(max_length=1_000)]
Text = Annotated[str, msgspec.Meta(max_length=2_000_000)]
Status = Literal["done", "failed", "returned", "mismatch", "gave_up", "handover"]


def _row(*kinds: Any) -> type:
    """Like `tuple[*kinds]`, which msgspec would analyse afresh for each message."""
    fields = [(f"field{at}", kind) for at, kind in enumerate(kinds)]
    return msgspec.defstruct("Row", fields, array_like=True, forbid_unknown_fields=True)


REQUESTS: dict[str, Any] = {
    "use": _row(Name, Count, bool, Name, Name, Name, bytes),
    "invoke": _row(Name, Count, bool, int, bytes),
    "output": _row(Name, Text),
    "clock": _row(Name, Count, bytes),
    "outside": _row(Name, Count),
    "turns": _row(Name, Count, Count),
    "describe": _row(Name, Name, bool),
    "input": _row(Count, Name),
}
ANSWERS: dict[str, Any] = {
    "run": _row(Status, Text, bytes | None, bool, bool),
    "open": _row(Text | None),
    "forget": _row(Text),
    "variables": _row(str),
    "save": _row(bytes, Text),
    "restore": _row(Text, Text, Text),
    "give": _row(bool),
    "flush": _row(Text),
    "wind_down": _row(),
    "close_files": _row(Text),
}
Readings = Annotated[
    list[tuple[Name, Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]]], msgspec.Meta(max_length=50_000)
]


class Input(msgspec.Struct, array_like=True):
    in_full: bool
    text: Text
    copy: bytes | None
    digest: bytes


class Announcement(msgspec.Struct):
    """A sub-call or hand-over, as `repl.calls.announce` describes it."""

    inputs: Annotated[dict[Name, Input], msgspec.Meta(max_length=10_000)]
    returns: Text | None
    caps: Annotated[list[tuple[Literal["Budget", "Limits"], Name, dict[Name, Any]]], msgspec.Meta(max_length=50)] = []
    batch: tuple[Count, Count] | None = None
    thread: Text = ""  # that makes it, if its digests leave something out


def checked(channel: Channel, shapes: dict[str, Any], op: str, args: list[Any]) -> Any:
    try:
        return msgspec.structs.astuple(msgspec.convert(args, shapes[op], builtin_types=(bytes,)))
    except (KeyError, ValueError):
        channel.fail("a malformed message")


def parse(data: bytes | None, shape: Any) -> Any:
    try:
        return msgspec.convert(codec.decode_data(data or b""), shape, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise codec.Malformed(str(error)) from None


def announcement(data: bytes | None) -> Announcement:
    return parse(data, Announcement)  # type: ignore[no-any-return]
