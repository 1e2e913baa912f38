"""Where model code runs. The loop knows a sandbox only by these two protocols."""

import os
import socket
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct

from invocant.sandbox import process
from invocant.sandbox.policy import NoSandbox, Sandbox, SandboxOption

OnReach = Callable[[int], None]
"""Called before model code acts on the world by itself, with the lane of its thread. If it raises, the act fails."""


class Grants(NamedTuple):
    """What model code may touch beyond the default, for the prompt."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    network: bool = False
    subprocess: bool = False


class Repl(Protocol):
    """One running REPL."""

    @property
    def socket(self) -> socket.socket: ...

    @property
    def scratch(self) -> str | None:
        """Its private working directory, if it has one."""

    def interrupt(self) -> None:
        """Make it read the notes that were sent to it, even if it is busy."""

    def kill(self) -> None: ...

    def close(self) -> None: ...

    def why_dead(self) -> str: ...

    def can_act_unseen(self) -> bool:
        """Whether a cell that runs now could act on the world with no call of `OnReach`."""


class Backend(Protocol):
    @property
    def timeout(self) -> float:
        """Seconds for a cell."""

    @property
    def grants(self) -> Grants | None:
        """None if nothing confines it."""

    @property
    def can_act(self) -> bool:
        """Whether model code can change anything outside by itself."""

    @property
    def can_be_lost(self) -> bool:
        """Whether a REPL can end while the host lives on."""

    @property
    def can_start_late(self) -> bool:
        """Whether it is the same, and worth it, to start a REPL only when code needs one."""

    def check(self) -> None:
        """Raise `SandboxError` if it is plain, without starting a REPL, that none could start."""

    def may_write(self, path: Path) -> bool: ...

    def writable_parts(self, paths: list[str]) -> list[str]:
        """Folders and files that cover all that model code may write of these."""

    def warm(self, tables: bool) -> None:
        """A REPL will soon be wanted. With `tables`, it will need pandas."""

    def start(self, read: Iterable[Path], tables: bool, on_reach: OnReach) -> Repl:
        """A new REPL, which may also read `read`."""


def backend_of(option: SandboxOption) -> Backend:
    if isinstance(option, NoSandbox):
        return InThread(option.timeout)
    assert isinstance(option, Sandbox)
    return Confined(option)


class Confined(Struct, frozen=True):
    """A process that the kernel confines."""

    policy: Sandbox
    can_be_lost = True

    @property
    def timeout(self) -> float:
        return self.policy.timeout

    @property
    def grants(self) -> Grants:
        return Grants(self.policy.read, self.policy.write, self.policy.network, self.policy.subprocess)

    @property
    def can_act(self) -> bool:
        return bool(self.policy.write or self.policy.network or self.policy.subprocess)

    @property
    def can_start_late(self) -> bool:
        return not (self.policy.read or self.policy.write)  # a grant is of the file that its path names now

    def check(self) -> None:
        process.check_system()

    def may_write(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder) for folder in self.policy.write)

    def writable_parts(self, paths: list[str]) -> list[str]:
        return list(map(str, self.policy.write))

    def warm(self, tables: bool) -> None:
        process.warm(tables)

    def start(self, read: Iterable[Path], tables: bool, on_reach: OnReach) -> Repl:
        return _ConfinedRepl(process.spawn(self.policy, read, tables), on_reach)


class _ConfinedRepl:
    def __init__(self, child: process.Process, on_reach: OnReach) -> None:
        self.socket = child.socket
        self.scratch = child.scratch
        self._process = child
        self._reach = None
        if notices := child.take_notices():
            from invocant.sandbox.reach import Reach

            try:
                self._reach = Reach(child, notices, on_reach)
            except BaseException:
                notices.close()
                child.close()
                raise

    def interrupt(self) -> None:
        self._process.interrupt()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        if self._reach:
            self._reach.close()
        self._process.close()

    def why_dead(self) -> str:
        return self._process.why_dead()

    def can_act_unseen(self) -> bool:
        return self._reach.is_open() if self._reach else self._process.spec.watched


class InThread(Struct, frozen=True):
    """A thread of the host, with no protection."""

    timeout: float
    grants = None
    can_act = True
    can_be_lost = False
    can_start_late = False

    def check(self) -> None:
        pass

    def may_write(self, path: Path) -> bool:
        return True

    def writable_parts(self, paths: list[str]) -> list[str]:
        return list(map(os.path.realpath, paths))

    def warm(self, tables: bool) -> None:
        pass

    def start(self, read: Iterable[Path], tables: bool, on_reach: OnReach) -> Repl:
        return _ThreadRepl()


class _ThreadRepl:
    scratch = None

    def __init__(self) -> None:
        from invocant.sandbox import entry

        self.socket, theirs = process.socket_pair()
        self._kernel = entry.kernel_for_a_thread(theirs)
        threading.Thread(target=self._kernel.serve, daemon=True).start()

    def interrupt(self) -> None:
        self._kernel.channel.share()

    def kill(self) -> None:
        self._kernel.interrupt_all()

    close = kill

    def why_dead(self) -> str:
        return "a fault"

    def can_act_unseen(self) -> bool:
        return True
