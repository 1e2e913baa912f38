"""What the model is told after a cell that did not return. The wording is in `prompts/feedback.toml`."""

import re

from invocant.core.prompt import wording


def feedback(output: str, exception: str | None) -> str:
    """The message after a cell that did not return."""
    words = wording("feedback")
    lines = [words["output"].format(output=output.rstrip())] if output.strip() else []
    if exception:
        lines.append(_without_middle(exception.rstrip()))
    return "\n".join(lines or [words["silent"]])


def _without_middle(exception: str) -> str:
    """An error may quote a whole input, as `float(text)` does."""
    return re.sub(r"(?m)^(.{400}).{20,}(.{100})$", r"\1 ... \2", exception)
