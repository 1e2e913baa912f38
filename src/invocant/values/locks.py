"""Reading a file that this process may hold locks on. Closing any descriptor of it would drop them, SQLite's too."""

import os
from contextlib import suppress
from pathlib import Path


def open_files() -> dict[tuple[int, int], int]:
    """A descriptor for each file that this process has open, by its device and inode."""
    found = {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            status = os.fstat(descriptor)
            found[status.st_dev, status.st_ino] = descriptor
    return found


def first_bytes(path: Path, count: int) -> bytes:
    status = path.stat()
    # A sandbox cannot list its descriptors, and holds no locks. No database is open for writing only.
    with suppress(OSError):
        if (descriptor := open_files().get((status.st_dev, status.st_ino))) is not None:
            data = os.pread(descriptor, count, 0)
            if os.path.samestat(os.fstat(descriptor), status):  # another thread has not closed it meanwhile
                return data
    with path.open("rb") as file:
        return file.read(count)
