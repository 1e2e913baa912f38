"""How many bits each tensor of a converted model gets, and the packing itself."""

import ctypes
from functools import cache
from typing import Any

import gguf
import numpy as np

Kind = gguf.GGMLQuantizationType
Array = np.ndarray[Any, Any]


def q8_0(name: str, layers: int) -> Kind:
    return Kind.Q8_0


def q4_k_m(name: str, layers: int) -> Kind:
    """llama.cpp's mix: four bits, and six where errors cost most. `name` is the tensor's name in a GGUF file."""
    match name.split("."):
        case ["token_embd" | "output", _]:
            return Kind.Q6_K
        case ["blk", number, "attn_v" | "ffn_down", _]:
            layer = int(number)
            in_the_middle = layers // 8 <= layer < 7 * layers // 8
            if not in_the_middle or (layer - layers // 8) % 3 == 2:
                return Kind.Q6_K
    return Kind.Q4_K


def pack(rows: Array, kind: Kind) -> Array:
    """Rows of float32 in the form that llama.cpp reads."""
    if kind not in (Kind.Q4_K, Kind.Q6_K):
        return gguf.quantize(rows, kind)
    # The gguf package reads these two kinds, but only ggml writes them.
    rows = np.ascontiguousarray(rows, np.float32)
    packed = np.empty(gguf.quant_shape_to_byte_shape(rows.shape, kind), np.uint8)
    _ggml_quantize_chunk()(kind, rows.ctypes.data, packed.ctypes.data, 0, *rows.shape, None)
    return packed


@cache
def _ggml_quantize_chunk() -> Any:
    from xllamacpp import xllamacpp

    function = ctypes.CDLL(xllamacpp.__file__).ggml_quantize_chunk
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    function.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]
    function.restype = ctypes.c_size_t
    return function
