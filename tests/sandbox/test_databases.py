"""A path to a database gives its latest commits, and no way to change it."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support.script import result_of

from invocant import Sandbox
from invocant.sandbox import command

READ = """
import contextlib, sqlite3
def count():
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute("select count(*) from t").fetchone()[0]
"""


def run(code, *options, **inputs):
    return result_of(READ + code, *options, task="Count", **inputs)


def connect(path, mode="wal"):
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    db.executescript(f"pragma journal_mode = {mode}; create table if not exists t(x)")
    return closing(db)


def add_row(path):
    with connect(path) as db:
        db.execute("insert into t values (1)")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "orders #1?"


@pytest.mark.parametrize("mode", ["wal", "delete", "persist", "truncate"])
def test_commits_made_before_and_during_the_call_are_seen(path, mode):
    with connect(path, mode) as db:

        def add():
            db.execute("insert into t values (1)")

        add()
        assert run("return [count(), add(), count()]", path=path, add=add) == [1, None, 2]


def test_an_open_connection_follows_a_log_that_is_checkpointed_and_restarted(path):
    with connect(path) as db:

        def add(n):
            db.execute("insert into t values (zeroblob(5000))")
            db.execute(f"pragma wal_checkpoint({('passive', 'restart', 'truncate')[n % 3]})" if n % 2 else "select 1")

        code = "db = sqlite3.connect(path)\n"
        code += "return [add(n) or db.execute('select count(*) from t').fetchall()[0][0] for n in range(30)]"
        assert run(code, path=path, add=add) == list(range(1, 31))


def test_a_database_that_its_owner_opens_only_to_write_is_followed_and_left_whole(path):
    add_row(path)
    code = "return [count(), add(), count(), add(), count()]"
    assert run(code, path=path, add=lambda: add_row(path)) == [1, None, 2, None, 3]
    assert os.listdir(path.parent) == [path.name]
    with connect(path) as db:
        assert db.execute("select count(*) from t").fetchone() == (3,)


def test_the_hosts_own_connection_goes_on_after_the_call(path):
    with connect(path) as db:
        db.execute("insert into t values (1)")
        path.read_bytes()  # closing the file drops this process's locks on it, so the connection seems to be gone
        assert run("return count()", path=path) == 1
        db.execute("insert into t values (2)")
        assert run("return count()", path=path) == 2


def test_a_database_at_rest_is_not_changed_by_being_read(path):
    add_row(path)
    before = path.read_bytes(), path.stat().st_mtime_ns
    assert run("return count()", path=path) == 1
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


def test_a_read_grant_a_link_and_a_command_do_as_well(path, tmp_path):
    add_row(path)
    (tmp_path / "link").symlink_to(path)
    (tmp_path / "work").mkdir()
    assert run("return count()", Sandbox(read=path, network=True), path=str(path)) == 1
    assert run("return count()", path=tmp_path / "link") == 1
    code = f"path = {str(path)!r}\n{READ}\nprint(count())"
    assert command.run(["python", "-c", code], Sandbox(read=path), cwd=tmp_path / "work").stdout == b"1\n"


def test_neither_the_database_nor_its_log_can_be_written(path):
    code = """
errors = []
for attempt in [lambda: sqlite3.connect(path).executescript("delete from t"),
                lambda: open(f"{path}-wal", "r+"), lambda: open(f"{path}-shm", "r+")]:
    try:
        attempt()
    except Exception as error:
        errors.append(type(error).__name__)
return [*errors, count()]
"""
    add_row(path)
    assert run(code, path=path) == ["OperationalError", "PermissionError", "PermissionError", 1]


@pytest.mark.parametrize("is_database", [True, False])
def test_a_name_that_only_looks_like_a_log_is_not_readable(path, tmp_path, is_database):
    log = tmp_path / f"{path.name}-wal"
    if is_database:
        with connect(path, "delete"):
            pass
        (tmp_path / "secret").write_text("secret")
        log.symlink_to(tmp_path / "secret")
    else:
        path.write_text("text" * 1000)
        log.write_text("secret")
    code = "try:\n    return open(f'{path}-wal').read()\nexcept PermissionError:\n    return 'refused'"
    assert run(code, path=path) == "refused"


def test_duckdb_commits_that_are_only_in_its_log_are_seen(tmp_path):
    writer = "import duckdb, os\ndb = duckdb.connect('d')\ndb.execute('create table t as select 42')\nos._exit(0)"
    subprocess.run([sys.executable, "-c", writer], cwd=tmp_path, check=True)
    assert (tmp_path / "d.wal").exists()
    code = "import duckdb\nreturn duckdb.connect(path, read_only=True).sql('from t').fetchall()[0][0]"
    assert run(code, path=tmp_path / "d") == 42
