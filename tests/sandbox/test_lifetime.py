"""Sandboxes start from anywhere, fail loudly, and leave nothing behind."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from support.waiting import until

from invocant import Run, Sandbox, invoke
from invocant.errors import SandboxError
from invocant.sandbox import process
from invocant.testing import Scripted

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests read /proc")
IMPORTS = "import os, sys\nfrom invocant import Sandbox, invoke\nfrom invocant.testing import Scripted\n"
BUSY_HOST = f'''{IMPORTS}
code = """
import os, subprocess
os.makedirs("locked/inner")
os.chmod("locked", 0)
daemon = subprocess.Popen(["sleep", "60"], start_new_session=True)
report(os.getppid(), os.getpid(), daemon.pid)
sum(range(10**11))
"""
try:
    invoke(Scripted([code]), Sandbox(subprocess=True), task="Spin", report=lambda *pids: print(*pids, flush=True))
except KeyboardInterrupt:
    pass
'''


def run(code, *options, **inputs):
    return invoke(Scripted([code]), *options, task="Run it", **inputs)


def gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


@pytest.fixture
def fresh_zygote():
    process._shut_down()
    yield
    process._shut_down()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_nothing_remains_when_the_host_is_killed(tmp_path, number):
    with subprocess.Popen(
        [sys.executable, "-c", "import signal; signal.signal(2, signal.default_int_handler)\n" + BUSY_HOST],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as host:
        pids = [int(pid) for pid in host.stdout.readline().split()]
        assert len(pids) == 3 and not any(map(gone, pids)) and os.listdir(tmp_path)
        os.killpg(host.pid, number)  # the whole group, as a terminal does
        until(lambda: all(map(gone, pids)))
        assert host.stderr.read() == b""
    assert os.listdir(tmp_path) == []


def test_nothing_remains_once_the_host_has_exited(tmp_path):
    code = "import os\nfor _ in range(50):\n    os.mkdir('d' * 200)\n    os.chdir('d' * 200)\nreturn os.getppid()"
    script = f"{IMPORTS}print(invoke(Scripted([{code!r}]), task='x'))"
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-X", "dev", "-c", script], env=env, capture_output=True)
    assert done.stderr == b""
    assert gone(int(done.stdout)) and os.listdir(tmp_path) == []


def test_the_scratch_folder_goes_after_the_call_but_not_what_it_links_to(tmp_path):
    (tmp_path / "mine").touch()
    folder, pid = run("import os\nos.symlink(to, 'link')\nreturn os.getcwd(), os.getpid()", to=str(tmp_path))
    until(lambda: not os.path.exists(folder) and not os.path.exists(f"/proc/{pid}"))
    assert os.listdir(tmp_path) == ["mine"]


def test_a_scratch_folder_swapped_for_a_link_does_not_cost_its_target(fresh_zygote, tmp_path, monkeypatch):
    for name in "temp", "home":
        (tmp_path / name).mkdir()
    (tmp_path / "home/mine").touch()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temp"))
    code = "import os\nhere = os.getcwd()\nos.rename(here, here + '-moved')\nos.symlink(home, here)\nreturn here"
    link = run(code, Sandbox(write=tmp_path / "temp"), home=str(tmp_path / "home"))
    until(lambda: not os.path.lexists(link))
    assert os.listdir(tmp_path / "home") == ["mine"]


def test_a_grant_swapped_for_a_link_is_refused(tmp_path):
    (tmp_path / "work/data").mkdir(parents=True)
    sandbox = Sandbox(write=tmp_path / "work", read=tmp_path / "work/data")
    run("import os\nos.rmdir(data)\nos.symlink('..', data)\nreturn 1", sandbox, data=str(tmp_path / "work/data"))
    with pytest.raises(SandboxError, match="has become a link"):
        run("return 1", sandbox)


def test_a_scratch_folder_starts_empty_and_private():
    for leftover in "open('note', 'w').close()", "os.chmod('.', 0o777)", "pass", "pass", "pass":
        code = f"import os\nfound = os.listdir(), os.stat('.').st_mode & 0o777\n{leftover}\nreturn list(found)"
        assert run(code) == [[], 0o700]


@pytest.mark.parametrize(
    ("target", "name", "value", "cause"),
    [
        (sys, "executable", "/no/such/python", "/no/such/python"),
        (process, "BOOT", "import no_such_module", "no_such_module"),
        (
            process,
            "BOOT",
            process.BOOT.replace("main(", "import invocant.sandbox.confine.linux as l; l.confine_files = print; main("),
            "self-check, confined code could read a file",
        ),
    ],
    ids=["no interpreter", "a broken install", "confinement that does nothing"],
)
def test_a_sandbox_that_cannot_start_is_an_error_before_any_code_runs(
    fresh_zygote, monkeypatch, tmp_path, target, name, value, cause
):
    model, calls = Scripted(["return note(1) or 1"]), []
    job = partial(invoke, model, task="Anything", note=lambda n: calls.append(n))
    with monkeypatch.context() as patch:
        patch.setattr(target, name, value)
        with pytest.raises(SandboxError, match=rf"{cause}.*NoSandbox\(\)"):
            job(Run("job", store=tmp_path / "store.db"))
    assert not calls
    assert job(Run("job", store=tmp_path / "store.db")) == 1  # with the one reply, which was kept


def test_a_machine_without_landlock_is_an_error_before_any_model_call(monkeypatch):
    model = Scripted(["return 1"])
    with monkeypatch.context() as patch:
        patch.setattr(process, "LANDLOCK_ABI", 0)
        with pytest.raises(SandboxError, match=r"Landlock is not available.*NoSandbox\(\)"):
            invoke(model, task="Anything")
    assert invoke(model, task="Anything") == 1  # the one reply was not used up


def test_a_dead_zygote_is_replaced(fresh_zygote, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # it dies with folders still to remove
    zygote = run("import os\nreturn os.getppid()")
    orphan = process.spawn(Sandbox())
    os.kill(zygote, signal.SIGKILL)
    until(lambda: gone(zygote) and gone(orphan.pid))
    orphan.close()
    assert not os.path.exists(orphan.scratch)
    assert run("import os\nreturn os.getppid()") != zygote


def test_a_spare_that_was_killed_is_not_used(fresh_zygote):
    run("return 0 + 1")
    spare = process._zygotes[False].spares[0]
    pid = int.from_bytes(spare.socket.recv(4, socket.MSG_PEEK), sys.byteorder)
    spare.kill()
    until(lambda: gone(pid))
    assert run("return 1 + 1") == 2


def test_a_fork_of_the_host_has_sandboxes_of_its_own():
    script = f"""{IMPORTS}
def zygote():
    return invoke(Scripted(["import os; return os.getppid()"]), task="x")
first = zygote()
if not os.fork():
    sys.exit(zygote() == first)
print(os.wait()[1], zygote() == first)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 True\n"


def test_five_hundred_sandboxes_outlive_the_threads_that_started_them(fresh_zygote):
    with ThreadPoolExecutor(16) as pool:
        children = list(pool.map(process.spawn, [Sandbox()] * 500))
    try:
        assert len({child.pid for child in children if not gone(child.pid)}) == 500
    finally:
        for child in children:
            child.close()
    until(lambda: all(gone(child.pid) for child in children))


def test_the_cause_of_death_is_known_and_late_signals_are_harmless():
    child = process.spawn(Sandbox())
    os.kill(child.pid, signal.SIGSEGV)
    until(lambda: gone(child.pid))
    assert child.why_dead() == "signal SIGSEGV"
    child.interrupt()
    child.kill()
    assert child.why_dead() == "signal SIGSEGV"
    child.close()
    child.close()


def test_protections_name_what_holds(monkeypatch):
    monkeypatch.setattr(process, "LANDLOCK_ABI", 1)
    assert process.protections()["confinement"] == "Landlock ABI 1 and seccomp"
