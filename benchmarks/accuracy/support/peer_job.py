"""One question on one peer, in that peer's own interpreter. `peers.py` starts this.

It reads the job as JSON from standard input, and prints the answer as a last line of JSON.
It is confined to this folder, so it imports nothing from the others.
"""

import json
import os
import sys
from types import SimpleNamespace


def jaz(job):
    import jaz
    from jaz.hooks import IterationLimit, ReturnType
    from jaz.llm import LiteLLM
    from jaz.repl import PythonREPL

    repl = PythonREPL(allowed_imports=["*"], allowed_read_paths=[job.file], exec_timeout=120)
    jaz.configure(llm=LiteLLM(model=f"openai/{job.model}", api_base=job.url), repl=repl)
    return jaz.invoke(ReturnType(dict), IterationLimit(max_iterations=job.turns), task=job.task, path=job.file)


def smolagents(job):
    from smolagents import CodeAgent, LogLevel, OpenAIModel

    agent = CodeAgent(
        [],
        OpenAIModel(job.model, api_base=job.url),
        additional_authorized_imports=["*"],
        executor_kwargs={"additional_functions": {"open": open}, "timeout_seconds": 120},
        max_steps=job.turns,
        verbosity_level=LogLevel.OFF,
    )
    return agent.run(job.task, additional_args={"path": job.file})


def plain(value):
    return value.tolist() if hasattr(value, "tolist") else str(value)


if __name__ == "__main__":
    job = SimpleNamespace(**json.load(sys.stdin))
    answer = {"jaz": jaz, "smolagents": smolagents}[job.peer](job)
    print(f"\n{json.dumps(answer, default=plain)}", flush=True)
    os._exit(0)  # a peer may have left threads running
