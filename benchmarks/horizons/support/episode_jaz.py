"""The episode on jaz-lang, in its own interpreter. `episode.py --jaz` runs this: TASKS SEED WINDOW."""

import json
import os
import sys
from collections import Counter

for switch in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"):
    os.environ[f"LITELLM_LOCAL_{switch}"] = "True"  # or LiteLLM goes online as it is imported

import episode_world as world  # noqa: E402
import jaz  # noqa: E402
from jaz.hooks import ContextWindowWarning  # noqa: E402
from jaz.llm import LLMResponse, MockLLM, ModelInfo  # noqa: E402
from jaz.repl import PythonREPL  # noqa: E402

count, seed, window = map(int, sys.argv[1:])
tasks, answers, bill, spent = world.make(count, seed), [], world.Bill(), Counter()
history = "prev_history + list(__history__)"
policy = world.Policy("loop", history, f"return invoke(task=task, prev_history={history})")


def next_task():
    """The current task."""
    return tasks[len(answers)].text if remaining() else None


def complete(answer):
    """Finish the current task."""
    answers.append(answer)


def remaining():
    """How many tasks are left."""
    return len(tasks) - len(answers)


def reply(messages):
    text, (uncached, cached) = policy(messages), bill(messages)
    spent.update(calls=1, input_tokens=uncached, cached_tokens=cached, output_tokens=len(text) // 4)
    return LLMResponse(text, uncached + cached, len(text) // 4, cached, 0.0)


model = MockLLM(reply)
model.model_info = ModelInfo(max_input_tokens=window)
jaz.configure(llm=model, repl=PythonREPL(exec_timeout=None))  # or a hand-over's time counts against its caller's cell
with (
    ContextWindowWarning(warn_fraction=0.7, warning_text=world.HAND_OVER),
    jaz.scope(next_task=next_task, complete=complete, remaining=remaining),
):
    jaz.invoke(task="Complete every task in the queue.", prev_history=[])
print(json.dumps([answers, spent]))
