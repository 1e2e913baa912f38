"""The start of a file as text, and the preview of text that has no known structure."""

import codecs
import gzip
import io
import json
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from invocant.values.files.report import Report, counted, cut, note, quoted

MAX_CHARACTERS = 4_000_000
MAX_LINES = 100_000
_BLOCK = 2**20
_MAX_BLOCKS = 64  # that are searched for bytes that are not UTF-8
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")
_LATIN = ("cp1252", "cp1250", "cp1254", "cp1257")
_ENOUGH_WORDS = 20  # different ones with accents


@dataclass
class Sample:
    lines: list[str]  # with their line ends
    encoding: str
    is_whole: bool
    is_packed: bool

    @cached_property
    def text(self) -> str:
        return "".join(self.lines)

    def opened(self, name: str) -> str:
        """An expression for the file, open as text."""
        if self.is_packed:
            return f"gzip.open({', '.join([name, repr('rt'), *self._arguments()])})"
        return f"{name}.open({''.join(self._arguments())})"

    def read(self, name: str) -> str:
        """An expression for all of its text."""
        return f"{self.opened(name)}.read()" if self.is_packed else f"{name}.read_text({''.join(self._arguments())})"

    def _arguments(self) -> list[str]:
        return [] if self.encoding == "utf-8" else [f"encoding={self.encoding!r}"]  # the sandbox's default

    def caveats(self) -> list[str]:
        notes = [] if self.is_whole else [note("partial")]
        if not self.encoding.startswith("utf"):
            found = re.search(r"\w{0,12}[^\x00-\x7f]\w{0,12}", next((s for s in self.lines if not s.isascii()), ""))
            notes.append(note("guessed_encoding", encoding=self.encoding, example=quoted(found[0] if found else "")))
        return notes


def suffix(path: Path) -> str:
    """That of the content: ".csv" for t.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def sample_of(path: Path) -> Sample | None:
    """None for a file that is not text."""
    is_packed = path.suffix.lower() == ".gz"
    with gzip.open(path) if is_packed else path.open("rb") as file:
        head = file.read(4096)
        encoding: str = json.detect_encoding(head)  # tells the kinds of Unicode apart, with or without a mark
        if len(_CONTROL.findall(head.decode(encoding, "replace"))) > max(1, len(head) // 50):
            return None
        file.seek(0)
        if encoding == "utf-8" and (block := _not_utf8(file)):
            encoding = _legacy_encoding(block)
        file.seek(0)
        try:
            text = io.TextIOWrapper(file, encoding, newline="").read(MAX_CHARACTERS + 1)
        except UnicodeError:
            return None
    lines = list(islice(io.StringIO(text, newline=""), MAX_LINES + 1))
    is_whole = len(text) <= MAX_CHARACTERS and len(lines) <= MAX_LINES
    return Sample(lines if is_whole else lines[:-1] or lines, encoding, is_whole, is_packed)


def last_line(path: Path, encoding: str) -> str:
    """Empty when it is too long to find."""
    with path.open("rb") as file:
        mark = file.read(4)[: {"utf-16": 2, "utf-32": 4}.get(encoding, 0)]
        file.seek(max(0, path.stat().st_size - 8192))
        lines = re.split(r"[\r\n]+", (mark + file.read(8192)).decode(encoding, "replace").rstrip("\r\n"))
    return lines[-1] if len(lines) > 1 else ""


def _not_utf8(file: io.BufferedIOBase) -> bytes:
    """The first block that is not. An accent may come long after the part that is examined."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for _ in range(_MAX_BLOCKS):
            block = file.read(_BLOCK)
            decoder.decode(block, final=not block)
    except UnicodeDecodeError as error:
        return error.object
    return b""


def _legacy_encoding(data: bytes) -> str:
    """Given a few accents, chardet misreads cp1252, which is the commonest by far. So it is asked only with more."""
    words = dict.fromkeys(word for word in re.split(rb"[\x00-\x3f]+", data) if not word.isascii())
    text = b" ".join(words)
    is_latin = len(text.decode("ascii", "ignore")) * 2 > len(text) or not re.search(rb"[\x80-\xff]{2}", text)
    if not find_spec("chardet") or (is_latin and len(words) < _ENOUGH_WORDS):
        return "latin-1" if "\ufffd" in text.decode("cp1252", "replace") else "cp1252"
    import chardet

    found = chardet.detect(text, include_encodings=_LATIN if is_latin else None, prefer_superset=True)
    return codecs.lookup(found["encoding"] or "cp1252").name


def describe(sample: Sample, name: str) -> Report:
    is_short = sample.is_whole and len(sample.lines) <= 12 and len(sample.text) <= 400
    lines = (line.rstrip("\r\n") for line in sample.lines if line.strip())
    shown = [cut(line, 400 if at == 0 else 160) for at, line in enumerate(islice(lines, 12 if is_short else 5))]
    size = f"text of {counted(len(sample.lines), 'line')}" if sample.is_whole else "text"
    summary = f"{size}:" if is_short else f"{size}, which starts:"
    return Report(summary, shown, expression=f"{sample.read(name)}.splitlines()")
