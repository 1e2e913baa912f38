"""The requests of one job: answered from a cache where possible, counted, and written out for reading."""

import hashlib
import json
from dataclasses import asdict
from typing import NamedTuple

import platformdirs

from invocant import Hook
from invocant.models.base import Message, Reply, Usage

# A reply is kept under the model's name, its settings and the prompt. Delete this folder when the weights change.
REPLIES = platformdirs.user_cache_path("invocant-benchmarks") / "replies"


class Exchange(NamedTuple):
    messages: list[Message]
    reply: Reply


class Recording(Hook):
    def __init__(self):
        self.exchanges = []

    @property
    def usage(self):
        return sum((exchange.reply.usage for exchange in self.exchanges), Usage())

    def query(self, request, proceed):
        model = request.model
        started = [Message(role="assistant", content=request.reply_start)] if request.reply_start else []
        key = json.dumps([model.name, model.params, request.messages + started], sort_keys=True, default=repr)
        file = REPLIES / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        if not file.exists():
            _keep(proceed(request), file)
        kept = json.loads(file.read_text())
        reply = Reply(kept["text"], Usage(**kept["usage"]), kept["truncated"])
        self.exchanges.append(Exchange(list(request.messages), reply))
        return reply

    def write(self, file, verdict, answer, expected):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{self._transcript()}\n[{verdict}]\nGot: {answer!r}\nExpected: {expected!r}\n", "utf-8")

    def _transcript(self):
        """Each request shows only the messages that the one before it, with its reply, did not start with."""
        lines, seen = [], []
        for messages, reply in self.exchanges:
            texts = [f"[{message['role']}]\n{message['content']}" for message in messages]
            lines += [text for at, text in enumerate(texts) if texts[: at + 1] != seen[: at + 1]]
            cut = ", cut off" if reply.truncated else ""
            lines.append(f"[reply: {reply.usage.prompt_tokens} tokens in, {reply.usage.output_tokens} out{cut}]")
            lines.append(reply.text)
            seen = [*texts, f"[assistant]\n{reply.text}"]
        return "\n".join(lines)


def _keep(reply, file):
    """An interrupted run must not leave half a file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    part = file.with_suffix(".part")
    part.write_text(json.dumps({"text": reply.text, "usage": asdict(reply.usage), "truncated": reply.truncated}))
    part.replace(file)
