"""Tell an English message that lays down a rule for later answers from one that asks or states something."""

import re

VERBS = "answer|reply|respond|say|write|use|call|mention|include|start|end|add"
SIGNS = (
    rf"(^|[.!:,] |please )(always|never|do not|don't) ({VERBS})\b",
    r"\b(when(ever)?|if|each time|every time) (I ask|you (answer|reply))",
    r"from (now|here) on|going forward,",
    r"\b(a|one|new|standing) rule\b",
    r"\b(your|every|each|all) (answer|repl[iy]|respons)",
)


def reads_like_a_rule(text: str) -> bool:
    return any(re.search(sign, text, re.IGNORECASE) for sign in SIGNS)
