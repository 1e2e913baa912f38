"""What model code can rely on inside the sandbox, and the limits that it meets."""

import os
import socket
import ssl
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import invocant
from invocant import Sandbox, invoke
from invocant.sandbox import process, readable
from invocant.testing import Scripted

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="macOS cannot enforce this")


def run(code, *options, **inputs):
    return invoke(Scripted([code]), *options, task="Run it", **inputs)


def error_of(code, *options, **inputs):
    return run(f"try:\n    {code}\nexcept Exception as error:\n    return type(error).__name__", *options, **inputs)


@pytest.mark.parametrize(
    "code",
    [
        "import numpy as np\nreturn int(np.linalg.inv(np.eye(200) / 2)[0, 0])",
        "import pandas as pd\npd.DataFrame({'a': ['x', 'y']}).to_parquet('t')\nreturn len(pd.read_parquet('t'))",
        "import scipy.optimize\nreturn round(scipy.optimize.brentq(lambda x: x - 2, 0, 5))",
        "import sqlite3\ndb = sqlite3.connect('db')\ndb.executescript('pragma journal_mode=wal; create table t(a)')\n"
        "return db.execute('select 2').fetchone()[0]",
        "import asyncio\nreturn asyncio.run(asyncio.to_thread(int, '2'))",
        "import datetime as d, zoneinfo\n"
        "return d.datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Paris')).utcoffset().seconds // 3600",
        "import mimetypes, getpass, platform, uuid\ngetpass.getuser(), platform.platform(), uuid.uuid4()\n"
        "return len(mimetypes.guess_type('a.csv'))",
        "import os, shutil\nopen('a', 'w').close()\nos.utime('a', (2, 2))\nshutil.copy2('a', 'b')\n"
        "return os.stat('b').st_mtime",
    ],
    ids=["numpy", "parquet", "scipy", "sqlite3", "asyncio", "zoneinfo", "platform", "copy2"],
)
def test_common_libraries_work(code):
    assert run(code) == 2


def test_a_thousand_threads_fit_beside_pandas():
    code = """
import pandas, pyarrow, threading
pandas.DataFrame({"a": ["x"]}).to_parquet("t")
barrier = threading.Barrier(1001)
for _ in range(1000):
    threading.Thread(target=lambda: (bytearray(10_000), barrier.wait())).start()
barrier.wait()
return barrier.parties
"""
    assert run(code) == 1001


def test_the_network_grant_includes_names_and_certificates():
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = """
import socket, ssl
socket.create_connection(("localhost", port)).sendall(b"hello")
return ssl.create_default_context().cert_store_stats()
"""
        certificates = run(code, Sandbox(network=True), port=server.getsockname()[1])
        with server.accept()[0] as connection:
            assert connection.recv(5) == b"hello"
    assert certificates == ssl.create_default_context().cert_store_stats()


def test_each_tree_has_a_private_scratch_folder():
    other = process.spawn(Sandbox())
    try:
        code = "import os, tempfile\nreturn [os.getcwd(), os.path.expanduser('~'), tempfile.gettempdir()]"
        assert len(set(run(code))) == 1
        assert error_of("import os; os.listdir(folder)", folder=other.scratch) == "PermissionError"
    finally:
        other.close()


@linux_only
def test_only_the_socket_to_the_host_is_inherited():
    code = """
import os
names = [os.readlink(f"/dev/fd/{fd}") for fd in range(3, 1024) if os.path.exists(f"/dev/fd/{fd}")]
own = os.getcwd(), f"/proc/{os.getpid()}/"  # the REPL has a scratch file, and holds on to its files in /proc
return [name.partition(":")[0] for name in names if not name.startswith(own)]
"""
    assert run(code) == ["socket"]


