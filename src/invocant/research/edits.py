"""What a Worker changed, whether the rules allow it, and how it reads as a patch."""

import difflib
import io
import json
import re
import stat
from pathlib import Path

from invocant.research.fileset import Changes, FileSet, ignored, patterns, walk

MAX_FILE, MAX_CHANGED = 2 << 20, 32 << 20
_MARKER = re.compile(rb"(?:^\W*|# )EVOLVE-BLOCK-(START|END)\b")


class Broken(Exception):
    """A rule was broken. The message says which."""


def collect(lane: Path, seed: FileSet, editable: tuple[str, ...]) -> tuple[Changes, list[str]]:
    """The lane's changes to the seed, and the new files that are left behind, such as a compiler's output."""
    allowed = patterns("\n".join(editable)).match_file
    changes: Changes = dict.fromkeys(seed.files)
    dropped = []
    room = MAX_CHANGED
    try:
        for name, mode, read in walk(lane, lambda name: name not in seed.files and ignored(name, seed.files)):
            old = seed.files.get(name)
            if old is None and not allowed(name):
                dropped.append(name)
                continue
            if not (stat.S_ISLNK if name in seed.links else stat.S_ISREG)(mode):
                raise Broken(f"{name} is {'no longer a link' if name in seed.links else 'a link or a special file'}.")
            new = read(max(len(old or b""), MAX_FILE) + 1)
            if old and b"\r" not in new and old.count(b"\r\n") == old.count(b"\n"):
                new = new.replace(b"\n", b"\r\n")  # Python's text mode drops Windows line ends
            if new == old:
                del changes[name]
            elif old is None and b"\0" in new:
                dropped.append(name)
            elif len(new) > MAX_FILE or (room := room - len(new)) < 0:
                raise Broken(f"{name} is too large: a changed file may hold 2 MiB, and all of them 32 MiB.")
            else:
                changes[name] = new
    except OSError as error:
        raise Broken(f"The files cannot be read: {error}.") from None
    for name, data in changes.items():
        old = seed.files.get(name, b"")
        if not allowed(name) or name in seed.links:
            raise Broken(f"{name} was {'deleted' if data is None else 'changed'}, and it is not editable.")
        if b"\0" in old or b"\0" in (data or b"") or not name.isprintable():
            raise Broken(f"{name!r} is not a text file with a printable name.")
        if (fixed := outside_blocks(name, old)) and fixed != outside_blocks(name, data or b""):
            raise Broken(f"{name} was changed outside its EVOLVE-BLOCK markers.")
    return changes, dropped


def outside_blocks(name: str, data: bytes) -> bytes:
    """The marker lines and all that they do not enclose. Empty if there are no markers."""
    kept = []
    inside = False
    marked = False
    for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if marker := _MARKER.search(line):
            if inside == (marker[1] == b"START"):
                raise Broken(f"Line {number} of {name} has an EVOLVE-BLOCK-{marker[1].decode()} out of turn.")
            inside = not inside
            marked = True
        if marker or not inside:
            kept.append(line.rstrip())
    if inside:
        raise Broken(f"{name} has an EVOLVE-BLOCK-START with no EVOLVE-BLOCK-END.")
    return b"\n".join(kept).strip(b"\n") if marked else b""


def patch(seed: FileSet, before: Changes, after: Changes) -> bytes:
    """For `git apply` or `patch -p1`."""
    parts = []
    for name in sorted(before.keys() | after.keys()):
        old, new = (changes.get(name, seed.files.get(name)) for changes in (before, after))
        if old == new:
            continue
        quote = re.search(r'[ "\\]', name)
        a, b = ((json.dumps(p, ensure_ascii=False) if quote else p).encode() for p in (f"a/{name}", f"b/{name}"))
        parts.append(b"diff --git %s %s\n" % (a, b))
        if old is None or new is None:
            mode = 0o100755 if name in seed.executable else 0o100644
            parts.append(b"%s file mode %o\n" % (b"new" if old is None else b"deleted", mode))
        lines = [io.BytesIO(data or b"").readlines() for data in (old, new)]
        names = (b"/dev/null" if old is None else a, b"/dev/null" if new is None else b)
        for line in difflib.diff_bytes(difflib.unified_diff, lines[0], lines[1], *names):
            parts.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(parts)
