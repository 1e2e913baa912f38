import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from invocant.errors import StoreError, UsageError
from invocant.journal.store import Busy, Store, payload

BIG = random.Random(0).randbytes(100_000)
ODD = "a\0b \ud83d\ude00 \udfff é 😀 \\x00 '%_\n"
only_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


def write(store, id, *data, **options):
    with store.writer(id, "run", **options) as writer:
        return [writer.append("note", "", item) for item in data]


def test_entries_appear_when_committed_and_a_later_writer_continues(store):
    with store.writer("a", "run") as writer:
        first = writer.append("cell", "0", {"n": 1})
        assert list(store.entries("a")) == []
        writer.commit()
        assert list(store.entries("a")) == [first]
    with pytest.raises(UsageError, match="closed"):
        writer.append("cell", "0", {})
    assert write(store, "a", {"n": (2, 3)})[0].seq == 2
    assert [entry.data for entry in store.entries("a")] == [{"n": 1}, {"n": [2, 3]}]
    assert store.verify("a").ok


def test_any_plain_data_comes_back_exactly(store):
    rng = random.Random(1)

    def value(depth):
        leaves = [None, True, -(2**63), 2**64 - 1, rng.random(), float("inf"), ODD, ODD * 400, b"", BIG[:4097]]
        shape = rng.randrange(4) if depth < 4 else 3
        if shape == 0:
            return {rng.choice([ODD, "k", 7, b"k", None]): value(depth + 1) for _ in range(rng.randrange(4))}
        return [value(depth + 1) for _ in range(rng.randrange(3))] if shape == 1 else rng.choice(leaves)

    written = write(store, "a", *({"x": value(0), ODD: value(0)} for _ in range(200)))
    assert list(store.entries("a")) == written
    assert store.verify("a").entries == 200


@pytest.mark.parametrize("name", [ODD, "", "".join(chr(0x10000 + 4001 * n) for n in range(256))], ids=len)
def test_names_are_any_text(store, name):
    with store.writer(name, name, owner=name, meta={"status": name}) as writer:
        entry = writer.append(name, name, {})
    assert list(store.entries(name, kinds=[name], call=name)) == [entry]
    assert [(info.id, info.kind, info.owner) for info in store.list(name, name, name)] == [(name, name, name)]


def test_bad_input_is_refused_and_the_writer_goes_on(store, monkeypatch):
    monkeypatch.setattr(payload, "MAX_VALUE", len(BIG) - 1)
    with store.writer("a", "run") as writer:
        for data in ({"x": object()}, {"x": 2**64}, {"x": {(1, 2): 3}}, {"x": BIG}):
            with pytest.raises(UsageError):
                writer.append("note", "", data)
        with pytest.raises(UsageError):
            writer.update(title=object())
        writer.append("note", "", {})
    assert store.verify("a").entries == 1
    with pytest.raises(UsageError, match="256 characters"):
        store.writer("x" * 257, "run")
    with pytest.raises(UsageError, match="id of a run"):
        store.writer("a", "session")


def test_filters_agree_with_filtering_a_list(store, monkeypatch):
    monkeypatch.setattr("invocant.journal.store.store.PAGE", 7)
    rng = random.Random(2)
    write(store, "other", {})
    with store.writer("a", "run") as writer:
        written = [writer.append(rng.choice("abc"), rng.choice(["", "1"]), {}) for _ in range(100)]
    for _ in range(80):
        kinds, call = rng.choice([None, [], ["a"], ["c", "b"]]), rng.choice([None, "", "1", "2"])
        after, upto, limit = rng.randrange(60), rng.choice([None, 0, 70, 500]), rng.choice([None, 0, 1, 7, 20])
        reverse = rng.random() < 0.5
        chosen = [e for e in written if (kinds is None or e.kind in kinds) and call in (None, e.call)]
        assert call is not None or store.count("a", kinds=kinds) == len(chosen)
        chosen = [e for e in chosen if e.seq > after and (upto is None or e.seq <= upto)]
        got = store.entries("a", after=after, upto=upto, kinds=kinds, call=call, limit=limit, reverse=reverse)
        assert list(got) == chosen[:: -1 if reverse else 1][:limit]


def test_an_unknown_id_reads_as_empty(store):
    assert (list(store.entries("a")), store.count("a"), store.info("a"), store.checkpoint("a")) == ([], 0, None, None)
    assert not store.delete("a")
    assert not store.verify("a").ok


