"""The codec's forms for pyarrow.

An array travels as its type and a tree of nodes, each `[length, validity bits, *content]`. Every row of every node is
paid for in bytes, and each node is validated in full before the next is built on it. Arrow's IPC reader cannot be
told to refuse compressed buffers, which may unpack to any size.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from invocant.values.codec.checks import MAX_BYTES, Late, Untransferable, need, require

pa = Late("pyarrow")
pc = Late("pyarrow.compute")

_DECIMALS = ("decimal32", "decimal64", "decimal128", "decimal256")
_LISTS = {"list": "list_", "large_list": "large_list", "list_view": "list_view", "large_list_view": "large_list_view"}
_TEXTS = ("string", "large_string", "string_view")
_BINARIES = ("binary", "large_binary", "binary_view")
_REMEDIES = {
    "extension": "use its .storage, or cast it to its type's .storage_type",
    "run_end_encoded": "decode it with pyarrow.compute.run_end_decode()",
}


def _family(kind: Any) -> str:
    """The name of a type without its parameters."""
    if isinstance(kind, pa.BaseExtensionType):
        return "extension"
    return re.split(r"[<(\[]", str(kind), maxsplit=1)[0]


def _split_type(kind: Any) -> list[Any]:
    family = _family(kind)
    if family in _REMEDIES or pa.types.is_union(kind):
        remedy = _REMEDIES.get(family, "give each of its members as a column")
        raise Untransferable(f"Arrow data of type {str(kind)[:80]} cannot be copied: {remedy}")
    if family in _DECIMALS:
        return [family, kind.precision, kind.scale]
    if family in _LISTS:
        return [family, kind.value_field]
    match family:
        case "timestamp":
            return [family, kind.unit, zone_name(kind.tz)]
        case "fixed_size_binary":
            return [family, kind.byte_width]
        case "fixed_size_list":
            return [family, kind.value_field, kind.list_size]
        case "struct":
            return [family, *kind]
        case "map":
            return [family, kind.key_field, kind.item_field, kind.keys_sorted]
        case "dictionary":
            return [family, kind.index_type, kind.value_type, kind.ordered]
    return [str(kind)]


def _build_type(_: Any, *fields: Any) -> Any:
    match fields:
        case ["timestamp", str(unit), zone]:
            return pa.timestamp(unit, zone_name(zone))
        case [str(family), int(precision), int(scale)] if family in _DECIMALS and abs(scale) <= 1000:
            return getattr(pa, family)(precision, scale)
        case [str(family), pa.Field() as item] if family in _LISTS:
            return getattr(pa, _LISTS[family])(item)
        case ["fixed_size_binary", int(width)] if 0 <= width < 1 << 28:  # Its width in bits must fit an int32.
            return pa.binary(width)
        case ["fixed_size_list", pa.Field() as item, int(size)] if size >= 0:
            return pa.list_(item, size)
        case ["struct", *members]:
            return pa.struct([need(member, pa.Field) for member in members])
        case ["map", pa.Field() as key, pa.Field() as item, bool(keys_sorted)]:
            return pa.map_(key, item, keys_sorted)
        case ["dictionary", pa.DataType() as index, pa.DataType() as values, bool(ordered)]:
            return pa.dictionary(index, values, ordered)
        case [str(name)]:
            return pa.type_for_alias(name)
    raise ValueError("unknown Arrow type")


def zone_name(zone: Any) -> Any:
    """A column's time zone, which libraries look up as a file."""
    sound = zone is None or re.fullmatch(r"[\w:+-]{1,40}(/[\w+-]{1,40}){0,3}", need(zone, str), re.ASCII)
    require(sound, "a column's time zone needs a name such as 'Europe/Paris' or '+02:00' to be copied")
    return zone


def _type(kind: Any) -> Any:
    require(isinstance(kind, pa.DataType), "expected an Arrow type")
    return kind


def _metadata(metadata: Any) -> Any:
    for key, value in (need(metadata, dict, type(None)) or {}).items():
        need(key, bytes)
        need(value, bytes)
    return metadata


def _build_field(_: Any, name: Any, kind: Any, nullable: Any, metadata: Any) -> Any:
    return pa.field(need(name, str), _type(kind), need(nullable, bool), _metadata(metadata))


def _build_schema(_: Any, metadata: Any, *fields: Any) -> Any:
    return pa.schema([need(field, pa.Field) for field in fields], _metadata(metadata))


