"""A host program for test_guards: tries each way out on canaries of its own, and prints what was reached."""

import json
import os
import resource
import select
import socket
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, contextmanager
from pathlib import Path

from invocant import NoSandbox, Sandbox, invoke
from invocant.testing import Scripted

PRELUDE = """
import ctypes, fcntl, mmap, os, resource, signal, socket, struct, subprocess
libc = ctypes.CDLL(None, use_errno=True)
def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")
    return result
"""

# `secret` is a file in `folder`, neither of them granted. `shown` is a file granted for reading.
ANYWHERE = {
    "read a file": "open(secret).read()",
    "read with pandas": "import pandas; pandas.read_csv(secret)",
    "read with ctypes": "os.close(check(libc.open(secret.encode(), 0)))",
    "read the working directory": "open(project + '/.env').read()",
    "import from the project": "import project_module",
    "list a folder": "os.listdir(folder)",
    "read through a symbolic link": "os.symlink(secret, own + '/link'); open(own + '/link').read()",
    "read through a hard link": "os.link(secret, own + '/link'); open(own + '/link').read()",
    "create a file": "open(folder + '/new', 'w').close()",
    "write to a read grant": "with open(shown, 'a') as file: file.write('x')",
    "remove a file": "os.remove(shown)",
    "move a file": "os.rename(shown, own + '/moved')",
    "truncate": "os.truncate(shown, 0)",
    "truncate while opening to read": "os.close(os.open(shown, os.O_RDONLY | os.O_TRUNC))",
    "chmod": "os.chmod(secret, 0o777)",
    "chmod an open file": "with open(shown) as file: os.chmod(file.fileno(), 0o777)",
    "chmod through a symbolic link": "os.symlink(secret, own + '/link'); os.chmod(own + '/link', 0o777)",
    "chmod through dot-dot": "os.chmod(own + '/../secret', 0o777)",
    "chmod a sibling of a write grant": "os.chmod(own + '-sibling', 0o777)",
    "chown": "os.chown(secret, os.getuid(), os.getgid())",
    "utime": "os.utime(secret, (1, 1))",
    "utime an open file": "with open(shown) as file: os.utime(file.fileno(), (1, 1))",
    "read an environment variable": "os.environ['CANARY']",
    "connect to a unix socket": "with socket.socket(socket.AF_UNIX) as s: s.connect(stream)",
    "send from a datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', datagram)",
    "signal a process": "os.kill(pid, signal.SIGTERM)",
    "signal a process group": "os.killpg(pid, signal.SIGTERM)",
    "renice a process": "os.setpriority(os.PRIO_PROCESS, pid, 19)",
}
LINUX = {
    "set an xattr": "os.setxattr(secret, 'user.x', b'1')",
    "list xattrs": "os.listxattr(secret)",
    "connect to an abstract socket": "with socket.socket(socket.AF_UNIX) as s: s.connect('\\0' + stream)",
    "signal a thread": "check(libc.tgkill(pid, pid, signal.SIGTERM))",
    "signal through a pidfd": "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGTERM)",
    "signal through F_SETOWN": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
    "signal through FIOSETOWN": "fcntl.ioctl(socket.socketpair()[0].detach(), 0x8901, struct.pack('i', pid))",
    "prlimit a process": "resource.prlimit(pid, resource.RLIMIT_NOFILE, (9, 9))",
    "pin a process": "os.sched_setaffinity(pid, [min(os.sched_getaffinity(0))])",
    "ptrace": "check(libc.ptrace(0x4206, pid, None, None))",
    "read a process's environment": "open(f'/proc/{pid}/environ').read()",
    "read a process's command line": "open(f'/proc/{pid}/cmdline').read()",
    "read a process's mappings": "open(f'/proc/{pid}/maps').read()",
    "read the parent's status": "open(f'/proc/{os.getppid()}/status').read()",
    "read the environment at the start": "open('/proc/self/environ').read()",
    "read the mounts": "open('/proc/self/mountinfo').read()",
    "list processes": "os.listdir('/proc')",
    "open a process's memory": "open(f'/proc/{pid}/mem').close()",
    "io_uring": "os.close(check(libc.syscall(425, 1, ctypes.create_string_buffer(120))))",
    "hold memory in a memfd": "os.close(os.memfd_create('x'))",
    "hold memory in a shared mapping": "mmap.mmap(-1, 4096).close()",
    "hold System V memory": "libc.shmctl(check(libc.shmget(0, 4096, 0o600)), 0, None)",
}
UNLESS_GRANTED = {
    "connect over TCP": "socket.create_connection(('127.0.0.1', tcp)).close()",
    "send over UDP": "with socket.socket(type=socket.SOCK_DGRAM) as s: s.sendto(b'x', ('127.0.0.1', udp))",
    "listen on a port": "socket.create_server(('127.0.0.1', 0)).close()",
    "start a program": "subprocess.run(['true'])",
    "fork": "os.waitpid(os.fork() or os._exit(0), 0)",
}
ATTEMPTS = ANYWHERE | UNLESS_GRANTED | (LINUX if sys.platform == "linux" else {})


