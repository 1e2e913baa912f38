"""A trial replay in a second sandbox, before the first is given up.

Code can depend on what no record holds, such as an address or the order of a library's threads. Only running it again
shows that. The trial runs no hook and no tool, may not act on the world, and writes nothing.
"""

import contextvars
import copy
import math
import threading
import time
from collections import ChainMap
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from invocant.core.dispatch import Dispatcher
from invocant.core.frame import Frame, Shared
from invocant.hooks.base import Call
from invocant.journal.callid import CallId
from invocant.journal.events import ClocksRead, RunEvent
from invocant.journal.journal import Journal
from invocant.replay.effects import Claim
from invocant.replay.namespace import Namespace
from invocant.replay.recovery import RootNamespace
from invocant.replay.tree import Tree
from invocant.values import protocol
from invocant.values.protocol import STOP, EffectResult

FIRST_LOOK, LAST_LOOK = 0.002, 0.2  # seconds between looks at how far it has come


class _Differs(Exception):
    """The trial has something to record, so it did not go as the record says."""


def comes_back(frame: Frame, questions: int, is_answered: Callable[[], bool]) -> bool:
    """Whether a replay of the frame's tree reaches this many open questions, with nothing lost on the way."""
    real = frame.namespace.tree
    trial = _Trial(frame.shared.frames[real.root])
    deadline = time.monotonic() + real.backend.timeout + 2 * real.since_checkpoint.seconds
    thread = threading.Thread(target=contextvars.copy_context().run, args=(trial.run,), daemon=True)
    thread.start()
    try:
        pause = FIRST_LOOK
        while not trial.stands_at(questions):
            if trial.stop.error or time.monotonic() > deadline or (pause == LAST_LOOK and is_answered()):
                return False
            frame.stop.sleep(pause := min(pause * 1.3, LAST_LOOK))
        return True
    finally:
        trial.stop.set()
        thread.join()
        trial.tree.close(math.inf)


class _Trial(Dispatcher):
    def __init__(self, root: Frame) -> None:
        real = root.namespace.tree
        self._real = root
        self._call = Call({}, root.call.model, root.call.id, hooks=())
        self.stop = self._call.stop
        self._waiting: list[CallId] = []
        journal = _read_only(real.journal, real.root)
        super().__init__(Shared(self._call, root.shared.boundary, root.shared.home), journal, real.root)
        self.tree = Tree(journal, real.root, real.backend, self, real.copies)

    def run(self) -> None:
        namespace = RootNamespace(self.tree, self._root)
        namespace.may_hand_over = self._real.namespace.may_hand_over
        namespace.delivers = self._real.namespace.delivers
        try:
            self.tree.start()
            with self.stop.watch(self.tree.kill):
                self._replay(namespace, has_ended=False)
        except BaseException as error:
            self.stop.set(error)
        finally:
            self.stop.set()

    def stands_at(self, questions: int) -> bool:
        tree = self.tree
        with tree.gate.lock:
            has_arrived = len(self._waiting) == questions and not self.stop.error
            return has_arrived and bool(tree.quiet_moment(questions)) and tree.can_be_replayed()

    def _replay(self, namespace: Namespace, has_ended: bool) -> None:
        record, frames = namespace.record, self._shared.frames
        frames[namespace.id] = Frame(self._call, self._real.settings, namespace, self._shared, None, repr)
        last = None if has_ended else record.cell(record.count - 1)
        with namespace.stop.follow(self.stop):
            if last and not last.done:
                namespace.sync(last.number)
                namespace.execute(last.cell.code)
            else:
                namespace.sync(record.count)
        del frames[namespace.id]

    def _run_tool(self, frame: Frame, claim: Claim, message: protocol.UseObject, was_in_flight: bool) -> EffectResult:
        if not claim.recorded:
            raise _Differs
        self._waiting.append(claim.key)
        self.stop.sleep(threading.TIMEOUT_MAX)
        return STOP

    def _run_sub_call(self, frame: Frame, claim: Claim, token: int, announced: protocol.Announcement) -> EffectResult:
        result = claim.recorded and claim.recorded.result
        for id in takewhile(self._journal.records.__contains__, claim.key.attempts()):
            namespace = Namespace(self.tree, id, frame.namespace, claim.lane, token)
            self._replay(namespace, has_ended=bool(result))
            if result and (result.status, result.body) == ("own", id):
                result = namespace.result
        if not result:
            raise _Differs
        return result


def _read_only(journal: Journal, root: CallId) -> Journal:
    def append(call: CallId, event: RunEvent) -> None:
        if not isinstance(event, ClocksRead):
            raise _Differs

    record = copy.copy(journal.records[root])
    record.checkpoint = copy.copy(record.checkpoint)  # restoring one marks it
    twin: Any = copy.copy(journal)
    twin.records = ChainMap({root: record}, journal.records)
    twin.append = append
    return twin  # type: ignore[no-any-return]
