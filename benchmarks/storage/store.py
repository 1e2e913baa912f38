"""What the store costs. Usage: python -m benchmarks.storage.store [URL of an empty PostgreSQL database]"""

import sys
import tempfile
import time
import uuid

from invocant.journal.store import Store


def measure(name, work, repeats):
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(repeats):
        work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{name:40} {cpu / repeats * 1000:8.2f} ms CPU {wall / repeats * 1000:8.2f} ms wall")


def main(location):
    store = Store.open(location)

    def turn(sync):
        for kind in ("request", "reply", "cell", "output"):
            writer.append(kind, "0", {"text": "x" * 300})
        writer.commit(sync)

    def message():
        with Store.open(location).writer(uuid.uuid4().hex, "session") as writer:
            writer.append("message", "", {})

    with store.writer("turns", "run") as writer:
        measure("a turn", lambda: turn(False), 2000)
        measure("a turn, synced", lambda: turn(True), 300)
    measure("open, append, close (synced)", message, 300)
    with store.writer("long", "run") as writer:
        for n in range(400_000):
            writer.append("abcd"[n % 4], str(n // 400), {"n": n})
            if n % 5000 == 0:
                writer.commit()
    measure("the last 50 of 400,000 entries", lambda: list(store.entries("long", reverse=True, limit=50)), 20)
    measure("one call's 400 of 400,000 entries", lambda: list(store.entries("long", call="500")), 20)
    measure("verify 400,000 entries", lambda: store.verify("long"), 1)
    measure("delete a small journal beside them", lambda: store.delete(store.list("session")[0].id), 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/store.db")
