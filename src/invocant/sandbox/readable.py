"""What a sandbox may read by default: Python, installed packages and the system, but not the user's project."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
UNDER_PREFIX = ("bin", "include", "lib", "lib64", "libexec", "share/zoneinfo", "ssl/cacert.pem", "Python", "Resources")


def _projects() -> tuple[str, ...]:
    folders = []
    with suppress(OSError):  # the working directory may have been removed
        folders.append(os.getcwd())
    if script := getattr(sys.modules.get("__main__"), "__file__", None):
        with suppress(OSError):
            folders.append(os.path.dirname(os.path.abspath(script)))
    return tuple(folders)


def _package_folders() -> list[str]:
    """The entries of `sys.path` that an installer filled. One that is also the project does not count."""
    projects = _real(_projects())
    return [
        str(folder)
        for folder in (Path(entry).resolve() for entry in sys.path if os.path.isdir(entry))
        if folder.name in ("site-packages", "dist-packages")
        or (any(folder.glob("*.dist-info")) and not any(project.is_relative_to(folder) for project in projects))
    ]


def default_paths(network: bool) -> tuple[str, ...]:
    return _default_paths(network, _projects(), tuple(sys.path))


@lru_cache(maxsize=8)
def _default_paths(network: bool, projects: tuple[str, ...], _cache_key: object) -> tuple[str, ...]:
    python = _real([os.path.dirname(os.__file__), *_package_folders(), str(PACKAGE), sys.executable])
    private = {folder for folder in _real(projects) if python.isdisjoint([folder, *folder.parents])}
    lines = Path(__file__).with_name("readable.txt").read_text().splitlines()
    wanted = [line.removeprefix("network ") if network else line for line in lines]
    system = [line for line in wanted if line.startswith("/")]
    system += [f"{sys.prefix}/pyvenv.cfg", f"/etc/python3.{sys.version_info.minor}"]
    # After `python -m venv .` the environment's bin and lib are also the project's.
    prefixes = {sys.base_prefix, sys.base_exec_prefix} | (_real([sys.prefix]) - private)
    system += [f"{prefix}/{name}" for prefix in prefixes for name in UNDER_PREFIX]
    paths = python.union(*(_around(root, private) for root in _real(system)))
    return _outermost(paths)


def _outermost(paths: Iterable[Path]) -> tuple[str, ...]:
    """Those that are not inside another. In this order, what a folder holds comes right after it."""
    kept: list[str] = []
    for path in sorted(os.path.join(path, "") for path in paths):
        if not (kept and path.startswith(kept[-1])):
            kept.append(path)
    return tuple(map(os.path.normpath, kept))


def _real(paths: Iterable[str]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}


def _around(root: Path, private: set[Path]) -> Iterator[Path]:
    """Cover `root` except for its branches that hold a private folder. The kernel's rules can only allow."""
    branches = {folder.relative_to(root).parts[0] for folder in private if root in folder.parents}
    if not branches:
        yield root
        return
    with suppress(OSError):
        yield from (entry for entry in root.iterdir() if entry.name not in branches and not entry.is_symlink())


@lru_cache(maxsize=8)
def import_path(entries: tuple[str, ...], readable: tuple[str, ...]) -> tuple[str, ...]:
    """The entries of the host's `sys.path` that the sandbox can read."""
    real = (Path(entry).resolve() for entry in entries if entry and os.path.exists(entry))
    roots = set(readable)
    return tuple(str(path) for path in real if not roots.isdisjoint(map(str, (path, *path.parents))))
