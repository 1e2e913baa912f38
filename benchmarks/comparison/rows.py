"""What is compared, and Invocant's target for each row."""

from typing import NamedTuple


class Row(NamedTuple):
    title: str
    workload: str
    figure: str = "wall"
    share: float | None = None  # the target, as a share of the best peer's figure
    most: float | None = None  # or as a figure
    without: tuple = ()  # frameworks that it does not apply to
    rival: str | None = None  # the peer to compare with, if not the best


ROWS = {
    "cold_literal": Row("Process start to first answer, a literal", "cold_literal", share=0.25),
    "cold": Row("Process start to first answer, computed", "cold", share=0.25),
    "warm_literal": Row("A warm call, a literal answer", "warm_literal", share=0.3),
    "warm": Row("A warm call, a computed answer", "warm", share=0.5),
    "rested": Row("The same, 20 ms after the last", "rested"),
    "turns200": Row("A turn, over 200 turns", "turns:200", share=0.15),
    "turns1000": Row("A turn, over 1,000 turns", "turns:1000", share=0.1),
    # DSPy would start 1,000 interpreters at once.
    "fanout": Row("1,000 sub-calls at once, 200 ms model", "fanout:1000", share=0.2, without=("dspy",)),
    "prompt": Row("Fixed prompt, characters", "cold", "prompt", without=("floor", "pydantic_ai")),
    "size": Row("Base install, MB", "install", "size", most=60, without=("floor",)),
    "packages": Row("Base install, packages", "install", "packages", share=0.5, without=("floor",), rival="jaz"),
    "memory": Row("Memory after one computed call, MB", "cold", "memory", share=0.75),
    "tool": Row("One host tool call", "tool:5000", most=120e-6, without=("pydantic_ai",)),
}
