import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.serving import until

from invocant import invoke
from invocant.errors import BudgetExceeded
from invocant.hooks.account import Balance
from invocant.journal.store import Store
from invocant.serve import spending
from invocant.serve.keys import Key
from invocant.testing import Scripted


def test_a_request_that_hangs_counts_in_full_until_it_reports(store_url, monkeypatch):
    monkeypatch.setattr(spending, "PATIENCE", 0)
    store, key, answering = Store.open(store_url), Key("ann", "a" * 20, tokens=4_000), threading.Event()
    slow = Scripted(lambda request: answering.wait(60) and "return 1")
    with ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(invoke, slow, spending.Allowance(key, store), task="Go.")
            until(lambda: slow.requests)
            with pytest.raises(BudgetExceeded, match="tokens=4000"):
                invoke(Scripted(["return 2"]), spending.Allowance(key, store), task="Go.")
        finally:
            answering.set()
        assert first.result() == 1
    balance = store.rows("spending", Balance).get("ann")
    assert balance.spent.calls == 1 and 0 < balance.spent.tokens < 2_000 and not balance.holds
