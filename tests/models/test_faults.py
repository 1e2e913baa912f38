import contextlib
import json
import logging
import os
import pickle
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from support.model_server import Answer, ModelServer

from invocant.errors import Cancelled, ContextOverflow, ModelError, UsageError
from invocant.models import retry, transport, wire
from invocant.models.model import Model
from invocant.stop import Stop

pytestmark = pytest.mark.usefixtures("short_waits")
LONG = "return 'a reply that is long enough to cut'"
BARE = {name: value for name, value in os.environ.items() if not name.startswith("SSL_CERT")}
CLIENT = """
import os, sys, threading
from invocant.models.base import Request
from invocant.models.model import Model
model = Model("openai/x", base_url=sys.argv[1])
def ask(text="hi"):
    return model.complete(Request(model, [{"role": "user", "content": text}])).text
"""


def routed(said):
    """An error as OpenRouter passes it on."""
    raw = said if isinstance(said, str) else json.dumps(said)
    return {"message": "Provider returned error", "metadata": {"raw": raw, "provider_name": "Upstream"}}


def google_quota(name):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": name}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "26s"},
    ]
    return {"code": 429, "message": "You exceeded your current quota.", "details": details}


def client(code, server, before=""):
    return [sys.executable, "-c", before + CLIENT + code, server.url]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        Answer(status=429),
        Answer(status=529),
        Answer(status=502, body=b"<html>Bad gateway</html>"),
        Answer(body=b'{"choices": [{"mess'),
        Answer(body=b""),
        Answer(body=[]),
        Answer(body={"choices": []}),
        Answer(body=b"[" * 100_000),
        Answer(body={"error": {"code": 502, "message": "upstream"}}),
        Answer(events=[{"choices": [{"delta": {"content": "return 1"}}]}]),
        Answer(events=[{"choices": [{"delta": {"content": "return 1"}}]}, {"error": {"code": "server_error"}}]),
        Answer(LONG, finish="error"),
        *(Answer(LONG, fault=fault) for fault in ("drop", "stall", "ping", "hang")),
    ],
)
def test_a_passing_fault_is_ridden_out(ask, fault, stream):
    with ModelServer(fault, "return 5") as server:
        model = server.model(timeout=0.3 if fault.fault else 60)
        assert ask(model, retries=True, on_text=len if stream else None).text == "return 5"


