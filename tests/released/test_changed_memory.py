import runpy
import shutil
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
GO_ON = ["cart.add('egg')\nreturn 1"]


def call_in(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FOLDER / f"version-{version}" / "memory.db", ".")
    return runpy.run_path(FOLDER / "changed_memory.py")["call"]


def test_a_run_of_version_2_goes_on_and_names_the_changes_that_it_kept_no_copy_of(tmp_path, monkeypatch):
    call = call_in(2, tmp_path, monkeypatch)
    for replies in GO_ON, []:
        with pytest.warns(UserWarning, match=r"cart\.items.*cart\.totals in memory.*gone.*new id"):
            assert call(replies) == (["egg"], 3, [0, 1])


def test_a_run_of_version_3_gets_its_changes_back_and_adds_to_them(tmp_path, monkeypatch):
    call = call_in(3, tmp_path, monkeypatch)
    assert call(GO_ON) == call([]) == (["tea", "jam", "egg"], 7, [0, 3])
