"""Find the GGUF file of an embedded model: on disk, on the hub, or by converting a checkpoint."""

import hashlib
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs

from invocant.errors import ModelError, UsageError

DEFAULT = "HuggingFaceTB/SmolLM3-3B"
READY_MADE = {DEFAULT: "ggml-org/SmolLM3-3B-GGUF"}  # a third of the download, and nothing to convert
CHECKPOINT = r"config\.json|tokenizer(_config)?\.json|chat_template\.jinja|model[^/]*\.safetensors"
QUANTISATIONS = ("q4_k_m", "q4_0", "q5_k_m", "q8_0")  # the first that a repo holds is taken


class _NotServed(ModelError):
    """The hub does not list the repo, or a mirror refuses its files."""


def fetch(spec: str | None = None) -> Path:
    """The GGUF file for `spec`: such a file, a checkpoint folder, `owner/repo` or `owner/repo/file.gguf` on the hub."""
    spec = spec or DEFAULT
    path = Path(spec).expanduser()
    try:
        if path.is_dir():
            if found := _choose([file.name for file in path.glob("*.gguf")]):
                return _checked(path / found[0])
            stamps = [(file.name, file.stat().st_mtime_ns) for file in sorted(path.iterdir())]
            return _cached(path.resolve().name, f"{path.resolve()}{stamps}", lambda out: _convert(spec, path, out))
        if path.exists():
            return _checked(path)
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.gguf)(/.+\.gguf)?", spec):
            raise UsageError(f"The model {spec} is not a file, a folder or a hub repo (owner/name).")
        return _cached(path.name, spec, lambda out: _download_smallest(spec, out))
    except ImportError as error:
        raise UsageError(f"The embedded model needs {error.name}: pip install 'invocant[local]'") from error
    except OSError as error:
        raise ModelError(f"Could not fetch the model {spec}: {error}") from error


def say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _checked(file: Path) -> Path:
    with file.open("rb") as stream:
        if stream.read(4) != b"GGUF":
            raise UsageError(f"The model {file} is not a GGUF file.")
    return file


def _choose(names: list[str]) -> list[str]:
    """One model among GGUF files: a single file, or its shards in order."""
    names = sorted(name for name in names if name.endswith(".gguf") and "mmproj" not in name)
    preferred = [name for kind in QUANTISATIONS for name in names if kind in name.lower()]
    candidates = preferred or names
    return _shards(candidates[0], names) if candidates else []


def _shards(first: str, names: list[str]) -> list[str]:
    whole = re.compile(r"-\d{5}-of-\d{5}\.gguf$")
    return sorted(name for name in names if whole.sub("", name) == whole.sub("", first))


def _cached(name: str, key: str, fill: Callable[[Path], None]) -> Path:
    """Fill a folder once, under a lock, and give it its name only when it is whole."""
    folder = (
        platformdirs.user_cache_path("invocant") / "models" / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    )
    if not folder.exists():
        import filelock

        part = Path(f"{folder}.part")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.exists():
                part.mkdir(exist_ok=True)
                fill(part)
                part.rename(folder)
    if not (files := sorted(folder.rglob("*.gguf"))):
        raise ModelError(f"The cached model is gone. Delete {folder} to fetch it again.")
    return _checked(files[0])


def _download_smallest(spec: str, out: Path) -> None:
    if build := READY_MADE.get(spec):
        try:
            return _download(build, out)
        except _NotServed:
            say(f"The hub did not serve {build}, so trying the larger checkpoint of {spec}")
    return _download(spec, out)


def _download(spec: str, out: Path) -> None:
    import huggingface_hub as hub
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    owner, name, *file = spec.split("/", 2)
    repo = f"{owner}/{name}"
    source = out / "checkpoint"

    def get(names: list[str], folder: Path) -> None:
        try:
            for name in names:
                hub.hf_hub_download(repo, name, local_dir=folder)
        except (EntryNotFoundError, HfHubHTTPError) as error:
            raise _NotServed(f"Could not download {repo}: {error}") from error
        except Exception as error:  # the client lets its HTTP library's errors through
            raise ModelError(f"Could not download {repo}: {error}") from error

    try:
        names = hub.list_repo_files(repo)
    except Exception as error:
        raise _NotServed(f"The model {spec} is not a file here, and the hub did not list it: {error}") from error
    say(f"Downloading {spec}, once, to {out.parent}")
    if found := _shards(file[0], names) if file else _choose(names):
        get(found, out)
        return
    names = [name for name in names if re.fullmatch(CHECKPOINT, name)]
    weights = [name for name in names if name.endswith(".safetensors")]
    if file or not weights:
        raise UsageError(f"The repo {repo} holds no {file[0] if file else 'GGUF file or safetensors'}.")
    get([name for name in names if name not in weights], source)
    _convert(spec, source, None)  # refuse before the large download
    get(weights, source)
    _convert(spec, source, out)
    shutil.rmtree(source)


def _convert(spec: str, source: Path, out: Path | None) -> None:
    from invocant.models import gguf

    def progress(done: int, total: int) -> None:
        text = f"\rConverting {spec}, once: {done}/{total} tensors"
        if sys.stderr.isatty():
            say(text, end="\n" if done == total else "")
        elif done == 1:
            say(text)

    try:
        if out:
            gguf.convert(source, out / "model.gguf", progress)
        else:
            gguf.check(source)
    except (ValueError, KeyError, AttributeError, FileNotFoundError) as error:
        raise UsageError(f"Cannot convert {spec}: {error}. Name a GGUF build of this model instead.") from error