@pytest.mark.parametrize(
    ("status", "error", "remedy"),
    [
        (401, {"message": "Incorrect API key"}, "OPENAI_API_KEY"),
        (400, {"message": "API key not valid."}, "OPENAI_API_KEY"),
        (400, {"message": "Unsupported parameter: 'stop'"}, "'stop'. Check the parameters"),
        (403, {"message": "Your input was flagged"}, "Reword"),
        (404, "model 'x' not found", "model's name"),
        (429, {"message": "Quota exceeded", "code": "insufficient_quota"}, "Add credit"),
        (429, {"message": "No", "details": {"error_code": "enforced_spend_limit_reached"}}, "spending limit"),
        (429, {"message": "Request too large for gpt on tokens per min"}, "Lower"),
        (400, routed({"error": {"message": "top_k is out of range"}}), "top_k is out of range. Check"),
        (400, routed("no such region"), "no such region. Check"),
        (429, {"message": "Rate limit exceeded: free-models-per-day"}, "quota for the day"),
        (429, {"message": "Rate limit reached on tokens per day (TPD): Limit 200000"}, "quota for the day"),
        (429, google_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"), "quota for the day"),
        (429, routed({"error": google_quota("GenerateRequestsPerDayPerProjectPerModel")}), "quota for the day"),
    ],
)
def test_a_lasting_fault_fails_at_once_with_provider_cause_and_remedy(ask, status, error, remedy):
    server = ModelServer(Answer(status=status, body={"error": error}))
    with server, pytest.raises(ModelError, match=f"openai/scripted at {server.url}.* {status}: .*{remedy}") as caught:
        ask(server.model(), retries=True)
    assert (len(server.requests), pickle.loads(pickle.dumps(caught.value)).status) == (1, status)
    assert not isinstance(caught.value, ContextOverflow)


@pytest.mark.parametrize(
    "answer",
    [
        Answer(status=400, body={"error": {"message": "Too much", "code": "context_length_exceeded"}}),
        Answer("prompt is too long: 200251 tokens > 200000 maximum", status=400),
        Answer(status=400, body={"object": "error", "message": "This model's maximum context length is 4096 tokens."}),
        Answer(status=400, body=[{"error": {"message": "The input token count (9) exceeds the maximum (8)."}}]),
        Answer("Please reduce the length of the messages or completion.", status=400),
        Answer("Invalid request: Your request exceeded model token limit: 262144", status=400),
        Answer("InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]", status=400),
        Answer("Prompt exceeds max length", status=400),
        Answer("prompt token count of 70000 exceeds the limit of 64000", status=400),
        Answer("Input tokens exceed the configured limit of 272000 tokens.", status=400),
        Answer(status=400, body={"error": routed({"error": {"message": "prompt is too long: 9 tokens > 8"}})}),
        Answer("Context size has been exceeded.", status=500),
        Answer(status=413, body=b"<html>Request Entity Too Large</html>"),
        Answer(events=[{"type": "error", "code": "context_length_exceeded", "message": "Too much"}]),
    ],
)
def test_a_prompt_that_is_too_long_is_an_overflow(ask, answer):
    with ModelServer(answer) as server, pytest.raises(ContextOverflow):
        ask(server.model(), retries=True)
    assert len(server.requests) == 1


def test_an_outage_that_does_not_end_is_reported(ask):
    with ModelServer(Answer("down", status=503)) as server, pytest.raises(ModelError, match="503: down"):
        ask(server.model(), retries=True)
    assert len(server.requests) == retry.ATTEMPTS


def test_a_server_that_never_answered_is_given_up_sooner_than_one_that_went_away(ask, monkeypatch):
    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=lambda: 0))  # slow attempts would be fewer

    class Counted(Model):
        attempts = 0

        def complete(self, request):
            self.attempts += 1
            return super().complete(request)

    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        absent = Counted("openai/x", base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}/absent")
        with pytest.raises(ModelError, match=r"cannot be reached \(.*refused\).*server is running"):
            ask(absent, retries=True)
    with ModelServer("ok") as server, socket.socket() as placeholder:
        gone = Counted("openai/x", base_url=server.url)
        ask(gone)
        server.__exit__()
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(server.server_address)
        with pytest.raises(ModelError, match="cut off"):
            ask(gone, retries=True)
    assert (absent.attempts, gone.attempts) == (3, 1 + retry.ATTEMPTS)


@pytest.mark.parametrize(
    ("name", "value", "seconds"),
    [("Retry-After", "20", 20), ("retry-after-ms", "20000", 20), ("Retry-After", "date", 20), ("Retry-After", "?", 0)],
)
def test_retry_after_is_obeyed(ask, name, value, seconds):
    stop, slept, due = Stop(), [], time.time() + seconds
    headers = {name: formatdate(due + 1, usegmt=True) if value == "date" else value}
    stop.sleep = slept.append
    with ModelServer(Answer(status=503, headers=headers), "ok") as server:
        ask(server.model(), retries=True, stop=stop)
    assert (due - time.time() if value == "date" else seconds) <= slept[0] < seconds + 8


@pytest.mark.parametrize("wrap", [lambda error: [error], lambda error: {"error": routed(error)}])
def test_the_wait_in_geminis_details_is_obeyed(ask, wrap):
    quota = Answer(status=429, body=wrap({"error": google_quota("GenerateRequestsPerMinutePerProjectPerModel")}))
    stop, slept = Stop(), []

    def sleep(seconds):
        slept.append(seconds)
        raise Cancelled

    stop.sleep = sleep
    with ModelServer(quota) as server, pytest.raises(Cancelled):
        ask(server.model("gemini/m"), retries=True, stop=stop)
    assert 26 <= slept[0] < 30


def test_a_waiting_connection_is_kept_alive(ask, monkeypatch):
    made, connect = [], socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: made.append(self) or connect(self, address))

    def options(request):
        names = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE), (socket.IPPROTO_TCP, socket.TCP_NODELAY)]
        interval = made[-1].getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL)
        return f"{all(made[-1].getsockopt(*name) for name in names)} {interval}"

    with ModelServer(options) as server:
        assert ask(server.model()).text == "True 60"


def test_a_retry_after_of_hours_is_not_waited_for(ask):
    with ModelServer(Answer(status=429, headers={"Retry-After": "86400"}), "ok") as server:
        with pytest.raises(ModelError, match="429"):
            ask(server.model(), retries=True)
        assert ask(server.model(), retries=True).text == "ok"


