"""What other platforms need, as far as this one can stand in for them."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support.script import result_of

from invocant import Sandbox
from invocant.sandbox import command, process

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="this needs seccomp")
FILTERED_HOST = """
import sys
from invocant.sandbox.confine import linux, seccomp as s
linux.call("prctl", linux.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
"""


@linux_only
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM], ids=errno.errorcode.get)
def test_without_landlock_doctor_names_the_platforms_and_the_choices(code):
    host = f"""{FILTERED_HOST}
linux.set_filter(s.op(s.LOAD, 0) + s.op(s.EQUAL, linux.CREATE_RULESET, 1) + s.ALLOW + s.fail({code}), 0)
from invocant.cli import main
sys.argv[1:] = ["doctor", "--model", "anthropic/claude"]
main()
"""
    done = subprocess.run([sys.executable, "-c", host], capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout.startswith("sandbox  PROBLEM"), done.stderr
    for words in "gVisor", "RHEL 8", "RHEL 9 before 9.6", "virtual machine", "lsm=", "NoSandbox()", "--no-sandbox":
        assert words in done.stdout


@linux_only
def test_under_another_listener_grants_work_and_count_as_unseen(tmp_path):
    host = f"""{FILTERED_HOST}
listener = linux.set_filter(s.ALLOW, linux.NEW_LISTENER)
from invocant import Sandbox, invoke
from invocant.sandbox.backend import backend_of
from invocant.sandbox.link import Link
from invocant.testing import Scripted
out = sys.argv[1]
print(invoke(Scripted(["return open(out + '/new', 'w').write('x')"]), Sandbox(write=out), task="Write", out=out))
for sandbox in Sandbox(write=out), Sandbox():
    link = Link(backend_of(sandbox), [], False, print, print)
    print(link.can_act_unseen())
    link.close()
"""
    assert subprocess.check_output([sys.executable, "-c", host, tmp_path], text=True).split() == ["1", "True", "False"]


@pytest.fixture
def zygote(monkeypatch):
    """A zygote that is treated as on macOS."""
    monkeypatch.setattr(process, "AWAIT_RECEIPT", True)
    process._shut_down()
    assert result_of("return 0 + 1", task="Start") == 1
    yield process._zygotes[False]
    process._shut_down()


@pytest.mark.parametrize("then", [signal.SIGCONT, signal.SIGKILL], ids=["it reads on", "it dies"])
def test_a_socket_stays_open_until_the_zygote_has_it(zygote, then):
    child = process.spawn(Sandbox())
    os.kill(zygote.process.pid, signal.SIGSTOP)
    os.waitpid(zygote.process.pid, os.WUNTRACED)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(child.watch)
        finished_early = wait([sending], 0.3).done
        os.kill(zygote.process.pid, then)
        sending.result(60).close()
    child.close()
    assert not finished_early


def test_calls_and_commands_run_side_by_side_while_receipts_are_awaited(zygote, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        calls = pool.map(lambda n: result_of("return n", task="Echo", n=n), range(16))
        echoes = pool.map(lambda n: command.run(["echo", str(n)], Sandbox(), cwd=tmp_path).stdout, range(16))
        assert list(calls) == list(map(int, echoes)) == list(range(16))


def test_a_pool_of_processes_works_with_the_grant():
    code = "import multiprocessing\nwith multiprocessing.get_context('fork').Pool(2) as pool:\n"
    assert result_of(code + "    return pool.map(abs, [-1, -2])", Sandbox(subprocess=True), task="Map") == [1, 2]
