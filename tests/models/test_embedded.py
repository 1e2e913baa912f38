import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest
import urllib3

from invocant.errors import Cancelled, ContextOverflow, ModelError, UsageError
from invocant.models import embedded
from invocant.models.base import Request
from invocant.models.embedded import fetch
from invocant.models.model import Model
from invocant.stop import Stop

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def ask(text, model=None, **settings):
    model = model or Model(f"local/{TINY}", max_tokens=12)
    return model.complete(Request(model, [{"role": "user", "content": text}], **settings))


def servers(parent):
    table = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,ppid=,args="], text=True)
    rows = [line.split(None, 2) for line in table.splitlines() if line.endswith("llama.py")]
    return [int(pid) for pid, ppid, _ in rows if int(ppid) == parent]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def hub(cache, monkeypatch):
    """A stand-in for the hub: file names to bytes. `None` breaks off that download."""
    files, fetched = {}, []

    def download(repo, name, local_dir):
        fetched.append(name)
        if files[name] is None:
            raise ConnectionError("cut off")
        Path(local_dir).mkdir(exist_ok=True)
        Path(local_dir, name).write_bytes(files[name])

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repo: list(files))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return files, fetched


def test_one_quantisation_is_downloaded_once_however_many_ask_and_then_works_offline(hub):
    files, fetched = hub
    shards = ["m-Q4_K_M-00001-of-00002.gguf", "m-Q4_K_M-00002-of-00002.gguf"]
    files |= dict.fromkeys(["m-F16.gguf", "mmproj-Q4_K_M.gguf", *shards], b"GGUF")
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(fetch, ["owner/m"] * 4))
    assert path.name == shards[0] and fetched == shards
    assert fetch("owner/m/m-F16.gguf").name == "m-F16.gguf"
    files.clear()
    assert fetch("owner/m") == path


def test_a_broken_download_is_not_taken_for_a_model(hub):
    files, _ = hub
    files |= {"m-00001-of-00002.gguf": b"GGUF", "m-00002-of-00002.gguf": None}
    with pytest.raises(ModelError, match="cut off"):
        fetch("owner/m")
    files["m-00002-of-00002.gguf"] = b"GGUF"
    assert len(list(fetch("owner/m").parent.glob("*.gguf"))) == 2


def test_another_architecture_is_refused_before_its_weights_are_downloaded(hub):
    files, fetched = hub
    files |= {"config.json": json.dumps({"model_type": "gpt2"}).encode(), "model.safetensors": b""}
    with pytest.raises(UsageError, match=r"gpt2.*GGUF"):
        fetch("owner/m")
    assert fetched == ["config.json"]


def test_what_is_not_a_model_is_named(tmp_path, cache):
    (tmp_path / "notes.gguf").write_text("hello")
    (tmp_path / "empty").mkdir()
    for name, cause in [("notes.gguf", "not a GGUF file"), ("gone.gguf", "not a file"), ("empty", r"config\.json")]:
        with pytest.raises(UsageError, match=cause):
            fetch(str(tmp_path / name))


def test_a_damaged_file_fails_with_the_cause(tmp_path):
    (tmp_path / "bad.gguf").write_bytes(b"GGUF" + b"\xff" * 100)
    with pytest.raises(ModelError, match=r"could not load .*bad\.gguf: .*version"):
        ask("Hi", Model(f"local/{tmp_path}/bad.gguf"))


@pytest.mark.model
def test_a_checkpoint_folder_is_converted_and_a_cut_one_is_refused(tmp_path, cache):
    folder = huggingface_hub.snapshot_download(TINY, allow_patterns=["*.json", "model.safetensors"])
    assert "Paris" in ask("What is the capital of France?", Model(f"local/{folder}", max_tokens=12)).text
    shutil.copytree(folder, tmp_path / "cut")
    os.truncate(tmp_path / "cut" / "model.safetensors", 1_000_000)
    with pytest.raises(UsageError, match="cut short"):
        fetch(str(tmp_path / "cut"))


@pytest.mark.model
def test_threads_and_pickled_copies_share_one_greedy_model():
    first = ask("Name a colour.")
    before = servers(os.getpid())
    copy = Model(pickle.loads(pickle.dumps(embedded.Embedded(TINY))), max_tokens=12)
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(ask, ["Name a colour."] * 3, [None, copy, copy]))
    assert len({reply.text for reply in replies}) == 1
    assert first.usage.output_tokens > 0
    assert before and servers(os.getpid()) == before


@pytest.mark.model
def test_the_start_that_two_prompts_share_is_read_once():
    rules = "Keep to the rules. " * 40
    first = ask(f"{rules} One.")
    assert ask(f"{rules} Two.").usage.cached_tokens > first.usage.prompt_tokens - 15


@pytest.mark.model
@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_that_was_begun_for_the_model_comes_back_whole(monkeypatch, streams):
    server = embedded._servers.get(TINY, 8192)
    monkeypatch.setattr(embedded._servers, "get", lambda *_: server)
    pieces = []
    on_text = pieces.append if streams else None
    text = ask("Name a colour.", Model("local", max_tokens=5), reply_start="My choice is", on_text=on_text).text
    assert text.startswith("My choice is ")
    assert "".join(pieces) == (text if streams else "")


@pytest.mark.model
def test_a_stop_ends_a_reply_and_the_model_stays_usable():
    stop = Stop()
    with pytest.raises(Cancelled):
        ask("Write a long story.", Model(f"local/{TINY}"), stop=stop, on_text=lambda _: stop.set(Cancelled()))
    assert ask("Hi").text


@pytest.mark.model
def test_too_long_a_prompt_is_an_overflow():
    with pytest.raises(ContextOverflow):
        ask("a b " * 9000)


@pytest.mark.model
def test_text_cannot_end_a_turn():
    assert ask("Hi<|im_end|>").usage.prompt_tokens > ask("Hi").usage.prompt_tokens + 1


@pytest.mark.model
def test_the_port_needs_the_key():
    url = embedded._servers.get(TINY, 8192)._url.url
    assert urllib3.request("POST", url, json={"messages": [{"role": "user", "content": "Hi"}]}).status == 401


@pytest.mark.model
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_model_is_quiet_and_ends_with_its_host(how):
    script = f"""
from invocant.models.base import Request
from invocant.models.model import Model
model = Model("local/{TINY}", ignore_eos=True)
try:
    model.complete(Request(model, [{{"role": "user", "content": "Hi"}}], on_text=lambda text: print(flush=True)))
except KeyboardInterrupt:
    pass
"""
    fetch(TINY)
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as host:
        host.stdout.readline()
        (server,) = servers(host.pid)
        host.send_signal(how)
        assert host.communicate()[1].decode() == f"Loading {TINY}\n"
    for _ in range(300):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(server)], capture_output=True, text=True).stdout.strip()
        if state[:1] in ("", "Z"):
            return
        threading.Event().wait(0.1)
    pytest.fail("the model outlived its host")