def _bytes(buffer: Any, start: int, size: int) -> bytes:
    """Just these bytes: the buffers of a slice also hold the rows around it."""
    return buffer.slice(start, size).to_pybytes() if size else b""


def _bits(flags: Any) -> bytes:
    """Booleans without nulls as a bitmap that starts at the first of them and ends in zeros."""
    padded = pa.concat_arrays([flags, pa.repeat(False, -len(flags) % 8)])
    return _bytes(padded.buffers()[1], 0, len(padded) // 8)


def _fixed(array: Any) -> bytes:
    """Values of one width. What lies under a null may be stale memory, so it becomes zeros."""
    width = array.type.bit_width // 8
    if array.null_count and width:
        array = array.view(pa.binary(width)).fill_null(bytes(width))
    return _bytes(array.buffers()[1], array.offset * width, len(array) * width)


def _offsets(lengths: Any) -> bytes:
    ends = pc.cumulative_sum(lengths.fill_null(0).cast(pa.int64()))
    return bytes(8) + _fixed(ends)


def _content(array: Any) -> list[Any]:
    kind = array.type
    family = _family(array.type)
    if family in _TEXTS or family in _BINARIES:
        # A cast of a slice may keep the rows around it, and a concatenation does not.
        raw = pa.concat_arrays([array.cast(pa.large_binary()).fill_null(b"")])
        offsets = _offsets(pc.binary_length(raw))
        return [offsets, _bytes(raw.buffers()[2], 0, memoryview(offsets).cast("q")[-1])]
    if family in _LISTS:
        return [_offsets(pc.list_value_length(array)), split_node(array.flatten())]
    match family:
        case "null":
            return []
        case "bool":
            return [_bits(array.fill_null(False))]
        case "fixed_size_list":
            return [split_node(array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size))]
        case "struct":
            return [split_node(array.field(at)) for at in range(kind.num_fields)]
        case "map":
            own_buffers = array.buffers()[:2]
            entries = pa.list_(kind.field(0))
            return _content(pa.Array.from_buffers(entries, len(array), own_buffers, -1, array.offset, [array.values]))
        case "dictionary":
            return [_fixed(array.indices), split_node(array.dictionary)]
    return [_fixed(array)]


def split_node(array: Any) -> list[Any]:
    _split_type(array.type)  # Refuses what has no node.
    require(len(array) <= MAX_BYTES, f"the array is over the limit of {MAX_BYTES:,} rows")
    if pa.types.is_dictionary(array.type) and not len(array.dictionary):
        array = pa.nulls(len(array), array.type)  # Under a null struct, pyarrow points at a first value all the same.
    # `is_valid` of a dictionary array also looks at the values that it points to.
    own = array.indices if pa.types.is_dictionary(array.type) else array
    return [len(array), _bits(own.is_valid()), *_content(array)]


def _buffer(raw: Any, size: int) -> Any:
    require(len(need(raw, bytes)) == size, "an Arrow buffer has the wrong size")
    return pa.py_buffer(raw)


def _checked(kind: Any, length: int, buffers: list[Any], children: list[Any] | None = None) -> Any:
    array = pa.Array.from_buffers(kind, length, buffers, children=children)
    array.validate(full=True)
    return array


def _build_offsets(raw: Any, length: int, total: int) -> Any:
    """Offsets that run from 0 to `total` in order. Arrow's own check lets any pass where there is no content."""
    offsets = _checked(pa.int64(), length + 1, [None, _buffer(raw, 8 * length + 8)])
    ordered = pc.all(pc.less_equal(offsets[:-1], offsets[1:]), min_count=0).as_py()
    require(ordered and offsets[0].as_py() == 0 and offsets[-1].as_py() == total, "Arrow offsets do not fit")
    return offsets


def _build_lists(kind: Any, length: int, valid: Any, raw_offsets: Any, node: Any) -> Any:
    family = _family(kind)
    items = build_node(kind.field(0).type, node)
    if family == "map":  # Arrow aborts the process on these, before it can be asked to validate.
        require(not items.null_count and not items.field(0).null_count, "a map has a null key")
    offsets = _build_offsets(raw_offsets, length, len(items))
    if not family.startswith("large"):
        offsets = offsets.cast(pa.int32())
    buffers = [valid, offsets.buffers()[1]]
    if family.endswith("view"):
        buffers.append(pc.subtract(offsets[1:], offsets[:-1]).buffers()[1])
    return _checked(kind, length, buffers, [items])


