"""The one record of what happened. It always lives in memory, and goes to a store if it has a writer."""

import threading
import time
from collections import defaultdict
from dataclasses import astuple
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import msgpack

from invocant.journal.entry import Entry
from invocant.journal.record import Data, Record, turn_of
from invocant.models.base import Usage

if TYPE_CHECKING:
    from invocant.journal.store import Store
    from invocant.journal.store.writer import Writer

_OF_RUN = ("begin", "files", "sitting")


class Bill(NamedTuple):
    model: str
    depth: int
    budgets: tuple[str, ...]  # the tokens of those that were charged


def root_of(call: str) -> str:
    return call.partition(".")[0]


class Journal:
    def __init__(self, id: str = "", store: "Store | None" = None, writer: "Writer | None" = None) -> None:
        self.id, self.store, self.writer = id, store, writer
        self.records: defaultdict[str, Record] = defaultdict(Record)
        self.bills: dict[str, dict[Bill, Usage]] = {}  # for each call, what it and all below it spent
        self.paid_by: defaultdict[str, set[str]] = defaultdict(set)  # the host's calls, by pool
        self.billed: set[str] = set()  # the host's calls that have spent anything
        self.inherited: set[str] = set()  # the pools that a budget of this process has taken over
        self.given: set[str] = set()  # the tokens of this process's budgets
        self.of_run: list[Entry] = []  # about the host's calls and their inputs
        self.changing: set[str] = set()  # fields of host objects that the calls change, which so tell none apart
        self.has_version_1 = False  # some requests were made by release 0.1.0
        self.last_time = 0.0  # of the last entry that was loaded
        self._pools: dict[str, str] = {}  # for a budget's token, that of the first budget in its place
        self._in_flight: defaultdict[str, list[Data]] = defaultdict(list)  # each call's requests, as reserved
        self.preamble: list[Data] = []  # the fixed start of every prompt
        self.total = Usage()
        self._base: tuple[int, Data] = (0, {})  # a session is loaded from here, not from its first entry
        self._trees: defaultdict[str, set[str]] = defaultdict(set)  # the calls under each root
        self._seq = 0
        self._lock = threading.RLock()
        if store:
            self._load(store)

    @property
    def length(self) -> int:
        return self.writer.seq if self.writer else self._seq

    def pool_of(self, token: str) -> str:
        return self._pools.get(token, token)

    def has_finished(self, call: str) -> bool:
        end = self.records[call].end if call in self.records else None
        return bool(end and end["final"])

    def append(self, kind: str, call: str, /, **data: Any) -> Entry:
        with self._lock:
            self._seq += 1
            entry = (
                self.writer.append(kind, call, data) if self.writer else Entry(self._seq, kind, call, time.time(), data)
            )
            self._fold(entry)
            if self.writer and kind == "usage":
                self.writer.update(usage=list(astuple(self.total)))
        return entry

    def commit(self, sync: bool = False) -> None:
        if self.writer:
            self.writer.commit(sync)

    def turns(self, call: str, first: int, last: int) -> list[tuple[str, str, str | None]]:
        known = self.records[call].turns if call in self.records else {}
        older = min(last, next(iter(known), last)) if self.store else 0  # from before the base
        recent = [known[at] for at in range(max(first, older), min(last, older + len(known))) if at in known]
        if first >= older or not self.store:
            return recent
        stored = [entry.data for entry in self.store.entries(self.id, kinds=["turn"], call=call, limit=older)]
        return [turn_of(data) for data in stored[first:]] + recent

    def opening(self, root: str, seq: int) -> Entry | None:
        """The `open` entry that holds an input."""
        entries = [step.entry for step in self.records[root].steps.values() if step.entry.seq == seq]
        if not entries and self.store:
            entries = list(self.store.entries(self.id, after=seq - 1, upto=seq, call=root))
        return entries[0] if entries and entries[0].kind == "open" else None

    def save(self, rebase: str | None = None) -> None:
        """Store the checkpoints. With `rebase`, a later load skips the entries so far."""
        if not self.writer:
            return
        with self._lock:
            if rebase:
                shared = {"preamble": self.preamble, "total": astuple(self.total)}
                self._base = self.writer.seq, shared | {"call": rebase, "record": self.records[rebase].snapshot()}
            states = {call: record.checkpoint for call, record in list(self.records.items()) if record.checkpoint}
            self.writer.checkpoint(msgpack.packb([self._base, states], unicode_errors="surrogatepass"))

    def forget(self, root: str, finished: bool = False) -> None:
        """Free what only a replay from before the checkpoint would need, or all of a finished tree but its end."""
        with self._lock:
            for call in self._trees.pop(root, ()) if finished else self._trees.get(root, ()):
                record = self.records[call]
                if finished:
                    turns = {} if self.store else record.turns
                    self.records[call] = Record(turns=turns, turn_count=record.turn_count, end=record.end)
                opens = call == root and not self.store  # to start from, should the checkpoint not load
                record.steps = {n: step for n, step in record.steps.items() if opens and step.entry.kind == "open"}

    def input_of(self, root: str, name: str) -> bytes | None:
        """An input as the host last gave it, unless the call has handed over since."""
        opens = [step.entry for step in reversed(self.records[root].steps.values()) if step.entry.kind == "open"]
        stored = self.store.entries(self.id, kinds=["open"], call=root, reverse=True) if self.store else ()
        for entry in chain(opens, stored):
            if entry.data["form"] == "handover":
                break
            if name in entry.data["inputs"]:
                return bytes(entry.data["inputs"][name])
        return None

    def _load(self, store: "Store") -> None:
        states: dict[str, Data] = {}
        if saved := store.checkpoint(self.id):
            (after, base), states = msgpack.unpackb(saved[1], unicode_errors="surrogatepass")
            if after:
                self._base, self.preamble, self.total = (after, base), base["preamble"], Usage(*base["total"])
                # A copy, since the base is saved again as it is.
                self.records[base["call"]] = Record(
                    **{k: v.copy() if hasattr(v, "copy") else v for k, v in base["record"].items()}
                )
        for entry in store.entries(self.id, after=self._base[0]):
            self._fold(entry)
            self.last_time = entry.at
        self._charge_lost_requests()
        for call, state in states.items():
            if self.records[call].count:  # it has not finished since
                self.records[call].checkpoint = state

    def _charge_lost_requests(self) -> None:
        """The provider bills a request whether or not its sender lives to read the reply."""
        if self.writer:
            for call, requests in list(self._in_flight.items()):
                for reserved in requests.copy():
                    self.append("usage", call, **reserved)

    def _fold(self, entry: Entry) -> None:
        data = entry.data
        match entry.kind:
            case "request" if "reserved" in data:
                self._in_flight[entry.call].append(data["reserved"])
            case "request":
                self.has_version_1 = True
            case "usage":
                self._fold_usage(entry)
            case "changing":
                self.changing.update(data["places"])
            case "heir":
                self._pools[data["budget"]] = data["pool"]
            case kind if kind in _OF_RUN:
                self.of_run.append(entry)
            case "command":
                pass
            case "preamble":
                self.preamble = data["messages"]
            case kind:
                self.records[entry.call].fold(entry)
                if kind == "open":
                    self._trees[root_of(entry.call)].add(entry.call)
                elif (
                    kind == "tool" and data["op"] == "next" and not data["object"].startswith(root_of(entry.call) + ".")
                ):
                    advanced = self.records[root_of(entry.call)].advanced
                    advanced += [data["object"]] * (data["object"] not in advanced)
                elif kind == "end" and data["final"] and data["id"] in self._trees:  # never a session's message
                    self.forget(entry.call, finished=True)

    def _fold_usage(self, entry: Entry) -> None:
        data = entry.data
        usage, bill = Usage(*data["usage"]), Bill(data["model"], data["depth"], tuple(data["budgets"]))
        self.total += usage
        for call in data["calls"]:
            bills = self.bills.setdefault(call, {})
            bills[bill] = bills[bill] + usage if bill in bills else usage
        if requests := self._in_flight.pop(entry.call, [])[1:]:
            self._in_flight[entry.call] = requests
        for token in bill.budgets if self.store else ():
            self.paid_by[self.pool_of(token)].add(data["calls"][-1])
            self.billed.add(data["calls"][-1])
