"""What `invocant serve` costs.

python -m benchmarks.serve.capacity [sessions] [rate] [memory] [growth] [--store URL]

The model is a scripted server on loopback that counts four characters as a token, so nothing here measures skill. It
shares this process with the clients, and the machine with the server. Memory is the PSS of all its processes.
"""

import argparse
import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

ANSWER = "The 9:40 from platform two gets you there before noon, with one change."
COMPUTED = f"<run>\nreturn str({ANSWER!r})\n</run>"


async def read_message(reader):
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    return head, await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))


def message(start, body):
    body = json.dumps(body).encode()
    return b"%s\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (start.encode(), len(body), body)


class Bench:
    delay, barrier = 0.2, None
    reply = ANSWER

    async def model(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                _, body = await read_message(reader)
                turns = json.loads(body)["messages"]
                if self.barrier and any(turn["role"] == "assistant" for turn in turns):
                    await self.barrier.wait()
                await asyncio.sleep(self.delay)
                tokens = sum(len(turn["content"]) for turn in turns) // 4
                choice = {"message": {"content": self.reply}, "finish_reason": "stop"}
                usage = {"prompt_tokens": tokens, "completion_tokens": 20}
                writer.write(message("HTTP/1.1 200 OK", {"choices": [choice], "usage": usage}))

    @asynccontextmanager
    async def client(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)

        async def post(path, body):
            writer.write(request := message(f"POST /v1/{path} HTTP/1.1", body))
            head, reply = await read_message(reader)
            assert head.startswith(b"http/1.1 200") and ANSWER.encode() in reply, reply
            return json.loads(reply) | {"sent": len(request)}

        yield post
        writer.close()

    def processes(self):
        return [self.server, *self.server.children(recursive=True)]

    def total(self, measure):
        amounts = []
        for process in self.processes():
            with suppress(psutil.Error):
                amounts.append(measure(process))
        return sum(amounts)

    def megabytes(self):
        return self.total(lambda process: process.memory_full_info().pss) / 1e6

    def cpu(self):
        return self.total(lambda process: sum(process.cpu_times()[:4]))

    async def talk(self, stateful, messages):
        async with self.client() as post:
            previous = None
            for _ in range(messages):
                if stateful:
                    previous = (await post("responses", {"input": "Hello", "previous_response_id": previous}))["id"]
                else:
                    await post("chat/completions", {"messages": [{"role": "user", "content": "Hello"}]})

    async def crowd(self, stateful, clients, messages):
        await asyncio.gather(*(self.talk(stateful, messages) for _ in range(clients)))


async def sessions(bench):
    """Each message runs code. The model holds its second replies until all 500 sandboxes are alive."""
    bench.reply = COMPUTED
    bench.barrier = barrier = asyncio.Barrier(501)
    work = asyncio.create_task(bench.crowd(True, 500, 3))
    while barrier.n_waiting < 500 and not work.done():
        await asyncio.sleep(0.1)
    count, peak, bench.barrier = len(bench.processes()), bench.megabytes(), None
    await (work if work.done() else barrier.wait())
    while not (await asyncio.wait([work], timeout=2))[0]:
        peak = max(peak, await asyncio.to_thread(bench.megabytes))
    await work
    print(f"500 sessions of 3 messages at once: no error, {count} processes, at most {peak:.0f} MB")


async def rate(bench):
    """A client makes at most five requests a second, since the model takes 200 ms. There are more than enough."""
    for answer, reply in ("prose", ANSWER), ("computed", COMPUTED):
        bench.reply = reply
        await bench.crowd(True, 2, 2)
        for api, clients in ("stateless", 200), ("stateful", 80):
            cpu, own, began = bench.cpu(), time.process_time(), time.perf_counter()
            await bench.crowd(api == "stateful", clients, 12)
            seconds, count = time.perf_counter() - began, clients * 12
            each, own = (bench.cpu() - cpu) / count * 1000, (time.process_time() - own) / count * 1000
            print(
                f"{api}, {answer}: {count / seconds:.0f} a second; CPU ms each: {each:.1f}, and {own:.1f} for the rig"
            )


async def memory(bench):
    """20,000 requests with no delay, a tenth of them stateful. Each runs code."""
    bench.delay, bench.reply = 0, COMPUTED
    for done in range(2_000, 20_001, 2_000):
        await asyncio.gather(bench.crowd(False, 18, 100), bench.crowd(True, 2, 100))
        await asyncio.sleep(0.5)
        print(f"after {done:6,} requests: {bench.megabytes():.0f} MB")


async def growth(bench):
    """Latency is the median of five messages, with no delay in the model."""
    bench.delay = 0
    history, previous, samples = [], None, {}
    async with bench.client() as post:
        for n in range(1, 1_005):
            text = f"Question {n}: which train should I take to be in the city by noon on day {n}?"
            history.append({"role": "user", "content": text})
            mark = next((mark for mark in (1, 100, 1_000) if mark <= n < mark + 5), None)
            bodies = {"responses": {"input": text, "previous_response_id": previous}}
            for path, body in (bodies | ({"chat/completions": {"messages": history}} if mark else {})).items():
                began = time.perf_counter()
                reply = await post(path, body)
                previous = reply["id"] if path == "responses" else previous
                tokens = reply["usage"].get("prompt_tokens") or reply["usage"]["input_tokens"]
                whole = sum(len(turn["content"]) for turn in history) // 4
                samples.setdefault((path, mark), []).append((reply["sent"], tokens, whole, time.perf_counter() - began))
            history.append({"role": "assistant", "content": ANSWER})
    for (path, mark), rows in samples.items():
        if mark:
            (sent, tokens, whole, _), ms = rows[0], statistics.median(row[3] for row in rows) * 1000
            print(f"{path:16} message {mark:5,}: {sent:7,} bytes {tokens:6,} tokens (all: {whole:6,}) {ms:6.1f} ms")


async def main(name, store, folder):
    bench, log = Bench(), Path(folder, "log")
    model = await asyncio.start_server(bench.model, "127.0.0.1", 0, backlog=2048)
    url = f"http://127.0.0.1:{model.sockets[0].getsockname()[1]}/v1"
    env = os.environ | {"INVOCANT_MODEL": "openai/scripted", "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
    command = ["-m", "invocant", "serve", "--port", "0", "--grace", "0", "--store", store or f"{folder}/store.db"]
    with log.open("w") as output:
        server = await asyncio.create_subprocess_exec(sys.executable, *command, env=env, stderr=output)
    try:
        while "\n" not in log.read_text():
            await asyncio.sleep(0.1)
        bench.port = int(json.loads(log.read_text().splitlines()[0])["url"].split(":")[2].removesuffix("/v1"))
        bench.server = psutil.Process(server.pid)
        await bench.crowd(True, 2, 2)
        await asyncio.wait_for(WORKLOADS[name](bench), 1_200)
    finally:
        server.terminate()
        await server.wait()


WORKLOADS = {work.__name__: work for work in (sessions, rate, memory, growth)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--store")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(main(name, arguments.store, folder))
