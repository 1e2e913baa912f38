"""The viewer's one page, and the data that it shows. An export is the same page with the data inside."""

import json
from base64 import b64encode
from dataclasses import fields
from hashlib import sha256
from pathlib import Path
from string import Template
from typing import Any

from invocant.errors import UsageError
from invocant.journal.info import Info
from invocant.journal.reading import Reading, error, spent, status, title
from invocant.journal.store import Store
from invocant.viewer import atif
from invocant.viewer.data import Data
from invocant.viewer.research import Research

FOLDER = Path(__file__).with_name("page")
SCRIPTS = ("dom.js", "turn.js", "run.js", "research.js", "app.js")
OUTLINED = 400  # characters of inputs, and of the task, in the tree of calls


def html(embedded: Data | None = None) -> str:
    script = "\n".join((FOLDER / name).read_text("utf-8") for name in SCRIPTS)
    style = (FOLDER / "style.css").read_text("utf-8")
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; img-src data:; "
        f"connect-src '{'none' if embedded else 'self'}'; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    data = encode(embedded).replace("<", "\\u003c")  # so that no text can close the element
    return Template((FOLDER / "index.html").read_text("utf-8")).substitute(
        policy=policy, style=style, script=script, data=data
    )


def export(store: Store, info: Info, format: str) -> str:
    """A document that needs no server."""
    if format not in ("atif", "html"):
        raise UsageError(f"The format is atif or html, not {format!r}.")
    if format == "atif" and info.kind == "research":
        raise UsageError("ATIF describes runs and sessions. A research run exports as html.")
    if format == "atif":
        return encode(atif.document(Reading(store, info.id)))
    whole = _research(Research(store, info.id)) if info.kind == "research" else _run(Reading(store, info.id))
    return html(whole | {"verdict": store.verify(info.id)})


def summary(info: Info) -> Data:
    said = {"title": title(info), "error": error(info)}
    known = {name: getattr(info, name) for name in ("id", "kind", "created", "updated", "length", "number")}
    return said | known | {"status": status(info), "usage": spent(info)}


def outline(reading: Reading) -> Data:
    calls = [vars(call) | {"task": _brief(call.task)} for call in reading.calls.values()]
    return summary(reading.info) | {"calls": calls}


def encode(value: Any) -> str:
    """ASCII, since text from a model may hold lone surrogates."""
    return json.dumps(value, default=lambda item: {f.name: getattr(item, f.name) for f in fields(item)})


def _run(reading: Reading) -> Data:
    texts: dict[tuple[str, str], int] = {}
    prompts: dict[int, tuple[int | None, list[int]]] = {}  # each as an earlier request and the messages added since
    latest: dict[str, tuple[int, list[Data]]] = {}
    for request, messages in reading.prompts():
        earlier, start = latest.get(request.call, (None, []))
        if messages[: len(start)] != start:
            earlier, start = None, []
        added = [texts.setdefault((m["role"], m["content"]), len(texts)) for m in messages[len(start) :]]
        prompts[request.seq], latest[request.call] = (earlier, added), (request.seq, messages)
    return {
        "run": outline(reading),
        "turns": {call: list(reading.turns(call)) for call in reading.calls},
        "prompts": prompts,
        "messages": [{"role": role, "content": content} for role, content in texts],
    }


def _research(research: Research) -> Data:
    return {
        "run": summary(research.info) | research.outline(),
        "epochs": {epoch.number: research.epoch(epoch.number) for epoch in research.state.epochs},
        "trials": [research.trial(trial.number) for trial in research.state.candidates],
    }


def _brief(task: str) -> str:
    """The first inputs, and the start of the task, which follows them all."""
    inputs, label, rest = f"\n{task}".partition("\nTask: ")
    return inputs[:OUTLINED] + label + rest[:OUTLINED]


def _source(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
