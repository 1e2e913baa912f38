"""What a model is told about a file or a folder. This runs in the sandbox, so the host parses no file of a user's."""

import os
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from invocant.values.locks import first_bytes

LOADERS = {".json": "json.loads({}.read_text())", ".jsonl": "[json.loads(line) for line in {}.open()]"}


def describe(path: Path, name: str) -> str:
    """The preview of `path`, which model code knows as `name`. It bounds its own length, and must not be cut."""
    if path.is_dir():
        return _folder(path, name)
    if not path.is_file():  # opening a pipe would block, or eat what it holds
        return f"Path of {path.name!r}, which {'is not a regular file' if path.exists() else 'does not exist'}"
    head = first_bytes(path, 4096)
    about = f"{path.suffix} file ({path.stat().st_size} bytes)".lstrip()  # shown the file's name, a model opens that
    if b"\0" in head:
        return f"Path of a binary {about}, which starts {head[:16]!r}"
    suffix = path.suffix.lower()
    lines = [line[:450] for line in head.decode("utf-8-sig", "replace").splitlines()[:4]]
    load = LOADERS.get(suffix, "{}.read_text().splitlines()")
    if suffix == ".csv":
        load = "pd.read_csv({})" if find_spec("pandas") else "list(csv.DictReader({}.open(encoding='utf-8-sig')))"
    return "\n  ".join([f"Path of a {about}, which starts:", *lines, f"Read it with {load.format(name)}"])


def _folder(path: Path, name: str) -> str:
    with os.scandir(path) as entries:
        names = sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in islice(entries, 1000))
    listed = ", ".join(map(repr, names[:12])) or "nothing"
    more = ", ..." if len(names) > 12 else ""
    usage = f"Each path in {name}.iterdir() has .name, .read_text() and .stat().st_size"
    return f"Path of a folder that holds {listed}{more}\n  {usage}"
