"""The files in which libraries look up their own process and its limits, on Linux."""

import os
from contextlib import suppress
from functools import cache

# Never the whole folder, which also shows the network and the mounts.
OWN_FILES = tuple(f"/proc/self/{name}" for name in ("cgroup", "maps", "stat", "statm", "status"))

# By controller, where version 2 has none. Never a whole group, which lists its processes.
LIMITS = {
    "": ("cpu.max", "memory.max"),
    "cpu": ("cpu.cfs_period_us", "cpu.cfs_quota_us"),
    "memory": ("memory.limit_in_bytes",),
}


@cache
def limit_files() -> tuple[str, ...]:
    """The limits of this process's control groups, and of the top ones, where a container finds its own."""
    groups = [(controller, "/") for controller in LIMITS]
    with suppress(OSError), open("/proc/self/cgroup") as lines:
        for line in lines:
            _, controllers, group = line.rstrip("\n").split(":", 2)
            groups += [(controller, group) for controller in controllers.split(",") if controller in LIMITS]
    paths = {
        os.path.realpath(f"/sys/fs/cgroup/{controller}{group}/{name}")
        for controller, group in groups
        for name in LIMITS[controller]
    }
    return tuple(filter(os.path.exists, paths))
