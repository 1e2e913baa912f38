"""One job of `tasks.py` on one framework, in that framework's own interpreter. `beside_peers.py` starts this.

python peer_job.py FRAMEWORK MODEL PORT JOB, which exits with 0 if the answer is right

It is confined to this folder, so it imports nothing from the others.
"""

import ast
import inspect
import os
import sys
from contextlib import suppress

import tasks


def outline(name, value):
    """For the frameworks that do not describe a variable without printing all of it."""
    if inspect.isroutine(value):
        return f"{name}{inspect.signature(value)}: {inspect.getdoc(value)}"
    if isinstance(value, str | list | dict):
        return f"{name}: a {type(value).__name__} of length {len(value)}, which starts {value!r:.100}"
    return "\n".join(outline(f"{name}.{method}", getattr(value, method)) for method in dir(value) if method[0] != "_")


def with_outlines(job):
    lines = [outline(name, value) for name, value in job.inputs.items()]
    return "\n".join([job.text, *["These are defined already:"] * bool(lines), *lines])


def invocant(name, url, job):
    """The whole process is confined already, and a sandbox cannot start inside another."""
    from invocant import Model, NoSandbox, invoke

    return invoke(Model(f"openai/{name}", base_url=url), NoSandbox(), task=job.text, **job.inputs)


def jaz(name, url, job):
    import jaz
    from jaz.llm import LiteLLM
    from jaz.protocol import CodeOnlyProtocol
    from jaz.repl import PythonREPL

    jaz.configure(llm=LiteLLM(model=f"openai/{name}", api_base=url), repl=PythonREPL(allowed_imports=["*"]))
    # Its default previews would overflow the window.
    jaz.configure(protocol=CodeOnlyProtocol(max_invoke_input_length=300, max_repl_output_length=2000))
    return jaz.invoke(task=job.text, **job.inputs)


def smolagents(name, url, job):
    from smolagents import CodeAgent, LogLevel, OpenAIModel

    model = OpenAIModel(name, api_base=url)
    agent = CodeAgent([], model, additional_authorized_imports=["*"], verbosity_level=LogLevel.OFF)
    agent.state.update(job.inputs)  # `additional_args` would print each input whole, and overflow the window
    return agent.run(with_outlines(job))


def rlms(name, url, job):
    from rlm import RLM

    backend = {"model_name": name, "base_url": url, "api_key": "dummy"}
    text = with_outlines(job)
    return RLM(backend_kwargs=backend, custom_tools=job.inputs).completion(text, root_prompt=text).response


def main(framework, model_name, port, index):
    job = tasks.make()[int(index)]
    answer = globals()[framework](model_name, f"http://127.0.0.1:{port}/v1", job)
    if isinstance(answer, str):  # some answer in text only
        answer = str(answer).strip()
        with suppress(ValueError, SyntaxError):
            answer = ast.literal_eval(answer)
    print(f"{answer!r:.70}", flush=True)
    return not job.accepts(answer)


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # a peer may have left threads running
