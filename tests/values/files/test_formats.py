"""Previews of workbooks, Parquet, SQLite, PDF, JSON, text and folders, and what their advice gives."""

import datetime
import gzip
import json
import os
import sqlite3
import zipfile
from contextlib import closing

import openpyxl
import pandas as pd
import pypdf
import pytest
from matplotlib.figure import Figure

from invocant.values.files import describe


def workbook(**sheets):
    def write(path):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(path)

    return write


def database(script):
    def write(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)

    return write


def test_a_clean_sheet_gets_the_plain_call(preview):
    shown = preview(workbook(One=[["day", "n"], [datetime.date(2026, 1, 5), 1.5]]), "t.xlsx")
    assert shown.expression == "pd.read_excel(data)"
    assert "'day' datetime: 2026-01-05" in shown and "'n' float: 1.5" in shown


def test_a_workbook_shows_each_sheet_and_reads_the_fullest_without_its_title_and_total(preview):
    rows = [
        ["Sales 2026"],
        [],
        ["zip", "area", "n"],
        ["01234", "NA", 1.5],
        [],
        ["92101", "EU", 2],
        ["Total", None, 3.5],
    ]
    shown = preview(workbook(Notes=[["by"], ["Ann"]], Sales=[[], *([None, *row] for row in rows)], Spare=[]), "t.xlsx")
    assert shown.columns() == {"zip": ["01234", "92101"], "area": ["NA", "EU"], "n": [1.5, 2]}
    assert "pd.read_excel(data, sheet_name='Notes')" in shown and "Sheet 'Spare': empty" in shown


def test_formulas_that_were_never_computed_are_named(preview):
    assert "no stored result" in preview(workbook(One=[["a", "b"], [1, "=A2*2"]]), "t.xlsx")


def test_a_long_sheet_claims_only_what_was_seen(preview):
    shown = preview(workbook(One=[list("abcdefgh"), *([at] * 8 for at in range(4000))]), "t.xlsx")
    assert "at least" in shown and len(shown.read()) == 4000


def test_parquet_shows_its_schema_and_keeps_a_named_index_as_a_column(preview):
    frame = pd.DataFrame({"zip": ["01234", "92101"], "n": [1.5, None]})
    shown = preview(frame.set_index("zip").to_parquet, "t.parquet")
    assert "2 rows and 2 columns" in shown and "'n' double, 1 missing" in shown
    assert shown.columns() == {"zip": ["01234", "92101"], "n": [1.5, None]}


def test_a_database_shows_its_tables_and_runs_no_view(preview):
    script = """
    create table people(id integer primary key, name text); insert into people values (1, 'Ann');
    create table "order ""lines"(who references people, n real); insert into "order ""lines" values (1, 2), (1, 3);
    create view endless as with recursive c(x) as (select 1 union all select x + 1 from c) select max(x) m from c;
    """
    shown = preview(database(script), "shop #1?")
    assert "table 'people' of 1 row: 'id' INTEGER (1), 'name' TEXT ('Ann')" in shown
    assert "'who' -> 'people'" in shown and "view 'endless': 'm'" in shown
    assert shown.columns() == {"who": [1, 1], "n": [2, 3]}


def test_a_pdf_shows_its_pages_and_text(preview):
    figure = Figure()
    figure.text(0.1, 0.5, "Invoice 17")
    shown = preview(figure.savefig, "t.pdf")
    assert "a PDF of 1 page" in shown and "starts 'Invoice 17'" in shown
    assert shown.read() == ["Invoice 17"]


def test_a_pdf_without_text_says_so(preview):
    writer = pypdf.PdfWriter()
    writer.add_blank_page(100, 100)
    assert "may be scanned" in preview(writer.write, "t.pdf")


