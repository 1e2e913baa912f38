"""Which files the default model downloads, through the hub's real client and a hub on loopback."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

BUILD = "ggml-org/SmolLM3-3B-GGUF"
CHECKPOINT = "HuggingFaceTB/SmolLM3-3B"
QUANTISED = {"SmolLM3-f16.gguf": b"GGUF 16", "SmolLM3-Q8_0.gguf": b"GGUF 8", "SmolLM3-Q4_K_M.gguf": b"GGUF 4"}


class Hub(BaseHTTPRequestHandler):
    """`server.repos` holds each repo's files. One that is `None` is listed, but refused."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.server.asked.append(self.path)
        self.wfile.write(self.answer())

    def answer(self):
        path = urlsplit(self.path).path
        body = None
        for repo, files in self.server.repos.items():
            if path == f"/api/models/{repo}/tree/main":
                body = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "1"} for name in files]).encode()
            elif path.startswith(f"/{repo}/resolve/"):
                body = files[path.rpartition("/")[2]]
        self.send_response(200 if body else 403)
        self.send_header("content-length", len(body or b""))
        self.send_header("etag", '"1"')
        self.send_header("x-repo-commit", "0" * 40)
        self.end_headers()
        return body or b""

    def log_message(self, *_):
        pass


@pytest.fixture
def fetch_from(tmp_path):
    def fetch_from(repos):
        with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
            hub.repos = repos
            hub.asked = []
            threading.Thread(target=hub.serve_forever, args=[0.01]).start()
            home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "HF_HOME": str(tmp_path)}
            environment = os.environ | home | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
            program = "from invocant.models.weights import fetch; print(fetch().read_text())"
            done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
            hub.shutdown()
        return done, "\n".join(hub.asked)

    return fetch_from


def test_the_ready_made_build_is_all_that_is_downloaded(fetch_from):
    done, asked = fetch_from({BUILD: QUANTISED, CHECKPOINT: {"model.safetensors": b"large"}})
    assert done.stdout == "GGUF 4\n", done.stderr
    assert CHECKPOINT not in asked and asked.count(".gguf") == 1


@pytest.mark.parametrize("build", [{}, {BUILD: dict.fromkeys(QUANTISED)}], ids=["unlisted", "refused"])
def test_the_checkpoint_is_converted_when_the_hub_does_not_serve_the_build(fetch_from, build):
    files = {"config.json": b'{"model_type": "mock"}', "model.safetensors": b"large"}
    done, _ = fetch_from({**build, CHECKPOINT: files})
    assert f"did not serve {BUILD}" in done.stderr
    assert f"Cannot convert {CHECKPOINT}: its architecture is mock" in done.stderr
