"""Every Python example in the manual runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("*/README.md")])
PAGES += sorted(ROOT.glob("examples/*/README.md"))
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]


def examples(page):
    found = re.findall(r"(<!-- (?:not run:|from) .*? -->\n)?^```python\n((?s:.*?))^```$", page.read_text(), re.M)
    return [(code, not excuse) for excuse, code in found]


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    for code, _ in examples(page):
        compile(code, name(page), "exec", flags=0x2000)  # top-level await
    for key in [key for key in os.environ if key.endswith("_API_KEY")]:
        monkeypatch.delenv(key)
    monkeypatch.setenv("INVOCANT_STORE", str(tmp_path / "store.db"))
    (tmp_path / "example.py").write_text("\n".join(code for code, runs in examples(page) if runs))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/guides/*.md")), ids=name)
def test_a_guide_quotes_its_program_as_it_is(page):
    def words(code):
        return " ".join(code.split())

    quotes = re.findall(r"<!-- from (.*?) -->\n```python\n((?s:.*?))^```$", page.read_text(), re.M)
    assert quotes
    for path, code in quotes:
        for piece in re.split(r"(?m)^ *\.\.\.$", code):  # such a line stands for what is left out
            assert words(piece) in words((ROOT / path).read_text())


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_lists_each_exported_name_and_only_names_that_exist():
    listed = defaultdict(set)
    for module, names in re.findall(r"^\| `([\w.]+)` \| (.*?) \|", (ROOT / "docs/reference.md").read_text(), re.M):
        listed[module].update(re.findall(r"\w+", names))
    assert "invocant" in listed
    for path, names in listed.items():
        module = import_module(path)
        assert [name for name in names if not hasattr(module, name)] == [], path
        if path != "invocant.values.codec":  # which exports more to the rest of the package
            assert set(getattr(module, "__all__", ())) <= names, path
