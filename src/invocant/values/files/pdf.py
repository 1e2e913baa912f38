"""Previews of PDF files: the number of pages, and how their text starts."""

from pathlib import Path
from typing import Any

from invocant.values.files.report import Report, counted, note, quoted

_TRIED = 3  # pages
_MAX_CONTENT = 300_000  # bytes of drawing instructions on a page, which pypdf is slow to follow


def describe(path: Path, name: str) -> Report:
    import pypdf

    with path.open("rb") as file:  # given a path, pypdf would load the whole file
        pages = pypdf.PdfReader(file).pages
        report = Report(f"a PDF of {counted(len(pages), 'page')}")
        report.expression = f"[page.extract_text() for page in pypdf.PdfReader({name}).pages]"
        for number, page in enumerate(pages[:_TRIED], 1):
            if _is_heavy(page):
                return report
            if text := page.extract_text().strip():
                report.lines.append(f"Page {number} starts {quoted(text, 300)}")
                return report
    report.notes.append(note("no_text"))
    return report


def _is_heavy(page: Any) -> bool:
    content = page.get_contents()
    return content is not None and len(content.get_data()) > _MAX_CONTENT
