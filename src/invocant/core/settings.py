"""Options, folded into the settings of one call."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from invocant.core.awaiting import Awaiting
from invocant.core.home import Home
from invocant.core.prompt import Prompt
from invocant.errors import UsageError
from invocant.hooks.base import Call, Hook, overrides
from invocant.hooks.budget import DEFAULT_CALLS, Budget
from invocant.hooks.limits import Limits
from invocant.models.model import Model
from invocant.options import Conversation, Option
from invocant.sandbox.backend import Backend, backend_of
from invocant.sandbox.boundary.lending import Boundary
from invocant.sandbox.policy import Sandbox, SandboxOption
from invocant.stop import Stop
from invocant.values.inputs import check_inputs

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from invocant.journal.callid import CallId
    from invocant.journal.journal import Journal

DEFAULT_DEPTH = 16


class scope(Option):
    """Variables that every call below inherits."""

    guards = False

    def __init__(self, /, **variables: Any) -> None:
        try:
            check_inputs(variables, Option)
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.variables = variables


class Children(Option):
    """Options for sub-calls only. A `Budget` here is one pool for them all."""

    def __init__(self, *options: Option) -> None:
        for option in options:
            if not isinstance(option, Model | Prompt | Hook | scope | Children):
                kind = type(option).__name__
                raise UsageError(f"Children takes a Model, a Prompt, hooks, scope and Children, not a {kind}.")
        self.options = options


class Within(Option):
    """Set while a host tool runs: an `invoke` that the tool makes is a sub-call."""

    names_of_guards = "the call whose tool started it"
    home: Home | None = None  # for that sub-call, if it is not the tool's own thread

    def __init__(
        self, call: Call, settings: "Settings", journal: "Journal", boundary: Boundary, key: "CallId", stop: Stop
    ) -> None:
        self.call = call
        self.settings = settings
        self.journal = journal
        self.boundary = boundary
        self.key = key
        self.stop = stop
        self.is_repeatable = False  # the tool runs again if the host dies meanwhile, and finds its calls on record
        self.numbers = count()
        self.occurrences: defaultdict[str, Iterator[int]] = defaultdict(count)  # by inputs


class Settings(Struct, frozen=True):
    model: Model | None = None
    sandbox: SandboxOption = field(default_factory=Sandbox)
    prompts: tuple[Prompt, ...] = ()
    is_conversation: bool = False  # of this call alone
    hooks: tuple[Hook, ...] = ()
    scope: dict[str, Any] = field(default_factory=dict)
    children: tuple[Option, ...] = ()
    stops: tuple[Stop, ...] = ()
    loop: "AbstractEventLoop | None" = None
    home: Home | None = None  # if it is not the thread that runs the call
    within: Within | None = None
    defaults: tuple[Hook, ...] = ()  # each holds until the host gives its own

    @classmethod
    def root(cls, options: list[Option]) -> "Settings":
        if options and isinstance(within := options[0], Within):
            # The caller's loop may be the one that this tool is blocking.
            below = replace(within.settings.below(), within=within, stops=(within.stop,), loop=None, home=within.home)
            return below.apply(options[1:])
        return cls(defaults=(Budget(calls=DEFAULT_CALLS), Limits(depth=DEFAULT_DEPTH))).apply(options)

    @property
    def backend(self) -> Backend:
        return backend_of(self.sandbox)

    @property
    def hooks_see_values(self) -> bool:
        """Whether a hook at any depth may look at the inputs or results of sub-calls."""
        hooks = [hook for level in self.levels() for hook in level.hooks if hook.sees_values]
        return any(overrides(hook, "invoke") or overrides(hook, "execute") for hook in hooks)

    def below(self) -> "Settings":
        if not (self.children or self.is_conversation):
            return self
        return replace(self, children=(), is_conversation=False).apply(self.children)

    def apply(self, options: Iterable[Option]) -> "Settings":
        new = asdict(self)
        for option in options:
            match option:
                case Model():
                    new["model"] = option
                case SandboxOption():
                    new["sandbox"] = option
                case Hook() if not any(option is hook for hook in new["hooks"]):
                    new["hooks"] += (option,)
                    new["defaults"] = tuple(default for default in new["defaults"] if not _replaces(option, default))
                case scope():
                    new["scope"] = new["scope"] | option.variables
                case Prompt():
                    new["prompts"] = (*(prompt for prompt in new["prompts"] if prompt is not option), option)
                case Conversation():
                    new["is_conversation"] = True
                case Children():
                    new["children"] += option.options
                case Stop():
                    new["stops"] += (option,)
                case Awaiting():
                    new["loop"] = option.loop
                    new["home"] = None  # the thread of an event loop runs no plain tool
                case Home() if not (new["home"] or new["loop"]):
                    new["home"] = option
        return Settings(**new)

    def tighten(self, hooks: Iterable[Hook]) -> "Settings":
        """Add what model code asks for. That lifts no default."""
        return replace(self, hooks=(*self.hooks, *(hook for hook in hooks if hook not in self.hooks)))

    def ordered_hooks(self) -> tuple[Hook, ...]:
        hooks = sorted(self.hooks + self.defaults, key=lambda hook: hook.innermost - hook.outermost)
        return (*(half for hook in self.hooks for half in hook.outer_halves()), *hooks)

    def levels(self) -> Iterator["Settings"]:
        """These settings, then those of each level of `Children`."""
        yield self
        if self.children:
            yield from self.below().levels()


def _replaces(hook: Hook, default: Hook) -> bool:
    """Whether the host has given its own cap in place of this default."""
    if isinstance(default, Budget):
        return isinstance(hook, Budget) and hook.capped
    return isinstance(hook, Limits) and hook.depth is not None
