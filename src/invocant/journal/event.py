"""A typed journal entry, and its stored form: a kind and a dict."""

from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import msgspec

from invocant.errors import StoreError
from invocant.journal.callid import CallId
from invocant.models.base import Usage

if TYPE_CHECKING:
    from invocant.journal.entry import Entry


class Event(msgspec.Struct, frozen=True):
    """The data of one kind of entry. Names and fields are stored: add a field with a default, and never change one."""

    kind: ClassVar[str]

    def data(self) -> dict[str, Any]:
        return msgspec.to_builtins(self, builtin_types=(bytes,), enc_hook=str)  # type: ignore[no-any-return]

    def changed(self, **fields: Any) -> Self:
        return msgspec.structs.replace(self, **fields)

    @classmethod
    def of(cls, entry: "Entry", without: tuple[str, ...] = ()) -> Self:
        """The fields in `without` were not loaded, and get their defaults."""
        data = {name: value for name, value in entry.data.items() if name not in without} if without else entry.data
        try:
            return msgspec.convert(data, cls, builtin_types=(bytes,), dec_hook=lambda kind, text: kind(text))
        except msgspec.ValidationError as error:
            raise StoreError(f"The store is damaged: entry {entry.seq} is not a valid `{cls.kind}`: {error}") from None


E = TypeVar("E", bound=Event, covariant=True)


class Logged(msgspec.Struct, Generic[E], frozen=True):
    """An event in its place in a journal."""

    seq: int
    call: CallId  # empty if it is about the whole journal
    at: float
    event: E


class Counts(NamedTuple):
    """A `Usage` as it is stored."""

    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0

    @classmethod
    def of(cls, usage: Usage) -> Self:
        return cls(*(getattr(usage, name) for name in cls._fields))

    def usage(self) -> Usage:
        return Usage(*self)
