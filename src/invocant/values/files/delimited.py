"""Previews of CSV files and their kin."""

import csv
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from invocant.values.files import dialect, frames, layout, table, text
from invocant.values.files.cells import NOTATIONS, PLAIN, SEMICOLON_NOTATIONS
from invocant.values.files.dialect import Split
from invocant.values.files.layout import Layout, extent
from invocant.values.files.report import Report, Unfit, fitting, label, note, quoted, row_text
from invocant.values.files.table import Call, Table
from invocant.values.files.text import Sample

SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
VAGUE_SUFFIXES = ("", ".txt", ".dat", ".data")


def describe(path: Path, sample: Sample, name: str) -> Report:
    split = dialect.split(sample)
    if not any(map(extent, split.rows)):
        raise Unfit
    table.check_size(split.rows)
    found = layout.find(split.rows, sample.is_whole)
    if text.suffix(path) not in SUFFIXES and not _is_plainly_a_table(found):
        raise Unfit
    try:
        report = _as_table(path, sample, split, found, name)
    except Unfit as unfit:
        report = text.describe(sample, name)
        report.notes += unfit.args
        report.expression = _raw_rows(sample, split, name) or report.expression
        return report
    report.notes[:0] = _notes(sample, split, found)
    if not sample.is_whole and not sample.is_packed and (last := text.last_line(path, sample.encoding)):
        _add_last_line(report, last, split, found)
    return report


def _add_last_line(report: Report, line: str, split: Split, found: Layout) -> None:
    """The end of a long file is where its totals would be."""
    row = next(csv.reader([line], delimiter=split.separator))
    if layout.is_plainly_total(row) and not any(map(layout.is_labelled_total, found.body)):
        report.notes.insert(0, note("total", row=row_text(row)))
        report.expression += "[:-1]"
    else:
        report.notes.insert(0, note("last_line", row=quoted(line, 100)))


def _is_plainly_a_table(found: Layout) -> bool:
    """Prose and logs have commas too."""
    widths = {len(row) for row in [found.names, *found.body]}
    is_even = len(widths) == 1 and len(found.names) > 1
    return is_even and bool(found.typed) and len(found.data) > max(1, found.start)


def _as_table(path: Path, sample: Sample, split: Split, found: Layout, name: str) -> Report:
    options: dict[str, object] = {} if split.separator == "," else {"sep": split.separator}
    if sample.encoding not in ("utf-8", "utf-8-sig"):
        options["encoding"] = sample.encoding
    options |= split.options
    width = len(found.rows[found.start])
    long = [row for row in found.body if extent(row) > width]
    if long:
        is_index = found.header is not None and all(len(row) == width + 1 for row in found.body)
        reason = note("long_rows", count=len(long), width=width, row=row_text(long[0]))
        raise Unfit(*([reason, note("short_header")] if is_index else [reason]))
    is_semicolon = split.separator == ";"
    notations = SEMICOLON_NOTATIONS if is_semicolon else NOTATIONS
    content = Table(found, sample.is_whole, notations, unsure_marks=",." if is_semicolon else ",")
    if find_spec("pandas"):
        return table.describe(content, Call("read_csv", path, options), name)
    return _without_pandas(content, sample, split, name)


def _notes(sample: Sample, split: Split, found: Layout) -> Iterator[str]:
    if split.rivals and (found.header is None or not found.typed):
        yield note("other_separator", separator=repr(split.rivals[0]))
    width = extent(found.rows[found.start])
    if short := [row for row in found.body if len(row) < width]:
        yield note("short_rows", count=len(short), row=row_text(short[0]))
    if "\0" in sample.text:
        yield note("nul")


def _reader_arguments(sample: Sample, split: Split, name: str, skipped: int = 0) -> str:
    """Empty if the csv module would refuse the file."""
    if max(len(max(row, key=len, default="")) for row in split.rows) > csv.field_size_limit():
        return ""
    file = sample.opened(name)
    options = ({} if split.separator == "," else {"delimiter": split.separator}) | split.options
    source = f"itertools.islice({file}, {skipped}, None)" if skipped else file
    return ", ".join([source, *(f"{key}={value!r}" for key, value in options.items())])


def _raw_rows(sample: Sample, split: Split, name: str) -> str:
    arguments = _reader_arguments(sample, split, name)
    return arguments and f"list(csv.reader({arguments}))"


def _without_pandas(content: Table, sample: Sample, split: Split, name: str) -> Report:
    found = content.layout
    names: list[object] = [*found.names[: content.width]] or [*range(content.width)]
    breaks = sum(cell.count("\n") for row in found.rows[: found.start] for cell in row)
    arguments = _reader_arguments(sample, split, name, skipped=found.start + breaks)
    # DictReader skips empty lines and no others, and keeps one of two columns of the same name.
    holes = [at for at in found.holes() if found.rows[at] or found.header is None]
    if not arguments or holes or len(set(names)) < len(names):
        raise Unfit
    expression = f"list(csv.{'reader' if found.header is None else 'DictReader'}({arguments}))"
    if sample.is_whole and max(found.data, default=found.start) < len(found.rows) - 1:
        expression += f"[:{len(found.data)}]"
    lines = [
        f"{label(key)}: {', '.join(map(quoted, list(column.counts)[:3]))}{', ...' * (len(column.counts) > 3)}"
        for key, column in zip(names, content.columns, strict=True)
    ]
    if len(lines) > frames.MAX_DETAILED:
        lines = [", ".join(fitting(map(label, names), len(names)))]
    notes = [note("all_text"), *content.notes(names)]
    if content.notation != PLAIN:
        example = f"1{content.notation.thousands}234{content.notation.decimal}5"
        notes.insert(1, note("notation", example=repr(example)))
    return Report(frames.size(len(found.data), len(names), sample.is_whole), lines, notes, expression)
