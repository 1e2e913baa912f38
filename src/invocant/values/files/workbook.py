"""Previews of Excel workbooks: each sheet is a table, found as in a CSV file."""

import re
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from invocant.values.files import layout, table
from invocant.values.files.cells import ENGLISH, PLAIN
from invocant.values.files.report import Report, Unfit, counted, fitting, label, note, row_text
from invocant.values.files.table import Call, Table

_MAX_CELLS = 30_000  # in all sheets; openpyxl reads about that many in a quarter of a second
_MAX_SHEETS = 6  # that are described
_MAX_LOADED = 8_000_000  # bytes of XML that openpyxl parses before it gives a row
_UNCOMPUTED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")


def describe(path: Path, name: str) -> Report:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if _loaded_bytes(archive) > _MAX_LOADED:
            return _names_only(archive, name)
        sheets = [part for part in archive.namelist() if "worksheets/sheet" in part][:_MAX_SHEETS]
        has_uncomputed = any(_UNCOMPUTED.search(_start(archive, part, 2**20)) for part in sheets)
    with path.open("rb") as file, closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        titles = [sheet.title for sheet in book.worksheets]
        cells = _MAX_CELLS // min(len(titles), _MAX_SHEETS)
        rows = {sheet.title: _rows(sheet, cells) for sheet in book.worksheets[:_MAX_SHEETS]}
    reports = {
        title: _sheet(Call("read_excel", path, {"sheet_name": title} if len(titles) > 1 else {}), found, cells, name)
        for title, found in rows.items()
    }
    main = max(rows, key=lambda title: sum(map(layout.filled, rows[title])))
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


def _rows(sheet: Any, cells: int) -> list[list[str]]:
    """Stops with the row that goes past `cells`."""
    sheet.reset_dimensions()  # some programs state them wrongly
    rows = []
    for values in sheet.iter_rows(values_only=True):
        row = ["" if value is None else str(value) for value in values]
        rows.append(row[: layout.extent(row)])
        cells -= _cost(rows[-1])
        if cells < 0:
            break
    return rows


def _cost(row: list[str]) -> int:
    return len(row) + 1


def _sheet(call: Call, rows: list[list[str]], cells: int, name: str) -> Report:
    is_whole = sum(map(_cost, rows)) <= cells
    caveats = [] if is_whole else [note("partial")]
    if not any(rows):
        return Report("empty", notes=caveats)
    margin = min(next(at for at, cell in enumerate(row) if cell.strip()) for row in rows if row)
    width = max(map(len, rows))
    while not rows[-1]:
        rows = rows[:-1]
    found = layout.find([row[margin:] + [""] * (width - max(margin, len(row))) for row in rows], is_whole)
    raw = Call(call.function, call.path, call.options | {"header": None, "dtype": "object", "keep_default_na": False})
    try:
        report = table.describe(Table(found, is_whole, (PLAIN, ENGLISH), ",", margin), call, name)
    except Unfit as unfit:
        shown = [row_text(row) for row in rows if row][:5]
        report = Report("rows that start:", shown, list(unfit.args), raw.text(name))
    report.notes[:0] = caveats
    return report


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
