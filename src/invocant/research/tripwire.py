"""Runs in the sandbox, as `sitecustomize` in each Python process of an evaluator that runs the candidate itself.

It lists the evaluator's files that the candidate's own code opens. It shares a process with that code, so it catches a
plain look at the answers, and not code that is written to get round it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any

_QUOTING_MODULES = ("traceback", "warnings")  # which read the source of whoever called the candidate


def watch(program: str, evaluator: str, listing: str) -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.system", "subprocess.Popen"):
            return
        for path in _files_among(_words(arguments[:1] if event == "open" else arguments[:2]), evaluator):
            given = _given_to_candidate(program, evaluator)
            if given is not None and not any(f"{path}/".startswith(f"{os.path.realpath(word)}/") for word in given):
                with open(listing, "a") as file:
                    print(os.path.relpath(path, evaluator), file=file)

    sys.addaudithook(audit)


def _words(values: Iterable[Any], depth: int = 0) -> list[str]:
    """What may be paths, in arguments or in a command line."""
    words = []
    for value in values:
        if isinstance(value, (str, bytes, os.PathLike)):  # the evaluator may run a Python before 3.10
            text = os.fsdecode(value)[:4096].replace("\0", " ")
            words += [text, *text.split()] if text else []
        elif type(value) in (list, tuple, dict) and depth < 2:
            words += _words(list(value.values() if type(value) is dict else value)[:1000], depth + 1)
    return words


def _files_among(words: list[str], folder: str) -> set[str]:
    paths = map(os.path.realpath, filter(os.path.isfile, words))
    return {path for path in paths if path.startswith(f"{folder}/")}


def _given_to_candidate(program: str, evaluator: str) -> list[str] | None:
    """What the evaluator passed to the candidate. None if the candidate's code is not what asks for the file."""
    entry = None
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _QUOTING_MODULES:
        source = os.path.realpath(frame.f_code.co_filename) if os.path.isfile(frame.f_code.co_filename) else ""
        if source.startswith(f"{evaluator}/"):
            break
        entry = frame if source.startswith(f"{program}/") else entry
        frame = frame.f_back
    if not entry:
        return None
    parameters = entry.f_code.co_varnames[: entry.f_code.co_argcount + entry.f_code.co_kwonlyargcount]
    return _words([*map(entry.f_locals.get, parameters), *sys.argv[1:]])


if __name__ == "sitecustomize":
    _home = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    watch(f"{_home}/program", f"{_home}/evaluator", f"{_home}/tripwire/opened")
