"""The file names that cells go by."""

import linecache
import zlib

PREFIX = "<cell-"


def remember(source: str) -> str:
    """Give tracebacks and `inspect.getsource` this source, and return its file name."""
    name = f"{PREFIX}{zlib.crc32(source.encode(errors='replace')):08x}{len(source):x}>"
    linecache.cache[name] = (len(source), None, [f"{line}\n" for line in source.split("\n")], name)
    return name
