"""Previews of folders."""

import os
from collections import Counter
from itertools import islice
from pathlib import Path

from invocant.values.files.report import Report, counted, fitting, label, note

_MAX_ENTRIES = 10_000
_ROOM = 600  # characters of names


def describe(path: Path, name: str) -> Report:
    with os.scandir(path) as found:
        entries = list(islice(found, _MAX_ENTRIES + 1))
    names = sorted(f"{entry.name}/" if _is_folder(entry) else entry.name for entry in entries[:_MAX_ENTRIES])
    if len(entries) > _MAX_ENTRIES:
        summary = f"over {_MAX_ENTRIES} entries, such as {', '.join(map(label, names[:5]))}"
    else:
        summary = listed(names)
    return Report(summary, [note("folder", name=name)])


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that goes round in a circle
        return False


def listed(names: list[str]) -> str:
    """A long list is summed up by kind, so that the few files of another kind are not lost behind the many."""
    if sum(len(name) + 4 for name in names) <= _ROOM:
        return ", ".join(map(label, names)) or "nothing"
    kinds = Counter(map(_kind, names))
    examples = {kind: [label(name) for name in names if _kind(name) == kind][:3] for kind, _ in kinds.most_common(12)}
    groups = (f"{counted(kinds[kind], kind)}, such as {', '.join(some)}" for kind, some in examples.items())
    return "; ".join(fitting(groups, len(kinds), 2 * _ROOM))


def _kind(name: str) -> str:
    return "folder" if name.endswith("/") else f"{os.path.splitext(name)[1][:12]} file".lstrip()
