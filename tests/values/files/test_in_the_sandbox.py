"""A model that copies the advised line gets the file's values, in the real sandbox."""

import re
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from matplotlib.figure import Figure

from invocant import invoke
from invocant.testing import Scripted

FRAME = pd.DataFrame({"zip": ["01234", "92101"], "n": [2.5, 9.25]})
TOTAL = "float({}['n'].sum())"


def copying(use):
    def reply(request):
        advised = re.findall(r"Read it with (.*)", request.messages[-1]["content"])
        return f"return {use.format(advised[-1])}"

    return Scripted(reply)


def write_pdf(path):
    figure = Figure()
    figure.text(0.1, 0.5, "11.75")
    figure.savefig(path)


@pytest.mark.parametrize(
    ("file", "write", "use"),
    [
        ("t.csv", lambda path: path.write_text("Café;\n;\nk;n\na\0;2,5\n\nb;9,25\nTotal;11,75\n", "cp1252"), TOTAL),
        ("t.csv", lambda path: path.write_text("city,n\n東京,2.5\n大阪,9.25\n", "cp932"), TOTAL),
        ("t.csv.gz", FRAME.to_csv, TOTAL),
        ("t.xlsx", FRAME.to_excel, TOTAL),
        ("t.parquet", FRAME.to_parquet, TOTAL),
        ("t.jsonl", lambda path: path.write_text('{"n": 2.5}\n{"n": 9.25}\n\n'), "sum(row['n'] for row in {})"),
        ("t.pdf", write_pdf, "float({}[0])"),
    ],
)
def test_the_advised_line_runs_as_it_stands(tmp_path, file, write, use):
    write(tmp_path / file)
    assert invoke(copying(use), task="Add up n", data=tmp_path / file) == 11.75


@pytest.mark.parametrize("mode", ["wal", "delete"])
@pytest.mark.parametrize("stays_open", [True, False])
def test_a_database_is_previewed_with_its_latest_commits(tmp_path, mode, stays_open):
    with closing(sqlite3.connect(tmp_path / "t.db")) as db:
        db.execute(f"pragma journal_mode = {mode}")
        FRAME.to_sql("sales", db)
        if not stays_open:
            db.close()
        assert invoke(copying(TOTAL), task="Add up n", data=tmp_path / "t.db") == 11.75
