"""How long after the model's first words the `openai` client has them, through `invocant serve`.

python -m benchmarks.serve.first_words [--count N]

The model is a scripted server on loopback, which writes a word every 20 ms. It shares this process, and so a clock,
with the client. The lag runs from just before it sends its first word to the client's first piece of text. That
word is plainly prose: one that could also start a program waits for the next.
"""

import argparse
import json
import re
import statistics
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai

from benchmarks.serve.support.launch import serving

WORDS = re.findall(r"\s*\S+", "The train from platform two gets you there before noon, with one change.")
PAUSE = 0.02


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    first_word_at = 0.0

    def handle(self):
        with suppress(ConnectionResetError):  # a client may hang up at [DONE]
            super().handle()

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        time.sleep(PAUSE)
        Model.first_word_at = time.perf_counter()
        for word in WORDS:
            self.event(json.dumps({"choices": [{"index": 0, "delta": {"content": word}}]}))
            time.sleep(PAUSE)
        usage = {"prompt_tokens": 100, "completion_tokens": len(WORDS)}
        self.event(json.dumps({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}))
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def event(self, data):
        line = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

    def log_message(self, *arguments):
        pass


def chat(client):
    for chunk in client.chat.completions.create(
        model="m", messages=[{"role": "user", "content": "When?"}], stream=True
    ):
        yield chunk.choices[0].delta.content


def responses(client):
    for event in client.responses.create(input="When?", stream=True):
        yield event.delta if event.type == "response.output_text.delta" else None


def lag(pieces):
    """In milliseconds."""
    arrivals = [(time.perf_counter(), piece) for piece in pieces if piece]
    assert "".join(piece for _, piece in arrivals) == "".join(WORDS)
    return (arrivals[0][0] - Model.first_word_at) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50)
    count = parser.parse_args().count
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    env = {
        "INVOCANT_MODEL": "openai/scripted",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1",
        "OPENAI_API_KEY": "none",
    }
    with tempfile.TemporaryDirectory() as folder, serving(folder, env=env) as url:
        client = openai.OpenAI(base_url=url, api_key="any")
        for api in (chat, responses):
            first, *lags = (lag(api(client)) for _ in range(count + 1))
            summary = f"median {statistics.median(lags):.1f} ms, worst {max(lags):.1f} ms"
            print(f"{api.__name__:10} {count} answers: {summary}; the one before them {first:.1f} ms")


if __name__ == "__main__":
    main()
