import subprocess
import sys
import textwrap

import pytest
import sqlalchemy as sa
from support.postgres import store_url  # noqa: F401

from invocant.journal.store import Store


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("INVOCANT_STORE_KEY", raising=False)


@pytest.fixture
def store(store_url):  # noqa: F811
    return Store.open(store_url)


@pytest.fixture
def engine(store_url):  # noqa: F811
    """The database itself, as someone who goes around the store sees it."""
    url = store_url.replace("postgresql:", "postgresql+psycopg:") if "://" in store_url else f"sqlite:///{store_url}"
    return sa.create_engine(url, poolclass=sa.NullPool)


@pytest.fixture
def sql(engine):
    def run(statement, **values):
        with engine.begin() as connection:
            result = connection.execute(sa.text(statement), values)
            return result.all() if result.returns_rows else None

    return run


@pytest.fixture
def spawn(store_url):  # noqa: F811
    """Run code in another process, in which `url` names the store."""
    started = []

    def start(code):
        script = f"import os, sys\nfrom invocant.journal.store import *\nurl = {store_url!r}\n{textwrap.dedent(code)}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-uc", script], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
