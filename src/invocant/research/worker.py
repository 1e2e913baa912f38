"""A Worker: one fresh call, or one run of a command, in a folder that holds only its candidate."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from invocant import Hook, Limits, Model, Sandbox, Stop, invoke
from invocant.errors import BudgetExceeded, CallFailed, InvocantError, ModelError, UsageError
from invocant.hooks.base import Cell, Outcome
from invocant.models.base import Usage
from invocant.options import Option
from invocant.research import prompts
from invocant.research.edits import Broken, collect
from invocant.research.fileset import Changes, workspace
from invocant.research.scoring import last_object
from invocant.research.task import Task
from invocant.sandbox import command
from invocant.sandbox.policy import Paths

MAX_REPORT = 600
MAX_TRANSCRIPT = 40_000


class Command:
    """A coding agent's command line, as a Worker. It gets its prompt as `{prompt}` or else on standard input.

    `env` names the variables that it inherits, and `read` the folders that it is installed in.
    """

    def __init__(
        self,
        argv: str | Sequence[str],
        *,
        network: bool = False,
        env: str | Iterable[str] = (),
        read: Paths = (),
        timeout: float = 1_800,
    ) -> None:
        try:
            self.argv = shlex.split(argv) if isinstance(argv, str) else list(map(os.fspath, argv))
        except ValueError as error:
            raise UsageError(f"Cannot read the Worker's command: {error}.") from None
        if not self.argv:
            raise UsageError("The Worker's command is empty.")
        self.name = os.path.basename(self.argv[0])
        self.env = [env] if isinstance(env, str) else list(env)
        self.grants = Sandbox(read=read, network=network, timeout=timeout)


@dataclass
class Work:
    changes: Changes = field(default_factory=dict)
    report: str = ""
    transcript: str = ""
    note: str = ""  # from the harness, for the next trial
    outcome: str = ""  # set if there is nothing to score
    usage: Usage | None = None  # if the coordinator has not counted it yet
    error: InvocantError | None = None  # what cut the trial short, through no fault of its idea


def work(task: Task, worker: Model | Command, prompt: str, start: Changes, *options: Option, stop: Stop) -> Work:
    with workspace() as home:
        lane = task.seed.write(home / "program", start)
        if isinstance(worker, Command):
            done = _run(task, worker, prompt, lane, stop)
        else:
            done = ask(task, prompt, lane, worker, stop, *options)
        try:
            done.changes, dropped = collect(lane, task.seed, task.editable)
        except Broken as rule:
            done.outcome = "rejected"
            done.note = prompts.clip(str(rule), 400)
            dropped = []
    if done.note and not done.outcome and done.changes == start:
        done.outcome = "failed"
    if dropped:
        done.note += (
            f" New files that are binary or not editable were left out: {prompts.line(', '.join(dropped), 200)}."
        )
    done.report = prompts.clip(done.report.strip(), MAX_REPORT)
    done.transcript = prompts.clip(done.transcript, MAX_TRANSCRIPT)
    return done


class _InLane(Hook):
    """Starts each cell in the lane, even after a restart of the sandbox, and keeps a transcript."""

    sees_values = False

    def __init__(self, setup: str) -> None:
        self.setup = setup
        self.turns: list[str] = []

    def execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        proceed(Cell(self.setup, cell.call))
        outcome = proceed(cell)
        self.turns.append(f">>> {cell.code}\n{prompts.clip(outcome.output + (outcome.exception or ''), 4_000)}")
        return outcome


def ask(task: Task, prompt: str, lane: Path, *options: Option) -> Work:
    limits = task.settings.limits
    done = Work()
    hook = _InLane(prompts.text("setup").format(lane=str(lane), env=limits.env))
    sandbox = task.sandbox(write=lane, subprocess=True, timeout=max(limits.timeout, Sandbox().timeout))
    prompt = prompts.text("tools").format(prompt=prompt, name=task.editable_files[0])
    try:
        done.report = str(invoke(*options, sandbox, Limits(turns=limits.turns), hook, task=prompt) or "")
    except (CallFailed, ModelError) as error:
        done.note = f"The Worker did not finish: {prompts.line(str(error), 300)}"
        if isinstance(error, BudgetExceeded | ModelError):
            done.error = error
    done.transcript = "\n".join(hook.turns)
    return done


_Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]


class _Tokens(msgspec.Struct):
    input_tokens: _Count = 0
    output_tokens: _Count = 0
    cache_read_input_tokens: _Count = 0
    cache_creation_input_tokens: _Count = 0
    cached_input_tokens: _Count = 0  # this one is also counted in input_tokens


class _Receipt(msgspec.Struct):
    """The last line of `claude -p --output-format json` or of `codex exec --json`."""

    usage: _Tokens = msgspec.field(default_factory=_Tokens)
    total_cost_usd: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 0.0
    result: str = ""

    def spent(self) -> Usage:
        used = self.usage
        return Usage(
            calls=1,
            input_tokens=max(used.input_tokens - used.cached_input_tokens, 0),
            cached_tokens=used.cached_input_tokens + used.cache_read_input_tokens,
            cache_write_tokens=used.cache_creation_input_tokens,
            output_tokens=used.output_tokens,
            usd=self.total_cost_usd,
        )


def _run(task: Task, agent: Command, prompt: str, lane: Path, stop: Stop) -> Work:
    if missing := [name for name in agent.env if name not in os.environ]:
        raise UsageError(f"The Worker is to inherit {missing[0]}, which is not set.")
    if not (found := shutil.which(agent.argv[0])):
        raise UsageError(f"The Worker's program, {agent.argv[0]}, was not found or is not executable.")
    grants = agent.grants
    secrets = {name: os.environ[name] for name in agent.env}
    argv = [os.path.abspath(found), *(word.replace("{prompt}", prompt.replace("\0", "")) for word in agent.argv[1:])]
    stdin = b"" if any("{prompt}" in word for word in agent.argv) else prompt.encode(errors="replace")
    sandbox = task.sandbox(read=(Path(found), *grants.read), write=lane, network=grants.network, timeout=grants.timeout)
    ran = command.run(argv, sandbox, cwd=lane, env=task.settings.limits.env | secrets, stdin=stdin, stop=stop)
    try:
        receipt = msgspec.convert(last_object(ran.stdout) or {}, _Receipt)
    except msgspec.ValidationError:
        receipt = _Receipt()
    texts = [receipt.result, ran.stdout.decode(errors="replace"), ran.stderr.decode(errors="replace")]
    for name, value in secrets.items():
        texts = [text.replace(value, f"${name}") if len(value) >= 8 else text for text in texts]
    result, stdout, stderr = texts
    done = Work(report=result or stdout[-MAX_REPORT:], transcript=stdout + stderr, usage=receipt.spent())
    if ran.timed_out:
        done.note = f"The Worker timed out after {grants.timeout:g} s."
    elif ran.returncode:
        done.note = f"{agent.name} exited with {ran.returncode}: {(stderr.strip() or stdout.strip())[-400:]}"
        done.error = CallFailed(done.note)
    return done
