import json
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.model_server import Answer
from support.serving import in_thread, parrot, until

from invocant import Agent, Approve, Run, invoke
from invocant.journal.store import Store
from invocant.serve.app import App
from invocant.serve.keys import Key
from invocant.testing import Scripted


def suggested(done):
    return shlex.split(done.stderr.rpartition("To go on: invocant ")[2])


@pytest.mark.parametrize("cap", ["--calls", "--turns"])
def test_a_capped_run_goes_on_from_anywhere_with_its_inputs_model_and_grants(cli, monkeypatch, cap):
    server = cli.model("x = n[0] + 1", "(out / 'new').write_text(piped)\nreturn x")
    Path("out").mkdir()
    words = ["t", "n=[1]", "out=@out", "piped=@-", "--write", "out", cap, "1", "--store", "my runs.db"]
    stopped = cli("run", *words, input="from a pipe")
    assert stopped.returncode == 3
    monkeypatch.delenv("INVOCANT_MODEL")
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert cli(*suggested(stopped)[:-2], cwd="/").returncode == 3
    done = cli(*suggested(stopped), cwd="/")
    assert (done.stdout, Path("out/new").read_text(), len(server.requests)) == ("2\n", "from a pipe", 2)


def test_a_killed_run_is_listed_as_such_and_resumes(cli):
    def kill(request):
        process.kill()
        return Answer(fault="hang")

    cli.model("x = 6", kill, "return x * 7")
    process = cli.start("run", "Multiply", "--id", "job")
    process.wait(60)
    assert [(run["id"], run["status"]) for run in json.loads(cli("runs", "--json").stdout)] == [("job", "killed")]
    assert cli("resume", "job").stdout == "42\n"


def test_an_id_repeats_its_result_and_refuses_other_inputs(cli):
    server = cli.model("return n")
    assert cli("run", "t", "n=1", "--id", "a").stdout == "1\n"
    other = cli("run", "t", "n=2", "--id", "a")
    assert other.returncode == 2 and "other inputs" in other.stderr
    assert (cli("resume", "a").stdout, len(server.requests)) == ("1\n", 1)


def test_piped_input_outlives_a_failing_server(cli):
    cli.model(Answer(status=401), "return data")
    failed = cli("run", "t", "data=@-", input="only copy")
    assert failed.returncode == 4
    assert cli(*suggested(failed)).stdout == "only copy\n"


def test_no_secret_is_stored_or_printed(cli, monkeypatch):
    url = cli.model("x = 1", "return x").url + "?key=hunter2"
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2")
    stopped = cli("run", "t", "--base-url", url, "--calls", "1", "--id", "a")
    assert stopped.returncode == 3 and "hunter2" not in stopped.stderr
    assert "Give --base-url" in cli("resume", "a", "--calls", "2").stderr
    assert cli("resume", "a", "--calls", "2", "--base-url", url).stdout == "1\n"
    assert b"hunter2" not in b"".join(file.read_bytes() for file in Path().glob("store.db*"))


def test_an_edited_grant_is_found_and_not_used(cli):
    server = cli.model("x = 1", "return x")
    cli("run", "t", "--calls", "1", "--no-network", "--id", "a")
    assert "intact" in cli("verify", "a").stdout
    with closing(sqlite3.connect("store.db")) as database, database:
        (data,) = database.execute("select data from invocant_entries where kind = 'command'").fetchone()
        edited = data.replace(b"network\xc2", b"network\xc3")
        database.execute("update invocant_entries set data = ? where kind = 'command'", [edited])
    verified = cli("verify", "a", "--json")
    assert (verified.returncode, json.loads(verified.stdout)["ok"]) == (6, False)
    assert (cli("resume", "a", "--calls", "2").returncode, len(server.requests)) == (6, 1)


