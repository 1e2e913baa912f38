"""What a research run knows, folded from its journal. The entries are listed in docs/research.md."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import asdict

from invocant.hooks.account import NOTHING, Amount
from invocant.journal.entry import Entry
from invocant.models.base import Usage
from invocant.research.events import (
    Assigned,
    Assignment,
    Began,
    Called,
    Checked,
    Crashed,
    Drafted,
    Held,
    Judged,
    Measured,
    Paid,
    Started,
    Stopped,
    Worked,
    outlined,
)

STORE = "research.db"  # in the output folder
JOURNAL = "research"  # its id and its kind
OUTCOMES = ("improved", "not_improved", "reverted", "failed", "rejected", "duplicate")
ADVISOR = -1  # in place of a lane's number
EARLIER = 3  # trials that a lane remembers before its last
PROPOSALS = 2  # that a direction remembers


@dataclass(eq=False)
class Trial:
    """One candidate. Number 0 is the seed."""

    number: int
    seq: int = 0  # of the entry that holds its files and transcript
    epoch: int = 0
    lane: int = -1
    direction: str = ""
    parent: int = 0  # the candidate that the Worker started from
    digest: str = ""
    diff: str = field(default="", repr=False)  # against the parent
    report: str = ""
    outcome: str = ""  # empty until it is scored
    score: float | None = None
    diagnostics: str = ""
    stages_left: int = 0
    noisy: bool = False
    kept: bool = False  # by its lane
    best: bool = False  # it became the global best
    change: str = field(default="", repr=False)  # if so, its diff against the seed
    tokens: int = 0  # spent by the whole run when it was scored
    call: str = ""  # the id of its stored call, if it has one
    evaluations: int = 0  # that its Worker asked for


@dataclass
class Lane:
    direction: str
    retained: Trial
    proposal: str = ""
    last: Trial | None = None  # in this direction
    earlier: list[Trial] = field(default_factory=list)  # the few before that
    baseline: bool = False  # this direction has had a valid candidate
    left: int = 0  # trials in this epoch
    is_begun: bool = False  # its proposal has had a trial
    unscored: Trial | None = None
    call: str = ""  # the id of its unfinished call


@dataclass
class OpenCall:
    """A call that has begun, and whose result is not yet in the run's journal."""

    id: str
    lane: int
    prompt: str
    terms: str
    draft: int = 0  # the seq of its latest files
    measured: list[Measured] = field(default_factory=list)


@dataclass
class Direction:
    name: str
    outcomes: Counter[str] = field(default_factory=Counter)
    score: float | None = None  # its best
    stages_left: int = 0  # of that score
    records: int = 0  # how often it gave the global best
    epoch: int = 0  # the last that tried it
    proposals: list[str] = field(default_factory=list)  # the latest


@dataclass
class Epoch:
    number: int  # from 1
    prompt: str  # what the Advisor saw
    assignments: list[Assignment]
    call: str = ""  # the id of the Advisor's stored call
    trials: list[Trial] = field(default_factory=list)


class Payer(NamedTuple):
    budget: str  # its token
    model: str


def same(direction: str) -> str:
    return " ".join(direction.casefold().split())


