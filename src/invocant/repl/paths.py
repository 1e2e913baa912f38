"""The preview of a file or a folder, in a sandbox that was started for that."""

import os
from functools import lru_cache
from itertools import islice
from pathlib import Path

from invocant.values import files
from invocant.values.protocol import PathPreview

MAX_COUNTED = 5_000  # entries of a folder


def preview(path: Path, expression: str) -> PathPreview:
    try:
        status = path.stat()
        return _preview(path, expression, (status.st_ino, status.st_size, status.st_mtime_ns))
    except FileNotFoundError:
        return PathPreview(files.describe(path, expression), 0)
    except (Exception, MemoryError):
        return PathPreview("", 0)


@lru_cache(maxsize=64)
def _preview(path: Path, expression: str, stamp: tuple[int, ...]) -> PathPreview:
    """Many sub-calls may be given one file, which is read again only if its `stamp` has changed."""
    return PathPreview(files.describe(path, expression), _size(path))


def _size(path: Path) -> int:
    if not path.is_dir():
        return path.stat().st_size
    return sum(os.lstat(entry).st_size for entry in islice(path.rglob("*"), MAX_COUNTED))