def test_a_programs_run_can_be_listed_shown_and_deleted(cli):
    script = Scripted(["print(add(1, 2))", "x = invoke(task='Inner job')\nreturn x + 1", "1 / 0", "return 8"])
    invoke(Run("job"), script, task="[red]Outer\x1b[2J\njob", add=lambda a, b: a + b)
    assert cli("runs").stdout.splitlines()[1].endswith("[red]Outer\\x1b[2J job")
    shown = cli("show", "job").stdout
    parts = ["finished", "[red]Outer\\x1b[2J", "add(1, 2) → 3", "Task: Inner job", "│ ZeroDivisionError", "→ int: 9"]
    assert sorted(parts, key=shown.index) == parts
    assert "the program that made it" in cli("resume", "job").stderr
    assert cli("rm", "job", "typo").returncode == 2 and Store.open().info("job")
    assert cli("rm", "job").returncode == 0 and not Store.open().info("job")


def test_reading_makes_no_store(cli):
    assert cli("runs", "--json").stdout == "[]\n"
    assert "no run or session 'a'" in cli("show", "a").stderr
    assert cli("runs", "--store", "typo.db").returncode == 6
    assert not list(Path().iterdir())


def test_doctor_reports_each_part_and_what_to_do(cli):
    server = cli.model()
    healthy = cli("doctor")
    assert healthy.returncode == 0 and not server.requests and not Path("store.db").exists()
    assert all(part in healthy.stdout for part in ("confinement", "openai/scripted at 127.0.0.1", "store.db"))
    Path("store.db").write_text("not a database" * 100)
    ill = cli("doctor", "--model", "anthropic/claude")
    assert (ill.returncode, ill.stdout.count("PROBLEM")) == (1, 2)
    assert "ANTHROPIC_API_KEY" in ill.stdout and "--store" in ill.stdout


def test_a_servers_records_lead_to_their_session_and_are_neither_listed_nor_removed(cli):
    with in_thread(App(Agent(Scripted(parrot)), keys=[Key("bob", "b" * 48, calls=5)])) as server:
        client = server.client("b" * 48)
        conversation, unused = client.conversations.create().id, client.conversations.create().id
        response = client.responses.create(input="return 6 * 7", conversation=conversation).id
    (session,) = json.loads(cli("runs", "--json").stdout)
    assert (session["kind"], session["status"]) == ("session", "finished")
    for words in ["show", response], ["show", conversation], ["export", response, "--format", "atif"]:
        done = cli(*words)
        assert "6 * 7" in done.stdout and session["id"] in done.stderr
    assert "no session" in cli("show", unused).stderr
    Store.open().writer("retry_1", "retry").close()
    assert "no turns" in cli("show", "retry_1").stderr
    for id, advice in ("retry_1", "no longer needed"), (conversation, "Ask the server"):
        refused = cli("rm", session["id"], id)
        assert refused.returncode == 2 and advice in refused.stderr
        assert Store.open().info(id) and Store.open().info(session["id"])


def test_removing_a_served_session_takes_its_responses_and_leaves_no_trace(cli):
    with in_thread(App(Agent(Scripted(parrot), Approve(), send=len), grace=0)) as server:
        client = server.client()
        conversation = client.conversations.create().id
        said = [client.responses.create(input="return 'confidential'", conversation=c).id for c in (conversation, None)]
        sessions = [info.id for info in Store.open().list("session")]
        assert cli("rm", *sessions).returncode == 0
        assert Store.open().list() == []
        for request in {"conversation": conversation}, *({"previous_response_id": id} for id in said):
            assert server.http("POST", "/responses", json={"input": "return 1", **request}).status_code == 404
        client.responses.create(input="send('x')", background=True)
        until(server.approvals)
    assert b"confidential" not in Path("store.db").read_bytes()
    (unfinished,) = Store.open().list("session")
    refused = cli("rm", unfinished.id)  # the next server would run its message again from the start
    assert refused.returncode == 6 and "unfinished" in refused.stderr and Store.open().info(unfinished.id)
