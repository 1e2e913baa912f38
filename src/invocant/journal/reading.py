"""A stored journal as calls and turns. Only its outline is held in memory; turns are read a page at a time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from invocant.errors import UsageError
from invocant.journal.entry import Entry, Info
from invocant.journal.record import Data, Record
from invocant.models.base import Usage
from invocant.values.codec import Malformed, decode

if TYPE_CHECKING:
    from invocant.journal.store import Store

BATCH = 500
KINDS = ("run", "session", "research")  # other journals are bookkeeping
_WINDOW = ("open", "reply", "turn", "notice", "told", "window")  # the kinds that a context window depends on
_STOPS = ("Cancelled", "Disconnected", "Suspended", "BudgetExceeded", "KeyboardInterrupt", "SystemExit")
_SEARCHED = ("prompt", "llm_response", "repl_output", "repl_exception", "name", "arguments")


@dataclass
class RecordedCall:
    id: str
    parent: str | None
    key: str  # of the `Use` that made it
    task: str
    began: float
    status: str = "running"  # or finished, failed, stopped, or retried by a hook
    turns: int = 0
    ended: float | None = None
    usage: Usage | None = None  # with all below it; known once it has ended
    result: str = ""  # a preview, or the error
    messages: list[int] = field(default_factory=list)  # the indexes of those turns that are a user's messages


@dataclass
class Use:
    """A tool call, or a sub-call, which is named `invoke`."""

    key: str
    name: str
    began: float
    op: str = "call"
    arguments: str = ""
    result: str = ""
    failed: bool = False
    ended: float | None = None
    calls: list[str] = field(default_factory=list)  # that it made


@dataclass
class Turn:
    """A reply and what came of it. A user's message in a session is a turn with a `task` and no `reply`."""

    index: int
    began: float
    ended: float | None = None
    task: str | None = None  # if a call, a hand-over or a message starts here
    model: str = ""
    request: int | None = None  # for `Reading.prompt`
    asked: float | None = None
    reply: str | None = None
    replied: float | None = None
    code: str | None = None
    status: str = ""  # of its cell
    output: str = ""
    exception: str | None = None
    result: str | None = None  # the text that it returned, or a preview of any other value
    feedback: str | None = None  # what the model was then told
    usage: Usage = field(default_factory=Usage)  # of its own requests
    uses: list[Use] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def status(info: Info) -> str:
    said = str(info.meta.get("status", "running" if info.live else "idle"))
    return "killed" if said == "running" and not info.live else said


def spent(info: Info) -> Usage:
    return Usage(*info.meta.get("usage", ()))


def listed(store: "Store", limit: int, owner: str | None = None, before: Info | None = None) -> list[Info]:
    """Runs, sessions and research, newest first."""
    found = [info for kind in KINDS for info in store.list(kind, owner, limit=limit, before=before)]
    return sorted(found, key=lambda info: -info.number)[:limit]


