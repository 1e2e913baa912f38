"""What the host and the zygote tell each other."""

import struct
from typing import NamedTuple

# A request to the zygote: an action and the tag of the sandbox that it is about. Descriptors may come with it.
REQUEST = struct.Struct("=Bq")
START, START_TREE, INTERRUPT, KILL, WAIT, FORGET = range(6)
ECHO = 0x80  # added to an action, asks the zygote to send the request back once it has the descriptors

# On a sandbox's own socket, the host sends the size of a Spec and then the Spec.
# The answer is the confined process's pid, or 0 and then the reason that it failed.
NUMBER = struct.Struct("=i")
KEEPING = -1  # in place of a pid: this process stays to keep a database open, so ask for another

# A watched sandbox has a second socket, for notices. WATCHING comes first, if the kernel can report its acts.
# Then the broker sends the id of each thread that is about to act, and the host answers.
WATCHING, GO_ON, REFUSED = b"w", b"y", b"n"


class Spec(NamedTuple):
    """One sandbox. Only its own process reads this, so nothing here is left in the zygote for later forks."""

    system: tuple[str, ...]  # readable by default
    read: tuple[str, ...]
    write: tuple[str, ...]
    network: bool
    subprocess: bool
    memory: int
    import_path: tuple[str, ...]
    landlock_abi: int  # the newest to use
    canary: bool = False  # try to get out, in place of running the REPL
    command: tuple[list[str], str, dict[str, str]] | None = None  # argv, cwd and variables, in place of the REPL
    has_keeper: bool = False

    @property
    def watched(self) -> bool:
        """Whether this is a REPL that can act on the world by itself."""
        return not self.command and bool(self.write or self.network or self.subprocess)


def scratch_path(temp: str, tag: int) -> str:
    return f"{temp}/invocant-{tag:016x}"
