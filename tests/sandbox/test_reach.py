"""The host hears from the kernel before model code acts on the world by itself, whatever library does it."""

import os
import select
import socket
import sqlite3
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.script import result_of

from invocant import NoSandbox, Sandbox
from invocant.sandbox.link import Link
from invocant.values.channel import MAIN

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only seccomp gives notice")
IMPORTS = "import ctypes, mmap, os, shutil, signal, socket, sqlite3, subprocess, sys, tempfile, threading, time\n"


class Watch:
    """Runs code in a real sandbox, with its own `on_reach`. The code can ask `unseen()`."""

    def __init__(self):
        self.lanes = []
        self.on_reach = self.lanes.append

    def run(self, code, sandbox, **inputs):
        return result_of(IMPORTS + code, sandbox, task="Run it", unseen=lambda: self.link.can_act_unseen(), **inputs)


@pytest.fixture
def watch(monkeypatch):
    watch, start = Watch(), Link.__init__

    def watched(link, backend, read, tables, handle, on_reach, waiter):
        start(link, backend, read, tables, handle, lambda lane: watch.on_reach(lane), waiter)
        watch.link = link

    monkeypatch.setattr(Link, "__init__", watched)
    return watch


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out/sub").mkdir(parents=True)
    (tmp_path / "out/old").write_text("x = 1\n")
    return str(tmp_path / "out")


def state(folder):
    paths = [os.path.join(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files]
    return {path: (os.lstat(path).st_ctime_ns, os.lstat(path).st_mode, os.lstat(path).st_size) for path in paths}


def refuse(lane):
    raise RuntimeError("not now")


WRITES = {
    "open": "open(out + '/new', 'w').close()",
    "append": "with open(out + '/old', 'a') as file: file.write('x')",
    "create only": "os.open(out + '/new', os.O_CREAT)",
    "sqlite URI": "sqlite3.connect(f'file:{out}/db?mode=rwc', uri=True).execute('create table t(x)')",
    "sqlite ATTACH": "c = sqlite3.connect(':memory:')\nc.execute('attach ? as o', (out + '/db',))",
    "pyarrow": "import pyarrow as pa, pyarrow.parquet as pq\npq.write_table(pa.table({'x': [1]}), out + '/t')",
    "polars": "import polars as pl\npl.DataFrame({'x': [1]}).write_parquet(out + '/t')",
    "polars sink": "import polars as pl\npl.LazyFrame({'x': [1]}).sink_csv(out + '/t')",
    "DuckDB": "import duckdb\nduckdb.connect(out + '/db').execute('create table t(x int)').close()",
    "DuckDB COPY": "import duckdb\nduckdb.sql(f\"copy (select 1) to '{out}/t.csv'\")",
    "memmap": "import numpy as np\nnp.memmap(out + '/old', mode='r+')[0] = 0",
    "ctypes": "ctypes.CDLL(None).creat(f'{out}/new'.encode(), 0o600)",
    "mkdir": "os.mkdir(out + '/new/')",
    "mkfifo": "os.mkfifo(out + '/new')",
    "rmdir": "os.rmdir(out + '/sub')",
    "unlink": "os.remove(out + '/old')",
    "move out": "os.rename(out + '/old', 'mine')",
    "move in": "open('mine', 'w').close()\nos.replace('mine', out + '/old')",
    "link": "os.link(out + '/old', 'mine')",
    "symlink": "os.symlink('anything', out + '/new')",
    "truncate": "os.truncate(out + '/old', 0)",
    "chmod": "os.chmod(out + '/old', 0o700)",
    "fchmod": "os.chmod(os.open(out + '/old', os.O_RDONLY), 0o700)",
    "utime": "os.utime(out + '/old', (1, 1))",
    "futimens": "os.utime(os.open(out + '/old', os.O_RDONLY), (1, 1))",
    "after chdir": "os.chdir(out + '/sub')\nopen('../new', 'w').close()",
    "by dir_fd": "os.remove('old', dir_fd=os.open(out, os.O_RDONLY))",
    "through a dangling link": "os.symlink(out + '/new', 'mine')\nopen('mine', 'w').close()",
    "through a linked folder": "os.symlink(out + '/sub', 'mine')\nos.mkdir('mine/../new')",
    "through /dev/fd": "open(f'/dev/fd/{os.open(out + \"/old\", os.O_RDONLY)}', 'w').close()",
    "with a doubled slash": "open('/' + out + '//new', 'w').close()",
}


@pytest.mark.parametrize("code", WRITES.values(), ids=WRITES)
def test_a_write_is_announced_before_it_happens(watch, out, code):
    before, seen = state(out), []
    watch.on_reach = lambda lane: seen.append(state(out))
    watch.run(code + "\nreturn 1", Sandbox(write=out), out=out)
    assert seen[0] == before != state(out)


@pytest.mark.parametrize("name", ["open", "sqlite ATTACH", "ctypes", "unlink", "chmod"])
def test_a_write_that_the_host_refuses_does_not_happen(watch, out, name):
    before, watch.on_reach = state(out), refuse
    watch.run(f"try:\n    exec({WRITES[name]!r})\nexcept Exception:\n    pass\nreturn 1", Sandbox(write=out), out=out)
    assert state(out) == before


def test_reading_and_scratch_work_are_quiet(watch, out, tmp_path):
    (tmp_path / "out/module.py").write_text("x = 1")
    sqlite3.connect(tmp_path / "out/db").executescript("create table t(x); insert into t values (2)").connection.close()
    code = """
sys.path.append(out)
import asyncio, module, pandas, polars
kept = open(out + "/old"), sqlite3.connect(f"file:{out}/db?mode=ro", uri=True), open("mine", "w")
os.makedirs(out, exist_ok=True)
shutil.copytree(out, "copy")
shutil.rmtree("copy")
os.symlink(out + "/old", "link")
os.remove("link")
tempfile.TemporaryFile().close()
open(os.devnull, "w").close()
asyncio.run(asyncio.to_thread(int))
socket.socket().bind(("127.0.0.1", 0))
try:
    open(out + "-sibling", "w")
except PermissionError:
    return module.x + kept[1].execute("select x from t").fetchone()[0], unseen()
"""
    assert list(watch.run(code, Sandbox(write=out, network=True, subprocess=True), out=out)) == [3, False]
    assert watch.lanes == []


def test_scratch_work_is_quiet_under_a_grant_that_holds_the_scratch_folder(watch):
    assert watch.run("return open('mine', 'w').write('x')", Sandbox(write=tempfile.gettempdir())) == 1
    assert watch.lanes == []


def test_the_lane_names_the_thread_that_acts(watch, out):
    code = """
open(out + "/a", "w").close()
thread = threading.Thread(target=os.mkdir, args=[out + "/b"])
thread.start()
thread.join()
if not (child := os.fork()):
    os._exit(os.mkdir(out + "/c") or 0)
os.waitpid(child, 0)
return [thread.native_id, child]
"""
    thread, child = watch.run(code, Sandbox(write=out, subprocess=True), out=out)
    assert watch.lanes == [MAIN, thread, MAIN, child]


@pytest.mark.parametrize(
    "code",
    ["subprocess.run(['true'])", "os.system('true')", "os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)"],
)
def test_starting_a_program_is_announced(watch, code):
    assert watch.run(code + "\nreturn unseen()", Sandbox(subprocess=True)) is False
    assert watch.lanes == [MAIN]


def test_a_shell_forks_undisturbed_while_its_children_end(watch):
    code = "return subprocess.getoutput('for i in $(seq 100); do true | true | true | echo; done | wc -l')"
    assert watch.run(code, Sandbox(subprocess=True)) == "100"
    assert watch.lanes == [MAIN]


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (socket.SOCK_STREAM, "s.connect(address)"),
        (socket.SOCK_DGRAM, "s.sendto(b'x', address)"),
        (socket.SOCK_DGRAM, "s.sendmsg([b'x'], [], 0, address)"),
    ],
)
@pytest.mark.parametrize("allowed", [True, False])
def test_the_network_is_reached_only_once_the_host_knows(watch, kind, code, allowed):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            server.listen()
        if not allowed:
            watch.on_reach = refuse
        code = f"s = socket.socket(type={int(kind)})\ntry:\n    {code}\n"
        code += "except PermissionError:\n    return False\nreturn True"
        assert watch.run(code, Sandbox(network=True), address=server.getsockname()) is allowed
        assert bool(select.select([server], [], [], 30 if allowed else 0)[0]) is allowed


