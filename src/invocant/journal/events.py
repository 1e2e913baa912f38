"""Every kind of entry in the journal of a run or a session. docs/journal.md lists them too.

To add one, declare it here and follow docs/how-it-works.md. `Record.apply` and `reading.py` each ignore a kind that
they have no case for.
"""

from datetime import date
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from invocant.journal.callid import SESSION, CallId
from invocant.journal.event import Counts, Event, Logged
from invocant.models.content import Part, content_of
from invocant.models.images import Image
from invocant.values.attachments import FileRef
from invocant.values.history import TurnRow
from invocant.values.protocol import EffectResult, Form, Status

if TYPE_CHECKING:
    from invocant.journal.entry import Entry

VERSION = 3  # of the format that calls are opened in
StoredMessage = dict[str, Any]


class RunEvent(Event, frozen=True):
    pass


# About the whole journal.


class CallBegun(RunEvent, frozen=True):
    """The host made a call. Format version 1 kept no marks, and made the key from the inputs."""

    kind = "begin"
    key: CallId
    title: str
    beside: int  # calls that were running
    name: str | None = None  # from `CallName`
    marks: dict[str, bytes] = {}
    gists: dict[str, bytes] | None = None  # for some places, a mark that ignores spelling. Not in format version 2.
    replaced: list[str] = []  # the places that held other objects in the last call of this form
    unseen: list[str] = []  # the places of objects that hold more than their marks say
    is_fresh: bool = False  # otherwise a large field whose start had not changed kept the mark of an earlier call
    circumstances: dict[str, bytes] | None = None  # marks of its caller's variables. None if as in the last such event.
    kept_body: bytes = b""  # a digest of the kept body that it ran, where that is known


class FieldsChange(RunEvent, frozen=True):
    """Calls change these fields of host objects, which so tell no call from another."""

    kind = "changing"
    places: list[str]


class Assignment(NamedTuple):
    """Of a column of a database row. Each value is encoded, or empty if it is not known."""

    row: int  # its index among the call's host objects
    column: str
    was: bytes
    value: bytes


class Patch(NamedTuple):
    """What tool calls did to one field of a host object."""

    trail: int  # numbers the field within the run
    place: str  # of the object among the call's inputs
    occurrence: int  # among the objects in that place
    name: str
    was: bytes  # the field's mark when the call began
    edits: bytes  # encoded; empty if they could not be


class Altered(RunEvent, frozen=True):
    """A call has changed its host objects."""

    kind = "altered"
    key: CallId
    places: list[str]  # in format version 2, in place of `patches`: all that differ from when it began
    assigned: list[Assignment]  # since its last such entry
    patches: list[Patch] = []
    unchecked: bool | None = None  # until its next such entry, it may have changed more. Earlier releases did not say.
    uncommitted: dict[str, int] | None = None  # writes in open transactions, by place. None if that is as before.


class Stamp(NamedTuple):
    size: int
    modified: int  # in nanoseconds
    digest: bytes  # empty if the file was not read


class FilesNoted(RunEvent, frozen=True):
    """What has changed in a `Path` input. None is for a file that has gone."""

    kind = "files"
    root: str
    stamps: dict[str, Stamp | None]


class Sitting(RunEvent, frozen=True):
    """A process began or ended its work on `Path` inputs."""

    kind = "sitting"
    over: bool
    since: float
    writable: list[str] = []


class Inherited(RunEvent, frozen=True):
    """A budget took the place of an earlier process's."""

    kind = "heir"
    budget: str
    pool: str


class Command(RunEvent, frozen=True):
    """The command line that `invocant resume` repeats."""

    kind = "command"
    inputs: dict[str, str] = {}
    forms: dict[str, Literal["text", "path", "json"]] = {}
    flags: dict[str, Any] = {}
    withheld: dict[str, str] = {}  # flags that may hold a secret, and how to give each again


