"""The ids of calls and of a session's messages. Only this file knows how they are spelled."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple


class CallId(str):
    """`root` for the host's call, `root.hash` for what its cells ask for at any depth, and `+N` after a hook's retry.

    A tool call has an id of the same form as a sub-call's.
    """

    __slots__ = ()

    @classmethod
    def new(cls) -> "CallId":
        return cls(os.urandom(8).hex())

    @property
    def root(self) -> "CallId":
        """The call whose sandbox this one runs in."""
        return CallId(self.partition(".")[0])

    @property
    def is_by_model_code(self) -> bool:
        return "." in self

    @property
    def first_attempt(self) -> "CallId":
        return CallId(self.partition("+")[0])

    @property
    def next_attempt(self) -> "CallId":
        first, _, number = self.partition("+")
        return CallId(f"{first}+{int(number or 0) + 1}")

    def attempts(self) -> Iterator["CallId"]:
        return itertools.chain([self], (CallId(f"{self}+{number}") for number in itertools.count(1)))

    def effect(self, step: int, request: bytes, occurrence: int) -> "CallId":
        """Of a tool call or sub-call, from its cell and a digest of its arguments."""
        name = hashlib.blake2b(f"{self} {step} {occurrence}".encode() + request, digest_size=10).hexdigest()
        return CallId(f"{self.root}.{name}")

    def has_made(self, reference: str) -> bool:
        """Whether a reference is to what a tool call in this call's tree returned, and not to an input."""
        return reference.startswith(f"{self.root}.")

    def made_by_tool(self, number: int, digest: str) -> "CallId":
        """Of a call that this tool call makes. It has a sandbox of its own, so it is a root."""
        return CallId(f"{self.rpartition('.')[2]}-{number}-{digest}")

    @property
    def is_by_tool(self) -> bool:
        return self.count("-") == 2

    def item(self, index: int) -> "CallId":
        """In format version 1, of one call of the host's `invoke_many`."""
        return CallId(f"{self}-{index}")

    @property
    def batch(self) -> "CallId":
        """The reverse of `item`."""
        return CallId(self.partition("-")[0])

    @property
    def message(self) -> "MessageKey":
        step, *digests = self.first_attempt.split("-")
        return MessageKey(int(step.removeprefix("m")), *digests)


class MessageKey(NamedTuple):
    """What the id of a message is made of."""

    step: int
    name: str  # a digest of its `MessageId`, or else of its inputs
    inputs: str = ""  # a digest of its inputs, if it has a `MessageId`

    @property
    def id(self) -> CallId:
        return CallId(f"m{self.step}-{self.name}-{self.inputs}".removesuffix("-"))


NO_CALL = CallId("")
UNSTORED = CallId("root")
SESSION = CallId("session")  # the one record that all of a session's messages go on in
