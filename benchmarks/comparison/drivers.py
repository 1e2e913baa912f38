"""How each framework is set up, and how its model would phrase each kind of reply. Each takes the server's port."""

import http.client
import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

MODEL = "gpt-4o-mini"
OPENING = [{"role": "system", "content": "s" * 2500}, {"role": "user", "content": "Go."}]


class Driver(NamedTuple):
    run: Callable  # one call; `turns=` raises the cap on turns, `tool=` gives it `bump`, `width=` lets it fan out
    step: Callable  # from code to a reply that runs it
    finish: Callable  # from an expression to a reply that answers with it
    fan_out: Callable  # from n to a reply that makes n sub-calls at once and counts those that say "done"
    literal: dict | None = None  # the reply that answers "done", if it has a cheaper way than code
    computed: dict | None = None  # the one that works "done" out, if it runs no code. `run` then gets `computed=True`.


def bump(x: int) -> int:
    """Add one.

    Args:
        x: A number.
    """
    return x + 1


def spread(agent, n):
    with ThreadPoolExecutor(n) as pool:
        return list(pool.map(lambda _: agent(), range(n)))


def bare(code):
    return {"content": code}


def returning(expression):
    return bare(f"return {expression}")


def use(name, **arguments):
    return {"tool_call": {"name": name, "arguments": json.dumps(arguments)}, "finish_reason": "tool_calls"}


def ask(link, messages):
    link.request("POST", "/v1/chat/completions", json.dumps({"model": MODEL, "messages": messages}).encode())
    return json.loads(link.getresponse().read())["choices"][0]["message"]["content"]


def floor(port):
    """No framework: a kept-alive connection, json and exec."""
    local = threading.local()

    def run(**_):
        if not hasattr(local, "http"):
            local.http = http.client.HTTPConnection("127.0.0.1", port)
        messages, printed = OPENING.copy(), []
        names = {"bump": bump, "print": printed.append, "many": lambda n: spread(run, n)}
        while "answer" not in names:
            code = ask(local.http, messages)
            exec(code, names)
            messages += [{"role": "assistant", "content": code}, {"role": "user", "content": "".join(printed)}]
            printed.clear()
        return names["answer"]

    return Driver(run, bare, lambda e: bare(f"answer = {e}"), lambda n: bare(f"answer = many({n}).count('done')"))


def confined(port):
    """The floor, but each call's code runs in a new process that was confined ahead of time. One turn only."""
    import itertools
    import marshal
    import os
    import socket
    import subprocess
    import sys

    from invocant import Sandbox
    from invocant.sandbox import process, readable

    script = os.path.join(os.path.dirname(__file__), "fork_floor.py")
    spec = marshal.dumps(tuple(process.describe(Sandbox()))).hex()
    pairs = [socket.socketpair() for _ in range(process.SPARES)]
    for _, theirs in pairs:
        with theirs:  # left open here, it would hide the script's death
            subprocess.Popen([sys.executable, "-S", script, readable.PACKAGE.parent, spec], stdin=theirs)
    lanes = itertools.cycle(ours for ours, _ in pairs)
    link = http.client.HTTPConnection("127.0.0.1", port)

    def run(**_):
        lane = next(lanes)
        lane.sendall(ask(link, OPENING).encode())
        return marshal.loads(lane.recv(4096))

    return Driver(run, bare, lambda e: bare(f"answer = {e}"), None)


def invocant(port):
    """Default settings, sandbox on. The window is wide enough to send every turn, as the peers do."""
    from invocant import Model, invoke

    model = Model(f"openai/{MODEL}", base_url=f"http://127.0.0.1:{port}/v1", context_window=10**6)

    def run(tool=False, **_):
        return invoke(model, task="Go.", **({"bump": bump} if tool else {}))

    def fan_out(n):
        return returning(f"invoke_many([{{'task': 'Go.'}}] * {n}, concurrency={n}).count('done')")

    return Driver(run, bare, returning, fan_out)


def jaz(port):
    import jaz
    from jaz.llm import LiteLLM
    from jaz.repl import PythonREPL

    jaz.configure(llm=LiteLLM(model=f"openai/{MODEL}", api_base=f"http://127.0.0.1:{port}/v1"))

    def run(tool=False, width=0, **_):
        if width:  # a cell's `invoke` blocks, so fanning out takes threads, and those an import
            jaz.configure(repl=PythonREPL(allowed_imports=["concurrent*"], exec_timeout=None))
        return jaz.invoke(task="Go.", **({"bump": bump} if tool else {}))

    def fan_out(n):
        return bare(
            "from concurrent.futures import ThreadPoolExecutor\n"
            f"with ThreadPoolExecutor({n}) as pool:\n"
            f"    out = list(pool.map(lambda i: invoke(task='Go.'), range({n})))\n"
            "return out.count('done')"
        )

    return Driver(run, bare, returning, fan_out)


