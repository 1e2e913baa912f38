"""The start of a REPL that has a process to itself."""

import functools
import os
import signal
import socket
import sys
import threading
from typing import Any

from invocant.repl import determinism, inplace, plots
from invocant.repl.kernel import Kernel
from invocant.repl.runtime import own_builtins
from invocant.repl.state import current


def prepare() -> None:
    """The set-up that the zygote can do once for all its children."""
    threading.stack_size(2**19)  # the memory limit counts stacks
    determinism.install()
    inplace.refuse_others()
    own_builtins()


def _forked(kernel: Kernel, socket_fd: int) -> None:
    """A process that model code forks can print, but has no line to the host and no share in the cell's randomness."""

    def refuse(*_: Any) -> Any:
        raise RuntimeError("tools and invoke cannot be used from another process; use threads")

    current.set(None)
    determinism.unseeded.seed()
    os.dup2(0, socket_fd)
    vars(kernel).update(request=refuse, request_effect=refuse)
    sys.stdout = sys.stderr = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115


def main(sock: socket.socket) -> None:
    """The sandbox process starts here, already confined, in its scratch folder."""
    determinism.unseeded.seed()
    kernel = Kernel(sock, os.getcwd())
    sys.stdout = sys.stderr = kernel.stdout
    plots.install(kernel.show)
    signal.signal(signal.SIGUSR1, kernel.on_signal)
    os.register_at_fork(after_in_child=functools.partial(_forked, kernel, sock.fileno()))
    kernel.serve()
