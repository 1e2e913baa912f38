import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from support.postgres import postgres_server

from invocant.errors import InvocantError, StoreError, UsageError
from invocant.journal.store import Store, database, schema

only_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("store_url", ["postgresql"], indirect=True)


def add(store, id="a"):
    with store.writer(id, "run", wait=30) as writer:
        return writer.append("note", "", {})


def test_the_default_store_is_private_and_in_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("INVOCANT_STORE", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    add(Store.open())
    folder = Path(Store.open().location).parent
    assert folder.is_relative_to(tmp_path)
    assert [file.stat().st_mode & 0o777 for file in (folder, *folder.iterdir())] == [0o700, 0o600, 0o600, 0o600]
    chosen = tmp_path / "odd ?#%41 é.db"
    chosen.touch(0o644)
    monkeypatch.setenv("INVOCANT_STORE", str(chosen))
    assert Store.open().list() == []
    assert chosen.stat().st_size and chosen.stat().st_mode & 0o777 == 0o600


def test_looking_does_not_create_a_store(store_url, tmp_path):
    with pytest.raises(StoreError, match="no store"):
        Store.open(store_url, create=False)
    assert not (tmp_path / "store.db").exists()


def test_a_current_store_opens_without_alembic(store, spawn):
    assert spawn("Store.open(url); print('alembic' in sys.modules)").stdout.read() == "False\n"


def test_the_migrations_build_the_tables_that_the_code_expects(store, engine):
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_an_older_store_is_migrated_whole_or_not_at_all_and_a_newer_is_refused(store_url, sql, tmp_path, monkeypatch):
    entry, version = add(Store.open(store_url)), schema.VERSION
    folder = shutil.copytree(database.MIGRATIONS, tmp_path / "migrations")
    script = f"""from alembic import op
revision, down_revision = "{version + 1}", "{version}"
def upgrade():
    op.execute("ALTER TABLE invocant_entries ADD COLUMN extra INTEGER DEFAULT 7")
"""
    with monkeypatch.context() as future:
        future.setattr(database, "MIGRATIONS", folder)
        future.setattr(schema, "VERSION", version + 1)
        (folder / "versions/next.py").write_text(script + '    op.execute("nonsense")')
        with pytest.raises(StoreError, match="nonsense"):
            Store.open(store_url)
        (folder / "versions/next.py").write_text(script)
        assert list(Store.open(store_url).entries("a")) == [entry]
    assert sql("SELECT extra FROM invocant_entries") == [(7,)]
    with pytest.raises(StoreError, match="upgrade Invocant"):
        Store.open(store_url)


@pytest.mark.parametrize("what", ["text", "short text", "foreign", "damaged"])
def test_a_file_that_is_not_a_sound_store_is_refused_and_left_alone(tmp_path, what):
    path = tmp_path / "file"
    if what == "foreign":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE theirs (x)")
    elif what == "damaged":
        store = Store.open(tmp_path / "sound")
        store.delete(add(store) and "a")
        path.write_bytes((tmp_path / "sound").read_bytes()[:6000])
    else:
        path.write_text("some notes\n" * 100 if what == "text" else "x")
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(StoreError, match=r"not a database|another program|malformed"):
        Store.open(path)
    assert (path.read_bytes(), path.stat().st_mode) == before


def test_a_location_that_cannot_be_a_store_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for location in (tmp_path, tmp_path / "file" / "store.db"):
        with pytest.raises(StoreError, match=re.escape(str(location))):
            Store.open(location)
    for location in ("", "a\0b"):
        with pytest.raises(UsageError):
            Store.open(location)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@/db?host={}",
        "postgres://me@/db?host={}&password=hunter2",
        "postgresql://me:hunter2%zz@/db?host={}",
        "postgresql://me:x@hunter2@/db?host={}",
        "postgresql://me:hunter2/x@/db?host={}",
        "mysql://me:hunter2@/db?host={}",
    ],
)
def test_errors_never_show_a_password(tmp_path, url):
    with pytest.raises(InvocantError) as caught:
        Store.open(url.format(tmp_path))
    assert "hunter2" not in str(caught.value) + str(caught.value.__context__)


