"""Answer a question about a text far larger than the context window: read the parts in parallel, then the notes.

python examples/map_reduce.py [--model provider/model] [--file book.txt --question "..."] [--lines 20000]

Without --file it reads a made-up ship's log, in which three of the lines report damage.
"""

import argparse
import random
from pathlib import Path

from invocant import Limits, Model, Progress, invoke, invoke_many

PART = 12_000  # characters; small enough for a window of 8,000 tokens
NOTE = 1_000  # characters kept of each part's notes, so that every round shrinks the text
MAP = "{text}\n\nQuestion: {question}\nRead the text above. Return brief notes on what bears on the question, or ''."
REDUCE = "{text}\n\nQuestion: {question}\nReturn the answer that the text above gives."


def parts(text):
    start = 0
    while start < len(text):
        end = text.rfind("\n", start + PART // 2, start + PART) + 1 or start + PART
        yield text[start:end]
        start = end


def answer(text, question, *options):
    while len(text) > PART:
        jobs = [{"task": MAP.format(text=part, question=question)} for part in parts(text)]
        text = "\n".join(notes[:NOTE] for notes in invoke_many(jobs, str, *options, concurrency=16) if notes)
    return invoke(str, *options, task=REDUCE.format(text=text, question=question))


def ships_log(count):
    rng = random.Random(1)
    lines = [
        f"Wind {rng.choice(['north', 'south', 'east', 'west'])}, {rng.randint(2, 9)} knots made." for _ in range(count)
    ]
    damage = ["A wave tore off the rudder.", "The mainsail split in two.", "Lightning cracked the mast."]
    for at, event in zip(rng.sample(range(count), 3), damage, strict=True):
        lines[at] = event
    return "\n".join(f"Watch {number}: {line}" for number, line in enumerate(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model")
    parser.add_argument("--file", type=Path)
    parser.add_argument("--question", default="What damage did the ship suffer?")
    parser.add_argument("--lines", type=int, default=20_000, help="the length of the made-up log")
    args = parser.parse_args()
    text = args.file.read_text("utf-8-sig") if args.file else ships_log(args.lines)
    print(answer(text, args.question, *[Model(args.model)] if args.model else [], Limits(turns=4), Progress()))
