"""Every name that the manual of release 0.1.0 imports, or gives with its module, can still be imported from there."""

import pkgutil
import subprocess
import sys

import pytest

NAMES = {
    "invocant": """Agent Approve Budget Children History Hook Limits MessageId Model NoSandbox Price Progress Reject Run
        Sandbox Session Stop ainvoke errors invoke invoke_many recipes repeatable scope testing""",
    "invocant.errors": """BudgetExceeded CallFailed Cancelled ContextOverflow GaveUp InvocantError LimitExceeded
        ModelError Reject SandboxError StoreError UsageError""",
    "invocant.hooks": "Call Cell Held Hook Outcome Reply Request ToolCall Usage",
    "invocant.hooks.otel": "Trace",
    "invocant.hooks.pending": "AskStore answer",
    "invocant.journal.reading": "Reading",
    "invocant.journal.record": "Record.fold",
    "invocant.journal.store": "Busy Store",
    "invocant.mcp": "MCP ToolError",
    "invocant.models.base": "Reply Request Usage",
    "invocant.recipes": "Queue long_horizon self_improve solve",
    "invocant.repl.codec": "decode encode",
    "invocant.research": "Command research",
    "invocant.research.state": "State",
    "invocant.sandbox.command": "run",
    "invocant.sandbox.process": "protections",
    "invocant.serve.app": "App",
    "invocant.serve.keys": "Key",
    "invocant.testing": "Reply Scripted",
}


@pytest.mark.parametrize("module", NAMES)
def test_the_names_of_a_module_are_still_there(module):
    missing = []
    for name in NAMES[module].split():
        try:
            pkgutil.resolve_name(f"{module}:{name}")
        except AttributeError:
            missing.append(name)
    assert missing == []


def test_submodules_are_reached_from_a_bare_import():
    code = "import invocant; print(invocant.errors.GaveUp.__name__, invocant.recipes.Queue.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "GaveUp Queue\n"
