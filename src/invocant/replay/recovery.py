"""The root's namespace, which outlives its sandbox: from a checkpoint and a replay, it is rebuilt in a new one."""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from invocant.errors import SandboxError, StoreError
from invocant.journal.callid import SESSION, CallId
from invocant.journal.events import CellDone
from invocant.journal.record import Checkpoint
from invocant.replay import literal
from invocant.replay.deferral import needs_no_sandbox
from invocant.replay.namespace import Namespace
from invocant.replay.notices import notice
from invocant.replay.tree import COSTLY, SinceCheckpoint, Tree
from invocant.sandbox.link import NO_CELL, Clock, Waits
from invocant.values import protocol
from invocant.values.attachments import File
from invocant.values.channel import Closed
from invocant.values.views import Room

T = TypeVar("T")
MAX_UNEXPLAINED = 5  # losses of the sandbox in a row that no cell is to blame for
FINISHING = 10  # seconds for model code's threads to end after the call has


class RootNamespace(Namespace):
    housekeeping = 120.0  # it loads the inputs and the checkpoints

    def __init__(self, tree: Tree, id: CallId) -> None:
        super().__init__(tree, id)
        self._save_cost = 0.0
        self._unexplained = 0
        self._failed_restores = 0

    def sync(self, upto: int | None = None) -> None:
        tree = self.tree
        if not tree.starts and tree.backend.can_start_late and needs_no_sandbox(self.record):
            tree.backend.check()
            self._next = self.record.settled if upto is None else upto
        else:
            self._guarded(partial(super().sync, upto))

    def variables(self) -> str:
        return self._guarded(super().variables)

    def belongings(self, room: int) -> protocol.Belongings:
        return self._guarded(partial(super().belongings, room))

    def views(self, names: list[str], room: Room) -> dict[str, protocol.View]:
        return self._guarded(partial(super().views, names, room))

    def working_file(self, path: str, lane: int | None = None) -> File:
        find = partial(super().working_file, path, lane)
        return self._guarded(find) if lane is None else find()

    def end_turn(self) -> None:
        super().end_turn()
        since = self.tree.since_checkpoint
        is_costly = since.seconds > max(COSTLY, 20 * self._save_cost)
        may_be_stopped = since.has_raced and self.journal.writer
        if (since.is_unrepeatable or is_costly or may_be_stopped) and self.save(whole=not since.is_unrepeatable):
            self.journal.save()
            self.journal.commit()

    def save(self, whole: bool = False) -> bool:
        """Make a checkpoint. With `whole`, only if it holds everything, since a replay would."""
        tree, began = self.tree, time.monotonic()
        since, tree.since_checkpoint = tree.since_checkpoint, SinceCheckpoint()
        tree.since_checkpoint.retained = since.retained
        tree.has_unsaved |= since.is_unrepeatable or since.has_raced
        if not (tree.backend.can_be_lost or self.journal.writer):
            return False
        has_tried = False

        def ask() -> protocol.Saved | None:
            nonlocal has_tried
            self._replay(self._next)
            if has_tried:  # saving may be what killed the sandbox
                return None
            has_tried = True
            return self.ask(protocol.Save(self.id))

        saved = self._guarded(ask)
        self._save_cost = time.monotonic() - began
        if not saved or (whole and saved.lost):
            return False
        tree.has_unsaved = bool(saved.lost)
        self.record.checkpoint = Checkpoint(self._played, saved.state, saved.lost)
        if not self.waits.count:
            self.journal.forget_steps(self.id)
            self._keys.start_again()
            tree.since_checkpoint.retained = 0
        return True

    def finish(self) -> None:
        """Let the sandbox end as a program does, so that the files that it left open are whole."""
        tree = self.tree
        if not (tree.backend.can_act and tree.starts) or tree.link.channel.closed:
            return
        try:
            self.ask(protocol.WindDown(), Clock(self.id, NO_CELL, FINISHING, self.stop, Waits()))
            problem = self.ask(protocol.CloseFiles()).text if tree.has_acted else ""
        except Closed:
            problem = "" if self.stop.error else f"its threads were still running {FINISHING} s after the call ended"
        if problem:
            warnings.warn(f"What model code was writing may be incomplete: {problem}", stacklevel=1)

    def _finish(self, number: int) -> CellDone:
        step = self.record.cell(number)
        assert step
        if self.tree.starts or not (ran := literal.outcome(step.cell.code)):
            return self._guarded(partial(super()._finish, number))
        if not step.done:
            self.write(CellDone(number, ran.status, ran.text, value=ran.value))
        assert step.done
        return step.done

    def _copy_wanted(self) -> protocol.Copy:
        return "required"

    # Restoring a checkpoint.

    def _replay(self, upto: int) -> None:
        if not self._played and self.record.checkpoint:
            self._restore(self.record.checkpoint)
        elif not self._played:
            for step in self.journal.skipped_opens(self.id):
                self._open(step)
        super()._replay(upto)

    def _restore(self, checkpoint: Checkpoint) -> None:
        try:
            restored = self.ask(protocol.Restore(self.id, checkpoint.state))
        except Closed:
            self.stop.check()
            self._restore_failed()
            raise
        self._failed_restores = 0
        self._played = checkpoint.steps
        missing = [name for names in (checkpoint.lost, restored.lost, restored.parked) for name in names.split(", ")]
        given = [name for name in missing if name and self._give_again(name)]
        if not checkpoint.told:
            checkpoint.told = True
            self._report(restored, given, lost=[name for name in missing if name and name not in given])

    def _give_again(self, name: str) -> bool:
        """Set a lost variable back to the input of that name. A session has only its presets to give."""
        if self.id == SESSION and name not in self.record.digests:
            return False
        value = self.journal.input_of(self.id, name)
        return value is not None and not self.ask(protocol.GiveAgain(self.id, name, value)).text

    def _report(self, restored: protocol.Restored, given: list[str], lost: list[str]) -> None:
        if lost:
            self.tell(notice("unsaved", names=", ".join(lost)))
        if given:
            self.tell(notice("given_again", names=", ".join(given)))
        if restored.back:
            self.tell(notice("back", names=restored.back))
        if restored.parked:
            warnings.warn(
                f"These variables of {self.journal.id!r} do not load with this Python and its packages: "
                f"{restored.parked}. They are kept, and come back where they do load.",
                stacklevel=1,
            )

    def _restore_failed(self) -> None:
        """The sandbox died while it loaded the checkpoint. That may have had another cause, so it gets two tries."""
        self._failed_restores += 1
        if self._failed_restores < 2:
            return
        if self.journal.store:
            raise StoreError(
                f"The sandbox ended ({self.tree.link.why_dead()}) while it loaded the variables of "
                f"{self.journal.id!r}. They are unchanged. Give it the memory and packages that it had, or give them "
                f"up with Store.open(...).drop_checkpoint({self.journal.id!r})."
            )
        self.record.checkpoint = None
        self.tree.since_checkpoint.is_unrepeatable = True
        self.tell(notice("unsaved", names="all variables but the inputs"))

    # Losing the sandbox.

    def _guarded(self, action: Callable[[], T]) -> T:
        """Do it in a sandbox. If that is lost, start another and try again: each action begins with a replay."""
        if not self.tree.starts:
            self.tree.start()
            self.stop.check()  # a stop that came meanwhile had nothing to kill
        while True:
            try:
                result = action()
            except Closed:
                self._restart()
            else:
                self._unexplained = 0
                return result

    def _restart(self) -> None:
        link = self.tree.link
        self.stop.check()
        has_timed_out = any(clock.expired for clock in link.suspects or ())
        why = "" if has_timed_out else link.why_dead()
        link.kill()
        link.settle(math.inf, self.stop)
        link.close()
        if has_timed_out:
            cause = notice("stuck", seconds=self.tree.backend.timeout)
        else:
            cause = notice("out_of_memory" if why == f"exit code {protocol.OUT_OF_MEMORY}" else "crashed", why=why)
        culprits = [clock for clock in link.suspects or () if clock.step != NO_CELL]
        self._unexplained = 0 if culprits else self._unexplained + 1
        if self._unexplained > MAX_UNEXPLAINED:
            raise SandboxError(
                f"The sandbox keeps ending ({why or 'timed out'}). Are the inputs too large for its memory?"
            )
        for clock in culprits:
            self._give_up_on(CallId(clock.call), clock.step, cause, "".join(clock.output))
        if self._unexplained > 1 and self.run:  # a thread in the background, then
            self._give_up_on(self.id, self.run.step.number, cause, output="")
            self.run = None
        self.tree.start()
        self._played = 0
        self._keys.start_again()

    def _give_up_on(self, call: CallId, number: int, cause: str, output: str) -> None:
        """The sandbox died while this cell ran, so it will not be run again."""
        if not (step := self.journal.records[call].cell(number)):
            return
        if step.done:
            self.tree.blocks.leave_those_of(call, number)
            self._lose(call, step, "crashed", "those that it set")
        else:
            self._roll_back(call, step, cause, output)
