"""How long a stored `invocant run` takes, from the start of its process to its end.

python -m benchmarks.storage.command [REPEATS]

The model is a scripted server on loopback, under the name of one that has a price. CPU time includes the sandbox's.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.shared import scripted_server

REPLIES = {"a literal answer": "return 42", "a computed answer": "return 6 * 7"}


def run(port, store):
    """Wall and CPU seconds."""
    model = ["--model", "openai/gpt-4o-mini", "--base-url", f"http://127.0.0.1:{port}/v1"]
    command = [sys.executable, "-m", "invocant", "run", "Go.", *model, "--store", store]
    cpu, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    done = subprocess.run(command, env=os.environ | {"OPENAI_API_KEY": "none"}, capture_output=True, text=True)
    if done.stdout != "42\n":
        raise SystemExit(done.stderr)
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def main(repeats=9):
    with tempfile.TemporaryDirectory() as folder, scripted_server.running() as port:
        for title, reply in REPLIES.items():
            scripted_server.post(port, "/script", replies=[{"content": reply}])
            _, *samples = [run(port, f"{folder}/store.db") for _ in range(1 + repeats)]  # the first makes the store
            wall, cpu = map(statistics.median, zip(*samples, strict=True))
            print(f"{title}: {wall:.2f} s, and {cpu:.2f} s of CPU time")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
