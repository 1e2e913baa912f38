"""Score Invocant and its peers on InfiAgent-DABench: questions about real CSV files, with a typed result.

python -m benchmarks.accuracy.dabench FOLDER [--only invocant smolagents jaz] [--skip 45] [--sample 30]

FOLDER is `examples/DA-Agent/data` of github.com/InfiAgent/InfiAgent. Replies are cached by prompt, so a rerun is cheap
and an interrupted run goes on. The peers need Linux, uv, `unshare` and `ip`. The method is in docs/benchmarks.md.
"""

import argparse
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.accuracy.support import peers, questions
from benchmarks.accuracy.support.recording import Recording
from invocant import Limits, Model, Prompt, invoke
from invocant.errors import CallFailed
from invocant.models.base import Usage
from invocant.models.weights import fetch

OURS = "invocant"
HEADING = """\
| Framework | Right | Requests | Tokens | Of those, output | Tokens for each right answer |
|---|---|---|---|---|---|"""


def ask(question, arguments, recording):
    options = [Model(arguments.model), Prompt(arguments.prompt), Limits(turns=arguments.turns), recording]
    return asdict(invoke(question.returns, *options, task=question.task, data=question.file))


def attempt(framework, question, arguments):
    """Whether the answer was right, and what it took."""
    recording = Recording()
    start = time.monotonic()
    try:
        if framework == OURS:
            answer = ask(question, arguments, recording)
        else:
            answer = peers.ask(framework, question, arguments.model, arguments.turns, recording)
    except (CallFailed, peers.NoAnswer) as error:
        answer = error
    right = question.accepts(answer)
    verdict = "right" if right else "WRONG"
    if arguments.transcripts:
        recording.write(arguments.transcripts / framework / f"{question.id}.txt", verdict, answer, question.expected)
    usage = recording.usage
    spent = f"{usage.calls} requests, {usage.tokens} tokens, {time.monotonic() - start:.0f} s"
    print(f"{framework} {question.id}: {verdict}, {spent}", file=sys.stderr, flush=True)
    return right, usage


def score(framework, sample, arguments):
    """A row of the table."""
    by_file = sorted(sample, key=lambda question: question.file)  # the model then reads each preview only once
    attempts = [attempt(framework, question, arguments) for question in by_file]
    right = sum(right for right, _ in attempts)
    usage = sum((usage for _, usage in attempts), Usage())
    each = f"{usage.tokens // right:,}" if right else ""
    cells = [framework, f"{right} of {len(sample)}", usage.calls, f"{usage.tokens:,}", f"{usage.output_tokens:,}", each]
    return f"| {' | '.join(map(str, cells))} |"


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=[OURS, *peers.NAMES], default=[OURS])
    parser.add_argument("--model", default="local", help="with a peer, an embedded one")
    parser.add_argument("--prompt", choices=["small", "standard"], help="in place of the model's default wording")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1, help="shuffles the questions")
    parser.add_argument("--skip", type=int, default=0, help="leave out the first so many")
    parser.add_argument("--sample", type=int, help="take only so many")
    parser.add_argument("--transcripts", type=Path, help="a folder to write them to")
    parser.add_argument("--python", default="python3.12", help="for the peers' environments")
    parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main():
    arguments = parse()
    sample = questions.load(arguments.folder.resolve(), arguments.seed)[arguments.skip :][: arguments.sample]
    others = [name for name in arguments.only if name != OURS]
    if others and not arguments.offline:
        for name in others:
            peers.install(name, arguments.python)
        fetch(arguments.model.removeprefix("local").removeprefix("/"))
        return subprocess.call([*peers.OFFLINE, sys.executable, "-m", __spec__.name, *sys.argv[1:], "--offline"])
    print(HEADING, *[score(framework, sample, arguments) for framework in arguments.only], sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