def test_listing_is_newest_first_filtered_and_paged(store):
    for n in range(6):
        with store.writer(str(n), "run" if n % 2 else "session", owner="ab"[n // 3], meta={"title": n}) as writer:
            writer.update(status="done" if n < 2 else "open")
    page = store.list(limit=4)
    store.delete(page[-1].id)
    assert [info.id for info in page + store.list(before=page[-1])] == list("543210")
    assert [info.id for info in store.list(kind="run", owner="b")] == ["5", "3"]
    assert [info.meta for info in store.list(status="done")] == [{"title": n, "status": "done"} for n in (1, 0)]


def test_a_large_value_is_stored_once_until_its_last_user_goes(store, sql, monkeypatch):
    monkeypatch.setattr(payload, "PART", 30_000)
    write(store, "a", {"x": BIG}, {"inputs": {"name": BIG}})
    write(store, "a", {"x": BIG})
    written = write(store, "b", {"y": BIG})
    assert sql("SELECT sum(length(data)) FROM invocant_blobs") == [(len(BIG),)]
    assert sql("SELECT sum(length(data)) FROM invocant_entries")[0][0] < 1000
    store.delete("a")
    assert list(store.entries("b")) == written
    store.delete("b")
    for table in ("blobs", "blob_uses", "entries", "journals"):
        assert sql(f"SELECT count(*) FROM invocant_{table}") == [(0,)]


def test_a_delete_never_takes_a_value_that_another_journal_is_adding(store):
    def churn(id):
        for _ in range(25):
            write(store, id, {"x": BIG, "y": BIG[1:]})
            assert store.verify(id).ok
            store.delete(id, scrub=False)

    with ThreadPoolExecutor() as pool:
        list(pool.map(churn, "abc"))


def test_the_latest_checkpoint_is_kept_and_a_damaged_one_is_not_served(store, sql, monkeypatch):
    monkeypatch.setattr(payload, "PART", 30_000)
    with store.writer("a", "run") as writer:
        writer.checkpoint(b"")
        writer.commit()
        assert store.checkpoint("a") == (0, b"")
        writer.append("note", "", {})
        writer.checkpoint(BIG)
        writer.append("note", "", {})
    assert store.checkpoint("a") == (1, BIG)
    sql("UPDATE invocant_checkpoints SET seq = 2")
    assert store.checkpoint("a") is None
    sql("UPDATE invocant_checkpoints SET seq = 1")
    sql("UPDATE invocant_checkpoints SET data = 'x' WHERE part = 1")
    assert store.checkpoint("a") is None
    assert store.verify("a").ok


def test_a_fork_is_independent(store):
    store = Store.open(store, key="k")
    with store.writer("a", "run", owner="me") as writer:
        written = [writer.append("note", "", {"x": BIG[n:]}) for n in range(2)]
        writer.checkpoint(b"state")
    store.fork("a", "whole")
    store.fork("a", "part", upto=1)
    store.fork("a", "none", upto=0)
    for bad in (("a", "part", None), ("a", "b", 3), ("missing", "b", None)):
        with pytest.raises(UsageError):
            store.fork(bad[0], bad[1], upto=bad[2])
    store.delete("a")
    added = write(store, "part", {})
    assert (list(store.entries("whole")), store.checkpoint("whole")) == (written, (2, b"state"))
    assert (list(store.entries("part")), store.checkpoint("part")) == (written[:1] + added, None)
    assert [(i.owner, store.verify(i.id).ok) for i in store.list()] == [("me", True)] * 3


def test_a_live_journal_cannot_be_deleted(store):
    with store.writer("a", "run"), pytest.raises(Busy):
        store.delete("a")
    assert store.delete("a")


@only_sqlite
def test_a_deleted_journal_leaves_no_trace_on_disk(store, store_url):
    rng = random.Random(3)
    writers = [store.writer(f"secret{n:02}", "run") for n in range(30)]
    for _ in range(1500):
        writer = rng.choice(writers)
        writer.append("note", writer.id, {"text": writer.id * rng.choice([1, 10, 40, 100, 900])})
        writer.update(title=writer.id * rng.randrange(30))
        writer.checkpoint(writer.id.encode() * rng.randrange(100))
        writer.commit()
    for writer in writers:
        writer.close(sync=False)
    for writer in writers:
        assert writer.id.encode() in on_disk(store_url)
        store.delete(writer.id)
        assert writer.id.encode() not in on_disk(store_url)


def on_disk(path):
    return b"".join(file.read_bytes() for file in (Path(path), Path(path + "-wal")))


TAMPERING = {
    "edited": ("UPDATE invocant_entries SET data = 'x' WHERE seq = 2", "entry 2 was altered"),
    "retimed": ("UPDATE invocant_entries SET at = at + 1 WHERE seq = 2", "entry 2 was altered"),
    "renamed": ("UPDATE invocant_entries SET kind = 'n\\x6fte' WHERE seq = 3", "entry 3 was altered"),
    "removed": ("DELETE FROM invocant_entries WHERE seq = 2", "entry 2 of 4 is missing"),
    "reordered": (
        "UPDATE invocant_entries SET seq = -seq WHERE seq < 3; UPDATE invocant_entries SET seq = 3 + seq WHERE seq < 0",
        "entry 1 was altered or moved",
    ),
    "cut": ("DELETE FROM invocant_entries WHERE seq = 4", "entry 4 of 4 is missing"),
    "cut and covered": (
        "DELETE FROM invocant_entries WHERE seq = 4; UPDATE invocant_journals SET length = 3,"
        " head = (SELECT hash FROM invocant_entries WHERE seq = 3 AND journal = number)",
        "seal",
    ),
    "extended": (
        "INSERT INTO invocant_entries SELECT journal, 5, kind, call, at, hash, data FROM invocant_entries WHERE seq=4",
        "after its sealed end",
    ),
    "blob edited": ("UPDATE invocant_blobs SET data = 'x'", "large value of entry 3"),
    "blob removed": ("DELETE FROM invocant_blobs", "large value of entry 3"),
    "given away": ("UPDATE invocant_journals SET owner = 'x'", "seal"),
    "swapped": ("DELETE FROM invocant_journals WHERE id = 'a'; UPDATE invocant_journals SET id = 'a'", "seal"),
    "entries swapped": (
        "DELETE FROM invocant_entries WHERE journal = 1; UPDATE invocant_entries SET journal = 1",
        "not the ones that were sealed",
    ),
}


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("how", TAMPERING)
def test_verify_finds_tampering_and_a_fork_cannot_hide_it(store, sql, how, key):
    store = Store.open(store, key=key)
    write(store, "a", {"n": 1}, {"n": 2}, {"x": BIG})
    store.fork("a", "b")
    write(store, "a", {"n": 4})
    write(store, "b", {"n": 5})
    verdict = store.verify("a")
    assert (verdict.ok, verdict.entries, verdict.keyed, len(verdict.head)) == (True, 4, bool(key), 64)
    statements, problem = TAMPERING[how]
    for statement in statements.split(";"):
        sql(statement)
    assert not store.verify("a").ok
    assert problem in store.verify("a").problem
    if how != "extended":
        with pytest.raises(StoreError, match=r"damaged|altered"):
            list(store.entries("a"))
    if how == "removed":
        assert [entry.seq for entry in store.entries("a", check=False)] == [1, 3, 4]
    if how != "extended" and not how.startswith("blob"):
        with pytest.raises(StoreError, match=problem):
            store.fork("a", "c", upto=1)


def test_a_keyed_journal_needs_its_key_and_cannot_pass_as_unkeyed(store_url, sql, monkeypatch):
    plain, wrong = Store.open(store_url), Store.open(store_url, key=b"wrong")
    monkeypatch.setenv("INVOCANT_STORE_KEY", "right")
    keyed = Store.open(store_url)
    written = write(keyed, "a", {})
    for other in (plain, wrong):
        with pytest.raises(StoreError, match="key"):
            other.writer("a", "run")
        assert not other.verify("a").ok
    assert list(plain.entries("a")) == written
    with pytest.raises(StoreError, match="key is wrong"):
        list(wrong.entries("a"))
    plain.delete("a")
    write(plain, "a", {"forged": True})
    assert "not keyed" in keyed.verify("a").problem
    with pytest.raises(StoreError, match="not keyed"):
        keyed.writer("a", "run")
    sql("UPDATE invocant_journals SET keyed = true")
    assert not keyed.verify("a").ok
