"""Options, folded into the settings of one call."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TYPE_CHECKING, Any

from invocant.core.awaiting import Awaiting
from invocant.errors import UsageError
from invocant.hooks.base import Call, Hook
from invocant.hooks.budget import DEFAULT_CALLS, Budget
from invocant.hooks.limits import Limits
from invocant.journal.journal import Journal
from invocant.models.model import Model
from invocant.options import Option
from invocant.sandbox.boundary.lending import Boundary
from invocant.sandbox.policy import NoSandbox, Sandbox
from invocant.stop import Stop
from invocant.values.inputs import check_inputs

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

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
            if not isinstance(option, Model | Hook | scope | Children):
                raise UsageError(f"Children takes a Model, hooks, scope and Children, not a {type(option).__name__}.")
        self.options = options


@dataclass
class Within(Option):
    """Set while a host tool runs: an `invoke` that the tool makes is a sub-call."""

    call: Call
    settings: "Settings"
    journal: Journal
    boundary: Boundary
    key: str
    stop: Stop
    numbers: Iterator[int] = field(default_factory=count)
    occurrences: defaultdict[str, Iterator[int]] = field(default_factory=lambda: defaultdict(count))  # by inputs
    names_of_guards = "the call whose tool started it"


@dataclass(frozen=True)
class Settings:
    model: Model | None = None
    sandbox: Sandbox | NoSandbox = field(default_factory=Sandbox)
    hooks: tuple[Hook, ...] = ()
    scope: dict[str, Any] = field(default_factory=dict)
    children: tuple[Option, ...] = ()
    stops: tuple[Stop, ...] = ()
    loop: "AbstractEventLoop | None" = None
    within: Within | None = None
    defaults: tuple[Hook, ...] = ()  # each holds until the host gives its own

    @classmethod
    def root(cls, options: list[Option]) -> "Settings":
        if options and isinstance(within := options[0], Within):
            # The caller's loop may be the one that this tool is blocking.
            return replace(within.settings.below(), within=within, stops=(within.stop,), loop=None).apply(options[1:])
        return cls(defaults=(Budget(calls=DEFAULT_CALLS), Limits(depth=DEFAULT_DEPTH))).apply(options)

    def below(self) -> "Settings":
        return replace(self, children=()).apply(self.children) if self.children else self

    def apply(self, options: Iterable[Option]) -> "Settings":
        new = vars(self).copy()
        for option in options:
            match option:
                case Model():
                    new["model"] = option
                case Sandbox() | NoSandbox():
                    new["sandbox"] = option
                case Hook() if not any(option is hook for hook in new["hooks"]):
                    new["hooks"] += (option,)
                    caps = getattr(option, "capped", False) or getattr(option, "depth", None) is not None
                    new["defaults"] = tuple(d for d in new["defaults"] if not (caps and isinstance(option, type(d))))
                case scope():
                    new["scope"] = new["scope"] | option.variables
                case Children():
                    new["children"] += option.options
                case Stop():
                    new["stops"] += (option,)
                case Awaiting():
                    new["loop"] = option.loop
        return Settings(**new)

    def tighten(self, hooks: Iterable[Hook]) -> "Settings":
        """Add what model code asks for. That lifts no default."""
        return replace(self, hooks=(*self.hooks, *(hook for hook in hooks if hook not in self.hooks)))

    def ordered_hooks(self) -> tuple[Hook, ...]:
        return tuple(sorted(self.hooks + self.defaults, key=lambda hook: hook.innermost))

    def levels(self) -> Iterator["Settings"]:
        """These settings, then those of each level of `Children`."""
        yield self
        if self.children:
            yield from self.below().levels()