def smolagents(port):
    from smolagents import CodeAgent, LogLevel, OpenAIModel
    from smolagents import tool as as_tool

    model = OpenAIModel(MODEL, api_base=f"http://127.0.0.1:{port}/v1")

    def make(*tools, **options):
        return CodeAgent(list(map(as_tool, tools)), model, verbosity_level=LogLevel.OFF, **options)

    def many(n: int) -> list:
        """Run sub-agents at once.

        Args:
            n: How many.
        """
        return spread(lambda: make().run("Go."), n)  # an agent has one memory, so each needs its own

    plain = make()

    def run(turns=20, tool=False, width=0):
        agent = make(many, executor_kwargs={"timeout_seconds": None}) if width else make(bump) if tool else plain
        return agent.run("Go.", max_steps=turns)

    def step(code):
        return bare(f"<code>\n{code}\n</code>")

    def finish(expression):
        return step(f"final_answer({expression})")

    return Driver(run, step, finish, lambda n: finish(f"many({n}).count('done')"))


def rlms(port):
    from rlm import RLM

    backend = {"model_name": MODEL, "base_url": f"http://127.0.0.1:{port}/v1", "api_key": "dummy"}

    def run(turns=30, tool=False, width=0):
        options = {"max_depth": 2, "max_concurrent_subcalls": width} if width else {}
        tools = {"bump": bump} if tool else None
        return (
            RLM(backend_kwargs=backend, max_iterations=turns, custom_tools=tools, **options).completion("Go.").response
        )

    def step(code):
        return bare(f"```repl\n{code}\n```")

    def finish(expression):
        return step(f"answer['content'] = {expression}\nanswer['ready'] = True")

    return Driver(run, step, finish, lambda n: finish(f"rlm_query_batched(['Go.'] * {n}).count('done')"))


def pydantic_ai(port):
    """A tool-calling loop with no REPL: a step is one call of a tool that returns 200 characters.

    Its computed answer comes from an output function, which takes no second request.
    """
    import asyncio

    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=f"http://127.0.0.1:{port}/v1"))
    counts = []

    async def work(code: str) -> str:
        return code[:20].ljust(200, "x")

    async def many(n: int) -> int:
        results = await asyncio.gather(*(plain.run("Go.") for _ in range(n)))
        counts.append(sum(result.output == "done" for result in results))
        return counts[-1]

    async def lower(text: str) -> str:
        return text.lower()

    plain, equipped, computing = Agent(model), Agent(model, tools=[work, many]), Agent(model, output_type=lower)

    def run(turns=1, width=0, computed=False):
        agent = computing if computed else equipped if width or turns > 1 else plain
        output = agent.run_sync("Go.", usage_limits=UsageLimits(request_limit=None)).output
        return counts[-1] if width else output

    return Driver(
        run,
        step=lambda code: use("work", code=code),
        finish=lambda expression: bare(expression.strip("'")),
        fan_out=lambda n: use("many", n=n),
        computed=use("final_result", text="DONE"),
    )


def strands(port):
    """Strands AI Functions, with code execution on. One event loop lets all calls share a client."""
    import asyncio

    from ai_functions import ai_function
    from openai import AsyncOpenAI
    from strands.models.openai import OpenAIModel

    loop = asyncio.new_event_loop()
    model = OpenAIModel(client=AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1"), model_id=MODEL, stream=False)
    options = {"model": model, "code_execution_mode": "local", "coordinator_tools_enabled": False}

    @ai_function(**options)
    def plain() -> str:
        """Go."""

    @ai_function(**options, code_executor_kwargs={"timeout_seconds": None})
    def equipped(bump, many) -> int:
        """Go."""

    async def gather(n):
        return await asyncio.gather(*(plain() for _ in range(n)))

    def many(n):
        return asyncio.run_coroutine_threadsafe(gather(n), loop).result()

    def run(tool=False, width=0, **_):
        return loop.run_until_complete(equipped(bump, many) if tool or width else plain())

    def step(code):
        return use("python_executor", code=code)

    def finish(expression):
        return step(f"final_answer({expression})")

    return Driver(
        run, step, finish, lambda n: finish(f"many({n}).count('done')"), literal=use("FinalAnswer", answer="done")
    )


def dspy(port):
    """DSPy's RLM, with a plain subprocess started ahead of each call.

    Its default interpreter, Pyodide under Deno, downloads its parts when it first starts.
    """
    import dspy

    url = f"http://127.0.0.1:{port}/v1"
    pool = dspy.InterpreterPool(dspy.LocalInterpreter)
    dspy.configure(lm=dspy.LM(f"openai/{MODEL}", model_type="chat", api_base=url, cache=False), disable_history=True)
    plain = dspy.RLM("task -> answer", max_iters=10**6, interpreter_factory=pool)
    equipped = dspy.RLM("task -> answer: int", tools=[bump], interpreter_factory=pool)

    def run(tool=False, **_):
        return (equipped if tool else plain)(task="Go.").answer

    def step(code):
        return bare(f"<plan>Next.</plan>\n<code>\n```python\n{code}\n```\n</code>")

    return Driver(run, step, lambda expression: step(f"SUBMIT(answer={expression})"), None)