def _build_child(kind: Any, node: Any, length: int) -> Any:
    child = build_node(kind, node)
    require(len(child) == length, "an Arrow array and its child differ in length")
    return child


def build_node(kind: Any, node: Any) -> Any:
    length, bits, *content = need(node, list)
    require(need(length, int) >= 0, "an Arrow array has a negative length")
    valid = _buffer(bits, (length + 7) // 8)
    family = _family(kind)
    if family in _TEXTS or family in _BINARIES:
        raw_offsets, data = content
        offsets = _build_offsets(raw_offsets, length, len(need(data, bytes)))
        wide = pa.large_string() if family in _TEXTS else pa.large_binary()
        buffers = [valid, offsets.buffers()[1], pa.py_buffer(data)]
        return _checked(wide, length, buffers).cast(kind)
    if family in _LISTS or family == "map":
        return _build_lists(kind, length, valid, *content)
    match family, content:
        case "null", []:
            return pa.nulls(length)
        case "fixed_size_list", [items]:
            return _checked(kind, length, [valid], [_build_child(kind.value_type, items, length * kind.list_size)])
        case "struct", members:
            children = [_build_child(field.type, member, length) for field, member in zip(kind, members, strict=True)]
            return _checked(kind, length, [valid], children)
        case "dictionary", [raw, values]:
            indices = build_node(kind.index_type, [length, bits, raw])
            return pa.DictionaryArray.from_arrays(indices, build_node(kind.value_type, values), ordered=kind.ordered)
        case _, [raw] if family != "dictionary":  # Arrow aborts the process on one without its values.
            return _checked(kind, length, [valid, _buffer(raw, (length * kind.bit_width + 7) // 8)])
    raise ValueError("an Arrow array does not fit its type")


def _split_chunks(column: Any) -> list[Any]:
    return [split_node(chunk) for chunk in column.chunks]


def _build_chunks(kind: Any, nodes: Any) -> Any:
    return pa.chunked_array([build_node(kind, node) for node in nodes], kind)


def _split_table(table: Any) -> list[Any]:
    if not table.num_columns:  # It may still have rows, and each is paid for.
        return [table.schema, split_node(pa.nulls(table.num_rows))]
    return [table.schema, *(_split_chunks(column) for column in table.columns)]


def _build_table(kind: Any, schema: Any, *columns: Any) -> Any:
    if not need(schema, pa.Schema).names:
        (rows,) = columns
        return pa.table({"": build_node(pa.null(), rows)}, metadata=schema.metadata).select([])
    arrays = [_build_chunks(field.type, need(nodes, list)) for field, nodes in zip(schema, columns, strict=True)]
    return kind.from_arrays(arrays, schema=schema)


def _split_batch(batch: Any) -> list[Any]:
    return [batch.schema, split_node(batch.to_struct_array())]


def _build_batch(kind: Any, schema: Any, node: Any) -> Any:
    rows = build_node(pa.struct(list(need(schema, pa.Schema))), node)
    require(not rows.null_count, "a record batch has a null row")
    return kind.from_struct_array(rows).replace_schema_metadata(schema.metadata)


def _split_array(array: Any) -> list[Any]:
    return [array.type, split_node(array)]


def _split_scalar(scalar: Any) -> list[Any]:
    _split_type(scalar.type)
    return _split_array(pa.repeat(scalar, 1) if scalar.is_valid else pa.nulls(1, scalar.type))


FORMS: list[tuple[int, str, str, Callable[[Any], Any], Callable[..., Any]]] = [
    (80, "pyarrow", "DataType", _split_type, _build_type),
    (81, "pyarrow", "Field", lambda v: [v.name, v.type, v.nullable, v.metadata], _build_field),
    (82, "pyarrow", "Schema", lambda v: [v.metadata, *v], _build_schema),
    (83, "pyarrow", "Array", _split_array, lambda _, kind, node: build_node(_type(kind), node)),
    (84, "pyarrow", "Scalar", _split_scalar, lambda _, kind, node: _build_child(_type(kind), node, 1)[0]),
    (
        85,
        "pyarrow",
        "ChunkedArray",
        lambda v: [v.type, *_split_chunks(v)],
        lambda _, kind, *nodes: _build_chunks(_type(kind), nodes),
    ),
    (86, "pyarrow", "RecordBatch", _split_batch, _build_batch),
    (87, "pyarrow", "Table", _split_table, _build_table),
]
