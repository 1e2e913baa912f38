"""A tree of calls: the one sandbox that they share, and what is running in it."""

from functools import partial
from pathlib import Path

from invocant.journal.callid import CallId
from invocant.journal.events import WentOutside
from invocant.journal.journal import Journal
from invocant.journal.record import CellStep
from invocant.replay.cellrun import CellRun
from invocant.replay.effects import OpenBlocks
from invocant.replay.gate import Gate, Moment, Room
from invocant.sandbox.backend import Backend
from invocant.sandbox.link import NO_CELL, Handler, Link
from invocant.sandbox.survey import Survey
from invocant.values import protocol
from invocant.values.channel import Closed, Waiter

MAX_RETAINED = 2**28  # bytes of tool results that are kept in memory for replay
COSTLY = 10  # seconds of replay that are worth a checkpoint


class SinceCheckpoint:
    """What a replay would have to do again."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.retained = 0  # bytes of tool results
        self.is_unrepeatable = False  # something has run that a replay could not repeat
        self.has_raced = False  # threads have run, which a replay might not repeat


class Tree:
    link: Link
    waiter: Waiter | None = None  # the root's thread, if it runs tools for the others

    def __init__(self, journal: Journal, root: CallId, backend: Backend, handle: Handler, copies: bool) -> None:
        """`handle` answers the sandbox's questions. With `copies`, hooks want to see the values of sub-calls."""
        self.journal = journal
        self.root = root
        self.backend = backend
        self.copies = copies
        self.blocks = OpenBlocks()
        self.playing: set[CellRun] = set()
        self.since_checkpoint = SinceCheckpoint()
        self.gate = Gate()
        self.room: Room | None = None  # made by the first question
        self.has_acted = False  # on the world, by itself
        self.has_lingered = False  # a thread has outlived its cell
        self.has_unsaved = False  # variables that neither the checkpoint nor a replay is sure to bring back
        self.starts = 0  # of a sandbox
        self.survey = Survey(backend, list, tables=False)  # for the paths that model code passes on
        self._handle = handle

    def start(self) -> None:
        record = self.journal.records[self.root]
        grants = [path for path in map(Path, record.grants) if path.exists()]
        self.link = Link(self.backend, grants, record.tables, self._handle, self._before_act, self.waiter)
        self.survey.close()
        self.survey = Survey(self.backend, partial(_readable, self.backend, grants, self.link.scratch), record.tables)
        self.starts += 1
        self.link.nudge(protocol.Setup(record.seed, self.copies))

    def kill(self) -> None:
        if hasattr(self, "link"):
            self.link.kill()

    def close(self, patience: float) -> None:
        """Wait this many seconds, at most, for the requests and tool calls in flight to be recorded."""
        if not hasattr(self, "link"):
            self.survey.close()
            vars(self).pop("_handle", None)
            return
        self.link.close()
        self.survey.close()
        self.link.settle(patience)
        self.blocks.leave_all()
        if not self.link.channel.busy:
            del self.link, self._handle  # or the inputs would stay in memory until the next full collection

    def quiet_moment(self, questions: int) -> Moment | None:
        """None unless each of the tree's threads in the host waits for a cell, or for one of this many answers."""
        cells = sum(clock.step != NO_CELL for clock in list(self.link.clocks))
        threads = 1 + self.gate.inside  # the root's, and one for each tool call and sub-call
        if threads != questions + cells:
            return None
        return Moment(self.gate.passed, self.gate.inside, frozenset(self.playing))

    def can_be_replayed(self) -> bool:
        """Whether, as far as the host can tell, a resumed call would come back to just where this one stands."""
        if self.since_checkpoint.is_unrepeatable or self.has_unsaved or self.has_lingered or self.blocks:
            return False
        is_late = any(clock.expired for clock in list(self.link.clocks))
        return not is_late and all(run.is_live and not run.step.outside for run in list(self.playing))

    def mark_outside(self, run: CellRun) -> None:
        """This cell is about to act on the world by itself, so it must never be run again."""
        self.has_acted = True
        self.never_again(run.call, run.step)

    def never_again(self, call: CallId, step: CellStep) -> None:
        with self.gate:
            if self.link.channel.closed:  # it may just have been suspended, and will then be run again
                raise Closed
            if not step.outside:
                self.journal.append(call, WentOutside(step.number))
                self.journal.commit(sync=True)

    def _before_act(self, lane: int) -> None:
        """The kernel holds a thread that is about to act on the world. If it is not known, it may be any cell's."""
        playing = list(self.playing)
        on_lane = [run for run in playing if run.lane == lane]
        actors = [max(on_lane, key=lambda run: run.depth)] if on_lane else playing
        live = [run for run in actors if not run.is_repeat]
        if actors and not live:
            for run in actors:
                run.refuse_act()
            raise PermissionError("a finished cell is only being replayed")
        self.has_acted = True
        for run in live:
            self.mark_outside(run)


def _readable(backend: Backend, grants: list[Path], scratch: str | None) -> list[Path]:
    """What a sandbox can read, for another. A path in a writable folder needs no grant, and may by now be a link."""
    paths = [*grants, Path(scratch)] if scratch else grants
    return [path for path in paths if not any(map(backend.may_write, path.parents))]
