"""Previews of Excel workbooks: each sheet is a table, found as in a CSV file."""

import re
import zipfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from invocant.values.files import layout, table
from invocant.values.files.cells import ENGLISH, PLAIN
from invocant.values.files.report import Report, Unfit, counted, fitting, label, note, row_text
from invocant.values.files.table import Call, Table

_MAX_CELLS = 30_000  # in all sheets, since openpyxl is slow
_MAX_SHEETS = 6  # that are described
_MAX_LOADED = 8_000_000  # bytes of XML that openpyxl parses before it gives a row
_UNCOMPUTED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")


@dataclass
class _Sheet:
    rows: list[list[str]]
    is_whole: bool


def describe(path: Path, name: str) -> Report:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if _loaded_bytes(archive) > _MAX_LOADED:
            return _names_only(archive, name)
        parts = [part for part in archive.namelist() if "worksheets/sheet" in part][:_MAX_SHEETS]
        has_uncomputed = any(_UNCOMPUTED.search(_start(archive, part, 2**20)) for part in parts)
    with path.open("rb") as file, closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        titles = [sheet.title for sheet in book.worksheets]
        cells = _MAX_CELLS // min(len(titles), _MAX_SHEETS)
        sheets = {sheet.title: _start_of(sheet, cells) for sheet in book.worksheets[:_MAX_SHEETS]}
    reports = {
        title: _sheet(Call("read_excel", path, {"sheet_name": title} if len(titles) > 1 else {}), sheet, name)
        for title, sheet in sheets.items()
    }
    main = max(sheets, key=lambda title: sum(map(layout.filled, sheets[title].rows)))
    report = _joined(reports, main, titles) if len(titles) > 1 else reports[main]
    if has_uncomputed:
        report.notes.insert(0, note("formulas"))
    return report


def _start(archive: zipfile.ZipFile, part: str, count: int) -> bytes:
    with archive.open(part) as file:
        return file.read(count)


def _loaded_bytes(archive: zipfile.ZipFile) -> int:
    """Shared text and styles are loaded whole, and so is a sheet that does not state its size."""
    parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
    return sum(part.file_size for part in parts if b"<dimension " not in _start(archive, part.filename, 4096))


def _names_only(archive: zipfile.ZipFile, name: str) -> Report:
    book = ElementTree.fromstring(_start(archive, "xl/workbook.xml", _MAX_LOADED))
    titles = [label(sheet.get("name")) for sheet in book.iterfind(".//{*}sheet")]
    summary = f"a workbook of {counted(len(titles), 'sheet')}: {', '.join(fitting(titles, len(titles)))}"
    expression = f"pd.read_excel({name}, sheet_name=None, header=None, dtype=object, keep_default_na=False)"
    return Report(summary, notes=[note("too_large")], expression=expression)


def _start_of(sheet: Any, cells: int) -> _Sheet:
    sheet.reset_dimensions()  # some programs state them wrongly
    rows: list[list[str]] = []
    for values in sheet.iter_rows(values_only=True):
        if cells < 0:
            return _Sheet(rows, is_whole=False)
        row = ["" if value is None else str(value) for value in values]
        rows.append(row[: layout.extent(row)])
        cells -= len(row) + 1
    return _Sheet(rows, is_whole=True)


def _sheet(call: Call, sheet: _Sheet, name: str) -> Report:
    raw = Call(call.function, call.path, call.options | {"header": None, "dtype": "object", "keep_default_na": False})
    try:
        report = table.describe(_table(sheet), call, name) if any(sheet.rows) else Report("empty")
    except Unfit as unfit:
        shown = [row_text(row) for row in sheet.rows if row][:5]
        report = Report("rows that start:", shown, list(unfit.args), raw.text(name))
    if not sheet.is_whole:
        report.notes.insert(0, note("partial"))
    return report


def _table(sheet: _Sheet) -> Table:
    """Its rows are made alike, as in a CSV file, and are without the empty columns to the left."""
    end = max(at for at, row in enumerate(sheet.rows, 1) if row)
    rows = sheet.rows[:end]
    table.check_size(rows)
    margin = min(next(at for at, cell in enumerate(row) if cell.strip()) for row in rows if row)
    width = max(map(len, rows))
    found = layout.find([(row + [""] * (width - len(row)))[margin:] for row in rows], sheet.is_whole)
    return Table(found, sheet.is_whole, (PLAIN, ENGLISH), unsure_marks=",", margin=margin)


def _joined(reports: dict[str, Report], main: str, titles: list[str]) -> Report:
    """The fullest sheet comes last, next to the line that reads it."""
    lines = []
    if others := titles[len(reports) :]:
        lines.append(f"Sheets that were not examined: {', '.join(fitting(map(label, others), len(others), 2000))}")
    for title in sorted(reports, key=lambda title: title == main):
        report = reports[title]
        lines.append(f"Sheet {label(title)}: {report.summary}")
        lines += [f"  {line}" for line in report.body()]
        if title != main and report.expression:
            lines.append(f"  {note('other_sheet', expression=report.expression)}")
    return Report(f"a workbook of {len(titles)} sheets", lines, expression=reports[main].expression)
