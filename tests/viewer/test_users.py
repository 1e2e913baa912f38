import os
import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from support.browser import viewer

from invocant.journal.store import Store
from invocant.viewer import users

NOBODY = 65534


def status(url, opened):
    address = urlsplit(url)
    opened.connect((address.hostname, address.port))
    with closing(HTTPConnection(address.hostname, address.port)) as connection:
        connection.sock = opened
        connection.request("GET", "/api/runs")
        return connection.getresponse().status


@pytest.mark.skipif(not os.path.exists("/proc/net/tcp"), reason="only Linux names a socket's user")
def test_without_keys_the_viewer_answers_no_other_user(tmp_path, monkeypatch):
    with viewer(Store.open(tmp_path / "store.db").location) as url:
        assert status(url, socket.socket()) == 200
        if os.geteuid() == 0:
            foreign = socket.socket()
            os.fchown(foreign.fileno(), NOBODY, -1)
            assert status(url, foreign) == 403
        else:  # only root can make another user's socket, so the viewer's user is changed instead
            address = urlsplit(url)
            with socket.create_connection((address.hostname, address.port)) as own:
                monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
                assert users._is_of_another_user(own.getsockname()[1], address.port)