class Preamble(RunEvent, frozen=True):
    """The fixed start of the prompts from here on."""

    kind = "preamble"
    messages: list[StoredMessage]


class FileKept(RunEvent, frozen=True):
    """A file's content is attached to this entry. Others refer to it by its digest."""

    kind = "file"
    size: int


# About one call.


class Quote(NamedTuple):
    """Where a prompt has an instruction, or the preview of another input."""

    name: str
    start: int
    stop: int
    is_instruction: bool


class Opened(RunEvent, frozen=True):
    """A namespace got its inputs. A sub-call's hold only what hooks changed."""

    kind = "open"
    form: Form
    prompt: str
    turn: int
    inputs: dict[str, bytes] = {}
    types: bytes = b""
    opening: CallId = CallId()  # the attempt or message that it starts
    parent: CallId | None = None  # a call, or a tool call
    scope: list[str] = []
    drop: list[str] = []
    grants: list[str] = []  # the `Path` inputs
    stamps: dict[str, str] = {}  # the size and time of those that are files
    tables: bool = False  # an input needs pandas
    seed: bytes = b""
    digests: dict[str, bytes] = {}  # of the presets that a message gives
    marks: dict[str, bytes] = {}  # of a message's own inputs
    version: int = 1
    short_prompt: str = ""  # in case the provider refuses `prompt` as too long
    files: list[FileRef] = []  # among the inputs
    shown: list[Image] = []  # with `prompt`
    quotes: list[Quote] | None = None  # None before format 3


class Spent(RunEvent, frozen=True):
    """What one attempt cost, and the calls and budgets that it counts against."""

    kind = "usage"
    model: str
    usage: Counts
    depth: int
    calls: list[CallId]  # from the one that asked, up to the host's
    budgets: list[str]
    has_price: bool = False  # which tells a free model from one whose price is not known

    @property
    def is_unpriced(self) -> bool:
        return not (self.has_price or self.usage.usd) and self.usage.usage().tokens > 0


class Requested(RunEvent, frozen=True):
    """One attempt was sent."""

    kind = "request"
    model: str
    # None if the messages were the preamble and the window. Otherwise messages, and [start, stop] runs of those.
    delta: list[StoredMessage | tuple[int, int]] | None
    reserved: Spent | None = None  # what it counts for if no `Spent` follows


class Replied(RunEvent, frozen=True):
    """The reply, after hooks."""

    kind = "reply"
    text: str
    truncated: bool = False
    carry: Any = None
    parts: tuple[Part, ...] = ()  # unless it is just `text`
    density: float = 0.0  # of the prompt, in tokens a byte, which a later process goes on with

    @property
    def content(self) -> str:
        return content_of(self.parts) if self.parts else self.text


class CellWritten(RunEvent, frozen=True):
    """Code is about to run, after hooks."""

    kind = "cell"
    code: str
    seed: bytes
    turn: int
    decimals: list[Any] = []  # the caller's settings of `decimal`, unless they are the standard ones


class ClocksRead(RunEvent, frozen=True):
    kind = "clock"
    step: int
    readings: list[tuple[str, int]]  # the tape, and nanoseconds


class WentOutside(RunEvent, frozen=True):
    """The cell is about to act outside the sandbox by itself, so it is never run again."""

    kind = "outside"
    step: int


class ToolStarted(RunEvent, frozen=True):
    kind = "tool"
    step: int
    key: CallId
    name: str
    op: str
    object: str  # the id of the reference
    inline: bool
    arguments: str  # shortened, for people


Decision = Literal["approved", "refused", "answered", "expired"]


class Asked(RunEvent, frozen=True):
    """Somebody was asked to approve a tool call, or the question of an `ask_user`."""

    kind = "asked"
    step: int
    key: CallId
    name: str
    inline: bool
    id: str  # of the question in the store. Empty if a callback or the terminal was asked
    arguments: str  # shortened, for people
    question: str = ""
    schema: str = ""  # of the answer, as JSON
    expires: float | None = None


