"""What model code does to the world by itself is done once and in full, and its threads replay alike or say not."""

import csv
import gzip
import socket
import sqlite3
import threading
import time
import zipfile
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from support.crashing import crash_once, interrupted
from support.script import play, result_of
from support.threads import in_new_thread

from invocant import Agent, NoSandbox, Run, Sandbox, errors, invoke
from invocant.testing import Scripted


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def rows_in_database(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("select count(*) from t").fetchone()[0]


INSERT = (
    "db.execute('create table if not exists {0}(x)')\ndb.execute('insert into {0} values(1)')\ndb.commit()\ndb.close()"
)
APPEND_TO_TABLE = "if os.path.exists(path):\n    table = {}\n"
WRITERS = {
    "uri": (
        "import sqlite3\ndb = sqlite3.connect(f'file:{path}?mode=rwc', uri=True)\n" + INSERT.format("t"),
        rows_in_database,
    ),
    "attach": (
        "import sqlite3\ndb = sqlite3.connect(':memory:')\ndb.execute('attach ? as o', [path])\n"
        + INSERT.format("o.t"),
        rows_in_database,
    ),
    "pyarrow": (
        "import pyarrow as pa, pyarrow.parquet as pq\ntable = pa.table({'x': [1]})\n"
        + APPEND_TO_TABLE.format("pa.concat_tables([pq.read_table(path), table])")
        + "pq.write_table(table, path)",
        lambda path: pq.read_table(path).num_rows,
    ),
    "polars": (
        "import polars as pl\ntable = pl.DataFrame({'x': [1]})\n"
        + APPEND_TO_TABLE.format("pl.concat([pl.read_parquet(path), table])")
        + "table.lazy().sink_parquet(path)",
        lambda path: pq.read_table(path).num_rows,
    ),
}


@pytest.mark.parametrize("code, count", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("restart", ["resume", "in flight", "sandbox crash"])
def test_a_write_by_a_c_library_is_never_repeated(store, out, code, count, restart):
    path, sandbox = str(out / "file"), Sandbox(write=out)
    if restart == "sandbox crash":
        play([code, "import os\nos._exit(1)", "return 1"], sandbox, path=path)
    else:
        cell = code + "\npause()" * (restart == "in flight")
        _, seen = interrupted(store, [cell], ["return 1"], sandbox, path=path, pause=crash_once())
        assert ("not run again" in seen) is (restart == "in flight")
    assert count(path) == 1


def test_a_connection_that_a_c_library_makes_is_not_made_again(store):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = """
import ctypes, struct
libc = ctypes.CDLL(None)
descriptor = libc.socket(2, 1, 0)
libc.connect(descriptor, struct.pack('=H', 2) + struct.pack('!H4B8x', port, 127, 0, 0, 1), 16)
libc.close(descriptor)
pause()
"""
        interrupted(
            store, [code], ["return 1"], Sandbox(network=True), port=server.getsockname()[1], pause=crash_once()
        )
        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_replay_may_not_write_where_the_first_run_did_not(store, out):
    (out / "flag").touch()
    cell = "if not os.path.exists(flag):\n    open(flag + '.log', 'w').close()"
    with pytest.raises(errors.ModelError):
        invoke(Run("r", store=store), Sandbox(write=out), Scripted([cell]), flag=str(out / "flag"))
    (out / "flag").unlink()
    invoke(Run("r", store=store), Sandbox(write=out), model := Scripted(["return 1"]), flag=str(out / "flag"))
    assert not list(out.iterdir())
    assert "something different" in model.requests[0].messages[-1]["content"]


def lines(path):
    return len(path.read_text().splitlines())


UNCLOSED = {
    "csv": ("writer = csv.writer(open(path, 'w', newline=''))\nwriter.writerows([n] for n in range(100))", lines),
    "cycle": ("box = [open(path, 'w')]\nbox.append(box)\nbox[0].write('x\\n' * 100)", lines),
    "module": ("json.log = open(path, 'w')\njson.log.write('x\\n' * 100)", lines),
    "gzip": (
        "import gzip\nfile = gzip.open(path, 'wt')\nfile.write('x\\n' * 100)",
        lambda path: gzip.decompress(path.read_bytes()).count(b"\n"),
    ),
    "zip": (
        "import zipfile\narchive = zipfile.ZipFile(path, 'w')\nfor n in range(100): archive.writestr(str(n), 'x')",
        lambda path: len(zipfile.ZipFile(path).namelist()),
    ),
    "thread": (
        "import threading\nthreading.Timer(0.2, lambda: path.write_text('x\\n' * 100)).start()",
        lines,
    ),
    "atexit": ("import atexit\natexit.register(path.write_text, 'x\\n' * 100)", lines),
}


@pytest.mark.parametrize("code, count", UNCLOSED.values(), ids=UNCLOSED)
@pytest.mark.parametrize("how", ["invoke", "run", "session", "sub-call", "gave up"])
def test_a_file_that_is_never_closed_is_whole_when_the_call_ends(store, out, code, count, how):
    path, sandbox = out / "file", Sandbox(write=out)
    saving = f"{code}\nreturn 'saved'"
    if how == "session":
        Agent(Scripted([saving]), sandbox).session("s", store=store).send("Save", path=path)
    elif how == "gave up":
        with pytest.raises(errors.GaveUp):
            result_of(f"{code}\nraise GiveUp('enough')", sandbox, path=path)
    elif how == "sub-call":
        play(["return [invoke(path=path)]", saving], sandbox, path=path)
    else:
        result_of(saving, sandbox, *[Run("r", store=store)] * (how == "run"), path=path)
    assert count(path) == 100


def test_an_unclosed_file_is_whole_with_no_sandbox_too(out):
    result_of(UNCLOSED["csv"][0] + "\nreturn 1", NoSandbox(), path=out / "file")
    assert len(list(csv.reader((out / "file").read_text().splitlines()))) == 100


def test_rows_of_a_finished_cell_survive_a_crash_of_the_sandbox(out):
    play([UNCLOSED["csv"][0], "import os\nos._exit(1)", "return 1"], Sandbox(write=out), path=out / "file")
    assert lines(out / "file") == 100


def test_a_buffer_that_cannot_be_written_fails_the_cell(out):
    code = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))\n"
    code += "file = open(path, 'w')\nfile.write('x' * 50)\nreturn 'saved'"
    result, seen = play([code, "return 'told'"], Sandbox(write=out), path=out / "file")
    assert result == "told"
    assert "could not be written" in seen[1]


