"""The codec, by the name that readers of stored values know it by."""

from invocant.values.codec import decode, encode

__all__ = ["decode", "encode"]