class Answered(RunEvent, frozen=True):
    kind = "answered"
    step: int
    key: CallId
    id: str
    outcome: Decision
    value: str = ""  # as JSON
    reason: str = ""
    at: float = 0.0  # when the person answered


class SubCallStarted(RunEvent, frozen=True):
    kind = "invoke"
    step: int
    key: CallId
    inline: bool
    name: str = "invoke"


class EffectEnded(RunEvent, frozen=True):
    """What a tool call or a sub-call gave. The fields from `status` on are an `EffectResult`'s."""

    kind = "result"
    step: int
    key: CallId
    name: str
    status: str
    body: Any = b""
    history: tuple[Any, ...] = ()
    text: str = ""  # shortened, for people
    unknown: bool = False  # its result is that the outcome is unknown
    files: list[FileRef] = []  # in a tool's result

    @property
    def result(self) -> EffectResult:
        return EffectResult(self.status, self.body, self.history)


class CellDone(RunEvent, frozen=True):
    kind = "done"
    step: int
    status: Literal[Status, "killed", "abandoned"]
    text: str  # the traceback, or a preview of the result
    output: str = ""  # with the echo of a last expression. Of a long one, only `protocol.HEAD` and `TAIL`
    value: bytes | None = None
    once: bool = False  # it is never run again
    threaded: bool = False
    shown: list[Image] = []  # with the next prompt
    named: list[FileRef] = []  # working files that the result names and does not deliver, each under its path


class TurnEnded(RunEvent, frozen=True):
    """An entry of `__history__`."""

    kind = "turn"
    llm_response: str
    repl_output: str
    repl_exception: str | None = None
    feedback: str | None = None  # the next user message. None after a call's last turn, and for a user's message
    # If set, the reply stays out of the window, and `feedback` takes the place of this end of the last message.
    folded: str | None = None

    def row(self, call: str, at: float) -> TurnRow:
        """Only a session's turns have dates. Other calls print the same on any day."""
        day = date.fromtimestamp(at).toordinal() if call == SESSION else 0
        return TurnRow(self.llm_response, self.repl_output, self.repl_exception, day)

    @classmethod
    def row_of(cls, entry: "Entry") -> TurnRow:
        return cls.of(entry).row(entry.call, entry.at)


class CellLost(RunEvent, frozen=True):
    """A cell could not be replayed."""

    kind = "lost"
    step: int


class Notice(RunEvent, frozen=True):
    """Something that the model must know."""

    kind = "notice"
    text: str
    stamps: dict[str, str] = {}  # of input files, if it says that they have changed
    before_cut: bool = False  # it says that the window will be cut after the next turn


class Told(RunEvent, frozen=True):
    """The notices so far were added to the window."""

    kind = "told"


class WindowCut(RunEvent, frozen=True):
    """The window is now `head` and its last `keep` messages. If the first of those is a user's, it joins `head`."""

    kind = "window"
    keep: int
    head: str


class Ended(RunEvent, frozen=True):
    """A call or a message ended."""

    kind = "end"
    id: CallId
    usage: Counts
    text: str  # a preview of the result, or the error's message
    final: bool  # otherwise it can go on
    error: str | None = None  # the name of its class
    value: bytes | None = None  # a root's result. Empty if that was not data
    unchecked: bool = False  # `value` has yet to be validated
    variables: str = ""  # of a session, after the message
    files: list[FileRef] = []  # that it delivered
    found: dict[str, FileRef] = {}  # what the paths in an `unchecked` value stand for


KINDS = {event.kind: event for event in RunEvent.__subclasses__()}


def parse(entry: "Entry", without: tuple[str, ...] = ()) -> Logged[RunEvent] | None:
    """None for a kind that is not ours."""
    if kind := KINDS.get(entry.kind):
        return Logged(entry.seq, CallId(entry.call), entry.at, kind.of(entry, without))
    return None
