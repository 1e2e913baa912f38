"""Score the peers and Invocant on `support/tasks.py` with the embedded model, and count their tokens.

python -m benchmarks.accuracy.beside_peers [--python python3.12] [--only invocant jaz] [--every 2]

The peers run the model's code unconfined, so every framework runs as a confined command, in a network namespace that
has only loopback. It needs Linux, uv, `unshare` and `ip`. The method is in docs/benchmarks.md.
"""

import argparse
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from benchmarks.accuracy.support import tasks
from benchmarks.comparison import environments
from benchmarks.comparison.drivers import MODEL
from benchmarks.shared import scripted_server
from invocant import Model, Sandbox
from invocant.errors import ModelError
from invocant.models.base import Request
from invocant.models.embedded import fetch
from invocant.sandbox.command import run

FRAMEWORKS = ("invocant", "jaz", "smolagents", "rlms")  # pydantic-ai has no REPL to compute in
TURNS = 3
REPLY_TOKENS = 512
SUPPORT = Path(__file__).with_name("support")


class Counting(BaseHTTPRequestHandler):
    """Gives a job three replies from the model, and keeps their usage in `server.spent`."""

    def do_POST(self):
        asked, spent = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server.spent
        messages = [{"role": message["role"], "content": text_of(message["content"])} for message in asked["messages"]]
        model = Model(self.server.file, max_tokens=REPLY_TOKENS, stop=asked.get("stop") or [])
        try:
            if len(spent) == TURNS:
                raise ModelError("no turns are left")
            reply = model.complete(Request(model, messages))
        except ModelError as error:
            status, body = 400, json.dumps({"error": {"message": str(error)}})
        else:
            spent.append(reply.usage)
            played = scripted_server.Reply(reply.text, finish_reason="length" if reply.truncated else "stop")
            status, body = 200, played.body(len(spent), reply.usage.prompt_tokens)
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def text_of(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def score(name, server, every):
    python = environments.python_of(name)
    sandbox = Sandbox(read=[python.parent.parent, python.resolve().parent.parent], network=True, timeout=1800)
    jobs, passed, spent = list(enumerate(tasks.make()))[::every], 0, []
    for index, job in jobs:
        server.spent = []
        command = [python, "peer_job.py", name, MODEL, str(server.server_port), str(index)]
        done = run(command, sandbox, cwd=SUPPORT, env={"OPENAI_API_KEY": "dummy", **environments.QUIET})
        last = (done.stdout + done.stderr).decode(errors="replace").strip().rpartition("\n")[2]
        if not server.spent:
            sys.exit(f"{name} never got a reply: {last}")
        passed, spent = passed + (not done.returncode), spent + server.spent
        verdict = f"FAIL {last:.100}" if done.returncode else "pass"
        print(f"{name} {job.name}: {sum(usage.tokens for usage in server.spent)} tokens, {verdict}", file=sys.stderr)
    tokens, output = sum(usage.tokens for usage in spent), sum(usage.output_tokens for usage in spent)
    print(f"| {name} | {passed} of {len(jobs)} | {len(spent)} | {tokens:,} | {output:,} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default="python3.12", help="for the frameworks' environments")
    parser.add_argument("--only", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--every", type=int, default=1, help="take only every so many jobs")
    parser.add_argument("--file", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.file:
        for name in arguments.only:
            environments.install(name, arguments.python)
        offline = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        return subprocess.run(
            [*offline, sys.executable, "-m", __spec__.name, *sys.argv[1:], "--file", fetch()]
        ).returncode
    with HTTPServer(("127.0.0.1", 0), Counting) as server:
        server.file = arguments.file
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print("| Framework | Right | Requests | Tokens | Of those, output |\n|---|---|---|---|---|", flush=True)
        for name in arguments.only:
            score(name, server, arguments.every)
    return 0


if __name__ == "__main__":
    sys.exit(main())
