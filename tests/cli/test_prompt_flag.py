from pathlib import Path

from support.model_server import text_of


def test_a_wording_is_picked_by_name(cli):
    server = cli.model("return 1")
    assert cli("run", "Go.", "--prompt", "small").returncode == 0
    assert len(server.requests[0].body["messages"]) > 2


def test_a_file_replaces_the_wording_and_a_resumed_run_finds_it_from_anywhere(cli):
    server = cli.model("return 1")
    Path("mine.txt").write_text("Reply with Python.\n")
    Path("elsewhere").mkdir()
    cli("run", "Go.", "--prompt", "mine.txt", "--id", "r", "--turns", "0")
    assert cli("resume", "r", "--turns", "9", cwd="elsewhere").stdout == "1\n"
    assert text_of(server.requests[0].body["messages"][0]) == "Reply with Python."


def test_a_name_that_is_neither_is_refused(cli):
    cli.model("return 1")
    done = cli("run", "Go.", "--prompt", "tiny")
    assert done.returncode == 2 and "standard, small or a text file" in done.stderr
