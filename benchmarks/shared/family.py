"""What this process and its descendants use, read from Linux's /proc."""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path


def _stat(pid):
    """The fields that follow the name: state, parent and so on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def descendants(of=None):
    children = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            children.setdefault(int(_stat(pid)[1]), []).append(pid)
    found = [of or os.getpid()]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def cpu_seconds(pids):
    """Of this process and these, with the children that each has reaped. Those of others count in 10 ms ticks."""
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            ticks += sum(map(int, _stat(pid)[11:15]))
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + reaped.ru_utime + reaped.ru_stime + ticks / os.sysconf("SC_CLK_TCK")


def megabytes(pids, field="Pss:"):
    """PSS splits each shared page among its users, so it can be added up."""
    kilobytes = 0
    for pid in pids:
        with suppress(OSError):
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            kilobytes += sum(int(line.split()[1]) for line in lines if line.startswith(field))
    return kilobytes * 1024 / 1e6


def timed(work):
    """What `work` returns, and its wall and CPU seconds."""
    cpu, wall = cpu_seconds(descendants()), time.perf_counter()
    result = work()
    wall = time.perf_counter() - wall
    return result, wall, cpu_seconds(descendants()) - cpu
