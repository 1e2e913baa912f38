"""A Chat Completions server on 127.0.0.1 that plays scripts. It uses the standard library only.

    POST /script               {"replies": [fields of Reply, ...], "latency": seconds}
    POST /v1/chat/completions  the script's next reply; the last one repeats
    POST /stats                how many requests the script has answered, and the size of its first prompt

The `x-script` header names the script, so that many can play at once. No prompt but the first is parsed. A request
for a stream gets an event for each word, all at once.
"""

import http.client
import json
import re
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field


@contextmanager
def running():
    """Start a server in a process of its own, and give its port."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


def post(port, path, script="", **payload):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", path, json.dumps(payload).encode(), {"x-script": script})
        return json.loads(connection.getresponse().read())


@dataclass
class Reply:
    content: str | None = None
    tool_call: dict | None = None
    finish_reason: str = "stop"
    status: int = 200  # 0 hangs up
    raw: str | None = None  # in place of the whole body
    delay: float = 0

    def body(self, serial, prompt_tokens, stream=False):
        if self.raw is not None:
            return self.raw
        message = {"role": "assistant", "content": self.content}
        if self.tool_call:
            message["tool_calls"] = [{"id": f"call_{serial}", "type": "function", "function": self.tool_call}]
        output = len(self.content or "") // 4 + 1
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": output, "total_tokens": prompt_tokens + output}
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        head = {"id": f"chatcmpl-{serial}", "object": "chat.completion", "created": 1, "model": "gpt-4o-mini"}
        if not stream:
            return json.dumps({**head, "choices": [choice], "usage": usage})
        choices = [{"index": 0, "delta": {"content": word}} for word in re.findall(r"\s*\S+", self.content or "")]
        choices.append({"index": 0, "delta": {}, "finish_reason": self.finish_reason})
        chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]
        return "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


@dataclass
class Script:
    replies: list
    latency: float = 0
    requests: int = 0
    first: bytes = field(default=b"", repr=False)

    async def answer(self, body):
        reply = Reply(**self.replies[min(self.requests, len(self.replies) - 1)])
        serial = self.requests = self.requests + 1
        self.first = self.first or body
        if wait := self.latency + reply.delay:
            await asyncio.sleep(wait)
        return reply.status, reply.body(serial, len(body) // 4, stream=b'"stream":true' in body)

    def stats(self):
        request = json.loads(self.first)
        texts = [json.dumps(request["tools"])] if request.get("tools") else []
        for message in request["messages"]:
            content = message["content"]
            texts += [content] if isinstance(content, str) else [part["text"] for part in content]
        return {"requests": self.requests, "prompt_characters": sum(map(len, texts))}


scripts = {}


async def route(path, name, body):
    if path == "/script":
        scripts[name] = Script(**json.loads(body))
        return 200, "{}"
    if path == "/stats":
        return 200, json.dumps(scripts[name].stats())
    return await scripts[name].answer(body) if path == "/v1/chat/completions" else (404, "{}")


async def serve(reader, writer):
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
            headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            status, text = await route(first.split()[1], headers.get("x-script", ""), body)
            if not status:
                return
            data = text.encode()
            kind = "text/event-stream" if text.startswith("data: ") else "application/json"
            head = f"HTTP/1.1 {status} Scripted\r\nContent-Type: {kind}\r\nContent-Length: {len(data)}"
            writer.write(f"{head}\r\n\r\n".encode() + data)
            await writer.drain()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096, limit=2**24)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    import asyncio  # only here: a cold start that imports `post` must not pay for it

    asyncio.run(main())
