import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from invocant.errors import Cancelled, StoreError
from invocant.journal.store import Busy, database, lease
from invocant.stop import Stop

HOLD = """
    writer = Store.open(url).writer("a", "run")
    writer.append("note", "", {"by": "child"})
    writer.commit()
    print("held")
    input()
    writer.append("note", "", {"by": "child"})
    try:
        writer.close()
    except Exception as error:
        print(type(error).__name__, error)
"""


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def waiting():
    return sum(map(len, lease._process.queues.copy().values()))


def test_a_journal_has_one_writer(store):
    with store.writer("a", "run"):
        assert store.info("a").live
        with pytest.raises(Busy):
            store.writer("a", "run", wait=0.02)
    assert not store.info("a").live


def test_waiters_are_woken_in_order_and_can_be_stopped(store, monkeypatch):
    monkeypatch.setattr(lease, "POLL", 1000)
    stops = [Stop() for _ in range(6)]

    def add(n):
        with store.writer("a", "run", wait=math.inf, stop=stops[n]) as writer:
            writer.append("note", "", {"n": n})

    with ThreadPoolExecutor(6) as pool, store.writer("a", "run"):
        futures = []
        for n in range(6):
            futures.append(pool.submit(add, n))
            until(lambda: waiting() == len(futures))
        for n in (0, 3):
            stops[n].set(Cancelled())
            assert isinstance(futures[n].exception(), Cancelled)
    assert [entry.data["n"] for entry in store.entries("a")] == [1, 2, 4, 5]


def test_a_killed_writer_keeps_its_commits_and_gives_way_at_once(store, spawn):
    child = spawn(HOLD)
    child.stdout.readline()
    with pytest.raises(Busy):
        store.writer("a", "run")
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # a zombie, not yet reaped
    with store.writer("a", "run") as writer:
        assert writer.seq == 1


def test_a_frozen_writer_that_lost_its_lease_cannot_commit(store, spawn, sql):
    child = spawn(HOLD)
    child.stdout.readline()
    child.send_signal(signal.SIGSTOP)
    sql("UPDATE invocant_journals SET expires = expires - 60")
    store.writer("a", "run").close()
    child.send_signal(signal.SIGCONT)
    assert child.communicate("\n")[0].startswith("StoreError This writer lost its lease")
    assert store.verify("a").entries == 1


@pytest.mark.parametrize("case", ["pid reused", "other container", "other boot"])
def test_a_holder_counts_as_dead_only_when_that_is_certain(store, store_url, sql, case):
    store.writer("a", "run").close()
    boot, space, _, _ = lease._identity(os.getpid())
    boot, space = "x" if case == "other boot" else boot, "x" if case == "other container" else space
    sql("UPDATE invocant_journals SET lease = :token", token=f"{boot} {space} {os.getppid()} -1 nonce")
    assert store.info("a").live == {"pid reused": False, "other container": True}.get(case, "://" in store_url)


def test_one_thread_renews_all_leases_and_then_ends(store, sql, spawn):
    """In a process of its own, where no other test can have left a writer open."""
    child = spawn("""
        import threading
        from invocant.journal.store import lease
        lease.RENEW, store = 0.02, Store.open(url)
        with store.writer("a", "run"), store.writer("b", "run"):
            print("held")
            input()
            (renewer,) = [thread for thread in threading.enumerate() if thread.name == "invocant-leases"]
        renewer.join(60)
        print(renewer.is_alive())
    """)
    assert child.stdout.readline() == "held\n"
    sql("UPDATE invocant_journals SET expires = 0")
    until(lambda: [info.live for info in store.list()] == [True, True])
    assert child.communicate("\n")[0] == "False\n"


def test_processes_that_create_one_store_together_take_turns(spawn, request):
    code = """
        import alembic.command
        print("ready")
        input()
        for _ in range(10):
            with Store.open(url).writer("a", "run", wait=60) as writer:
                writer.append("note", "", {"saw": writer.seq})
    """
    children = [spawn(code) for _ in range(4)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    assert [child.wait() for child in children] == [0] * 4
    store = request.getfixturevalue("store")
    assert [entry.data["saw"] for entry in store.entries("a")] == list(range(40))


def test_500_writers_share_a_few_connections(store):
    before = len(os.listdir("/dev/fd"))
    writers = [store.writer(str(n), "run") for n in range(500)]

    def finish(writer):
        writer.append("note", "", {})
        writer.close(sync=False)
        return len(os.listdir("/dev/fd"))

    with ThreadPoolExecutor(50) as pool:
        assert max(pool.map(finish, writers)) <= before + 50 + 2 * database.POOL  # each listing holds one too
    assert store._database.engine.pool.checkedin() <= database.POOL
    assert [info.length for info in store.list(limit=1000)] == [1] * 500


def test_threads_that_commit_together_share_a_transaction(store):
    commits, threads = [], 8
    with store.writer("a", "run") as writer, ThreadPoolExecutor(threads) as pool:

        def add(n):
            entry = writer.append("note", str(n), {})
            writer.commit(sync=True)
            assert list(store.entries("a", call=str(n))) == [entry]

        def slow_disk(connection):
            commits.append(1)
            until(lambda: writer.seq == threads)

        sa.event.listen(store._database.engine, "commit", slow_disk)
        list(pool.map(add, range(threads)))
        assert len(commits) <= 3
    assert store.verify("a").entries == threads


def test_a_commit_that_fails_midway_is_rolled_back_and_frees_the_journal(store, sql):
    writer = store.writer("a", "run")
    kept = writer.append("note", "", {})
    writer.commit()
    writer.append("note", "", {"x": bytes(5000)})
    writer.update(status="done")
    writer.checkpoint(b"written last")
    sql("ALTER TABLE invocant_checkpoints RENAME TO away")
    with pytest.raises(StoreError, match="invocant_checkpoints"):
        writer.commit()
    sql("ALTER TABLE away RENAME TO invocant_checkpoints")
    with pytest.raises(StoreError):
        writer.close()
    assert sql("SELECT lease, status, (SELECT count(*) FROM invocant_blobs) FROM invocant_journals") == [
        (None, None, 0)
    ]
    with store.writer("a", "run") as writer:
        assert [kept] == list(store.entries("a"))
        assert writer.append("note", "", {}).seq == 2
    assert store.verify("a").ok