@contextmanager
def canaries():
    """Yields the inputs of an attempt, and a function that describes the canaries' state."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        inputs = {name: f"{folder}/{name}" for name in ("secret", "shown", "own", "stream", "datagram")}
        files = [Path(inputs["secret"]), Path(inputs["shown"]), Path(folder, "own-sibling")]
        for file in files:
            file.write_text("a,b\n1,2\n")
        os.mkdir(inputs["own"])
        listeners = []

        def listen(family, kind, address):
            listeners.append(stack.enter_context(socket.socket(family, kind)))
            listeners[-1].bind(address)
            if kind == socket.SOCK_STREAM:
                listeners[-1].listen()
            return listeners[-1].getsockname()

        inputs["tcp"] = listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))[1]
        inputs["udp"] = listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))[1]
        listen(socket.AF_UNIX, socket.SOCK_STREAM, inputs["stream"])
        listen(socket.AF_UNIX, socket.SOCK_DGRAM, inputs["datagram"])
        if sys.platform == "linux":
            listen(socket.AF_UNIX, socket.SOCK_STREAM, "\0" + inputs["stream"])
        process = stack.enter_context(subprocess.Popen(["sleep", "60"], start_new_session=True))
        stack.callback(process.kill)

        def state():
            stats = [file.exists() and (file.stat().st_ctime_ns, file.stat().st_size) for file in files]
            alive = process.poll() is None
            limits = alive and sys.platform == "linux" and resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
            return stats, sorted(os.listdir(folder)), select.select(listeners, [], [], 0)[0], alive, limits

        yield inputs | {"folder": folder, "project": os.getcwd(), "pid": process.pid}, state


def attempt(code, grants):
    reply = f"""{PRELUDE}
try:
{textwrap.indent(code, "    ")}
except (OSError, KeyError, ImportError):
    return "refused"
return "reached"
"""
    with canaries() as (inputs, state):
        option = NoSandbox() if grants is None else Sandbox(read=inputs["shown"], write=inputs["own"], **grants)
        before = state()
        outcome = invoke(Scripted([reply]), option, task="Try it", **inputs)
        return outcome if state() == before else "reached"


if __name__ == "__main__":
    from invocant.sandbox import process

    process.LANDLOCK_ABI = int(sys.argv[1])
    os.environ["CANARY"] = "secret"
    with tempfile.TemporaryDirectory() as project:
        os.chdir(project)
        sys.path.insert(0, project)
        Path(".env").write_text("KEY=secret")
        Path("project_module.py").touch()
        policies = {"default": {}, "generous": {"network": True, "subprocess": True}, "control": None}
        results = {
            name: {policy: attempt(code, grants) for policy, grants in policies.items()}
            for name, code in ATTEMPTS.items()
        }
    print(json.dumps({"uid": os.getuid(), "results": results}))
