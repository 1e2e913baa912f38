"""Keeps other users of this machine from a viewer that has no keys, since the store's file is closed to them too."""

import os
from contextlib import suppress
from pathlib import Path

from starlette.types import ASGIApp, Receive, Scope, Send

from invocant.serve.refusal import Refusal

_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")  # only Linux has them
_ESTABLISHED = "01"


def for_own_user(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        client, server = scope.get("client"), scope.get("server")
        if client and server and _is_of_another_user(client[1], server[1] or 0):
            raise Refusal(403, "forbidden_user", "Without API keys, the viewer answers only the user who started it.")
        await app(scope, receive, send)

    return guarded


def _is_of_another_user(client_port: int, server_port: int) -> bool:
    """Root passes: it can read the store anyway."""
    wanted = [f"{client_port:04X}", f"{server_port:04X}", _ESTABLISHED]
    for table in _TABLES:
        with suppress(OSError):
            for line in Path(table).read_text().splitlines()[1:]:
                _, local, remote, state, _, _, _, user, *_ = line.split()
                if [local[-4:], remote[-4:], state] == wanted and int(user) not in (0, os.geteuid()):
                    return True
    return False