def test_a_fan_out_slows_down_together(ask):
    room = threading.Semaphore(4)

    def limited(request):
        if not room.acquire(blocking=False):
            return Answer(status=429)
        time.sleep(0.02)
        room.release()
        return request.body["messages"][0]["content"]

    with ModelServer(limited) as server, ThreadPoolExecutor(150) as pool:
        texts = [str(n) for n in range(150)]
        assert list(pool.map(lambda text: ask(server.model(), text, retries=True).text, texts)) == texts
    assert len(server.requests) < 450


@pytest.mark.parametrize(
    "answer",
    [Answer(fault="hang"), Answer(LONG, fault="stall"), Answer(status=429, headers={"Retry-After": "200"})],
)
@pytest.mark.parametrize("on_text", [None, len])
def test_a_stop_ends_a_request_wherever_it_waits(ask, answer, on_text):
    stop = Stop()
    with ModelServer(answer) as server, ThreadPoolExecutor() as pool:
        asking = pool.submit(ask, server.model(f"openai/{id(stop)}"), retries=True, stop=stop, on_text=on_text)
        server.asked.wait()
        time.sleep(0.05)
        stop.set(Cancelled("enough"))
        assert asking.exception(30) is stop.error


def test_a_stop_ends_a_request_that_is_still_connecting(ask, monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_SECONDS", 3600)
    stop = Stop()
    with socket.create_server(("127.0.0.1", 0)) as mute, ThreadPoolExecutor() as pool:
        model = Model("openai/x", base_url=f"https://127.0.0.1:{mute.getsockname()[1]}")
        asking = pool.submit(ask, model, stop=stop)
        with mute.accept()[0]:
            stop.set(Cancelled("enough"))
            assert asking.exception(60) is stop.error


def test_ctrl_c_ends_a_request():
    with ModelServer(Answer(fault="hang")) as server:
        before = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
        with subprocess.Popen(client("ask()", server, before), stderr=subprocess.PIPE, text=True) as process:
            assert server.asked.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")


def test_a_fan_out_wider_than_the_descriptor_limit_gets_every_answer():
    before = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))"
    code = """
from concurrent.futures import ThreadPoolExecutor
texts = [str(n) for n in range(300)]
print(list(ThreadPoolExecutor(300).map(ask, texts)) == texts)"""
    with ModelServer(lambda request: Answer(request.body["messages"][0]["content"], delay=0.3)) as server:
        assert subprocess.check_output(client(code, server, before), text=True) == "True\n"


def test_a_connection_is_reused_but_not_by_a_forked_child():
    with ModelServer("ok") as server:
        subprocess.check_call(client("ask()\nif os.fork(): os.wait()\nask()", server))
    first, child, parent = (request.port for request in server.requests)
    assert first == parent != child


def test_an_error_in_on_text_is_not_taken_for_the_providers(ask):
    def closed(text):
        raise BrokenPipeError

    with ModelServer(LONG) as server:
        with pytest.raises(BrokenPipeError):
            ask(server.model(), retries=True, on_text=closed)
        assert (ask(server.model()).text, len(server.requests)) == (LONG, 2)


@pytest.mark.parametrize("on_text", [None, len])
def test_a_huge_reply_is_refused(ask, monkeypatch, on_text):
    monkeypatch.setattr(wire, "MAX_REPLY_BYTES", 10_000)
    monkeypatch.setattr(wire, "MAX_STREAM_BYTES", 10_000)
    with ModelServer("x" * 20_000) as server, pytest.raises(ModelError, match="too large"):
        ask(server.model(), retries=True, on_text=on_text)


def test_a_web_page_points_at_the_base_url(ask):
    page = Answer(body=b"<!doctype html>", headers={"Content-Type": "text/html"})
    with ModelServer(page) as server, pytest.raises(ModelError, match=r"web page.*base URL"):
        ask(server.model(), retries=True)


SECRET = "sk-0123456789abcdef"


