"""The record of one call: its journal entries, folded into where the call stands. docs/journal.md lists them."""

from dataclasses import dataclass, field
from typing import Any

from invocant.journal.entry import Entry

Data = dict[str, Any]
_SNAPSHOT = ["count", "turn_count", "first_turn", "messages", "size", "notices", "grants", "digests", "seed"]
_SNAPSHOT += ["opening", "end", "advanced", "tables", "answered"]
MAX_ANSWERED = 100


@dataclass(slots=True)
class Effect:
    """A tool call or sub-call that a cell made."""

    name: str
    inline: bool  # made by the cell's own thread, so in a fixed order
    result: list[Any] | None = None
    unknown: bool = False  # its result is that the outcome is unknown


@dataclass(slots=True)
class Step:
    """One thing done to a call's namespace: an `open` or a `cell`."""

    entry: Entry
    done: Data | None = None
    outside: bool = False  # it had effects by itself
    last_time: float = 0.0  # of its latest effect
    lost: bool = False  # it could not be replayed, and the model has been told
    tapes: dict[str, list[int]] = field(default_factory=dict)
    effects: dict[str, Effect] = field(default_factory=dict)


@dataclass
class Record:
    steps: dict[int, Step] = field(default_factory=dict)
    count: int = 0  # steps so far
    settled: int = 0  # steps that belong to finished turns
    turns: dict[int, tuple[str, str, str | None]] = field(default_factory=dict)
    turn_count: int = 0
    first_turn: int = 0  # since the last hand-over
    spent_turns: int = 0  # of this call or message
    messages: list[Data] = field(default_factory=list)  # the context window, after the fixed start
    size: int = 0  # of `messages`, in bytes
    reply: Data | None = None  # the latest, until its turn is over. The last turn of a call is never over.
    final: bool = False  # that last turn is in the history
    notices: list[str] = field(default_factory=list)  # not yet shown to the model
    opening: str = ""  # which call or message is under way
    task: str = ""  # its prompt
    seed: bytes = b""  # for the randomness that modules draw as they are imported
    grants: list[str] = field(default_factory=list)  # `Path` inputs
    tables: bool = False  # an input needs pandas
    stamps: dict[str, str] = field(default_factory=dict)  # the size and time of those that are files
    advanced: list[str] = field(default_factory=list)  # host iterators among the inputs that have been read from
    digests: dict[str, bytes] = field(default_factory=dict)  # of a session's preset inputs
    marks: dict[str, bytes] | None = None  # of the inputs of the message that is under way
    answered: dict[str, int] = field(default_factory=dict)  # the seq of the latest messages' ends, by their names
    end: Data | None = None
    checkpoint: Data | None = None  # `state` after so many `steps`, and the names `lost` from it

    def snapshot(self) -> Data:
        """All that a later message needs from the entries so far."""
        return {name: getattr(self, name) for name in _SNAPSHOT} | {"settled": self.count}

    def fold(self, entry: Entry) -> None:
        data = entry.data
        step: Any = self.steps.get(data.get("step", -1))
        match entry.kind:
            case "reply":
                self.reply, self.final = data, False
            case "cell":
                self._add(entry)
            case "done":
                step.done = data
            case "turn":
                self._turn(data)
            case "tool" | "invoke" if step:
                step.effects[data["key"]] = Effect(data["name"], data["inline"])
                step.last_time = entry.at
            case "result" if step:
                effect = step.effects.setdefault(data["key"], Effect(data["name"], False))
                effect.unknown = data.get("unknown", False)
                effect.result = [data["status"], data["body"], *data.get("history", ())]
            case "open":
                self._open(entry)
            case "clock" if step:
                for tape, reading in data["readings"]:
                    step.tapes.setdefault(tape, []).append(reading)
            case "outside" if step:
                step.outside = True
            case "lost" if step:
                step.lost = True
            case "notice":
                self.notices += [data["text"]] * (data["text"] not in self.notices)
                self.stamps |= data.get("stamps", {})
            case "told":
                self._say("user", "\n\n".join(self.notices))
                self.notices = []
            case "window":
                kept = self.messages[len(self.messages) - data["keep"] :]
                self.messages = [{"role": "user", "content": data["head"]}, *kept]
                self.size = sum(map(size_of, self.messages))
            case "end":
                self.end = data
                if data["final"] and entry.call == "session":
                    self.answered[data["id"].split("-")[1]] = entry.seq
                    if len(self.answered) > MAX_ANSWERED:
                        del self.answered[next(iter(self.answered))]

    def _add(self, entry: Entry) -> None:
        self.steps[self.count] = Step(entry)
        self.count += 1

    def _open(self, entry: Entry) -> None:
        data = entry.data
        self._add(entry)
        if data["form"] != "message":
            self.messages, self.size, self.first_turn = [], 0, self.turn_count
        if data["form"] != "handover":
            self.opening, self.spent_turns, self.end = data["opening"], 0, None
            self.marks = data.get("marks")
        elif self.final:
            self.spent_turns += 1
        self.settled, self.reply, self.final, self.task = self.count, None, False, data["prompt"]
        self.seed = self.seed or data.get("seed", b"")
        self.grants = list(dict.fromkeys([*self.grants, *data.get("grants", ())]))
        self.tables |= data.get("tables", False)
        self.stamps |= data.get("stamps", {})
        self.digests |= data.get("digests", {})
        self._say("user", data["prompt"])

    def _turn(self, data: Data) -> None:
        self.turns[self.turn_count] = turn_of(data)
        self.turn_count += 1
        if self.reply is None:  # a user's message, here so that it can be searched
            return
        self._say("assistant", self.reply["text"] or "(no reply)", self.reply["carry"])
        if data["feedback"] is None:
            self.final = True
        else:
            self._say("user", data["feedback"])
            self.settled, self.reply, self.final = self.count, None, False
            self.spent_turns += 1

    def _say(self, role: str, content: str, carry: Any = None) -> None:
        if self.messages and self.messages[-1]["role"] == role:  # providers want the roles to alternate
            last = self.messages.pop()
            self.size -= size_of(last)
            content = f"{last['content']}\n\n{content}"
        self.messages.append({"role": role, "content": content} | ({"carry": carry} if carry else {}))
        self.size += size_of(self.messages[-1])


def turn_of(data: Data) -> tuple[str, str, str | None]:
    """The fields of a history entry, from a `turn`."""
    return data["llm_response"], data["repl_output"], data["repl_exception"]


def size_of(message: Data) -> int:
    text: str = message["content"]
    return (len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))) + 16
