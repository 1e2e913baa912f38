"""One writer at a time. A lease is a token in the journal's row, and every commit is conditional on it."""

import os
import socket
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from invocant.errors import StoreError
from invocant.journal.store.chain import Row
from invocant.journal.store.database import Database
from invocant.journal.store.schema import journals
from invocant.stop import Stop

SECONDS = 20.0
RENEW = 4.0
POLL = 0.1


class Busy(StoreError):
    """Another writer holds the journal."""


class _Identity(NamedTuple):
    """Names a process. Together, these are never used twice."""

    boot: str
    namespace: str  # of pids
    pid: str
    started: str


class _Process:
    """This process's leases, and its threads that wait for one."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.held: dict[str, Lease] = {}
        self.queues: dict[tuple[Database, str], deque[threading.Event]] = {}
        self.renewing = False


_process = _Process()
os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


class Lease:
    def __init__(self, database: Database, id: str):
        self.database = database
        self.id = id
        self.token = " ".join((*_identity(os.getpid()), os.urandom(8).hex()))
        self.number: int | None = None  # the journal's, once it is taken

    @property
    def held(self) -> bool:
        return self.token in _process.held

    def take(self, attempt: Callable[[], Row | None], wait: float, stop: Stop) -> Row:
        """Call `attempt` until it gives the journal's row. Of this process's waiters, only the first one tries."""
        deadline = time.monotonic() + wait
        woken = threading.Event()
        with _process.changed:
            queue = _process.queues.setdefault((self.database, self.id), deque())
            queue.append(woken)
            _process.held[self.token] = self
            if not _process.renewing:
                threading.Thread(target=_renew, name="invocant-leases", daemon=True).start()
                _process.renewing = True
        try:
            with stop.watch(woken.set):
                while True:
                    woken.clear()
                    stop.check()
                    first = queue[0] is woken
                    if first and (journal := attempt()):
                        self.number = journal["number"]
                        return journal
                    if (left := deadline - time.monotonic()) <= 0:
                        raise Busy(f"{self.id!r} is in use by another writer")
                    woken.wait(min(left, POLL if first else threading.TIMEOUT_MAX))
        finally:
            with _process.changed:
                queue.remove(woken)
                if queue:
                    queue[0].set()
                else:
                    del _process.queues[self.database, self.id]
            if self.number is None:
                self.forget()

    def forget(self) -> None:
        """Stop renewing. This process may then take the journal again, even if the row still has the token."""
        with _process.changed:
            _process.held.pop(self.token, None)
            if queue := _process.queues.get((self.database, self.id)):
                queue[0].set()
            if not _process.held:
                _process.changed.notify()

    def abandon(self) -> None:
        """Give the lease up after a failure. If the store cannot be told, it expires."""
        try:
            with suppress(StoreError), self.database.write(sync=False) as connection:
                mine = journals.c.number == self.number, journals.c.lease == self.token
                connection.execute(journals.update().where(*mine).values(lease=None))
        finally:
            self.forget()


def live(database: Database, journal: Row) -> bool:
    """Whether a writer holds this row, which was selected with the database's clock as `now`."""
    if not journal["lease"] or journal["expires"] < journal["now"]:
        return False
    holder = _Identity(*journal["lease"].split(" ")[:4])
    here = _identity(os.getpid())
    if holder == here:
        return journal["lease"] in _process.held
    if holder.boot != here.boot:
        return database.shared  # a file has one machine, so this was before a reboot
    if holder.namespace != here.namespace:
        return True  # another container's processes cannot be seen from here
    try:
        os.kill(int(holder.pid), 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return _started(int(holder.pid)) in (holder.started, "unknown")


@cache
def _identity(pid: int) -> _Identity:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        space = os.readlink("/proc/self/ns/pid")
    except OSError:
        boot = "unknown"
        space = socket.gethostname().encode().hex()
    return _Identity(boot, space, str(pid), _started(pid))


def _started(pid: int) -> str:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return "unknown"
    return "dead" if fields[0] in b"ZX" else fields[19].decode()


def _renew() -> None:
    while True:
        with _process.changed:
            if _process.changed.wait_for(lambda: not _process.held, RENEW):
                _process.renewing = False
                return
        _extend()


def _extend() -> None:
    groups = defaultdict(list)
    for lease in _process.held.copy().values():
        if lease.number is not None:
            groups[lease.database].append(lease)
    for database, leases in groups.items():
        # A locked row is being committed to, which renews it.
        mine = sa.select(journals.c.number).with_for_update(skip_locked=True)
        mine = mine.where(journals.c.number.in_([lease.number for lease in leases]))
        mine = mine.where(journals.c.lease.in_([lease.token for lease in leases]))
        with suppress(StoreError), database.write(sync=False) as connection:  # a commit will report a lasting fault
            extend = journals.update().where(journals.c.number.in_(mine))
            connection.execute(extend.values(expires=database.clock + SECONDS))
