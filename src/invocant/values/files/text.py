"""The start of a file as text, and the preview of text that has no known structure."""

import codecs
import io
import json
import re
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from invocant.values.files.report import Report, counted, cut, note, quoted

MAX_CHARACTERS = 4_000_000
MAX_LINES = 100_000
_BLOCK = 2**20
_MAX_BLOCKS = 64  # that are searched for bytes that are not UTF-8
_LATIN = ("cp1252", "cp1250", "cp1254", "cp1257")
_ENOUGH_WORDS = 20  # different ones with accents


@dataclass
class Sample:
    lines: list[str]  # with their line ends
    encoding: str
    is_whole: bool

    @property
    def text(self) -> str:
        return "".join(self.lines)

    @property
    def argument(self) -> str:
        """For `open` and `read_text`. The sandbox's default is UTF-8."""
        return "" if self.encoding == "utf-8" else f"encoding={self.encoding!r}"

    def caveats(self) -> list[str]:
        notes = [] if self.is_whole else [note("partial")]
        if not self.encoding.startswith("utf"):
            found = re.search(r"\w{0,12}[^\x00-\x7f]\w{0,12}", next((s for s in self.lines if not s.isascii()), ""))
            notes.append(note("guessed_encoding", encoding=self.encoding, example=quoted(found[0] if found else "")))
        return notes


def sample_of(path: Path) -> Sample | None:
    """None for a file that is not text."""
    encoding = _encoding(path)
    try:
        with path.open(encoding=encoding, newline="") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeError:
        return None
    if len(re.findall(r"[\x00-\x08\x0e-\x1a]", text[:4096])) > max(1, len(text[:4096]) // 50):
        return None
    lines = list(islice(io.StringIO(text, newline=""), MAX_LINES + 1))
    is_whole = len(text) <= MAX_CHARACTERS and len(lines) <= MAX_LINES
    return Sample(lines if is_whole else lines[:-1] or lines, encoding, is_whole)


def last_line(path: Path, encoding: str) -> str:
    """Empty when it is too long to find."""
    with path.open("rb") as file:
        mark = file.read(4)[: {"utf-16": 2, "utf-32": 4}.get(encoding, 0)]
        file.seek(max(0, path.stat().st_size - 8192))
        lines = re.split(r"[\r\n]+", (mark + file.read(8192)).decode(encoding, "replace").rstrip("\r\n"))
    return lines[-1] if len(lines) > 1 else ""


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))  # tells the kinds of Unicode apart, with or without a mark
        if encoding != "utf-8":
            return encoding
        file.seek(0)
        decoder = codecs.getincrementaldecoder(encoding)()
        for _ in range(_MAX_BLOCKS):
            block = file.read(_BLOCK)
            try:
                decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                return _legacy_encoding(error.object)
    return encoding


def _legacy_encoding(data: bytes) -> str:
    """Given a few accents, chardet misreads cp1252, which is the commonest by far. So it is asked only with more."""
    words = dict.fromkeys(word for word in re.split(rb"[\x00-\x3f]+", data) if not word.isascii())
    text = b" ".join(words)
    is_latin = len(text.decode("ascii", "ignore")) * 2 > len(text) or not re.search(rb"[\x80-\xff]{2}", text)
    if not find_spec("chardet") or (is_latin and len(words) < _ENOUGH_WORDS):
        return "cp1252"
    import chardet

    found = chardet.detect(text, include_encodings=_LATIN if is_latin else None, prefer_superset=True)
    return codecs.lookup(found["encoding"] or "cp1252").name


def describe(sample: Sample, name: str) -> Report:
    is_short = sample.is_whole and len(sample.lines) <= 12 and len(sample.text) <= 400
    lines = (line.rstrip("\r\n") for line in sample.lines if line.strip())
    shown = [cut(line, 400 if at == 0 else 160) for at, line in enumerate(islice(lines, 12 if is_short else 5))]
    size = f"text of {counted(len(sample.lines), 'line')}" if sample.is_whole else "text"
    summary = f"{size}:" if is_short else f"{size}, which starts:"
    return Report(summary, shown, expression=f"{name}.read_text({sample.argument}).splitlines()")
