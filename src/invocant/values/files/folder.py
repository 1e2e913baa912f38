"""Previews of folders."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from invocant.values.files.report import Report, counted, fitting, label, note

_MAX_ENTRIES = 10_000
_MAX_FOLDERS = 1000
_GENERATED = ("__pycache__", "node_modules")
_MAX_UNLISTED = 20
_ROOM = 600  # characters of names


def describe(path: Path, name: str) -> Report:
    names = list(islice(_contents(path), _MAX_ENTRIES + 1))
    if len(names) > _MAX_ENTRIES:
        summary = f"over {_MAX_ENTRIES} entries, among them {listed(names[:_MAX_ENTRIES])}"
    else:
        summary = listed(names)
    is_nested = any("/" in found for found in names)
    folders = {Path(found).name for found in names if found.endswith("/")}
    if unlisted := sorted(filter(_is_unlisted, folders))[:_MAX_UNLISTED]:
        return Report(summary, [note("project_folder", name=name, unlisted=unlisted)])
    return Report(summary, [note("nested_folder" if is_nested else "folder", name=name)])


def _is_unlisted(folder: str) -> bool:
    """Whether it holds what tools keep, and not the user's own files."""
    return folder.startswith(".") or folder in _GENERATED


def _contents(root: Path) -> Iterator[str]:
    """Paths from the root, the nearest first. A folder is itself named only when nothing in it is."""
    waiting = deque([""])
    for _ in range(_MAX_FOLDERS):
        if not waiting:
            return
        folder = waiting.popleft()
        entries = _entries(root / folder)
        if folder and not entries:
            yield folder
        for entry in entries:
            if not os.path.isdir(entry):
                yield folder + entry.name
            elif entry.is_symlink() or _is_unlisted(entry.name):
                yield f"{folder}{entry.name}/"
            else:
                waiting.append(f"{folder}{entry.name}/")
    yield from waiting


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(islice(entries, _MAX_ENTRIES + 1), key=lambda entry: entry.name)
    except OSError:
        return []


def listed(names: list[str]) -> str:
    """A long list is summed up by kind, so that the few files of another kind are not lost behind the many."""
    if sum(len(name) + 4 for name in names) <= _ROOM:
        return ", ".join(map(label, names)) or "nothing"
    kinds = defaultdict(list)
    for name in names:
        kinds[_kind(name)].append(name)
    groups = [f"{counted(len(some), kind)}, such as {', '.join(map(label, some[:3]))}" for kind, some in kinds.items()]
    return "; ".join(fitting(groups, len(groups), 2 * _ROOM))


def _kind(name: str) -> str:
    return "folder" if name.endswith("/") else f"{os.path.splitext(name)[1][:12]} file".lstrip()
