"""A research run, as the page shows it."""

from typing import Any

import msgspec

from invocant.errors import UsageError
from invocant.journal.store import Store
from invocant.research.events import BULKY, Worked
from invocant.research.state import OUTCOMES, State, Trial

Json = dict[str, Any]
BRIEF = ("number", "lane", "outcome", "score", "kept", "best", "tokens")


class Research:
    def __init__(self, store: Store, id: str) -> None:
        self.store = store
        self.id = id
        self.state = State()
        self._read = 0  # entries
        self.refresh()

    def refresh(self) -> None:
        if not (info := self.store.info(self.id)) or info.kind != "research":
            raise UsageError(f"There is no research run {self.id!r} in the store")
        for entry in self.store.entries(self.id, after=self._read, upto=info.length, skip=BULKY):
            self.state.fold(entry)
            self._read = entry.seq
        self.info = info

    def outline(self) -> Json:
        state = self.state
        epochs = [
            {
                "number": epoch.number,
                "lanes": {given.worker: given.direction for given in epoch.assignments},
                "trials": [_brief(trial) for trial in epoch.trials],
            }
            for epoch in state.epochs
        ]
        return {
            "goal": state.task.goal if state.task else "",
            "maximize": state.maximize,
            "curve": state.curve(),
            "records": [_brief(trial) for trial in state.records],
            "epochs": epochs,
            "outcomes": OUTCOMES,
            "directions": list(state.directions.values()),
            "roles": state.usage,
            "check": state.check.text if state.check else "",
            "stopped": state.stopped,
        }

    def epoch(self, number: int) -> Json:
        if not 0 < number <= len(self.state.epochs):
            raise UsageError(f"There is no epoch {number}.")
        epoch = self.state.epochs[number - 1]
        return {"prompt": epoch.prompt, "assignments": msgspec.to_builtins(epoch.assignments)}

    def trial(self, number: int) -> Json:
        if number >= len(self.state.candidates):
            raise UsageError(f"There is no trial {number}.")
        trial = self.state.candidates[number]
        work = next(self.store.entries(self.id, only=[trial.seq], skip=("files",)), None)
        return vars(trial) | {"transcript": Worked.of(work, without=("files",)).transcript if work else ""}


def _brief(trial: Trial) -> Json:
    return {name: getattr(trial, name) for name in BRIEF}
