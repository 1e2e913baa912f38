"""Finds, measures and kills the processes of a sandbox on Linux.

Each carries the sandbox's tag in a resource limit, which it inherits and cannot change however it detaches itself.
"""

import os
import resource
import signal
from collections import defaultdict
from contextlib import suppress

RLIMIT_LOCKS = 10  # the kernel ignores this one
MAX_PROCESSES, MAX_THREADS = 256, 10_000


def tag_of(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[1]
    except OSError:
        return None


def by_tag() -> defaultdict[int | None, list[int]]:
    found = defaultdict(list)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        found[tag_of(pid)].append(pid)
    return found


def is_alive(pid: int) -> bool:
    """False for a process that has ended, even if its parent has not yet waited for it."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return not file.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False


def kill(tag: int) -> bool:
    """Returns whether there was a process left to kill."""
    members = by_tag()[tag]
    for pid in members:
        with suppress(OSError):  # by group, which no fork can outrun; a group never reaches outside its sandbox
            os.killpg(os.getpgid(pid), signal.SIGKILL)
    return bool(members)


def excess(pids: list[int], memory: int | None) -> str:
    """The limit that these processes pass together, if any. Kernel limits are per process, and spare root."""
    if len(pids) > MAX_PROCESSES:
        return f"more than {MAX_PROCESSES} processes"
    threads = 0
    for pid in pids:
        with suppress(OSError):
            threads += os.stat(f"/proc/{pid}/task").st_nlink - 2
    if threads > MAX_THREADS:
        return f"more than {MAX_THREADS} threads"
    # The first figure is cheap to read, but counts a page once for each fork that shares it.
    if memory and _bytes(pids, "status", "VmRSS:") > memory and _bytes(pids, "smaps_rollup", "Pss:") > memory:
        return "the memory limit"
    return ""


def _bytes(pids: list[int], file: str, field: str) -> int:
    kilobytes = 0
    for pid in pids:
        with suppress(OSError), open(f"/proc/{pid}/{file}", "rb") as lines:
            kilobytes += sum(int(line.split()[1]) for line in lines if line.startswith(field.encode()))
    return kilobytes * 1024
