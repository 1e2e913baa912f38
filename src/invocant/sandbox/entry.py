"""Where the REPL starts. Nothing else outside `repl/` imports it."""

import socket

from invocant.repl import main
from invocant.repl.kernel import Kernel

CHECKPOINTS = "invocant.repl.checkpoint"  # worth importing ahead of time once there are many sandboxes


def prepare_zygote() -> None:
    main.prepare()


def run_in_this_process(sock: socket.socket) -> None:
    """The process is confined already, and is the REPL's alone."""
    main.main(sock)


def kernel_for_a_thread(sock: socket.socket) -> Kernel:
    return Kernel(sock)
