"""One call's namespace in the sandbox, kept equal to its record.

Everything goes through the record: a cell is written down and then played. So a resumed run, a rebuilt sandbox and a
live call take the same path, and differ only in how much of the record is there already.
"""

import os
import re
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from invocant.core import prompt
from invocant.core.settings import Settings
from invocant.core.shown import REFUSED, Shown
from invocant.errors import StoreError, UsageError
from invocant.hooks.base import Call, Cell, Held, Outcome
from invocant.journal.record import Data, Record, Step
from invocant.replay.tree import Tree
from invocant.sandbox.link import Clock
from invocant.sandbox.policy import NoSandbox, Sandbox
from invocant.stop import Stop
from invocant.values import protocol
from invocant.values.channel import MAIN, Closed
from invocant.values.codec import Untransferable

T = TypeVar("T")
HOUSEKEEPING = 120  # seconds, at least, for loading inputs and for checkpoints
FINISHING = 10  # seconds for model code's threads to end after the call has
COSTLY = 10  # seconds of replay that are worth a checkpoint


class Frame:
    def __init__(
        self,
        tree: Tree,
        call: Call,
        id: str,
        settings: Settings,
        parent: "Frame | None" = None,
        lane: int = MAIN,
        token: int = 0,
    ) -> None:
        self.tree, self.call, self.id, self.settings, self.parent = tree, call, id, settings, parent
        self.journal = tree.journal
        self.record: Record = tree.journal.records[id]
        self.stop = Stop()  # set when the call is stopped or over
        self.lane, self.token = lane, token
        self.listener = id  # the call whose model hears of lost variables
        self.standing: str | None = None  # in a session, the part of the prompt that every message shares
        self.returns: str | None = None  # as the model sees it
        self.types = b""  # stand-in classes for its namespace
        self.shown: Shown | None = None  # a sub-call's result, as hooks see it
        self.output: list[str] = []  # since the last cell ended
        self.printed = 0
        self.playing = False
        self.waits: list[None] = []
        self.claims: Counter[tuple[int, bytes]] = Counter()  # how often each step has made each request
        self.unclaimed: set[str] = set()  # recorded calls that the running cell's own thread has yet to make
        self.unclaimed_by_threads: set[str] = set()  # and its other threads, if it is an unfinished cell
        self.last_claim = 0.0  # when one of those was last made
        self.unknown: set[bytes] = set()  # the running cell's requests whose outcome is unknown
        self.stale: set[str] = set()  # host objects whose `with` block it is in, entered by an earlier process
        self.traffic = 0  # a hash of the running cell's tool calls and their results
        self.derailed = ""  # why its replay cannot go on
        self.unreported = ""  # the last cell's output, in case a hook rejects its outcome
        self.last_run: int | None = None
        self.result: list[Any] | None = None  # the root's, and its encoding; or where a sub-call's is to be found
        self._played = 0  # steps that the sandbox has been through
        self._next = self.record.settled
        self._opening: tuple[Any, ...] = ()  # goes with the next question
        self._save_cost = 0.0
        self._failed_restores = 0

    @property
    def is_repeating(self) -> bool:
        """Whether the running cell has finished before."""
        step = self.record.steps.get(self.last_run or 0)
        return bool(step and step.done)

    def write(self, kind: str, /, **data: Any) -> None:
        self.journal.append(kind, self.id, **data)

    def task(self, instructions: dict[str, str], previews: dict[str, str]) -> str:
        sandbox = self.tree.sandbox
        grants = prompt.grants(**vars(sandbox)) if isinstance(sandbox, Sandbox) else ""
        return grants + prompt.task(instructions, previews, self.returns)

    def open(self, form: str, **data: Any) -> None:
        self.write("open", form=form, turn=self.record.turn_count, types=self.types, **data)

    def sync(self, upto: int | None = None) -> None:
        """Bring the sandbox up to the last finished turn."""
        self._next = self.record.settled if upto is None else upto
        self._guarded(lambda: self._replay(self._next))

    def rewind(self) -> None:
        self._played = 0
        self.claims.clear()

    def execute(self, cell: Cell) -> Outcome:
        record = self.record
        self.stop.check()
        # A resumed turn finds its cell in the record, unless a hook now makes a different one.
        while self._next < record.count and record.steps[self._next].entry.data.get("code") != cell.code:
            self._next += 1
        if self._next == record.count:
            self.write("cell", code=cell.code, seed=os.urandom(16), turn=record.turn_count - record.final)
        number, self._next = self._next, self._next + 1
        done = self._guarded(partial(self._finish, number))
        self.unreported = done["output"]
        return self._outcome(done)

    def hand_over(self, inputs: dict[str, Any]) -> None:
        instructions = {name: text for name, text in inputs.items() if isinstance(text, str)}
        previews = {name: held.preview for name, held in inputs.items() if isinstance(held, Held)}
        self.open("handover", prompt=self.task(instructions, previews), inputs={})
        self.sync()

    def between_turns(self) -> None:
        self.unreported = ""
        self._next = max(self._next, self.record.settled)
        tree = self.tree
        # Threads may race differently on replay, and a stored run can be stopped at any time.
        due = tree.must_save or tree.has_raced or tree.replay_cost > max(COSTLY, 20 * self._save_cost)
        if due and not self.parent and self.save(whole=not tree.must_save):
            self.journal.save()
            self.journal.commit()

    def variables(self) -> str:
        def ask() -> str:
            self._replay(self._next)
            return str(self._ask("variables", self.id)[0])

        return self._guarded(ask)

    def save(self, whole: bool = False) -> bool:
        """Make a checkpoint. With `whole`, only if it holds everything, since a replay would."""
        tree, began = self.tree, time.monotonic()
        tree.must_save = tree.has_raced = False
        tree.replay_cost = 0.0
        if isinstance(tree.sandbox, NoSandbox) and not self.journal.writer:
            return False
        attempts = iter([True])

        def ask() -> Any:
            self._replay(self._next)
            return self._ask("save", self.id) if next(attempts, False) else [b"", ""]  # it may be what killed it

        state, lost = self._guarded(ask)
        self._save_cost = time.monotonic() - began
        if not state or (whole and lost):
            return False
        self.record.checkpoint = {"steps": self._played, "state": state, "lost": lost}
        if not self.waits:
            self.journal.forget(self.id)
            self.claims.clear()
            tree.retained = 0
        return True

    def mark_outside(self) -> None:
        """The running cell is about to act on the world by itself, so it must never be run again."""
        self.tree.has_acted = True
        if (step := self.record.steps.get(self.last_run or 0)) and not step.outside:
            self.write("outside", step=self.last_run)
            self.journal.commit(sync=True)

    def finish(self) -> None:
        """Let the sandbox end as a program does, so that the files that it left open are whole."""
        try:
            self._ask("wind_down", clock=Clock(self.id, -1, FINISHING, self.stop, []))
            problem = self._ask("close_files")[0] if self.tree.has_acted else ""
        except Closed:
            problem = "" if self.stop.error else f"its threads were still running {FINISHING} s after the call ended"
        if problem:
            warnings.warn(f"What model code was writing may be incomplete: {problem}", stacklevel=1)

    def give_up_on(self, call: str, number: int, cause: str, output: list[str]) -> None:
        """The sandbox died while this cell ran, so it will not be run again."""
        if not (step := self.journal.records[call].steps.get(number)):
            return
        self.tree.leave_blocks(call, number)
        if step.done:
            self._lose(call, number, "crashed", "those that it set")
        else:
            text = prompt.note("rolled_back", cause=cause, effects=self._effects(step))
            self.journal.append("done", call, step=number, status="killed", text=text, output="".join(output))

    def _guarded(self, action: Callable[[], T]) -> T:
        return action() if self.parent else self.tree.guarded(action)

    def _ask(self, op: str, *args: Any, clock: Clock | None = None) -> Any:
        link, limit = self.tree.link, max(self.tree.sandbox.timeout, 5 if self.parent else HOUSEKEEPING)
        clock = clock or Clock(self.id, -1, limit, self.stop, self.waits)
        question, self._opening = (*self._opening, op, *args), ()
        return protocol.checked(link.channel, protocol.ANSWERS, op, link.ask(self.lane, clock, *question))

    def _replay(self, upto: int) -> None:
        if not self._played and self.record.checkpoint:
            self._restore(self.record.checkpoint)
        while self._played < upto:
            if step := self.record.steps.get(self._played):
                (self._open if step.entry.kind == "open" else self._repeat)(self._played, step)
            self._played += 1

    def _restore(self, checkpoint: Data) -> None:
        try:
            unloaded, parked, back = self._ask("restore", self.id, checkpoint["state"])
        except Closed:
            self.stop.check()
            self._restore_failed()
            raise
        self._failed_restores = 0
        self._played = checkpoint["steps"]
        names = [name for names in (checkpoint["lost"], unloaded, parked) for name in names.split(", ") if name]
        given = [name for name in names if self._give_again(name)]
        if checkpoint.get("told"):
            return
        checkpoint["told"] = True
        lost = [name for name in names if name not in given]
        for note, listed in ("unsaved", ", ".join(lost)), ("given_again", ", ".join(given)), ("back", back):
            if listed:
                self.write("notice", text=prompt.note(note, names=listed))
        if parked:
            warnings.warn(
                f"These variables of {self.journal.id!r} do not load with this Python and its packages: {parked}. "
                "They are kept, and come back where they do load.",
                stacklevel=1,
            )

    def _restore_failed(self) -> None:
        """The sandbox died while it loaded the checkpoint. That may have had another cause, so it gets two tries."""
        self._failed_restores += 1
        if self._failed_restores < 2:
            return
        if self.journal.store:
            raise StoreError(
                f"The sandbox ended ({self.tree.link.process.why_dead()}) while it loaded the variables of "
                f"{self.journal.id!r}. They are unchanged. Give it the memory and packages that it had, or give them "
                f"up with Store.open(...).drop_checkpoint({self.journal.id!r})."
            )
        self.record.checkpoint = None
        self.tree.must_save = True
        self.write("notice", text=prompt.note("unsaved", names="all variables but the inputs"))

    def _give_again(self, name: str) -> bool:
        """Set a lost variable back to the input of that name. A session has only its presets to give."""
        if self.standing is not None and name not in self.record.digests:
            return False
        data = self.journal.input_of(self.id, name)
        return data is not None and self._ask("give", self.id, name, data)[0]

    def _open(self, number: int, step: Step) -> None:
        data = step.entry.data
        how = {key: data.get(key, ()) for key in ("form", "inputs", "types", "scope", "drop")}
        opening = self.id, self.token, step.entry.seq, data["turn"], how
        if self.parent and not (number or how["inputs"]):  # with nothing to load, it needs no round trip of its own
            self._opening = "open_then", opening
            return
        (problem,) = self._ask("open", *opening)
        if problem and data["form"] == "handover":
            self.journal.append("notice", self.listener, text=problem)
        elif problem:
            raise UsageError(problem)

    def _finish(self, number: int) -> Data:
        """Play a cell of the current turn, which a restart may have left finished, half done or not begun."""
        self._replay(number)
        step = self.record.steps[number]
        if step.done:
            self._repeat(number, step)
        elif step.outside:
            self.give_up_on(self.id, number, prompt.note("cut_short"), [])
        else:
            done = self._play(number, step)
            self.stop.check()  # a stopped cell stays unfinished, so that a resumed run goes on with it
            if not done:
                self.tree.leave_blocks(self.id, number)
                why = prompt.note(f"why_{self.derailed}")
                text = prompt.note("abandoned", why=why, names=self._forget(step), effects=self._effects(step))
                done = {"status": "abandoned", "text": text, "output": ""}
            self.write("done", step=number, **done)
            self.tree.must_save |= done.get("once", False)
            self.tree.has_raced |= bool(self.journal.writer and done.get("threaded"))
        self._played = number + 1
        assert step.done
        return step.done

    def _repeat(self, number: int, step: Step) -> None:
        """Run an earlier cell again, for what it does to the namespace."""
        done, why = step.done, ""
        self.result = ["value", done["value"]] if done and done.get("value") else None
        if not done and not step.lost:  # the model has seen nothing of it, so the earlier values are the true ones
            self.write("lost", step=number)
            text = prompt.note("unfinished", code=step.entry.data["code"][:300], effects=self._effects(step))
            self.journal.append("notice", self.listener, text=text)
        if not done or done["status"] == "killed":
            return
        if step.lost or done["status"] == "abandoned":
            self._forget(step)
        elif done["once"]:
            why = "unrepeatable"
        elif not (again := self._play(number, step)) or _trace(again) != _trace(done):
            self.stop.check()
            self.result = ["value", done["value"]] if done["value"] else None
            why = "diverged"
        if why:
            self._lose(self.id, number, why, self._forget(step))

    def _play(self, number: int, step: Step) -> Data | None:
        """Run a cell. None if it asked for something other than what the record has."""
        tree, data = self.tree, step.entry.data
        self.unclaimed = {key for key, effect in step.effects.items() if effect.inline}
        self.derailed, self.last_run, self.unknown, self.stale = "", number, set(), set()
        self.unclaimed_by_threads = set() if step.done else step.effects.keys() - self.unclaimed
        if not step.done and tree.link.can_act_unseen():
            self.mark_outside()
        is_kept = tree.copies or tree.must_save or tree.can_act or self.journal.writer
        copy = "yes" if not self.parent else "try" if is_kept else "no"
        how = {"seed": data["seed"], "tapes": step.tapes, "copy": copy, "may_hand_over": self.standing is None}
        clock = Clock(self.id, number, tree.sandbox.timeout, self.stop, self.waits, self.output)
        self.playing, self.traffic = True, 0
        try:
            status, text, value, threaded, lingers = self._ask(
                "run", self.id, number, data["code"], data["turn"], how, clock=clock
            )
            if isinstance(tree.sandbox, Sandbox) and tree.link.can_act_unseen() and (problem := self._ask("flush")[0]):
                status, text, value = "failed", problem, None
        finally:
            self.playing, self.output, self.printed = False, [], 0
        tree.replay_cost += clock.used + 0.002
        if clock.expired and status in ("done", "failed"):
            lines = text.rpartition("\n")[0] if text.endswith("Interrupted") else text
            status, text = "failed", f"{lines}\n{prompt.note('timeout', seconds=clock.limit)}".lstrip()
        self.result = ["own", self.id]
        is_behind = self.unclaimed or (self.unclaimed_by_threads and not lingers)
        if is_behind and not (self.derailed or self.stop.error):
            self.derailed = "diverged"
        if self.derailed:
            return None
        # A thread that outlives its cell may act later, and a replay would start it again.
        once = clock.expired or step.outside or (lingers and tree.can_act)
        return {
            "status": status,
            "text": text,
            "value": value,
            "output": "".join(clock.output),
            "once": once,
            "threaded": threaded,
        }

    def _outcome(self, done: Data) -> Outcome:
        status, text, output = done["status"], done["text"], done["output"]
        try:
            if status == "returned":
                return Outcome(output, returned=True, value=self._value(done))
            if status == "handover":
                announced = protocol.announcement(done["value"])
                return Outcome(
                    output, hand_over={n: i.text if i.in_full else Held(i.text) for n, i in announced.inputs.items()}
                )
        except REFUSED as error:
            status, text = "mismatch", str(error)
        if status == "gave_up":
            return Outcome(output, f"GiveUp: {text}", gave_up=text)
        return Outcome(
            output,
            None if status == "done" else prompt.note("mismatch", problem=text) if status == "mismatch" else text,
        )

    def _value(self, done: Data) -> Any:
        if not self.parent:
            self.result = [self.tree.boundary.decode(done["value"] or b"", self.call.returns), done["value"]]
            return self.result[0]
        if not self.result:
            raise Untransferable("a restart has lost the value; compute it again")
        self.shown = Shown(self.tree.boundary, done["text"], done["value"] if self.tree.copies else None)
        return self.shown.value

    def _forget(self, step: Step) -> str:
        return str(self._ask("forget", self.id, step.entry.data["code"])[0]) or "none"

    def _lose(self, call: str, number: int, why: str, names: str) -> None:
        step = self.journal.records[call].steps[number]
        fields = {"code": step.entry.data["code"][:300], "names": names, "effects": self._effects(step)}
        self.journal.append("lost", call, step=number)
        text = prompt.note("lost", why=prompt.note(f"why_{why}"), **fields)
        if why == "diverged":
            text += " " + prompt.note("look_again")
        self.journal.append("notice", self.listener, text=text)
        self.tree.must_save = True

    def _effects(self, step: Step) -> str:
        def names(step: Step) -> Iterator[str]:
            for key, effect in step.effects.items():
                yield effect.name
                for below in self.journal.records.get(key, Record()).steps.values():
                    yield from names(below)

        calls = ", ".join(f"{name} ({count}x)" for name, count in Counter(names(step)).most_common(20))
        return " " + prompt.note("effects", calls=calls) if calls else ""


def _trace(run: Data) -> tuple[str, str]:
    """What must be the same when a cell is run again. Addresses and the scratch folder differ."""
    return run["status"], re.sub(r"\b0x[0-9a-f]{6,}|invocant-[\w-]+", "", run["text"] + run["output"])
