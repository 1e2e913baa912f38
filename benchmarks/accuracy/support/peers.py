"""Put a question to a peer. It runs the model's code unconfined, so the whole peer runs as a confined command."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version
from pathlib import Path

from benchmarks.comparison import environments
from benchmarks.comparison.drivers import MODEL
from benchmarks.shared import scripted_server
from invocant import Model, Sandbox
from invocant.errors import ModelError
from invocant.models.base import Request
from invocant.sandbox.command import run

NAMES = ("smolagents", "jaz")
LIBRARIES = ("matplotlib", "numpy", "pandas", "scikit-learn", "scipy", "statsmodels")  # at the versions that we have
WINDOW = 16_384
REPLY_TOKENS = 1_024  # as for our own replies
# A peer needs the network to reach the model, so the benchmark runs where there is only loopback.
OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class NoAnswer(Exception):
    pass


def install(name, python):
    """Apart from the environments of `benchmarks/peers.py`, which measures their size."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if not _python_of(name).exists():
        subprocess.run([*uv, "venv", "--python", python, _python_of(name).parents[1]], check=True)
    wanted = [environments.PEERS[name], *(f"{library}=={version(library)}" for library in LIBRARIES)]
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", _python_of(name), *wanted], check=True)


def ask(name, question, model, turns, recording):
    python = _python_of(name)
    readable = [python.parents[1], python.resolve().parents[1], question.file]
    with _Server(model, turns, recording) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        job = {
            "peer": name,
            "model": MODEL,
            "url": f"http://127.0.0.1:{server.server_port}/v1",
            "turns": turns,
            "task": _task(question),
            "file": str(question.file),
        }
        done = run(
            [python, "peer_job.py"],
            Sandbox(read=readable, network=True, timeout=3600),
            cwd=Path(__file__).parent,
            env={"OPENAI_API_KEY": "dummy", "MPLBACKEND": "agg", **environments.QUIET},
            stdin=json.dumps(job).encode(),
        )
        server.shutdown()
    if not recording.exchanges:
        sys.exit(f"{name} never got a reply:\n{done.stderr.decode(errors='replace')}")
    if done.returncode:
        raise NoAnswer(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return json.loads(done.stdout.splitlines()[-1])


def _python_of(name):
    return environments.ENVIRONMENTS / f"{name}-for-data" / "bin" / "python"


def _task(question):
    """The peers do not preview a file, so they are given its first lines, as a careful user would."""
    lines = question.file.read_text(errors="replace").splitlines()[:3]
    start = "\n".join(line[:1000] for line in lines)
    return (
        f"{question.task}\nGive the answer as a dict with the keys {list(question.fields)}.\n"
        f"The variable `path` holds the path of the CSV file, which starts:\n{start}"
    )


class _Server(HTTPServer):
    """Gives a job its turns from the model, and refuses any more."""

    def __init__(self, model, turns, recording):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model
        self.turns = turns
        self.recording = recording

    def reply_to(self, asked):
        if len(self.recording.exchanges) == self.turns:
            raise ModelError("no turns are left")
        messages = [{"role": message["role"], "content": _text(message["content"])} for message in asked["messages"]]
        model = Model(self.model, context_window=WINDOW, max_tokens=REPLY_TOKENS, stop=asked.get("stop") or [])
        return self.recording.query(Request(model, messages), model.complete)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            reply = self.server.reply_to(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        except ModelError as error:
            self._send(400, json.dumps({"error": {"message": str(error)}}))
        else:
            played = scripted_server.Reply(reply.text, finish_reason="length" if reply.truncated else "stop")
            self._send(200, played.body(1, reply.usage.prompt_tokens))

    def _send(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
