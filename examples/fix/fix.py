"""Have a model change a repository until its tests pass: python fix.py REPOSITORY TASK TEST_COMMAND > fix.patch"""

import subprocess
import sys
import tempfile
from pathlib import Path

from invocant import Budget, Hook, Progress, Reject, Sandbox, invoke
from invocant.sandbox.command import run


class TestsMustPass(Hook):
    """Runs the tests whenever the model says that it has finished."""

    def __init__(self, command: str, clone: Path) -> None:
        self.command = command
        self.clone = clone

    def execute(self, cell, proceed):
        outcome = proceed(cell)
        if outcome.returned and cell.call.depth == 0:
            tests = run(["sh", "-c", self.command], Sandbox(write=self.clone, timeout=600), cwd=self.clone)
            if tests.returncode != 0:
                output = (tests.stdout + tests.stderr).decode(errors="replace")
                raise Reject(f"The tests do not pass:\n{output[-4000:]}")
        return outcome


def changes(clone: Path, start: str) -> bytes:
    """Git runs in the sandbox, because model code could have put commands into the clone's settings."""
    script = 'git add --all && git diff --cached --binary "$0"'
    diff = run(["sh", "-c", script, start], Sandbox(write=clone), cwd=clone)
    if diff.returncode != 0:
        sys.exit(diff.stderr.decode(errors="replace"))
    return diff.stdout


def main(repository: str, task: str, test_command: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder)
        subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", "--", repository, clone], check=True)
        start = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=clone, text=True).strip()
        (clone / ".git/info").mkdir(exist_ok=True)
        (clone / ".git/info/exclude").write_text("__pycache__\n")

        sandbox = Sandbox(write=clone, subprocess=True, timeout=600)
        try:
            with sandbox, TestsMustPass(test_command, clone), Budget(calls=50), Progress():
                summary = invoke(
                    str,
                    instructions="Edit the files in `repo`, and run `test_command` there. Return a short summary.",
                    task=task,
                    repo=clone,
                    test_command=test_command,
                )
            print(summary, file=sys.stderr)
        finally:  # unfinished work has been paid for too
            sys.stdout.buffer.write(changes(clone, start))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
