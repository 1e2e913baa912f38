from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from support.serving import until

from invocant import Approve, Run, Stop, invoke
from invocant.errors import Cancelled, StoreError
from invocant.hooks.pending import AskStore, answer, pending, withdraw
from invocant.journal.store import Store
from invocant.testing import Scripted


def test_a_run_finds_the_answer_that_came_while_it_was_stopped(store_url):
    sent, store, stop = [], Store.open(store_url), Stop()

    def run(*options):
        approve = Approve(ask=AskStore("nightly", store))
        return invoke(Run("nightly", store=store), approve, *options, task="Send it.", send=sent.append)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, stop, Scripted(["send('x\\x1b'); return 1"]))
        (question,) = until(lambda: pending(store, "nightly"))
        stop.set()
        with pytest.raises(Cancelled):
            first.result()
    assert question.call == r"send('x\x1b')" and not pending(store, "another") and not pending(store, owner="ann")
    assert answer(store, question.id, True) and not answer(store, question.id, False)
    assert run(Scripted([])) == 1 and sent == ["x\x1b"]
    assert store.list("approval") == []


def ask(store, id, subject):
    with store.writer(id, "approval", meta={"status": "pending", "subject": subject}) as writer:
        writer.append("question", "", {"tool": "send", "call": "send()"})


def run_sql(store_url, statement):
    url = store_url.replace("postgresql:", "postgresql+psycopg:") if "://" in store_url else f"sqlite:///{store_url}"
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(statement)


def test_the_approvals_of_one_subject_are_found_without_reading_any_other(store_url):
    store, subject = Store.open(store_url), "é\\\0"
    for id, waiting in ("first", subject), ("unreadable", "other"), ("second", subject):
        ask(store, id, waiting)
    run_sql(store_url, "UPDATE invocant_journals SET meta = 'junk' WHERE id = 'unreadable'")
    assert [question.id for question in pending(store, subject)] == ["first", "second"]
    withdraw(store, subject)
    assert [store.count(id) for id in ("first", "unreadable", "second")] == [0, 1, 0]


def test_in_a_keyed_store_an_answer_written_without_the_key_approves_nothing(store_url, monkeypatch):
    monkeypatch.delenv("INVOCANT_STORE_KEY", raising=False)
    sent, keyless = [], Store.open(store_url)

    def forge(question):
        run_sql(store_url, "DELETE FROM invocant_journals")
        ask(keyless, question.id, question.subject)
        assert answer(keyless, question.id, True)

    approve = Approve(ask=AskStore("nightly", Store.open(store_url, key="secret"), notify=forge))
    with pytest.raises(StoreError, match="cannot be trusted"):
        invoke(approve, Scripted(["send(1); return 1"]), task="Send it.", send=sent.append)
    assert sent == []
