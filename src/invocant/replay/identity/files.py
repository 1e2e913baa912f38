"""The files that a run's `Path` inputs name: what each call found in them, and how the run left them."""

import hashlib
import os
import stat
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from invocant.journal.callid import NO_CALL
from invocant.journal.events import FilesNoted, Sitting, Stamp
from invocant.journal.journal import Journal
from invocant.journal.record import CellStep
from invocant.values.locks import open_files

MAX_READ = 2**28  # bytes of one input that are compared by content; the other files count by size and time
_TICK = 0.01  # seconds by which the time of a file may lag behind the clock
_RECENT = 2 * 10**9  # nanoseconds in which a file can change again and keep its time


class Version(NamedTuple):
    seq: int  # of the journal entry that noted it
    stamp: Stamp | None  # None if the file had gone


Listing = dict[str, Stamp]
Digests = dict[tuple[int, ...], bytes]  # by a file's inode, size and time


class Files:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._versions: defaultdict[str, defaultdict[str, list[Version]]] = defaultdict(lambda: defaultdict(list))
        self._digests: Digests = {}
        self._listings: dict[str, Listing] = {}  # since the last `forget_listings`
        self._used: set[str] = set()  # by this process
        self._writable: set[str] = set()
        sitting = None
        for logged in journal.of_run:
            if isinstance(event := logged.event, FilesNoted):
                self._fold(logged.seq, event.root, event.stamps)
            elif isinstance(event, Sitting):
                sitting = None if event.over else event
        self._unnoted: dict[str, dict[str, Stamp | None]] = {}
        if sitting:
            self._recover(sitting.since, sitting.writable)
        self._since = time.time() - _TICK

    def changed(self, roots: Iterable[str], seq: int) -> list[str]:
        """The files that are neither as the call begun at `seq` found them, nor untouched since the run noted them."""
        found = []
        for root in roots:
            listing, versions = self._listing(root), self._versions[root]
            for path in listing.keys() | versions.keys():
                now, history = listing.get(path), versions.get(path, [])
                at = bisect_right(history, seq, key=lambda version: version.seq)
                then, last = history[at - 1].stamp if at else None, history[-1].stamp if history else None
                if not (_is_same(now, then) or _is_untouched(now, last)):
                    found.append(path)
        return sorted(found)

    def are_as_found(self, roots: Iterable[str], seq: int) -> bool:
        """Whether every file has the content that it had for the call begun at `seq`."""
        for root in roots:
            listing, then = self._listing(root), self._as_of(root, seq)
            if listing.keys() != then.keys() or not all(_is_same(listing[path], then[path]) for path in then):
                return False
        return True

    def use(self, roots: Iterable[str], writable: Iterable[str]) -> None:
        """A call is about to get these inputs."""
        for root, stamps in self._unnoted.items():
            self._journal.append(NO_CALL, FilesNoted(root, stamps))
        self._unnoted.clear()
        roots = set(roots)
        if roots and not (self._used and self._writable.issuperset(writable)):
            self._writable.update(writable)
            self._journal.append(NO_CALL, Sitting(False, self._since, sorted(self._writable)))
        self._used |= roots
        self.note(roots)

    def note(self, roots: Iterable[str]) -> None:
        for root in roots:
            if stamps := self._differences(root):
                entry = self._journal.append(NO_CALL, FilesNoted(root, stamps))
                self._fold(entry.seq, root, stamps)

    def close(self) -> None:
        """What has changed since a call was given it, the run has written itself."""
        if self._used:
            self.forget_listings()
            self.note(self._used)
            self._journal.append(NO_CALL, Sitting(over=True, since=self._since))

    def forget_listings(self) -> None:
        self._listings.clear()

    def _recover(self, since: float, writable: list[str]) -> None:
        """The last process was killed. It wrote what changed while it lived, or where a cell was still writing."""
        steps = (step for record in self._journal.records.values() for step in record.steps.values())
        if not any(isinstance(step, CellStep) and step.outside and not step.done for step in steps):
            writable = []

        def is_ours(path: str) -> bool:
            in_grant = any(f"{path}{os.sep}".startswith(folder + os.sep) for folder in writable)
            return in_grant or since <= _changed_at(path) <= self._journal.last_time

        for root in list(self._versions):
            if stamps := {path: stamp for path, stamp in self._differences(root).items() if is_ours(path)}:
                self._unnoted[root] = stamps
                self._fold(self._journal.length + 1, root, stamps)

    def _differences(self, root: str) -> dict[str, Stamp | None]:
        listing, last = self._listing(root), self._as_of(root, None)
        paths = listing.keys() | last.keys()
        return {path: listing.get(path) for path in paths if not _is_untouched(listing.get(path), last.get(path))}

    def _as_of(self, root: str, seq: int | None) -> Listing:
        found = {}
        for path, history in self._versions[root].items():
            at = len(history) if seq is None else bisect_right(history, seq, key=lambda version: version.seq)
            if at and (stamp := history[at - 1].stamp):
                found[path] = stamp
        return found

    def _fold(self, seq: int, root: str, stamps: dict[str, Stamp | None]) -> None:
        for path, stamp in stamps.items():
            self._versions[root][path].append(Version(seq, stamp))

    def _listing(self, root: str) -> Listing:
        if root not in self._listings:
            store = self._journal.store.location if self._journal.store else ""
            self._listings[root] = _read(root, self._digests, skipped={store, f"{store}-wal"})
        return self._listings[root]


def contents(roots: Iterable[str]) -> dict[str, bytes]:
    """Each file's digest, or failing that its size and time."""
    listings = (_read(root, {}, set()) for root in roots)
    return {path: stamp.digest or repr(stamp).encode() for listing in listings for path, stamp in listing.items()}


def _read(root: str, known: Digests, skipped: set[str]) -> Listing:
    in_use, room, listing = open_files(), MAX_READ, {}
    for path, status in sorted(_walk(root)):
        if path in skipped:
            continue
        is_read = status.st_size <= room and (status.st_dev, status.st_ino) not in in_use
        room -= status.st_size if is_read else 0
        digest = _digest(path, status, known) if is_read else b""
        listing[path] = Stamp(status.st_size, status.st_mtime_ns, digest)
    return listing


def _digest(path: str, status: os.stat_result, known: Digests) -> bytes:
    key = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
    if key in known:
        return known[key]
    try:
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()[:16]
    except OSError:
        return b""
    if time.time_ns() - status.st_ctime_ns > _RECENT:
        known[key] = digest
    return digest


def _is_same(now: Stamp | None, then: Stamp | None) -> bool:
    if now and then and now.digest and then.digest:
        return now.digest == then.digest
    return _is_untouched(now, then)


def _is_untouched(now: Stamp | None, then: Stamp | None) -> bool:
    if not (now and then):
        return now is then
    agree = now.digest == then.digest or not (now.digest and then.digest)
    return agree and (now.size, now.modified) == (then.size, then.modified)


def _walk(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files that a grant of `root` makes readable. A database's latest commits are in its log."""
    real = os.path.realpath(root)
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(real) for name in names]
    for path in paths or [real, f"{real}-wal"]:
        with suppress(OSError):
            status = os.lstat(path)
            is_bookkeeping = path.endswith("-shm") or (path.endswith("-wal") and not status.st_size)
            if stat.S_ISREG(status.st_mode) and not is_bookkeeping and "__pycache__" not in path:
                yield path, status


def _changed_at(path: str) -> float:
    """For a file that has gone, when its folder last changed."""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return os.lstat(path).st_ctime
