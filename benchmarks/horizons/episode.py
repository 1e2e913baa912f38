"""A long episode whose later tasks need facts from far back: the long-horizon recipe against a fresh agent a task.

python -m benchmarks.horizons.episode [--model NAME [--usd 5]] [--tasks 1300] [--seed 1] [--jaz PYTHON]

Without --model a scripted policy plays, which measures the harness and says nothing of a model's skill.
"""

import argparse
import json
import subprocess
from contextlib import suppress
from pathlib import Path

from benchmarks.horizons.support import episode_world as world
from benchmarks.horizons.support.scripted import PRICE, scripted
from invocant import Budget, Limits, Model, invoke
from invocant.errors import BudgetExceeded, CallFailed
from invocant.models.base import Usage
from invocant.recipes import Queue, long_horizon


def one_agent(tasks, model, budget):
    queue = Queue(task.text for task in tasks)
    try:
        long_horizon(queue, model, budget)
    except CallFailed as error:
        print(f"Stopped with {queue.remaining()} tasks left: {error}")
    return [result.answer for result in queue.results]


def fresh_agents(tasks, model, budget):
    answers = []
    with suppress(BudgetExceeded):
        for task in tasks:
            try:
                answers.append(invoke(model, budget, Limits(turns=5), task=task.text))
            except BudgetExceeded:
                raise
            except CallFailed:
                answers.append(None)
    return answers


def billed(usage):
    return usage.input_tokens + usage.cache_write_tokens + usage.cached_tokens / 10


def report(name, tasks, answers, usage):
    scores = world.scores(tasks, answers)
    rate = sum(passed for passed, _ in scores.values()) / len(tasks)
    print(f"{name}: {rate:.1%} passed ({', '.join(f'{kind} {a}/{b}' for kind, (a, b) in scores.items())})")
    print(f"  {usage.calls:,} calls, {usage.tokens:,} tokens, {billed(usage):,.0f} billed input, ${usage.usd:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model")
    parser.add_argument("--usd", type=float, help="the most that each of the two runs may spend")
    parser.add_argument("--tasks", type=int, default=1300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jaz", metavar="PYTHON", help="also play the script on jaz-lang, with this interpreter")
    args = parser.parse_args()
    tasks = world.make(args.tasks, args.seed)
    if args.model:
        runs = [("long_horizon", one_agent, Model(args.model)), ("fresh agents", fresh_agents, Model(args.model))]
    else:
        print("Scripted policy, nominal prices: this measures the harness, not a model.")
        runs = [
            ("long_horizon, .search", one_agent, scripted(world.Policy("search"))),
            ("long_horizon, plain loop", one_agent, scripted(world.Policy("loop"))),
            ("fresh agents", fresh_agents, scripted(world.Policy("none"))),
        ]
    bills = []
    for name, play, model in runs:
        budget = Budget(calls=10 * args.tasks, usd=args.usd)
        report(name, tasks, play(tasks, model, budget), budget.spent)
        bills.append(billed(budget.spent))
    for window in (272_000, 48_000) if args.jaz and not args.model else ():
        command = [
            args.jaz,
            Path(__file__).parent / "support/episode_jaz.py",
            *map(str, (args.tasks, args.seed, window)),
        ]
        answers, spent = json.loads(subprocess.check_output(command).splitlines()[-1])
        usage = Usage(**spent, usd=PRICE.of(Usage(**spent)))
        report(f"jaz-lang, handing over at 70% of {window:,}", tasks, answers, usage)
        print(f"  ours with .search is billed {bills[0] / billed(usage):.2f} times that")


if __name__ == "__main__":
    main()
