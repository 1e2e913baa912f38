"""An environment for each framework, apart from the others and from the development install."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENTS = Path.home() / ".cache" / "invocant-peers"
OURS = "invocant"
BASELINE = "baseline"  # another checkout of Invocant
PEERS = {
    "jaz": "jaz-lang==0.2.0b1",
    "smolagents": "smolagents[openai]==1.26.0",
    "rlms": "rlms==0.1.3",
    "pydantic_ai": "pydantic-ai-slim[openai]==2.85.0",
    "strands": "strands-ai-functions==0.5.1",
    "dspy": "dspy==3.5.1",
}
ALSO = {"strands": ["strands-agents[openai]==1.72.0"]}  # what a peer needs to reach the server
# No telemetry, and no download at import.
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_TELEMETRY": "False",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYTHON_DOTENV_DISABLED": "1",
}


def environment_of(name):
    """The floors have no framework, and borrow our interpreter."""
    return name if name in PEERS or name == BASELINE else OURS


def python_of(name):
    return ENVIRONMENTS / environment_of(name) / "bin" / "python"


def install(name, python, checkout=ROOT):
    """A peer's environment is kept. Invocant is built afresh each time, from `checkout`."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if name not in PEERS or not python_of(name).exists():
        subprocess.run([*uv, "venv", "--clear", "--python", python, ENVIRONMENTS / name], check=True)
    wanted = [PEERS[name], *ALSO.get(name, [])] if name in PEERS else ["--reinstall-package", "invocant", checkout]
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python_of(name), *wanted], check=True)


def installed(name):
    (site,) = (ENVIRONMENTS / name).glob("lib/*/site-packages")
    size = sum(path.stat().st_size for path in site.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {"size": size / 1e6, "packages": len(list(site.glob("*.dist-info")))}