GATHER = """
from concurrent.futures import ThreadPoolExecutor, as_completed
with ThreadPoolExecutor(3) as pool:
    futures = [pool.submit(lookup, name) for name in 'abc']
    users = [future.result() for future in as_completed(futures)]
print(users)
"""


def backwards(name):
    time.sleep({"a": 0.6, "b": 0.3, "c": 0}[name])
    return name


def test_what_threads_gathered_is_the_same_after_a_resume(store):
    result, seen = interrupted(store, [GATHER], ["return users"], lookup=backwards)
    assert str(result) in seen
    assert "restart" not in seen


def test_threads_that_race_differently_on_replay_are_reported(store):
    cell = """
import time
from concurrent.futures import ThreadPoolExecutor
def work(name):
    lookup(name)
    time.sleep({'a': 0, 'b': 0.1, 'c': 0.2}[name])
    users.append(name)
users, keeps_it_from_a_checkpoint = [], (n for n in [1])
with ThreadPoolExecutor(3) as pool:
    pool.map(work, 'abc')
print(users)
"""
    result, seen = interrupted(store, [cell], ["return globals().get('users')"], lookup=backwards)
    assert "something different" in seen if result is None else str(result) in seen


def test_threads_of_an_unfinished_cell_do_not_repeat_a_call_in_disguise(store, tmp_path):
    (note := tmp_path / "note").write_text("first")
    sent, pause = [], crash_once()
    cell = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(1) as pool:
    pool.submit(send, open(note).read()).result()
    pool.submit(pause).result()
"""

    def send(text):
        sent.append(text)
        note.write_text("second")

    _, seen = interrupted(store, [cell], ["return 1"], Sandbox(read=note), note=str(note), send=send, pause=pause)
    assert sent == ["first"]
    assert "send (1x)" in seen


@in_new_thread
def test_parallel_sub_calls_on_objects_of_model_code_keep_their_own_results(store):
    cell = """
import time
from concurrent.futures import ThreadPoolExecutor
class Item:
    def __init__(self, n): self.n = n
def work(n):
    wait(n)
    time.sleep(0.1 * n)
    return invoke(item=Item(n))
results = list(ThreadPoolExecutor(2).map(work, [0, 1]))
pause()
return results
"""
    second_asked = threading.Event()
    replies = [cell, lambda _: second_asked.set() or "return 'of 1'", "return 'of 0'"]
    result, _ = interrupted(store, replies, [], wait=lambda n: n or second_asked.wait(), pause=crash_once())
    assert result == ["of 0", "of 1"]