class Reading:
    """A journal as of the last `refresh`. Not thread-safe."""

    def __init__(self, store: "Store", id: str) -> None:
        self.store, self.id = store, id
        self.calls: dict[str, RecordedCall] = {}  # in order of their start
        self._length = 0
        self._seqs: defaultdict[tuple[str, str], list[int]] = defaultdict(list)  # by kind and call
        self._made: defaultdict[str, list[str]] = defaultdict(list)  # calls by key
        self._ends: dict[str, Entry] = {}
        self._users: dict[str, str] = {}  # the call that used a tool, by key
        self._tools_read = 0
        self.refresh()

    def refresh(self) -> None:
        """Take in what has been written since."""
        if not (info := self.store.info(self.id)):
            raise UsageError(f"There is no run or session {self.id!r} in the store at {self.store.location}")
        self.info = info
        outline = self.store.outline(self.id, ("open", "turn", "window", "end"), self._length, info.length)
        firsts = {call: seq for seq, kind, call in reversed(outline) if kind == "open" and call not in self.calls}
        lasts = {call: seq for seq, kind, call in outline if kind == "end"}
        wanted = sorted([*firsts.values(), *lasts.values()])
        for start in range(0, len(wanted), BATCH):
            for entry in self._entries(only=wanted[start : start + BATCH]):
                if entry.kind == "open":
                    self._begin(entry)
                else:
                    self._ends[entry.call] = entry
        for seq, kind, name in outline:
            self._seqs[kind, name].append(seq)
        self._length = info.length
        for call in self.calls.values():
            self._settle(call)

    def turns(self, call: str, start: int = 0, stop: int | None = None) -> Iterator[Turn]:
        """A call's turns with `start <= index < stop`. An unfinished one has the index of the next."""
        seqs = self._seqs.get(("turn", call), [])
        if start > len(seqs) or (stop is not None and stop <= start):
            return
        upto = seqs[stop - 1] if stop and stop <= len(seqs) else self._length
        index, turn = start, None
        uses: dict[str, Use] = {}
        after = seqs[start - 1] if start else 0
        for entry in self.store.entries(self.id, call=call, after=after, upto=upto, skip=("inputs", "body")):
            if entry.kind == "end":
                continue
            if entry.kind == "open" and turn and (turn.request or turn.code):  # a new message has displaced it
                yield turn
                turn, uses = None, {}
            turn = turn or Turn(index, entry.at)
            if entry.kind in ("tool", "invoke", "result"):
                self._use(turn, uses, entry)
            _fold(turn, entry)
            if entry.kind == "turn":
                yield turn
                index, turn, uses = index + 1, None, {}
        if turn and (turn.task or turn.request or turn.code or uses):
            yield turn

    def prompt(self, request: int) -> list[Data]:
        """The messages that a `Turn.request` sent, after hooks."""
        if not (entry := next(self._entries(after=request - 1, upto=request, kinds=["request"]), None)):
            raise UsageError(f"Entry {request} of {self.id!r} is not a request to a model")
        preamble = next(self._entries(upto=request, kinds=["preamble"], reverse=True, limit=1))
        return _sent(entry, preamble.data["messages"] + self._window(entry.call, request))

    def prompts(self) -> Iterator[tuple[Entry, list[Data]]]:
        """Every request with its messages, in one pass."""
        records: defaultdict[str, Record] = defaultdict(Record)
        preamble: list[Data] = []
        for entry in self._entries(kinds=[*_WINDOW, "preamble", "request"], upto=self._length):
            if entry.kind == "request":
                yield entry, _sent(entry, preamble + records[entry.call].messages)
            elif entry.kind == "preamble":
                preamble = entry.data["messages"]
            else:
                records[entry.call].fold(entry)

    def search(self, text: str) -> Iterator[tuple[str, int, str]]:
        """The call, the turn's index and an excerpt, once for each turn that holds `text` in any case."""
        text, seen = text.lower(), set()
        for entry in self._entries(kinds=["open", "tool", "turn"], upto=self._length):
            whole = "\n".join(entry.data.get(name) or "" for name in _SEARCHED)
            if (at := whole.lower().find(text)) >= 0:
                place = entry.call, bisect_left(self._seqs["turn", entry.call], entry.seq)
                if place not in seen:
                    seen.add(place)
                    yield *place, whole[max(at - 40, 0) : at + len(text) + 80].strip()

    def _entries(self, **which: Any) -> Iterator[Entry]:
        return self.store.entries(self.id, skip=("inputs", "types", "value", "body"), **which)

    def _begin(self, entry: Entry) -> None:
        parent, key = entry.data.get("parent"), entry.call.partition("+")[0]
        if parent and parent not in self.calls:  # a tool made it
            key = parent
            if key not in self._users:
                tools = self._entries(kinds=["tool"], after=self._tools_read, upto=self.info.length)
                self._users |= {tool.data["key"]: tool.call for tool in tools}
                self._tools_read = self.info.length
            parent = self._users.get(key)
        self.calls[entry.call] = RecordedCall(entry.call, parent, key, entry.data["prompt"], entry.at)
        self._made[key].append(entry.call)

    def _settle(self, call: RecordedCall) -> None:
        first, _, attempt = call.id.partition("+")
        turns, end = self._seqs["turn", call.id], self._ends.get(first)
        call.turns = len(turns)
        if f"{first}+{int(attempt or 0) + 1}" in self.calls:
            call.status = "retried"
        elif end and end.seq > max(self._seqs["open", call.id][-1:] + turns[-1:]):  # or it has gone on since
            error = end.data.get("error")
            call.status = "stopped" if error in _STOPS else "failed" if error else "finished"
            call.result = f"{error}: {end.data['text']}" if error else end.data["text"]
            call.ended, call.usage = end.at, Usage(*end.data["usage"])
        else:
            live = self.calls[call.parent].status == "running" if call.parent else self.info.live
            call.status, call.ended, call.result = "running" if live else "stopped", None, ""
        if self.info.kind == "session" and not call.parent:  # its `end` counts only the last message
            call.usage = spent(self.info)
            call.messages = [i for seq in self._seqs["open", call.id] if (i := bisect_left(turns, seq)) < len(turns)]

    def _use(self, turn: Turn, uses: dict[str, Use], entry: Entry) -> None:
        data, key = entry.data, entry.data["key"]
        if not (use := uses.get(key)):
            use = uses[key] = Use(key, data["name"], entry.at, calls=list(self._made.get(key, ())))
            turn.uses.append(use)
        if entry.kind == "tool":
            use.op, use.arguments = data["op"], data["arguments"]
        elif entry.kind == "result":
            use.ended, use.failed = entry.at, data["status"] == "error"
            use.result = data.get("text") or (self.calls[use.calls[-1]].result if use.calls else "")

    def _window(self, call: str, upto: int) -> list[Data]:
        """Fold from as late as will do: a window is whole again once it keeps only messages that were seen."""
        starts = sorted(seq for kind in ("open", "window") for seq in self._seqs[kind, call] if seq < upto)
        back = 2
        while True:
            after = starts[-back] - 1 if back < len(starts) else 0
            record, whole = Record(), not after
            for entry in self._entries(kinds=["notice", "told"], upto=after):
                if entry.call == call:
                    record.fold(entry)
            record.messages = []
            for entry in self._entries(call=call, kinds=_WINDOW, after=after, upto=upto):
                whole |= entry.kind == "open" and entry.data["form"] != "message"
                whole |= entry.kind == "window" and entry.data["keep"] < len(record.messages)
                record.fold(entry)
                if entry.kind == "window" and not whole:
                    record.messages = []
            if whole:
                return record.messages
            back *= 4