@pytest.mark.parametrize(
    ("file", "start", "library"),
    [("t.xlsx", b"PK\3\4", "openpyxl"), ("t.pdf", b"%PDF-1.7", "pypdf"), ("t.parquet", b"PAR1\x15", "pyarrow")],
)
def test_a_damaged_file_or_a_missing_library_gets_the_reason_and_no_advice(preview, without, file, start, library):
    damaged = preview(start + b"\0" * 50, file)
    assert "could not be read" in damaged and damaged.expression is None
    without(library)
    lacking = preview(start + b"\0" * 50, file)
    assert f"{library} is not installed" in lacking and lacking.expression is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_json_shows_its_structure_in_any_encoding(preview, encoding):
    value = {"rows": [{"n": at, "by": "José Müller"} for at in range(500)] + [{"n": None}], "last": 1}
    shown = preview(json.dumps(value, indent=1, ensure_ascii=False).encode(encoding), "t.json")
    assert shown.read() == value
    assert "'rows' list[dict] of 501 items" in shown and "'n' int | None" in shown
    assert "'by' (absent from 1) str" in shown and "'last' int: 1" in shown


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("t.jsonl", '{"a": 1}\n{"a": 2}'),
        ("t.jsonl", '\ufeff{"a": 1}\r\n  \r\n{"a": 2}\r\n\r\n'),
        ("t.json", '{"a": 1}\n{"a": 2}\n'),
        ("t.jsonl", '[\n{"a": 1},\n{"a": 2}\n]'),
    ],
)
def test_records_are_read_whatever_the_suffix_and_blank_lines(preview, file, text):
    assert preview(text, file).read() == [{"a": 1}, {"a": 2}]


def test_long_records_do_not_crowd_out_keys_or_advice(preview):
    records = [{"body": "word\u2028 " * 5000, "score": "12"}] * 3
    shown = preview("\n".join(json.dumps(record, ensure_ascii=False) for record in records), "t.jsonl")
    assert shown.read() == records
    assert "'score' holds numbers as text" in shown and len(shown.text) < 400


def test_a_long_json_file_shows_the_structure_of_its_start(preview):
    shown = preview(json.dumps([{"id": at, "text": "x" * 1000} for at in range(5000)]), "t.json")
    assert "at least" in shown and "'id' int" in shown and "absent" not in shown
    assert len(shown.read()) == 5000


@pytest.mark.parametrize(
    ("file", "text"), [("t.json", '{"a": ['), ("t.jsonl", '{"a": 1}\noops'), ("t.json", "[" * 9999)]
)
def test_broken_json_is_named_and_read_as_text(preview, file, text):
    shown = preview(text, file)
    assert "JSON" in shown and shown.read() == text.splitlines()


@pytest.mark.parametrize(
    "text",
    ["Dear Ann, hello.\nYes, it is.\nBest, Bob\n", "".join(f"2026-01-05 10:00:0{at},123 INFO up\n" for at in range(9))],
)
def test_prose_and_logs_are_not_tables(preview, text):
    assert preview(text.encode("utf-16"), "t.txt").read() == text.splitlines()


def test_a_table_is_found_in_a_txt_file(preview):
    assert preview("k\tn\na\t1\nb\t2\n", "t.txt").columns() == {"k": ["a", "b"], "n": [1, 2]}


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [("t.jsonl.gz", '{"a": 1}\n', [{"a": 1}]), ("t.json.gz", "[1]", [1]), ("t.log.gz", "up\n", ["up"])],
)
def test_gzip_is_looked_through(preview, file, text, expected):
    assert preview(gzip.compress(text.encode()), file).read() == expected
    assert preview(gzip.compress(b"k;n\na;1,5\n"), "t.csv.gz").columns() == {"k": ["a"], "n": [1.5]}


def test_an_archive_lists_its_members(preview):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("in/a.csv", "x")

    shown = preview(write, "t.zip")
    assert "'in/a.csv'" in shown and shown.read().read("in/a.csv") == b"x"


def test_other_paths_are_named_for_what_they_are(preview, tmp_path):
    assert "binary data" in preview(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "image")
    assert preview(b"", "blank.csv").text.endswith("empty")
    (tmp_path / "sub").mkdir()
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in describe(tmp_path / "pipe", "data")
    assert "does not exist" in describe(tmp_path / "gone", "data")
    assert "'blank.csv', 'image', 'pipe', 'sub/'" in describe(tmp_path, "data")


def test_a_full_folder_does_not_hide_its_one_file_of_another_kind(tmp_path):
    for name in [*(f"photo{at}.jpg" for at in range(300)), "scores.csv"]:
        (tmp_path / name).touch()
    text = describe(tmp_path, "data")
    assert "300 .jpg files" in text and "'scores.csv'" in text


def test_a_repository_shows_its_nested_files_but_not_its_history(tmp_path):
    for name in ("pkg/core/a.py", "test_a.py", ".git/objects/1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    text = describe(tmp_path, "repo")
    assert "holds '.git/', 'loop/', 'test_a.py', 'pkg/core/a.py'\n" in text
    files = eval(text[text.index("[p for") : text.index("; each")], {"repo": tmp_path})
    assert sorted(file.name for file in files) == ["a.py", "test_a.py"]
