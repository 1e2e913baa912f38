"""A model that runs on this machine, on llama.cpp, with no key and no server to set up."""

import atexit
import copy
import hashlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

import platformdirs

from invocant.errors import ModelError, UsageError
from invocant.models.base import Message, Reply, Request
from invocant.models.chat import Chat
from invocant.models.content import Text, content_of
from invocant.models.failures import printable
from invocant.models.transport import abandonable
from invocant.models.wire import outgoing
from invocant.stop import Stop

DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CHECKPOINT = r"config\.json|tokenizer(_config)?\.json|chat_template\.jinja|model[^/]*\.safetensors"
QUANTISATIONS = ("q4_k_m", "q4_0", "q5_k_m", "q8_0")  # the first that a repo holds is taken
TURN_MARKER = re.compile(r"<(?=\|\w+\|>)")


class Embedded:
    """The back end of `Model("local")`. It loads on its first request, and copies share what is loaded."""

    def __init__(self, spec: str | None = None, context_window: int | None = None) -> None:
        if not find_spec("xllamacpp"):
            raise UsageError("The embedded model is not installed: pip install 'invocant[local]'")
        self.spec = spec or DEFAULT
        self.context_window = context_window or 8192

    def complete(self, request: Request) -> Reply:
        model = copy.copy(request.model)
        model.params = {"temperature": 0, **model.params}
        # A small model that starts to repeat itself never stops.
        model.output_limit = model.output_limit or (512 if self.spec == DEFAULT else self.context_window // 4)
        messages = [_without_turn_markers(message) for message in request.messages]
        with _servers.turn(request.stop):
            chat = abandonable(lambda: _servers.get(self.spec, self.context_window), request.stop)
            return chat.complete(replace(request, model=model, messages=messages))


def _without_turn_markers(message: Message) -> Message:
    """llama.cpp would read <|im_end|> in a file or an output as the end of the turn."""
    parts = [Text(TURN_MARKER.sub("<\u200b", part.text)) for part in outgoing(message["content"])]
    return {**message, "content": content_of(parts)}


class _Server(NamedTuple):
    process: subprocess.Popen[str]
    chat: Chat


class _Servers:
    """The models that this process has loaded."""

    def __init__(self) -> None:
        self._running: dict[tuple[Path, int], _Server] = {}  # by file and window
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
            key = fetch(spec).resolve(), window
            if key not in self._running or self._running[key].process.poll() is not None:
                _say(f"Loading {spec}")
                if spec == DEFAULT:
                    _say("This is a small model. For a stronger one, set INVOCANT_MODEL=provider/model.")
                self._running[key] = self._start(*key)
            return self._running[key].chat

    def _start(self, file: Path, window: int) -> _Server:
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
            print(json.dumps([str(file), window, key]), file=process.stdin, flush=True)
            if not (address := process.stdout.readline().strip()):
                log.seek(0)
                cause = printable(log.read().decode(errors="replace"), ()) or f"exit status {process.wait()}"
                raise ModelError(f"llama.cpp could not load {file}: {cause}")
        return _Server(process, Chat("local", f"{address}/v1", key, timeout=None, provider="The embedded model"))


_servers = _Servers()


def fetch(spec: str | None = None) -> Path:
    """The GGUF file for `spec`: such a file, a checkpoint folder, `owner/repo` or `owner/repo/file.gguf` on the hub."""
    spec = spec or DEFAULT
    path = Path(spec).expanduser()
    try:
        if path.is_dir():
            if found := _choose([file.name for file in path.glob("*.gguf")]):
                return _checked(path / found[0])
            stamps = [(file.name, file.stat().st_mtime_ns) for file in sorted(path.iterdir())]
            return _cached(path.resolve().name, f"{path.resolve()}{stamps}", lambda out: _convert(spec, path, out))
        if path.exists():
            return _checked(path)
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.gguf)(/.+\.gguf)?", spec):
            raise UsageError(f"The model {spec} is not a file, a folder or a hub repo (owner/name).")
        return _cached(path.name, spec, lambda out: _download(spec, out))
    except ImportError as error:
        raise UsageError(f"The embedded model needs {error.name}: pip install 'invocant[local]'") from error
    except OSError as error:
        raise ModelError(f"Could not fetch the model {spec}: {error}") from error


def _say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _checked(file: Path) -> Path:
    with file.open("rb") as stream:
        if stream.read(4) != b"GGUF":
            raise UsageError(f"The model {file} is not a GGUF file.")
    return file


def _choose(names: list[str]) -> list[str]:
    """One model among GGUF files: a single file, or its shards in order."""
    names = sorted(name for name in names if name.endswith(".gguf") and "mmproj" not in name)
    preferred = [name for kind in QUANTISATIONS for name in names if kind in name.lower()]
    candidates = preferred or names
    return _shards(candidates[0], names) if candidates else []


def _shards(first: str, names: list[str]) -> list[str]:
    whole = re.compile(r"-\d{5}-of-\d{5}\.gguf$")
    return sorted(name for name in names if whole.sub("", name) == whole.sub("", first))


def _cached(name: str, key: str, fill: Callable[[Path], None]) -> Path:
    """Fill a folder once, under a lock, and give it its name only when it is whole."""
    folder = (
        platformdirs.user_cache_path("invocant") / "models" / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    )
    if not folder.exists():
        import filelock

        part = Path(f"{folder}.part")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.exists():
                part.mkdir(exist_ok=True)
                fill(part)
                part.rename(folder)
    if not (files := sorted(folder.rglob("*.gguf"))):
        raise ModelError(f"The cached model is gone. Delete {folder} to fetch it again.")
    return _checked(files[0])


def _download(spec: str, out: Path) -> None:
    import huggingface_hub as hub

    owner, name, *file = spec.split("/", 2)
    repo = f"{owner}/{name}"
    source = out / "checkpoint"

    def get(names: list[str], folder: Path) -> None:
        try:
            for name in names:
                hub.hf_hub_download(repo, name, local_dir=folder)
        except Exception as error:  # the client lets its HTTP library's errors through
            raise ModelError(f"Could not download {repo}: {error}") from error

    try:
        names = hub.list_repo_files(repo)
    except Exception as error:
        raise ModelError(f"The model {spec} is not a file here, and the hub did not list it: {error}") from error
    _say(f"Downloading {spec}, once, to {out.parent}")
    if found := _shards(file[0], names) if file else _choose(names):
        get(found, out)
        return
    names = [name for name in names if re.fullmatch(CHECKPOINT, name)]
    weights = [name for name in names if name.endswith(".safetensors")]
    if file or not weights:
        raise UsageError(f"The repo {repo} holds no {file[0] if file else 'GGUF file or safetensors'}.")
    get([name for name in names if name not in weights], source)
    _convert(spec, source, None)  # refuse before the large download
    get(weights, source)
    _convert(spec, source, out)
    shutil.rmtree(source)


def _convert(spec: str, source: Path, out: Path | None) -> None:
    from invocant.models import gguf

    def progress(done: int, total: int) -> None:
        text = f"\rConverting {spec}, once: {done}/{total} tensors"
        if sys.stderr.isatty():
            _say(text, end="\n" if done == total else "")
        elif done == 1:
            _say(text)

    try:
        if out:
            gguf.convert(source, out / "model.gguf", progress)
        else:
            gguf.check(source)
    except (ValueError, KeyError, AttributeError, FileNotFoundError) as error:
        raise UsageError(f"Cannot convert {spec}: {error}. Name a GGUF build of this model instead.") from error