@only_sqlite
@pytest.mark.parametrize("replaced", [False, True])
def test_a_file_that_was_deleted_or_replaced_is_noticed(store, store_url, tmp_path, replaced):
    other = Store.open(tmp_path / "other")
    add(other, "b")
    other.delete(add(other, "c") and "c")  # this also empties its log, so that the file is whole
    add(store)
    writer = store.writer("a", "run")
    os.unlink(store_url)
    if replaced:
        shutil.copy(tmp_path / "other", store_url)
    with pytest.raises(StoreError, match="deleted or replaced"):
        writer.close()
    add(Store.open(store_url), "new")
    assert [info.id for info in Store.open(store_url).list()] == ["new", "b"][: 1 + replaced]


def test_opening_many_stores_does_not_pile_up_descriptors(tmp_path):
    before = len(os.listdir("/dev/fd"))
    for n in range(25):
        add(Store.open(tmp_path / f"{n}.db"))
    assert len(os.listdir("/dev/fd")) <= before + 20


def test_a_forked_child_outlives_its_parent_and_cannot_use_its_writer(spawn, request):
    code = """
        store = Store.open(url)
        writer = store.writer("parent", "run")
        ready, gone = os.pipe(), os.pipe()
        if os.fork():
            os.read(ready[0], 1)
            sys.exit(writer.close())
        os.close(gone[1])
        for misuse in (writer.close, lambda: store.writer("parent", "run")):
            try:
                misuse()
            except Exception as error:
                print(type(error).__name__)
        mine = Store.open(url).writer("child", "run")
        os.write(ready[1], b".")
        os.read(gone[0], 1)
        mine.append("note", "", {})
        mine.commit()
        os._exit(0)
    """
    assert spawn(code).stdout.read().split() == ["UsageError", "Busy"]
    assert request.getfixturevalue("store").verify("child").entries == 1


def test_a_locked_store_gives_an_error_and_then_recovers(store_url, engine, monkeypatch):
    monkeypatch.setattr(database, "TIMEOUT", 0.5)
    store = Store.open(store_url)
    add(store)
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE invocant_journals SET status = 'x'")
        with pytest.raises(StoreError, match="lock"):
            add(store)
        assert store.count("a") == 1
    assert add(store).seq == 2


@only_sqlite
def test_a_disk_that_takes_no_more_loses_no_commit(store, spawn):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            with Store.open(url).writer("a", "run") as writer:
                while True:
                    writer.append("note", "", {"x": os.urandom(50_000)})
                    writer.commit()
        except Exception as error:
            print(writer.seq - 1, type(error).__name__, error)
    """
    committed, error, message = spawn(code).stdout.read().split(" ", 2)
    assert error == "StoreError" and "disk" in message
    assert add(store).seq - 1 == int(committed) > 0
    assert store.verify("a").ok


@only_sqlite
def test_only_a_synced_commit_waits_for_the_disk(store, store_url):
    if not shutil.which("strace"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs strace")
    code = f"""
import os
from invocant.journal.store import Store
writer = Store.open({store_url!r}).writer("a", "run")
os.write(1, b"MARK")
writer.append("note", "", {{}})
writer.commit()
os.write(1, b"MARK")
writer.commit(sync=True)
os.write(1, b"MARK")
"""
    command = ["strace", "-y", "-e", "fsync,fdatasync,write", sys.executable, "-c", code]
    _, plain, synced, _ = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split("MARK")
    assert "sync(" not in plain
    assert re.search(r"sync\(.*store\.db-wal", synced)


@only_postgres
def test_a_database_crash_is_an_error_and_keeps_what_was_synced(store, request):
    server = postgres_server(request.config)
    writer = store.writer("a", "run")
    kept = writer.append("note", "", {})
    writer.commit()
    writer.commit(sync=True)
    server.crash()
    try:
        with pytest.raises(StoreError, match="connection"):
            writer.close()
    finally:
        server.start()
    assert add(store).seq == 2
    assert next(store.entries("a")) == kept


def test_a_backup_of_a_store_in_use_opens_as_a_whole_store(tmp_path):
    entry = add(Store.open(tmp_path / "live"))
    with closing(sqlite3.connect(tmp_path / "live")) as connection:
        connection.execute("VACUUM INTO ?", [str(tmp_path / "backup")])
    assert list(Store.open(tmp_path / "backup").entries("a")) == [entry]
    assert (tmp_path / "backup-wal").exists()