@pytest.mark.parametrize(
    ("take", "release"),
    [
        ("x = open(out + '/new', 'w')", "x.close()"),
        ("x = sqlite3.connect(out + '/db')", "x.close()"),
        ("x = open('mine', 'w'); os.rename('mine', out + '/new')", "x.close()"),
        ("os.link(out + '/old', 'mine'); x = open('mine', 'a')", "x.close()"),
        ("import numpy; x = numpy.memmap(out + '/old', mode='r+')", "del x"),
        (
            "c = ctypes.CDLL(None); c.mmap.restype = ctypes.c_void_p; fd = os.open(out + '/old', os.O_RDWR)\n"
            "x = c.mmap(None, 1, 3, 1, fd, 0); os.close(fd)",
            "c.munmap(ctypes.c_void_p(x), 1)",
        ),
        ("x = socket.create_server(('127.0.0.1', 0))", "x.close()"),
        ("x = subprocess.Popen(['sleep', '600'])", "x.kill(); os.waitid(os.P_PID, x.pid, os.WEXITED | os.WNOWAIT)"),
    ],
    ids=["file", "sqlite", "moved file", "hard link", "memmap", "bare mapping", "socket", "child"],
)
def test_what_is_left_open_can_act_unseen_until_it_is_released(watch, out, take, release):
    code = f"reading = open(out + '/old')\nbefore = unseen()\n{take}\nheld = unseen()\n{release}\n"
    sandbox = Sandbox(write=out, network=True, subprocess=True)
    assert watch.run(code + "return [before, held, unseen()]", sandbox, out=out) == [False, True, False]


def test_with_no_grant_nothing_is_unseen_and_with_no_sandbox_everything_is(watch):
    assert watch.run("kept = open('mine', 'w')\nreturn unseen()", Sandbox()) is False
    assert watch.run("return unseen()", NoSandbox()) is True


def test_many_threads_act_at_once(watch, out):
    code = """
threads = [threading.Thread(target=os.mkdir, args=[f"{out}/sub/{n}"]) for n in range(300)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
return [thread.native_id for thread in threads]
"""
    assert sorted(watch.run(code, Sandbox(write=out), out=out)) == sorted(watch.lanes)
    assert len(os.listdir(out + "/sub")) == 300


def test_a_held_act_stalls_no_other_sandbox_and_outlasts_a_signal(watch, out):
    held, release = threading.Event(), threading.Event()
    watch.on_reach = lambda lane: (held.set(), release.wait(60))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(watch.run, "os.mkdir(out + '/new')\nreturn 1", Sandbox(write=out), out=out)
        assert held.wait(60)
        watch.link._repl.interrupt()
        assert watch.run("os.mkdir('mine')\nreturn 2", Sandbox(write=out)) == 2
        assert not os.path.exists(out + "/new")
        release.set()
        assert waiting.result() == 1
    assert os.path.isdir(out + "/new")
