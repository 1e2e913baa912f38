"""A model that runs on this machine, on llama.cpp, with no key and no server to set up."""

import atexit
import copy
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

from invocant.errors import ModelError, UsageError
from invocant.models.base import Message, Reply, Request, Usage
from invocant.models.chat import Chat
from invocant.models.content import Text, content_of
from invocant.models.failures import printable
from invocant.models.transport import abandonable
from invocant.models.weights import DEFAULT, fetch, say
from invocant.models.wire import outgoing
from invocant.stop import Stop

DEFAULT_REPLY_TOKENS = 1024  # a small model that starts to repeat itself never stops
RESAMPLING = {"temperature": 0.8, "top_p": 0.95}
NOT_CODE = re.compile(r"\s*(#|```|$)")
TURN_MARKER = re.compile(r"<(?=\|\w+\|>)")


class Embedded:
    """The back end of `Model("local")`. It loads on its first request, and copies share what is loaded."""

    def __init__(self, spec: str | None = None, context_window: int | None = None) -> None:
        if not find_spec("xllamacpp"):
            raise UsageError("The embedded model is not installed: pip install 'invocant[local]'")
        self.spec = spec or DEFAULT
        self.context_window = context_window or 8192

    def complete(self, request: Request) -> Reply:
        room = self.context_window // 4
        usual = min(room, DEFAULT_REPLY_TOKENS) if self.spec == DEFAULT else room
        limit = request.model.output_limit or usual
        messages = [_without_turn_markers(message) for message in request.messages]
        is_begun = bool(request.reply_start) and self.spec == DEFAULT
        if is_begun:
            messages.append(Message(role="assistant", content=request.reply_start))
        request = replace(request, messages=messages, max_tokens=min(limit, request.max_tokens or limit))
        failed = _failed_reply(request)
        with _servers.turn(request.stop):
            chat = abandonable(lambda: _servers.get(self.spec, self.context_window), request.stop)
            if not (is_begun or failed):
                return _reply(chat, request)
            # Not streamed: the reply may be dropped, and llama.cpp leaves the words that began it out of a stream.
            reply = _reply(chat, replace(request, on_text=None), failed)
        if request.on_text:
            request.on_text(reply.text)
        return reply


def _reply(chat: Chat, request: Request, failed: str | None = None) -> Reply:
    if "temperature" in request.model.params:
        return chat.complete(request)
    if failed:
        return _other_than(failed, chat, request)
    return chat.complete(_sampled(request, temperature=0))


def _sampled(request: Request, **sampling: float) -> Request:
    model = copy.copy(request.model)
    model.params = sampling | model.params
    return replace(request, model=model)


def _failed_reply(request: Request) -> str | None:
    """The call's last reply, if it failed."""
    history = request.call.history if request.call else ()
    return history[-1].llm_response if history and history[-1].repl_exception else None


def _repeats(reply: str, failed: str) -> bool:
    """Whether it has the same statements. An import that it adds may be the fix; one that it drops is not."""
    imports, statements = _lines_of(reply)
    old_imports, old_statements = _lines_of(failed)
    return statements == old_statements and imports <= old_imports


def _lines_of(reply: str) -> tuple[set[str], list[str]]:
    lines = [line.rstrip() for line in reply.splitlines() if not NOT_CODE.match(line)]
    imports = {line for line in lines if line.startswith(("import ", "from "))}
    return imports, [line for line in lines if line not in imports]


def _other_than(failed: str, chat: Chat, request: Request) -> Reply:
    """A greedy small model often copies its failed reply. The copy is dropped, and another reply is drawn, once."""
    reply = chat.complete(_sampled(request, temperature=0))
    first = reply.usage or Usage()
    room = (request.max_tokens or 0) - first.output_tokens  # both replies stay within what a budget has reserved
    if not _repeats(reply.text, failed) or room < first.output_tokens:
        return reply
    reply = chat.complete(_sampled(replace(request, max_tokens=room), **RESAMPLING, seed=request.call.turns))
    second = reply.usage or Usage()
    return replace(reply, usage=first + Usage(output_tokens=second.output_tokens))


def _without_turn_markers(message: Message) -> Message:
    """llama.cpp would read <|im_end|> in a file or an output as the end of the turn."""
    parts = [Text(TURN_MARKER.sub("<\u200b", part.text)) for part in outgoing(message["content"])]
    return {**message, "content": content_of(parts)}


class _Setup(NamedTuple):
    """What a server is started with."""

    file: str
    window: int
    template: str  # a chat template's file, or nothing for the model's own


class _Server(NamedTuple):
    process: subprocess.Popen[str]
    chat: Chat


class _Servers:
    """The models that this process has loaded."""

    def __init__(self) -> None:
        self._running: dict[_Setup, _Server] = {}
        self.forget()
        os.register_at_fork(after_in_child=self.forget)
        atexit.register(self.close)

    def forget(self) -> None:
        self._turn = threading.Lock()
        self._loading = threading.Lock()
        self._started: list[subprocess.Popen[str]] = []
        self._running.clear()

    def close(self) -> None:
        for process in self._started:
            with process:
                process.kill()

    @contextmanager
    def turn(self, stop: Stop) -> Iterator[None]:
        """One request at a time: it uses every core, and a wide fan-out would overrun the server's queue."""
        while not self._turn.acquire(timeout=0.1):
            stop.check()
        try:
            yield
        finally:
            self._turn.release()

    def get(self, spec: str, window: int) -> Chat:
        with self._loading:
            template = str(Path(__file__).with_name("smollm3.jinja")) if spec == DEFAULT else ""
            setup = _Setup(str(fetch(spec).resolve()), window, template)
            if setup not in self._running or self._running[setup].process.poll() is not None:
                say(f"Loading {spec}")
                if spec == DEFAULT:
                    say("This is a small model. For a stronger one, set INVOCANT_MODEL=provider/model.")
                self._running[setup] = self._start(setup)
            return self._running[setup].chat

    def _start(self, setup: _Setup) -> _Server:
        key = secrets.token_urlsafe()
        command = [sys.executable, "-P", str(Path(__file__).with_name("llama.py"))]
        # OpenMP's threads spin for long by default, which costs tenfold when another program wants a core.
        env = {"GOMP_SPINCOUNT": "1000", **os.environ}
        with tempfile.TemporaryFile() as log:
            # In a session of its own, it outlives a Ctrl-C that the program catches.
            process = subprocess.Popen(
                command, stdin=PIPE, stdout=PIPE, stderr=log, env=env, text=True, start_new_session=True
            )
            self._started.append(process)
            assert process.stdin and process.stdout
            print(json.dumps([*setup, key]), file=process.stdin, flush=True)
            if not (address := process.stdout.readline().strip()):
                log.seek(0)
                cause = printable(log.read().decode(errors="replace"), ()) or f"exit status {process.wait()}"
                raise ModelError(f"llama.cpp could not load {setup.file}: {cause}")
        return _Server(process, Chat("local", f"{address}/v1", key, timeout=None, provider="The embedded model"))


_servers = _Servers()