class State:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.task: Began | None = None  # until the seed is scored
        self.candidates: list[Trial] = []  # by number, scored or not
        self.trials: list[Trial] = []  # in the order that they were scored
        self.records: list[Trial] = []  # the seed, then each global best
        self.seen: dict[str, Trial] = {}  # the first candidate with each digest
        self.lanes: dict[int, Lane] = {}
        self.directions: dict[str, Direction] = {}  # the last tried comes last
        self.epochs: list[Epoch] = []
        self.open: dict[int, OpenCall] = {}  # by lane
        self.crashes: list[Crashed] = []
        self._calls: Counter[str] = Counter()
        self.usage = {"advisor": Usage(), "worker": Usage()}
        self.bills: dict[Payer, Usage] = {}
        self.holds: dict[str, Held] = {}  # those not yet paid, by key
        self.dearest: dict[str, Amount] = {}  # the most that each Worker has reported at once, by its name
        self.check: Checked | None = None  # the last
        self.stopped = ""
        for entry in entries:
            self.fold(entry)

    @property
    def best(self) -> Trial:
        return self.records[-1]

    @property
    def final_check(self) -> Checked | None:
        """The check of the best candidate, if it has had one."""
        return self.check if self.check and self.check.number == self.best.number else None

    @property
    def result(self) -> Trial:
        """The best candidate, or the seed if that failed its final check."""
        check = self.final_check
        return self.records[0] if check and not check.confirmed else self.best

    @property
    def maximize(self) -> bool:
        return self.task.maximize if self.task else True

    @property
    def spent(self) -> Usage:
        return sum(self.usage.values(), Usage())

    def curve(self) -> list[tuple[int, float]]:
        """Tokens and best score: at the start, at each record, and now."""
        points = [(trial.tokens, trial.score) for trial in self.records if trial.score is not None]
        return points and [*points, (self.spent.tokens, points[-1][1])]

    def better(self, score: float | None, than: float | None, further: int = 0) -> bool:
        """`further` is how many more stages of a cascade the first has passed, which counts before any score."""
        if score is None or than is None:
            return score is not None
        if further:
            return further > 0
        return score > than if self.maximize else score < than

    def next_call(self, lane: int) -> str:
        """An id such as advice-2.1, or trial-2.0.3 for the third call of Worker 0 in epoch 2."""
        series = f"advice-{len(self.epochs) + 1}" if lane == ADVISOR else f"trial-{len(self.epochs)}.{lane}"
        return f"{series}.{self._calls[series] + 1}"

    def fold(self, entry: Entry) -> None:
        match event := outlined(entry):
            case Began():
                self._begin(event)
            case Started():
                self.stopped = ""
            case Held():
                self.holds[event.key] = event
            case Paid():
                self._pay(event)
            case Called():
                self._open(event)
            case Drafted():
                self.open[event.lane].draft = entry.seq
            case Measured() if event.lane in self.open:
                self.open[event.lane].measured.append(event)
            case Crashed():
                self.crashes.append(event)
                self._close(event.lane)
            case Assigned():
                self._assign(event)
            case Worked():
                self._add_candidate(event, entry.seq)
            case Judged():
                self._judge(event)
            case Checked():
                self.check = event
            case Stopped():
                self.stopped = event.reason

    def _begin(self, began: Began) -> None:
        seed = Trial(0, outcome="seed", **asdict(began.seed))
        self.task = began
        self.candidates = [seed]
        self.records = [seed]
        self.seen = {seed.digest: seed}

    def _pay(self, paid: Paid) -> None:
        usage = paid.usage.usage()
        payer = Payer(paid.budget, paid.model)
        self.usage[paid.role] += usage
        self.bills[payer] = self.bills.get(payer, Usage()) + usage
        self.holds.pop(paid.key, None)
        if paid.role == "worker" and not paid.estimated:
            self.dearest[paid.model] = Amount(*map(max, self.dearest.get(paid.model, NOTHING), Amount.of(usage)))

    def _open(self, called: Called) -> None:
        self.open[called.lane] = OpenCall(called.call, called.lane, called.prompt, called.terms)
        self._calls[called.call.rpartition(".")[0]] += 1
        if called.lane in self.lanes:
            self.lanes[called.lane].call = called.call

    def _close(self, lane: int | None) -> None:
        if lane is not None:
            self.open.pop(lane, None)
        if lane in self.lanes:
            self.lanes[lane].call = ""

    def _assign(self, assigned: Assigned) -> None:
        self._close(ADVISOR)
        self.epochs.append(Epoch(len(self.epochs) + 1, assigned.prompt, assigned.assignments, assigned.call))
        for given in assigned.assignments:
            lane = self.lanes.get(given.worker)
            if not lane or same(lane.direction) != same(given.direction):
                lane = self.lanes[given.worker] = Lane(given.direction, self.best)
            lane.is_begun = lane.is_begun and lane.proposal == given.proposal
            lane.proposal = given.proposal
            lane.left = assigned.trials

    def _add_candidate(self, worked: Worked, seq: int) -> None:
        lane = self.lanes[worked.lane]
        trial = Trial(
            number=len(self.candidates),
            seq=seq,
            epoch=len(self.epochs),
            lane=worked.lane,
            direction=lane.direction,
            parent=lane.retained.number,
            digest=worked.digest,
            diff=worked.diff,
            report=worked.report,
            call=worked.call,
            evaluations=worked.evaluations,
        )
        self._close(worked.lane)
        lane.unscored = trial
        self.candidates.append(trial)
        self.seen.setdefault(trial.digest, trial)

    def _judge(self, judged: Judged) -> None:
        trial = self.candidates[judged.number]
        vars(trial).update(asdict(judged))
        trial.tokens = self.spent.tokens
        self.trials.append(trial)
        self.epochs[-1].trials.append(trial)
        lane = self.lanes[trial.lane]
        with_edits = [each for each in lane.earlier if each.diff]  # idle trials must not push out what was tried
        lane.earlier = [*with_edits, lane.last][-EARLIER:] if lane.last else []
        lane.last = trial
        lane.unscored = None
        lane.left -= 1
        lane.is_begun = True
        if trial.kept:
            lane.retained = trial
            lane.baseline = True
        if trial.best:
            self.records.append(trial)
        self._count_in_direction(trial, lane.proposal)

    def _count_in_direction(self, trial: Trial, proposal: str) -> None:
        direction = self.directions.pop(same(trial.direction), None) or Direction(trial.direction)
        self.directions[same(trial.direction)] = direction
        direction.outcomes[trial.outcome] += 1
        direction.records += trial.best
        direction.epoch = trial.epoch
        if proposal and proposal not in direction.proposals:
            direction.proposals = [*direction.proposals, proposal][-PROPOSALS:]
        further = direction.stages_left - trial.stages_left
        if trial.outcome != "duplicate" and self.better(trial.score, direction.score, further):
            direction.score = trial.score
            direction.stages_left = trial.stages_left