def _sent(request: Entry, shown: list[Data]) -> list[Data]:
    if (delta := request.data["delta"]) is None:
        return shown
    return [message for part in delta for message in (shown[slice(*part)] if isinstance(part, list) else [part])]


def _returned(done: Data) -> str:
    with suppress(Malformed):
        if done["text"].startswith("str") and done["value"]:
            return str(decode(done["value"], lambda _: done["text"]))
    return str(done["text"])


def _fold(turn: Turn, entry: Entry) -> None:
    data = entry.data
    match entry.kind:
        case "open":
            turn.task = data["prompt"]
        case "request":
            turn.model, turn.request, turn.asked = data["model"], entry.seq, entry.at
        case "usage":
            turn.usage += Usage(*data["usage"])
        case "reply":
            turn.reply, turn.replied = data["text"], entry.at
        case "cell":
            turn.code = data["code"]
        case "done":
            turn.status, turn.output = data["status"], data["output"]
            turn.result = _returned(data) if data["status"] == "returned" else None
        case "notice":
            turn.notices.append(data["text"])
        case "window":
            turn.notices.append("The context window was full, so older turns left the prompt.")
        case "turn":
            turn.ended, turn.feedback = entry.at, data["feedback"]
            if turn.replied:
                turn.output, turn.exception = data["repl_output"], data["repl_exception"]
