"""Scratch folders. Untrusted code fills them, and with a grant on their parent could swap one for a link."""

import os
from contextlib import suppress
from itertools import count

KEPT = 4
STEP = 2**27  # bytes


class Pool:
    """Empty folders, kept for reuse: removing one can wait milliseconds for the disk, and renaming never does."""

    def __init__(self) -> None:
        self.folders: list[str] = []

    def keep(self, folder: str) -> bool:
        with suppress(OSError):
            if len(self.folders) < KEPT and os.lstat(folder).st_mode == 0o40700:
                with os.scandir(folder) as entries:
                    if any(entries):
                        return False
                os.rename(folder, f"{folder}-empty")
                self.folders.append(f"{folder}-empty")
                return True
        return False

    def make(self, folder: str) -> None:
        try:
            os.rename(self.folders.pop(), folder)
            os.utime(folder, follow_symlinks=False)
        except (IndexError, OSError):
            os.mkdir(folder, 0o700)


class Gauge:
    """Says when to measure scratch folders, which is slow: only after their file system has filled by a step."""

    def __init__(self, temp: str) -> None:
        self.temp, self.free = temp, 0

    def is_due(self) -> bool:
        with suppress(OSError):
            disk = os.statvfs(self.temp)
            free = disk.f_bfree * disk.f_frsize
            due = free < self.free - STEP
            self.free = free if due else max(free, self.free)
            return due
        return False


def size(top: str) -> int:
    total = 0
    with suppress(RecursionError):
        for folder, folders, files in os.walk(top):
            for name in folders + files:
                with suppress(OSError):
                    total += os.lstat(f"{folder}/{name}").st_blocks * 512
    return total


def remove(top: str) -> None:
    """Unlike `shutil.rmtree`, this copes with any depth and with folders that have no permissions."""
    if os.path.islink(top):
        os.remove(top)
        return
    _unlock(top)
    pending, names = [top], (f"{top}.{n}" for n in count())
    while pending:
        folder = pending.pop()
        fd = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            for entry in list(os.scandir(fd)):
                if entry.is_dir(follow_symlinks=False):
                    _unlock(entry.name, fd)
                    pending.append(next(names))
                    os.rename(entry.name, pending[-1], src_dir_fd=fd)  # beside the top, so that no path grows long
                else:
                    os.remove(entry.name, dir_fd=fd)
        finally:
            os.close(fd)
        os.rmdir(folder)


def _unlock(name: str, folder: int | None = None) -> None:
    with suppress(NotImplementedError, ValueError):  # glibc before 2.32
        os.chmod(name, 0o700, dir_fd=folder, follow_symlinks=False)