def test_a_path_input_is_readable_but_not_its_neighbours(tmp_path):
    for name in "given", "other":
        (tmp_path / name).write_text(name)
    assert run("return path.read_text()", path=tmp_path / "given") == "given"
    assert error_of("path.with_name('other').read_text()", path=tmp_path / "given") == "PermissionError"


def test_a_grant_follows_a_file_that_was_replaced_between_calls(tmp_path):
    for text in "old", "new":
        (tmp_path / "next").write_text(text)
        (tmp_path / "next").replace(tmp_path / "data")
        assert run("return open(name).read()", Sandbox(read=tmp_path / "data"), name=str(tmp_path / "data")) == text


def test_a_link_in_a_write_grant_does_not_lead_to_its_target(tmp_path):
    (tmp_path / "outside").touch()
    code = "import os\nos.symlink(target, 'link')\nos.utime('link', (1, 1), follow_symlinks=False)\n"
    assert run(code + "return os.lstat('link').st_mtime", target=str(tmp_path / "outside")) == 1
    assert (tmp_path / "outside").stat().st_mtime != 1


@linux_only
def test_root_has_no_capabilities_but_can_use_a_grant_that_another_user_owns(tmp_path):
    code = "import ctypes, struct\nsets = ctypes.create_string_buffer(24)\n"
    code += "return [ctypes.CDLL(None).capget(struct.pack('Ii', 0x20080522, 0), sets), sets.raw]"
    assert run(code) == [0, bytes(24)]
    if os.getuid() == 0:
        os.chown(tmp_path, 65534, 65534)
        assert run("return open(name, 'w').write('x')", Sandbox(write=tmp_path), name=str(tmp_path / "out")) == 1


@linux_only
@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("bytearray(300 << 20)", "MemoryError"),
        ("import mmap; f = open('f', 'w+'); f.truncate(250 << 20); mmap.mmap(f.fileno(), 0)", "OSError"),
        ("open('f', 'w').truncate(300 << 20)", "OSError"),
        ("import os; open('f', 'w'); os.truncate('f', 300 << 20)", "OSError"),
        ("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", "ValueError"),
    ],
    ids=["heap", "shared file mapping", "file size", "file size by name", "raising the limit"],
)
def test_the_memory_limit_holds(code, error):
    assert error_of(code, Sandbox(memory="256MB")) == error


@pytest.mark.parametrize("layout", ["project/.venv", "project", "."], ids=["inside", "the same", "around"])
def test_the_project_stays_private_wherever_its_environment_is(tmp_path, layout):
    project, environment = tmp_path / "project", tmp_path / layout
    venv.create(environment, symlinks=True)
    (project / "lib").mkdir(parents=True, exist_ok=True)
    packages = environment / f"lib/python3.{sys.version_info.minor}/site-packages"
    (packages / "installed.py").touch()
    editable = [project, sysconfig.get_path("purelib"), Path(invocant.__file__).parent.parent]
    (packages / "editable.pth").write_text("\n".join(map(str, editable)))
    for secret in ".env", "lib/settings.py":
        (project / secret).touch()
    code = f"""
import installed
readable = []
for name in ".env", "lib/settings.py":
    try:
        readable.append(open({str(project)!r} + "/" + name).name)
    except PermissionError:
        pass
return readable
"""
    host = "import sys, invocant, invocant.testing as t; print(invocant.invoke(t.Scripted([sys.argv[1]]), task='x'))"
    assert subprocess.check_output([environment / "bin/python", "-c", host, code], cwd=project, text=True) == "[]\n"


def test_a_project_inside_a_system_folder_stays_private(tmp_path, monkeypatch):
    for name in "app/src", "other":
        (tmp_path / "lib" / name).mkdir(parents=True)
    monkeypatch.setattr(sys, "base_exec_prefix", str(tmp_path))
    monkeypatch.chdir(tmp_path / "lib/app/src")
    assert [path for path in readable.default_paths(False) if path.startswith(str(tmp_path))] == [
        str(tmp_path / "lib/other")
    ]
