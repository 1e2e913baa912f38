"""A task: its settings, its seed program and its evaluator, as one value that can travel."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import msgspec

from invocant.errors import UsageError
from invocant.research.desks import Desks
from invocant.research.edits import Broken, outside_blocks
from invocant.research.fileset import FileSet, hashes, patterns
from invocant.research.taskfile import TaskFile
from invocant.sandbox.policy import Sandbox

MIN_GUARDED = 8  # characters of a line
MAX_GUARDED = 4 << 20  # bytes of the evaluator, from its smallest files up


@dataclass
class Task:
    name: str
    settings: TaskFile
    seed: FileSet
    evaluator: FileSet
    hashes: dict[str, str]  # of all that a score depends on
    source: Path  # where the evaluator was read from
    desks: Desks = field(default_factory=Desks)
    opened_by_seed: dict[bool, set[str]] = field(default_factory=dict)  # of the evaluator's files, by whether held out

    @property
    def maximize(self) -> bool:
        return self.settings.objective == "maximize"

    @property
    def editable(self) -> tuple[str, ...]:
        given = self.settings.editable
        return tuple(f"/{p[2:]}" if p.startswith("./") else p for p in ([given] if isinstance(given, str) else given))

    @cached_property
    def editable_files(self) -> list[str]:
        matches = patterns("\n".join(self.editable)).match_files(self.seed.files)
        return [name for name in matches if name not in self.seed.links and b"\0" not in self.seed.files[name]]

    @cached_property
    def evaluator_lines(self) -> list[str]:
        """Its lines that are long enough to give something away, the longest first."""
        lines: set[str] = set()
        room = MAX_GUARDED
        for data in sorted(self.evaluator.files.values(), key=len):
            lines.update(map(str.strip, data[:room].decode(errors="replace").splitlines()))
            room = max(room - len(data), 0)
        return sorted((line for line in lines if len(line) >= MIN_GUARDED), key=lambda line: (-len(line), line))

    def sandbox(self, *, read: tuple[Path, ...] = (), **grants: Any) -> Sandbox:
        limits = self.settings.limits
        return Sandbox(read=[*limits.read, *read], memory=limits.memory, **{"timeout": limits.timeout, **grants})


def load(path: Path, config: Path | None, out: Path) -> Task:
    file = path if path.is_file() else path / "task.toml"
    if file.is_file() and not config:
        task = _from_toml(file, out)
    elif any(path.glob("initial_program.*")):
        from invocant.research import openevolve

        found = openevolve.load(path, config, out)
        task = Task(path.resolve().name, found.settings, found.seed, found.evaluator, found.hashes, path)
    else:
        wanted = "initial_program.* for that config" if config else "task.toml or initial_program.*"
        raise UsageError(f"There is no {wanted} in {path}. `invocant research init` writes a task to start from.")
    try:
        if not task.editable_files:
            raise Broken(f"`editable` is {list(task.editable)}, which matches no text file of the program.")
        for name in task.editable_files:
            if b"EVOLVE-BLOCK" in task.seed.files[name]:
                outside_blocks(name, task.seed.files[name])
    except (Broken, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
    return task


def _from_toml(file: Path, out: Path) -> Task:
    try:
        settings = msgspec.convert(tomllib.loads(file.read_text("utf-8-sig")), TaskFile, strict=False)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        problem = re.sub(r"`str` matching regex \S+", "text that is not empty", str(error))
        raise UsageError(f"Cannot read {file}: {problem}") from None
    steps = settings.evaluator
    limits = settings.limits
    program, evaluator = ((file.parent / Path(n).expanduser()).resolve() for n in (settings.program, steps.folder))
    for key, folder in ("program", program), ("evaluator.folder", evaluator):
        if not folder.is_dir():
            raise UsageError(f"{file}: `{key}` must be a folder, and {folder} is not one.")
    if program == evaluator:
        raise UsageError(f"{file}: the evaluator needs a folder of its own, or Workers would see it.")
    if steps.inputs and not steps.run:
        raise UsageError(f"{file}: `evaluator.inputs` feeds `evaluator.run`, which is not set.")
    granted = Sandbox(read=[file.parent / Path(name).expanduser() for name in limits.read], memory=limits.memory).read
    keep_private(granted, evaluator, out)
    limits.read = list(map(str, granted))
    seed = FileSet.read(program, [evaluator, file, out], program=True)
    hidden = FileSet.read(evaluator, [program, file, out], program=False)
    scoring = repr((settings.objective, steps.inputs, steps.build, steps.run, steps.command, limits.env))
    whole = hashes(seed.files, "the program's ") | hashes(hidden.files, "the evaluator's ")
    whole |= hashes({"the way of scoring": scoring.encode()})
    return Task(file.resolve().parent.name, settings, seed, hidden, whole, evaluator)


def keep_private(granted: tuple[Path, ...], *private: Path) -> None:
    for folder in (*private, Path(gettempdir())):  # the last holds every lane
        if above := [path for path in granted if folder.resolve().is_relative_to(path)]:
            raise UsageError(f"Read access to {above[0]} would show {folder} to Workers. Grant a narrower path.")
