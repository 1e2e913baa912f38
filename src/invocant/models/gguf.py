"""Write a checkpoint in the style of SmolLM2 or SmolLM3 as a GGUF file, one tensor at a time and with no torch."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from invocant.models import quantise
from invocant.models.quantise import Array, Kind

ROWS = 1024  # quantised at once by each thread, which bounds memory


class Family(NamedTuple):
    """What differs between the architectures that can be converted."""

    architecture: gguf.MODEL_ARCH
    splitters: list[str]  # the steps of its pre-tokenizer
    pre_tokenizer: str  # llama.cpp's name for those
    kind_of: Callable[[str, int], Kind]


class Tensor(NamedTuple):
    """Where a tensor lies in a safetensors file."""

    name: str
    shape: list[int]
    dtype: str
    file: Path
    start: int
    size: int


FAMILIES = {
    "llama": Family(gguf.MODEL_ARCH.LLAMA, ["Digits", "ByteLevel"], "smollm", quantise.q8_0),
    "smollm3": Family(gguf.MODEL_ARCH.SMOLLM3, ["Split", "ByteLevel"], "smaug-bpe", quantise.q4_k_m),
}


def check(folder: Path) -> None:
    """Refuse a checkpoint that `convert` would turn into a model that loads but talks nonsense."""
    config = _read(folder, "config")
    if not (family := FAMILIES.get(config.get("model_type"))):
        raise ValueError(f"its architecture is {config.get('model_type')}, not {' or '.join(FAMILIES)}")
    if any(bool(rotates) != (layer % 4 != 3) for layer, rotates in enumerate(config.get("no_rope_layers") or [])):
        raise ValueError("llama.cpp leaves out rotary embeddings in every fourth layer, and it does not")
    if config.get("rope_scaling") or _rope(config).get("rope_type", "default") != "default":
        raise ValueError("it scales its rotary embeddings")
    splitters = (_read(folder, "tokenizer").get("pre_tokenizer") or {}).get("pretokenizers", [])
    if [splitter["type"] for splitter in splitters] != family.splitters:
        raise ValueError("its tokenizer is not of SmolLM's kind")
    if not _template(folder):
        raise ValueError("it has no chat template")


def convert(folder: Path, out: Path, progress: Callable[[int, int], object]) -> None:
    """Write `out`, calling `progress(done, total)` after each tensor."""
    check(folder)
    config = _read(folder, "config")
    tensors = list(_tensors(folder))
    if not tensors:
        raise ValueError("it holds no safetensors")
    family = FAMILIES[config["model_type"]]
    layers = config["num_hidden_layers"]
    writer = gguf.GGUFWriter(out, gguf.MODEL_ARCH_NAMES[family.architecture])
    _describe(writer, config)
    _add_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(family.architecture, layers)
    kinds: dict[str, Kind] = {}
    for tensor in tensors:
        if not (known := names.get_name(tensor.name, try_suffixes=(".weight",))):
            raise ValueError(f"it holds an unknown tensor, {tensor.name}")
        kind = Kind.F32 if len(tensor.shape) == 1 else family.kind_of(known, layers)
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        writer.add_tensor_info(known, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)
        kinds[tensor.name] = kind
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, tensor in enumerate(tensors, 1):
            writer.write_tensor_data(_quantised(tensor, kinds[tensor.name], config))
            progress(done, len(tensors))
    finally:
        writer.close()


def _read(folder: Path, name: str) -> Any:
    return json.loads((folder / f"{name}.json").read_bytes())


def _rope(config: dict[str, Any]) -> Any:
    return config.get("rope_parameters") or config  # transformers 5 nests these


def _template(folder: Path) -> Any:
    file = folder / "chat_template.jinja"
    return file.read_text("utf-8") if file.exists() else _read(folder, "tokenizer_config").get("chat_template")


def _describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(_rope(config)["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _read(folder, "tokenizer")
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    # A control token is dropped from a reply, which must not happen to one such as <code>.
    types = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(FAMILIES[config["model_type"]].pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    # These tags mark replies for training, and only transformers knows them.
    writer.add_chat_template(re.sub(r"{%-? *(end)?generation *-?%}", "", _template(folder)))


def _tensors(folder: Path) -> Iterator[Tensor]:
    """Read the headers: the safetensors library cannot hand bfloat16 to numpy one tensor at a time."""
    for file in sorted(folder.glob("model*.safetensors")):
        with file.open("rb") as stream:
            size = int.from_bytes(stream.read(8), "little")
            if size > file.stat().st_size:
                raise ValueError(f"{file.name} is not a safetensors file")
            header = json.loads(stream.read(size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = (8 + size + offset for offset in entry["data_offsets"])
            if end > file.stat().st_size:
                raise ValueError(f"{file.name} is cut short")
            yield Tensor(name, entry["shape"], entry["dtype"], file, start, end - start)


def _quantised(tensor: Tensor, kind: Kind, config: dict[str, Any]) -> Array:
    rows = np.fromfile(tensor.file, np.uint8, tensor.size, offset=tensor.start)
    rows = rows.reshape(math.prod(tensor.shape[:-1]), -1)
    if "q_proj" in tensor.name or "k_proj" in tensor.name:
        # llama.cpp interleaves the two halves of each rotary head.
        heads = config["num_attention_heads" if "q_proj" in tensor.name else "num_key_value_heads"]
        rows = rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)

    def part(start: int) -> Array:
        return quantise.pack(gguf.dequantize(rows[start : start + ROWS], getattr(Kind, tensor.dtype)), kind)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return np.concatenate(list(pool.map(part, range(0, len(rows), ROWS))))
