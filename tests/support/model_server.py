"""A scripted model server on loopback.

    with ModelServer("print(1)", Answer(status=500), "return 5") as server:
        invoke(server.model(), task="...")
        server.requests[0].body["messages"]

Each request takes the next answer and the last one repeats. An answer is text, an `Answer`, or a function from the
`Received` request to either. Text goes out as Chat Completions, streamed if the request asks; `body` and `events`
send anything else.
"""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from invocant.models.model import Model


@dataclass
class Answer:
    text: str | None = ""
    finish: str = "stop"
    usage: dict | bool = True  # True counts four characters as a token; False sends none
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: object = None  # bytes or JSON, in place of the whole reply
    events: list | None = None  # bytes or JSON for each, in place of the whole stream
    delay: float = 0
    fault: str | None = None  # halfway through: "stall", "drop" or "ping" for ever; "hang" sends nothing at all


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    port: int  # the client's, which tells connections apart
    at: float


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 2048

    def __init__(self, *answers, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answers = answers
        self.requests = []
        self.asked = threading.Event()
        self.closing = threading.Event()
        self.lock = threading.Lock()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"

    def model(self, name="openai/scripted", **settings):
        return Model(name, **{"base_url": self.url, "api_key": "test-key", **settings})

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(OSError):  # the client hung up
            super().handle()

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if server.closing.is_set():
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, body, self.client_address[1], time.monotonic())
        with server.lock:
            answer = server.answers[min(len(server.requests), len(server.answers) - 1)]
            server.requests.append(request)
        server.asked.set()
        answer = answer(request) if callable(answer) else answer
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        server.closing.wait(None if answer.fault == "hang" else answer.delay)
        kind, data = _render(answer, body)
        self.send_response(answer.status)
        for name, value in {"Content-Type": kind, "Transfer-Encoding": "chunked", **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if not answer.fault:
            self.wfile.write(_chunk(data) + b"0\r\n\r\n")
            return
        half = data[: len(data) // 2]
        self.wfile.write(_chunk(half.rpartition(b"\n\n")[0] + b"\n\n" if b"\n\n" in half else half))
        while answer.fault != "drop" and not server.closing.wait(0.02):
            if answer.fault == "ping":
                self.wfile.write(_chunk(b": ping\n\n"))
        self.close_connection = True


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""


def _bytes(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def _render(answer, request):
    if answer.body is not None:
        return "application/json", _bytes(answer.body)
    if answer.status != 200:
        return "application/json", _bytes({"error": {"message": answer.text or "scripted failure"}})
    usage = answer.usage or None
    if usage is True:
        prompt = sum(len(text_of(message)) for message in request.get("messages", ())) // 4 + 1
        output = len(answer.text or "") // 4 + 1
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    events = answer.events
    if events is None and not request.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": answer.text}, "finish_reason": answer.finish}
        return "application/json", _bytes({"choices": [choice], "usage": usage})
    if events is None:
        pieces = re.findall(r"(?s).{1,4}", answer.text or "")
        events = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
        events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": answer.finish}]}]
        events += [{"choices": [], "usage": usage}, b"[DONE]"]
    return "text/event-stream", b"".join(b"data: %s\n\n" % _bytes(event) for event in events)
