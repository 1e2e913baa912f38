"""Speed of the codec, reply parsing and history search. CPU time, best of five runs."""

import random
import time
import timeit
from functools import partial
from itertools import accumulate

from invocant.core.parse.unmarked import code_of
from invocant.values.codec import decode, encode
from invocant.values.history import History, HistoryEntry


def best(work, number=1):
    seconds = min(timeit.repeat(work, timer=time.process_time, number=number, repeat=5)) / number
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def codec():
    values = {
        "a tool call": ((1,), {}),
        "100 MB of text": "x" * 10**8,
        "a million floats": [n / 3 for n in range(10**6)],
        "100,000 dicts": [{"id": n, "name": f"n{n}", "score": n / 3} for n in range(10**5)],
    }
    for name, value in values.items():
        data = encode(value, id)
        number = 20_000 if len(data) < 100 else 1
        times = best(partial(encode, value, id), number), best(partial(decode, data, id), number)
        print(f"{name}: encode {times[0]}, decode {times[1]}")


def replies():
    for reply in "return sum(numbers)", "Add them up.\n```python\ntotal = sum(numbers)\nreturn total\n```":
        print(f"{reply!r}: {best(partial(code_of, reply), 5000)}")


def search(turns=100_000):
    """Turns of 30 made-up words with Zipf frequencies, so the commonest are in most turns."""
    rng = random.Random(1)
    words = [f"w{chr(97 + n % 26)}{chr(97 + n // 26 % 26)}{chr(97 + n // 676)}x" for n in range(17_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    outputs = (" ".join(rng.choices(words, cum_weights=weights, k=30)) for _ in range(turns))
    history = History(HistoryEntry(n, "print(next_task())", f"ORD-{n} {output}") for n, output in enumerate(outputs))
    start = time.process_time()
    history.search("")
    print(f"indexing {turns:,} turns: {time.process_time() - start:.1f} s")
    queries = {
        "an id": "ORD-48213",
        "the 10 commonest words": " ".join(words[:10]),
        "12 words of all frequencies": " ".join(words[2**n] for n in range(12)),
        "60 words": " ".join(words[:600:10]),
    }
    for name, query in queries.items():
        print(f"searching for {name}: {best(partial(history.search, query))}")


if __name__ == "__main__":
    codec()
    replies()
    search()