@pytest.mark.parametrize(
    "answer",
    [
        Answer(f"Incorrect key \x1b[2J{SECRET}", status=401),
        Answer("x" * 590 + SECRET, status=400),
        Answer(status=500, body=SECRET.encode()),
        Answer(events=[{"error": {"message": SECRET}}]),
        Answer(body={"choices": [{"message": {"refusal": SECRET}}]}),
        Answer(status=307, headers={"Location": f"/?key={SECRET}"}),
    ],
)
def test_a_key_that_the_provider_echoes_is_not_shown(ask, caplog, answer):
    caplog.set_level(logging.DEBUG)
    with ModelServer(answer) as server, pytest.raises(ModelError) as caught:
        ask(model := server.model(api_key=SECRET))
    shown = "".join(traceback.format_exception(caught.value)) + repr(model) + caplog.text
    assert "[hidden]" in shown
    assert "sk-0123" not in shown
    assert "\x1b" not in shown


def test_a_redirect_is_not_followed(ask):
    with ModelServer("ok") as other, ModelServer(Answer(status=307, headers={"Location": other.url})) as server:
        with pytest.raises(ModelError, match=f"redirect to {other.url}"):
            ask(server.model(), retries=True)
        assert not other.requests


def test_proxy_variables_are_obeyed_except_for_loopback(ask, monkeypatch):
    with ModelServer("proxied") as proxy, ModelServer("direct") as server:
        resolve = socket.getaddrinfo
        monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest: resolve("127.0.0.1", *rest))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTP_PROXY", f"http://me:p%40ss@127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("NO_PROXY", "inside.invalid")
        outside, inside = (server.url.replace("127.0.0.1", f"{side}side.invalid") for side in ("out", "in"))
        texts = [ask(server.model(base_url=url)).text for url in (outside, inside, server.url)]
        assert texts == ["proxied", "direct", "direct"]
        assert proxy.requests[0].path == f"{outside}/chat/completions"
        assert proxy.requests[0].headers["proxy-authorization"] == "Basic bWU6cEBzcw=="
        monkeypatch.setenv("HTTP_PROXY", f"socks5://127.0.0.1:{proxy.server_port}")
        with pytest.raises(UsageError, match="http_proxy"):
            ask(server.model(base_url=outside))


@pytest.fixture
def secure(tmp_path):
    """A server with a private certificate, and that certificate."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    names = "subjectAltName=IP:127.0.0.1,DNS:model.invalid"
    subprocess.run([*command.split(), names, "-out", cert, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with ModelServer("ok", tls=context) as server:
        yield server, {"SSL_CERT_FILE": str(cert)}


def test_certificates_are_checked(ask, secure):
    server, trust = secure
    with pytest.raises(ModelError, match="SSL_CERT_FILE"):
        ask(server.model(), retries=True)
    assert not server.requests
    assert subprocess.check_output(client("print(ask())", server), env=trust, text=True) == "ok\n"


def test_an_empty_openssl_store_gives_way_to_the_systems(secure):
    server, trust = secure
    before = f"""
import ssl, truststore
ssl.get_default_verify_paths = lambda paths=ssl.get_default_verify_paths(): paths._replace(cafile=None, capath=None)
class System(truststore.SSLContext):
    def __init__(self, protocol):
        super().__init__(protocol)
        self.load_verify_locations({trust["SSL_CERT_FILE"]!r})
if TRUSTED:
    truststore.SSLContext = System
"""
    trusted, unknown = (
        subprocess.run(client("print(ask())", server, f"TRUSTED = {known}{before}"), env=BARE, capture_output=True)
        for known in (True, False)
    )
    assert trusted.stdout == b"ok\n"
    assert b"SSL_CERT_FILE" in unknown.stderr


def test_https_goes_through_a_proxys_tunnel(secure):
    server, trust = secure

    def pump(source, sink):
        with contextlib.suppress(ConnectionError):  # The client exits without a goodbye, which may reset either side.
            while data := source.recv(65536):
                sink.sendall(data)

    def tunnel(listener):
        with listener.accept()[0] as near, socket.create_connection(server.server_address) as far:
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                head += near.recv(1)
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            back = pool.submit(pump, far, near)
            pump(near, far)
            with contextlib.suppress(OSError):  # Already reset.
                far.shutdown(socket.SHUT_RDWR)
            back.result()
            return head

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        head = pool.submit(tunnel, listener)
        env = {**trust, "HTTPS_PROXY": f"127.0.0.1:{listener.getsockname()[1]}", "OPENAI_API_KEY": SECRET}
        command = [*client("print(ask(), ask())", server)[:-1], "https://model.invalid/v1"]
        assert subprocess.check_output(command, env=env, text=True) == "ok ok\n"
        assert head.result().startswith(b"CONNECT model.invalid:443")
        assert SECRET.encode() not in head.result()
