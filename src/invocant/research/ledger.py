"""The record of a run, and the state that is kept equal to it."""

import threading
from collections.abc import Callable

from invocant.journal.event import Counts, Event
from invocant.journal.store import Store, Writer
from invocant.research.events import Worked
from invocant.research.fileset import Changes
from invocant.research.state import JOURNAL, State, Trial


class Ledger:
    def __init__(self, store: Store, writer: Writer, watch: Callable[[State], object]) -> None:
        self.state = State(store.entries(JOURNAL))
        self.location = store.location
        self.lock = threading.RLock()  # the state does not change while it is held
        self._store = store
        self._writer = writer
        self._watch = watch

    def write(self, event: Event) -> None:
        with self.lock:
            self.state.fold(self._writer.append(event.kind, "", event.data()))
            self._writer.update(usage=list(Counts.of(self.state.spent)))
            self._watch(self.state)
        self._writer.commit(sync=isinstance(event, Worked))  # what was paid for

    def work(self, trial: Trial) -> Worked:
        return Worked.of(next(self._store.entries(JOURNAL, after=trial.seq - 1, limit=1)))

    def files(self, trial: Trial) -> Changes:
        return self.work(trial).files if trial.number else {}
