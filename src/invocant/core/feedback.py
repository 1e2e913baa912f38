"""What the model is told after a cell that did not return. The wording is in `prompts/feedback.toml`."""

import re
import sys

from invocant.core.prompt import wording


def feedback(code: str, output: str, exception: str | None) -> str:
    """The message after a cell that did not return."""
    words = wording("feedback")
    lines = [words["output"].format(output=output.rstrip())] if output.strip() else []
    if exception:
        lines += [_without_middle(exception.rstrip()), _advice(code, exception.rstrip()[:2000])]
    return "\n".join(lines or [words["silent"]])


def _without_middle(exception: str) -> str:
    """An error may quote a whole input, as `float(text)` does."""
    return re.sub(r"(?m)^(.{400}).{20,}(.{100})$", r"\1 ... \2", exception)


def _advice(code: str, exception: str) -> str:
    words = wording("feedback")
    if (found := re.search(r"NameError: name '(\w+)'", exception)) and found[1] in sys.stdlib_module_names:
        return str(words["missing_import"].format(found[1]))
    if found := re.search(r"KeyError: '(\w+)'$", exception):
        # The result of a simple call, perhaps indexed, that was asked for the missing key.
        guess = rf"""(?<![\w.])(\w[\w.]*\([^()\n]{{0,200}}\))(\[[^][\n]{{0,80}}\])*\[['"]{found[1]}['"]\]"""
        if call := re.search(guess, code):
            return str(words["missing_key"].format(container=call[1]))
    hints = (
        hint.format(*m.groups()) for pattern, hint in words["hints"].items() if (m := re.search(pattern, exception))
    )
    return str(next(hints, words["retry"]))
