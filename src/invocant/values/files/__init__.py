"""What a model is told about a file or a folder: what it holds, what is odd about it, and how to read it.

This runs in the sandbox, so the host parses no file of a user's. The libraries of a format load when it is met.
"""

import warnings
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from invocant.values.files import folder, text
from invocant.values.files.report import Report, Unfit, note, quoted
from invocant.values.locks import first_bytes


@dataclass(frozen=True)
class _Format:
    title: str
    magic: bytes
    module: str  # of this package, with a function describe(path, name)
    libraries: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()  # where the first bytes do not tell

    def is_that_of(self, path: Path, head: bytes) -> bool:
        return head.startswith(self.magic) and (not self.suffixes or path.suffix.lower() in self.suffixes)


_FORMATS = (
    _Format("a SQLite database", b"SQLite format 3\0", "database"),
    _Format("a Parquet table", b"PAR1\x15", "parquet", ("pyarrow",)),
    _Format("a PDF", b"%PDF-", "pdf", ("pypdf",)),
    _Format("an Excel workbook", b"PK\3\4", "workbook", ("openpyxl", "pandas"), (".xlsx", ".xlsm")),
    _Format("a ZIP archive", b"PK\3\4", "archive"),
)


def describe(path: Path, name: str) -> str:
    """The preview of `path`, which model code knows as `name`. It bounds its own length, and must not be cut."""
    if path.is_dir():
        report = folder.describe(path, name)
        title = f"Path of a folder that holds {report.summary}"
    elif path.is_file():
        with warnings.catch_warnings(action="ignore"):
            report = _file(path, name)
        about = f"{path.suffix} file ({path.stat().st_size} bytes)".lstrip()  # shown its name, a model opens that
        title = f"Path of a {about}: {report.summary}"
    else:  # opening a pipe would block, or eat what it holds
        return f"Path of {path.name!r}, which {'is not a regular file' if path.exists() else 'does not exist'}"
    advice = [f"Read it with {report.expression}"] if report.expression else []
    return "\n  ".join([title, *report.body(), *advice]).encode(errors="backslashreplace").decode()


def _file(path: Path, name: str) -> Report:
    head = first_bytes(path, 32)
    if not head:
        return Report("empty")
    form = next((form for form in _FORMATS if form.is_that_of(path, head)), None)
    if form and (missing := [library for library in form.libraries if not find_spec(library)]):
        return Report(form.title, notes=[note("needs", library=missing[0])])
    try:
        if form:
            return cast(Report, import_module(f"{__name__}.{form.module}").describe(path, name))
        if sample := text.sample_of(path):
            report = _of_text(path, sample, name)
            report.notes[:0] = sample.caveats()
            return report
    except Exception as error:  # each library has errors of its own for a damaged or locked file
        reason = note("unreadable", kind=form.title if form else "text", error=quoted(error, 160))
        return Report("not examined", notes=[reason])
    return Report(f"binary data, which starts {head[:16]!r}")


def _of_text(path: Path, sample: text.Sample, name: str) -> Report:
    from invocant.values.files import delimited, documents

    suffix = text.suffix(path)
    report = text.describe(sample, name)
    try:
        if suffix in documents.SUFFIXES:
            return documents.describe(sample, name, suffix)
        if suffix in delimited.SUFFIXES + delimited.VAGUE_SUFFIXES and sample.text.strip():
            return delimited.describe(path, sample, name)
    except Unfit as unfit:
        report.notes += unfit.args
    return report
