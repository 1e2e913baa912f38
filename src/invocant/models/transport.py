"""HTTP for many threads at once: pooled, bounded, and ended at once by a `Stop`."""

import ipaddress
import os
import queue
import resource
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from invocant.errors import UsageError
from invocant.stop import Stop

T = TypeVar("T")

CONNECT_SECONDS = 5
IDLE_CONNECTIONS = 64  # for each host

if sys.platform == "darwin":
    _KEEP_IDLE = socket.TCP_KEEPALIVE
else:
    _KEEP_IDLE = socket.TCP_KEEPIDLE
# A model can think in silence for longer than a NAT or a load balancer keeps an idle connection.
SOCKET_OPTIONS = [
    *HTTPConnection.default_socket_options,
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, _KEEP_IDLE, 60),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 60),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 5),
]


class _Flight(NamedTuple):
    """The request that this thread is sending. urllib3 has no way to pass it to a connection."""

    stop: Stop
    cleanup: ExitStack
    url: str


# A wider fan-out queues here, so that the rest of the program can still open files.
_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**63  # no limit can read as -1
_sockets = threading.Semaphore(max(1, _open_files * 3 // 4))
_flight: ContextVar[_Flight] = ContextVar("invocant.flight")
reached: set[str] = set()
"""URLs whose server has accepted a connection."""


def abandonable(work: Callable[[], T], stop: Stop) -> T:
    """Do what cannot be interrupted in another thread, and leave it behind if the stop comes."""
    outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcome.put((work(), None))
        except BaseException as error:
            outcome.put((None, error))

    with stop.watch(lambda: outcome.put((None, stop.error))):
        threading.Thread(target=run, name="invocant-model", daemon=True).start()
        result: T
        result, error = outcome.get()
    if error:
        raise error
    return result


class _Connection(HTTPConnection):
    _user: object = None

    def connect(self) -> None:
        if is_loopback(self.host) and not isinstance(self, HTTPSConnection):  # no look-up or handshake to wait for
            super().connect()
        else:
            abandonable(super().connect, _flight.get().stop)

    def request(self, *args: Any, **kwargs: Any) -> None:
        stop, cleanup, url = _flight.get()
        self._user = user = object()  # not the stop: its error would keep a failed call's inputs alive in the pool
        if self.sock is None:
            self.connect()
        # With TLS inside a proxy's TLS, the real socket is one layer down.
        sock = getattr(self.sock, "socket", self.sock)

        def abort() -> None:
            if self._user is user:  # else the pool has already lent it to another request
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)

        cleanup.enter_context(stop.watch(abort))
        reached.add(url)
        self.timeout = 60  # urllib3 would give the upload only as long as the connecting
        super().request(*args, **kwargs)


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Idle(queue.LifoQueue[Any]):
    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        try:
            super().put(item, block=False)
        except queue.Full:  # urllib3 would log a warning for each
            if item:
                item.close()


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection
    QueueCls = _Idle


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection
    QueueCls = _Idle


def _trust() -> ssl.SSLContext:
    """OpenSSL's own store is empty in some builds of Python, and on macOS it is never the keychain."""
    paths = ssl.get_default_verify_paths()
    chosen = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if chosen or (paths.cafile and sys.platform != "darwin"):
        # Not truststore, which on Linux reads the same file again for each connection, under one lock.
        context = urllib3.util.create_urllib3_context()
        context.load_default_certs()
        return context
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@cache
def _manager(proxy: str | None, secure: bool) -> urllib3.PoolManager:
    settings: dict[str, Any] = {"maxsize": IDLE_CONNECTIONS, "num_pools": 32, "socket_options": SOCKET_OPTIONS}
    if secure:  # loading certificates is too slow to repeat for each connection
        settings["ssl_context"] = _trust()
    if proxy:
        url = urllib3.util.parse_url(proxy)
        login = urllib3.make_headers(proxy_basic_auth=url.auth and unquote(url.auth))
        manager: urllib3.PoolManager = urllib3.ProxyManager(
            url._replace(auth=None).url, proxy_headers=login, **settings
        )
    else:
        manager = urllib3.PoolManager(**settings)
    manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
    return manager


@lru_cache(maxsize=32)
def _poster(url: str, proxy: str | None) -> Callable[..., urllib3.BaseHTTPResponse]:
    """The manager would parse the URL and look up its pool again for each request."""
    manager = _manager(proxy, url.startswith("https"))
    fixed: dict[str, Any] = {"retries": urllib3.Retry(False), "redirect": False, "preload_content": False}
    if proxy:
        return partial(manager.urlopen, "POST", url, **fixed)
    return partial(manager.connection_from_url(url).urlopen, "POST", urllib3.util.parse_url(url).request_uri, **fixed)


# A forked child that shared its parent's connections would read its parent's replies.
os.register_at_fork(after_in_child=_poster.cache_clear)
os.register_at_fork(after_in_child=_manager.cache_clear)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def proxy_for(url: urllib3.util.Url) -> str | None:
    """The proxy that the environment names for this URL. Loopback never uses one."""
    host = url.host or ""
    if is_loopback(host):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(url.scheme or "") or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc or ""):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(ValueError):
        if urllib3.util.parse_url(proxy).scheme in ("http", "https"):
            return proxy
    raise UsageError(f"The proxy for {host} is not an http:// or https:// URL. Set {url.scheme}_proxy to one.")


@contextmanager
def post(
    url: str, body: bytes, headers: dict[str, str], proxy: str | None, timeout: float | None, stop: Stop
) -> Iterator[urllib3.BaseHTTPResponse]:
    """Send one request. No redirect is followed: it would take the key and the prompt elsewhere."""
    with ExitStack() as cleanup:
        while not _sockets.acquire(timeout=0.1):
            stop.check()
        cleanup.callback(_sockets.release)
        token = _flight.set(_Flight(stop, cleanup, url))
        try:
            limits = urllib3.Timeout(connect=CONNECT_SECONDS, read=timeout)
            response = _poster(url, proxy)(body=body, headers=headers, timeout=limits)
        finally:
            _flight.reset(token)
        cleanup.callback(response.release_conn)
        cleanup.callback(response.close)  # closes the connection only if the body was left unread
        yield response
