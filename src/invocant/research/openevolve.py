"""A folder in OpenEvolve's form, read as a task."""

import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml
from msgspec import Struct

from invocant.errors import UsageError
from invocant.research.fileset import FileSet, hashes
from invocant.research.taskfile import Evaluator, Seconds, TaskFile, TaskLimits
from invocant.sandbox.confine import semaphores

DRIVER = "_invocant_driver.py"
API_KEY = (
    rb"""(api_key["']?[ \t]*:\s*+(?:[&!|>]\S*\s+)*+)(?!\w+:\s|[#-])[^\s,}]+"""  # the value, after any anchor or tag
)
GOAL = "Improve the program so that its evaluator scores it higher."


class _Prompt(Struct):
    system_message: str | None = None


class _Evaluator(Struct):
    timeout: Seconds = 300
    cascade_evaluation: bool = True
    cascade_thresholds: tuple[float, ...] = (0.5, 0.75, 0.9)
    evaluator_args: dict[str, Any] | None = None


class _Database(Struct):
    feature_dimensions: tuple[str, ...] = ()


class _Config(Struct):
    prompt: _Prompt | None = None
    evaluator: _Evaluator | None = None
    database: _Database | None = None


class Found(NamedTuple):
    settings: TaskFile
    seed: FileSet
    evaluator: FileSet
    hashes: dict[str, str]  # of all that a score depends on


def load(folder: Path, file: Path | None, out: Path) -> Found:
    file = file or next((path for name in ("config.yaml", "config.yml") if (path := folder / name).exists()), None)
    try:
        config = msgspec.convert(
            yaml.safe_load(file.read_text("utf-8-sig") if file else "") or {}, _Config, strict=False
        )
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"Cannot read {file}: {error.problem}{line}.") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise UsageError(f"Cannot read {file}: {' '.join(str(error).split())}") from None
    hidden = FileSet.read(folder, [folder / "openevolve_output", out], program=False)
    programs = [name for name in hidden.files if re.fullmatch(r"initial_program\.\w+", name)]
    if len(programs) != 1 or "evaluator.py" not in hidden.files:
        raise UsageError(f"{folder} needs evaluator.py and one initial_program.*; it has {', '.join(programs)}.")
    for name, data in hidden.files.items():
        if name.endswith((".yaml", ".yml")):  # a candidate runs inside the evaluator, and can read its folder
            hidden.files[name] = re.sub(API_KEY, rb"\1null", data)
    how = config.evaluator or _Evaluator()
    source = hidden.files["evaluator.py"]
    options = msgspec.structs.asdict(how) | {"features": (config.database or _Database()).feature_dimensions}
    del options["timeout"]
    command = shlex.join(["python", DRIVER, programs[0], msgspec.json.encode(options).decode()])
    code = {name: data for name, data in hidden.files.items() if name.endswith(".py") or name in programs}
    whole = hashes(code | {"the way of scoring": command.encode()})
    hidden.files[DRIVER] = Path(__file__).with_name("openevolve_driver.py").read_bytes()
    hidden.files["_invocant_semaphores.py"] = Path(semaphores.__file__).read_bytes()
    stages = len(set(re.findall(rb"def evaluate_stage[123]\b", source))) if how.cascade_evaluation else 0
    goal = ((config.prompt and config.prompt.system_message) or "").strip()[:50_000] or GOAL
    limits = TaskLimits(timeout=how.timeout * max(stages, 1))  # OpenEvolve allows that long for each stage
    settings = TaskFile(goal, "maximize", Evaluator(command), editable=programs[0], limits=limits)
    return Found(settings, FileSet({programs[0]: hidden.files[programs[0]]}), hidden, whole)
