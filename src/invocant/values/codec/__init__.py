"""The one format for values: across the sandbox boundary, both ways, and in stored records.

A value is MessagePack. Scalars, lists and small dicts with text keys are written as they are, and an int past 64 bits
as extension 0. Anything else is an array of a tag (an empty extension, numbered in `forms`) and its fields.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import chain
from operator import length_hint
from time import thread_time
from typing import TYPE_CHECKING, Any

import msgpack

from invocant.values.codec import forms
from invocant.values.codec.checks import MAX_BYTES, MAX_DEPTH, MAX_OBJECTS, Malformed, Untransferable
from invocant.values.codec.refusals import refuse_table_object

if TYPE_CHECKING:
    from pathlib import Path

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "MAX_OBJECTS",
    "VERSION",
    "WHOLE_FILES",
    "Malformed",
    "Untransferable",
    "decode",
    "encode",
    "refuse_table_object",
]

VERSION = 3
OnFile = Callable[[Any], Any]
WHOLE_FILES: OnFile = id  # only ever compared with

_NUMBERS = frozenset({type(None), bool, int, float})
_SCALARS = _NUMBERS | {str, bytes}
_TEXT = frozenset({str})
_TAGS = {code: msgpack.ExtType(code, b"") for code in range(1, 128)}
_CONTAINER_HEADS = {*range(0x80, 0xA0), 0xDC, 0xDD, 0xDE, 0xDF}
_MAP_HEADS = {*range(0x80, 0x90), 0xDE, 0xDF}
_KEY_BITS = 4096
_MAP_KEYS = 256  # msgpack interns the keys of a map, and Python 3.12 never frees those: large dicts take a tag.
_TOO_DEEP = f"the value contains itself or is nested more than {MAX_DEPTH} levels deep"
_TOO_BIG = f"the value is over the limit of {MAX_BYTES:,} bytes or {MAX_OBJECTS:,} objects"


def encode(
    value: Any,
    refer: Callable[[Any], Any],
    *,
    on_path: Callable[[Path], Path] | None = None,
    on_file: OnFile | None = None,
    swap: Callable[[Any], Any] | None = None,
    version: int = VERSION,
) -> bytes:
    """Copy `value` into bytes. What is not data is replaced by `refer(obj)`, which may raise `Untransferable`.

    Of a `File` only its `FileRef` is written, and `on_file` gets it, to keep its content. `WHOLE_FILES` writes it all.
    `swap` may put another object in the place of any that is not a scalar, a list, a tuple or a small dict.
    An earlier `version` gives the bytes of that format, for comparing with what was stored in it.
    """
    if type(value) in _NUMBERS and (type(value) is not int or value.bit_length() < 64):  # as many tools give
        return msgpack.packb(value, buf_size=16)  # type: ignore[no-any-return]
    writer = _Writer(refer, on_path, on_file, swap, version)
    data: bytes = writer.packer().pack(writer.write((value,), 0)[0])
    if len(data) > MAX_BYTES:
        raise Untransferable(_TOO_BIG)
    return data


def decode(
    data: bytes,
    resolve: Callable[[Any], Any],
    *,
    on_path: Callable[[Path], Path] | None = None,
    on_file: OnFile | None = None,
) -> Any:
    """Rebuild a value from untrusted bytes, with `resolve(payload)` wherever `refer` gave a payload.

    `on_file` makes a `File` of each `FileRef`, which otherwise stands in its place.
    """
    reader = _Reader(resolve, on_path, on_file)
    try:
        if len(data) > 512:
            _preflight(data)
        tree = msgpack.unpackb(data, ext_hook=reader.extension, unicode_errors="surrogatepass")
    except Exception as error:
        raise _malformed(error) from None
    return tree if type(tree) in _SCALARS else reader.read([tree], 0)[0]


def decode_data(data: bytes) -> Any:
    """`decode`, where nothing but data is expected."""

    def refuse(payload: Any) -> Any:
        raise Malformed("only data is expected here")

    return decode(data, refuse)


def forms_in(data: bytes) -> list[forms.Form]:
    """Those that an encoded value uses. Nothing is built, so no library is imported."""
    codes: set[int] = set()
    msgpack.unpackb(data, ext_hook=lambda code, _: codes.add(code), unicode_errors="surrogatepass")
    return [forms.BY_CODE[code] for code in codes if code]


def _leaves(items: Collection[Any], depth: int) -> Collection[Any] | None:
    """All that `items` holds, if that is only scalars or rows of scalars. These need no walk in Python."""
    kinds = set(map(type, items))
    if kinds <= _SCALARS:
        return items
    if kinds not in ({list}, {dict}) or depth >= MAX_DEPTH or sum(map(len, items)) > MAX_OBJECTS:
        return None
    leaves = list(chain.from_iterable(items))
    if dict in kinds:
        if not _TEXT.issuperset(map(type, leaves)):
            return None
        leaves += chain.from_iterable(map(dict.values, items))
    return leaves if _SCALARS.issuperset(map(type, leaves)) else None


class _Writer:
    __slots__ = ("objects", "on_file", "on_path", "refer", "size", "swap", "version")

    def __init__(
        self,
        refer: Callable[[Any], Any],
        on_path: Callable[[Path], Path] | None,
        on_file: OnFile | None,
        swap: Callable[[Any], Any] | None,
        version: int,
    ) -> None:
        self.refer = refer
        self.on_path = on_path
        self.on_file = on_file
        self.swap = swap
        self.version = version
        self.objects = self.size = 0  # Counted on the way: a small value can hold one large part very many times.

    def packer(self) -> Any:
        return msgpack.Packer(default=self.big_int, unicode_errors="surrogatepass", buf_size=256)

    def big_int(self, value: int) -> Any:
        size = value.bit_length() // 8 + 1
        self.size += size
        if self.size > MAX_BYTES:
            raise Untransferable(_TOO_BIG)
        return msgpack.ExtType(0, value.to_bytes(size, signed=True))

    def write(self, items: Collection[Any], depth: int) -> list[Any]:
        """A new list of `items` as MessagePack can write them."""
        if depth > MAX_DEPTH:
            raise Untransferable(_TOO_DEEP)
        count = len(items)
        self.objects += count
        if count > 16 and (leaves := _leaves(items, depth)) is not None:
            self.objects += 0 if leaves is items else len(leaves)
            self.size += sum(map(length_hint, leaves))
            out = list(items)
        else:
            out = []
            for item in items:
                kind = type(item)
                if kind in _NUMBERS:
                    pass
                elif kind is str or kind is bytes:
                    self.size += len(item)
                elif kind is list:
                    item = self.write(item, depth + 1)
                elif kind is tuple:
                    self.objects += 1
                    item = [_TAGS[forms.TUPLE], *self.write(item, depth + 1)]
                elif kind is dict and not item and depth < MAX_DEPTH:
                    pass
                elif kind is dict and len(item) <= _MAP_KEYS and _TEXT.issuperset(map(type, item)):
                    self.objects += len(item)
                    self.size += sum(map(len, item))
                    item = dict(zip(item, self.write(item.values(), depth + 1), strict=True))
                else:
                    item = self.tagged(item, depth + 1)
                out.append(item)
        if self.objects > MAX_OBJECTS or self.size > MAX_BYTES:
            raise Untransferable(_TOO_BIG)
        return out

    def tagged(self, value: Any, depth: int) -> list[Any]:
        self.objects += 1
        if self.swap:
            value = self.swap(value)
        form = forms.of(type(value), self.version)
        if form is None:
            if self.version > 1:
                refuse_table_object(value)
            return [_TAGS[forms.REFERENCE], *self.write((self.refer(value),), depth)]
        if form.code == forms.PATH and self.on_path:
            value = self.on_path(value)
        elif form.code == forms.FILE and self.on_file is WHOLE_FILES:
            form = forms.BY_CODE[forms.WHOLE_FILE]
        elif form.code == forms.FILE and self.on_file:
            self.on_file(value)
        fields = self.write(form.split(value), depth)
        if type(value) in (set, frozenset):
            size = self.size
            fields.sort(key=self.packer().pack)
            self.size = size
        return [_TAGS[form.code], *fields]


def _malformed(error: Exception) -> Malformed:
    return Malformed(f"not a valid value: {str(error)[:200] or type(error).__name__}")


def _preflight(data: bytes) -> None:
    """Check, before anything is allocated, that claimed lengths are real and that the objects are few enough."""
    if len(data) > MAX_BYTES:
        raise ValueError(_TOO_BIG)
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    if len(data) <= MAX_OBJECTS:  # Every object takes at least a byte.
        unpacker.skip()
        return
    seen = 0
    claimed = 1
    while seen < claimed:
        seen += 1
        head = data[unpacker.tell()]
        if head not in _CONTAINER_HEADS:
            unpacker.skip()
            continue
        claimed += 2 * unpacker.read_map_header() if head in _MAP_HEADS else unpacker.read_array_header()
        if claimed > MAX_OBJECTS:
            raise ValueError(_TOO_BIG)


class _Reader:
    __slots__ = ("allowance", "file_bytes", "files", "has_huge_int", "on_file", "on_path", "resolve")

    def __init__(
        self, resolve: Callable[[Any], Any], on_path: Callable[[Path], Path] | None, on_file: OnFile | None
    ) -> None:
        self.resolve = resolve
        self.on_file = on_file
        self.on_path = on_path
        self.allowance = 2.0  # CPU seconds for work that crafted input can make quadratic.
        self.has_huge_int = False
        self.files: set[bytes] = set()  # digests
        self.file_bytes = 0

    def extension(self, code: int, data: bytes) -> Any:
        if code == 0:
            self.has_huge_int |= len(data) * 8 > _KEY_BITS
            return int.from_bytes(data, signed=True)
        if data or code not in forms.BY_CODE:
            raise ValueError(f"unknown tag {code}")
        return _TAGS[code]

    def read(self, items: list[Any], depth: int) -> list[Any]:
        """Turn `items` into the values that they stand for, in place."""
        if depth > MAX_DEPTH:
            raise Malformed(_TOO_DEEP)
        if len(items) > 16 and _leaves(items, depth) is not None:
            return items
        for at, item in enumerate(items):
            kind = type(item)
            if kind in _SCALARS:
                continue
            if kind is list:
                if not item or type(item[0]) is not msgpack.ExtType:
                    self.read(item, depth + 1)
                elif (code := item.pop(0).code) == forms.TUPLE:
                    items[at] = tuple(self.read(item, depth + 1))
                else:
                    items[at] = self.tagged(forms.BY_CODE[code], item, depth + 1)
            elif kind is not dict:
                raise Malformed("not a valid value: a tag is out of place")
            elif depth >= MAX_DEPTH or (item and not _SCALARS.issuperset(map(type, item.values()))):
                items[at] = dict(zip(item, self.read(list(item.values()), depth + 1), strict=True))
        return items

    def tagged(self, form: forms.Form, fields: list[Any], depth: int) -> Any:
        if form.stride and self.has_huge_int:
            _refuse_slow_keys(fields[form.head :: form.stride])
        self.read(fields, depth)
        try:
            value = self.build(form, fields)
        except ImportError as error:
            package = (error.name or form.module).partition(".")[0]
            raise Malformed(f"{package} is needed to read this value: pip install {package}") from None
        except Exception as error:
            raise _malformed(error) from None
        if form.code == forms.REFERENCE:
            return self.resolve(value)
        if form.code == forms.FILE and self.on_file:
            self.count_file(value)
            return self.on_file(value)
        return self.on_path(value) if form.code == forms.PATH and self.on_path else value

    def count_file(self, ref: Any) -> None:
        if ref.digest not in self.files:
            self.files.add(ref.digest)
            self.file_bytes += ref.size
        if self.file_bytes > MAX_BYTES:
            raise Malformed(_TOO_BIG)

    def build(self, form: forms.Form, fields: list[Any]) -> Any:
        if form.costly:
            return self.metered(1, form.build, form.kind(), *fields)
        if not form.stride:
            return form.build(form.kind(), *fields)
        # Keys can be chosen to collide, so they go in a few at a time, against the clock.
        value = form.build(form.kind(), *fields[: form.head])
        for start in range(form.head, len(fields), 128):
            part = fields[start : start + 128]
            keys = part if form.stride == 1 else zip(part[::2], part[1::2], strict=True)
            self.metered(len(part), forms.insert, value, keys)
        return frozenset(value) if form.name == "frozenset" else value

    def metered(self, count: int, work: Callable[..., Any], *args: Any) -> Any:
        start = thread_time()
        result = work(*args)
        self.allowance += count * 10e-6 - (thread_time() - start)
        if self.allowance < 0:
            raise ValueError("it takes too long to build (colliding keys or huge numbers)")
        return result


def _refuse_slow_keys(todo: list[Any]) -> None:
    """One comparison of a Decimal with a huge int can take hours, and no clock could stop it."""
    decimal = huge = False
    while todo:
        item = todo.pop()
        if type(item) in (list, dict):
            todo += item.values() if type(item) is dict else item
        decimal |= item is _TAGS[forms.DECIMAL]
        huge |= type(item) is int and item.bit_length() > _KEY_BITS
    if decimal and huge:
        raise Malformed(f"keys cannot mix Decimals with ints of over {_KEY_BITS:,} bits")
