"""Generated operations on real objects give what plain Python gives, or are refused by name.

For a long run: INVOCANT_CASES=10000 pytest -s tests/values/test_against_plain_python.py
INVOCANT_SEED picks other cases.
"""

import collections
import dataclasses
import decimal
import os
import random
import re
import warnings

import pytest
from support.script import feedback_on, play
from values.subjects import ON_ONE, ON_TWO, SUBJECTS, Shelf, Visitor, spoil, spoil_first

from invocant import Sandbox

CASES = int(os.environ.get("INVOCANT_CASES", 400))
SEED = int(os.environ.get("INVOCANT_SEED", 0))
BATCH = 400
IMPORTS = "import collections, copy, csv, dataclasses, io, json, math, numbers, numpy as np, pandas as pd\n"
IMPORTS += "import polars as pl\n"
IMPORTS += "from collections import abc\n"
REFUSALS = {
    "text withheld": "is withheld, since a host object's may hold a secret",
    "real data needed": "is a reference to a host object. Where real data is needed",
    "no copy": "a host object cannot be copied",
    "change not followed": "the tool ran and changed an argument, but your object cannot follow",
    "lost write": "a change would not reach it|(destination|array) is read-only",
    "private": "is private to the host",
    "no field": "has no field|none can be added to a host object",
    "cannot cross": "cannot leave the sandbox|cannot be copied|result cannot cross",
}
ROUTES = {"input": "given[{}]", "result": "make({})", "argument": "echo(given[{}])", "kept": "shelf.get({})"}


@dataclasses.dataclass
class Case:
    operands: list  # of (subject, number, route)
    operation: str

    def objects(self):
        return [SUBJECTS[subject](number) for subject, number, _ in self.operands]

    def code(self, first):
        """`first` is the place of its first object among those of the batch."""
        routes = [ROUTES[route].format(first + at) for at, (_, _, route) in enumerate(self.operands)]
        steps = [*(f"{name} = {route}" for name, route in zip("ab", routes, strict=False)), self.operation]
        return "; ".join([*steps, f"r = r, {routes[0]}"] if self.is_kept else steps)

    @property
    def is_kept(self):
        """If so, the object is fetched again, to show whether a change to it has been lost."""
        subject, _, route = self.operands[0]
        return route == "kept" and subject != "client"  # whose picture has the canary


def generate(rng):
    """Most operations do not apply to most objects, so only some of those that raise are kept."""
    while True:
        case = draw(rng)
        if rng.random() < 0.15 or outcomes([case], in_plain_python)[0][0] == "value":
            return case


def draw(rng):
    def operand(subject):
        return subject, rng.randrange(3), rng.choice(list(ROUTES))

    subject = rng.choice(list(SUBJECTS))
    if rng.random() < 0.5:
        return Case([operand(subject)], rng.choice(ON_ONE))
    other = subject if rng.random() < 0.7 else rng.choice(list(SUBJECTS))
    return Case([operand(subject), operand(other)], rng.choice(ON_TWO))


def picture(value):
    """What two runs must agree on: the type and the content, without addresses."""
    if type(value) in (list, tuple):
        return type(value).__name__, [picture(item) for item in value]
    if type(value) is dict:
        return "dict", [(picture(key), picture(item)) for key, item in value.items()]
    if isinstance(value, set):
        return type(value).__name__, sorted(map(repr, value))
    if isinstance(value, Visitor):
        return "Visitor", value.id, value._visits
    text = repr(tuple(value)) if type(value).__name__ == "Row" else repr(value)
    return type(value).__name__, re.sub(r" at 0x[0-9a-f]+", "", text)


def inputs_for(cases):
    given = [value for case in cases for value in case.objects()]
    fresh = dict(enumerate(value for case in cases for value in case.objects()))
    tools = {"make": fresh.pop, "echo": lambda value: value, "twice": lambda value: [value, {1: (value,)}]}
    tools["shelf"] = Shelf([value for case in cases for value in case.objects()])
    return {"given": given, "spoil": spoil, "spoil_first": spoil_first, **tools}


def outcomes(cases, run):
    """For each case ("value", picture) or ("error", class name, message)."""
    found = []
    code, first = IMPORTS, 0
    for case in cases:
        code += f"try:\n    {case.code(first)}; gave(r)\nexcept Exception as e:\n    raised(type(e).__name__, str(e))\n"
        first += len(case.operands)
    report = {"gave": lambda r: found.append(("value", picture(r))), "raised": lambda *e: found.append(("error", *e))}
    with decimal.localcontext(prec=6, rounding=decimal.ROUND_HALF_UP):
        run(code, inputs_for(cases) | report)
    return found


def in_plain_python(code, inputs):
    with warnings.catch_warnings(action="ignore"):
        exec(code, inputs)


def in_sandbox(code, inputs):
    play([f"{code}return None", "return None"], Sandbox(timeout=300), **inputs)


def verdict(case, expected, got):
    """How the two agree, or the name of a refusal. None is a failure."""
    if "canary" in str(got) and got[0] == "error":
        return None
    if expected[0] == "error" and got[0] == "error":
        return "same error" if expected[1] == got[1] else refusal(case, got[2])
    if got[0] == "error":
        return refusal(case, got[2])
    if re.search(r"'str', .[^,]*canary", str(expected)):  # a client's repr
        return "interface for a repr" if "<Client object." in str(got) and "canary" not in str(got) else None
    if expected != got and case.is_kept:  # some writes are found at the end of the cell
        return "lost write" if refusal(case, "") == "lost write" else None
    return "same" if expected == got else None


def refusal(case, message):
    """Which refusal the model would read. Advice is part of the feedback, not of the exception."""
    if not any(re.search(pattern, message) for pattern in REFUSALS.values()):
        message = feedback_on(IMPORTS + case.code(0), **inputs_for([case]))
    return next((name for name, pattern in REFUSALS.items() if re.search(pattern, message)), None)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.timeout(120 + CASES // 5)
def test_operations_give_what_plain_python_gives_or_a_named_refusal():
    rng, counts, failures = random.Random(SEED), collections.Counter(), []
    for start in range(0, CASES, BATCH):
        cases = [generate(rng) for _ in range(min(BATCH, CASES - start))]
        plain, sandboxed = outcomes(cases, in_plain_python), outcomes(cases, in_sandbox)
        for case, expected, got in zip(cases, plain, sandboxed, strict=True):
            counts[kind := verdict(case, expected, got) or "FAILED"] += 1
            if kind == "FAILED":
                failures.append(f"{case.operands} {case.operation}\n  plain: {expected!s:.200}\n  got:   {got!s:.200}")
    print(dict(counts))
    assert not failures, "\n".join([f"{len(failures)} of {CASES} differ", *failures[:20]])
    assert sum(counts[name] for name in REFUSALS) < CASES / 10, "refusing is no way to pass"
