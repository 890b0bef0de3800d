"""The examples in the manual run, its links lead somewhere, and its reference matches the code."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import insitu
from tests.support.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run:[^\n]*\n)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SHOP = "postgresql://ana@db/shop"


@pytest.fixture
def shop(cluster):
    """The database of the PostgreSQL page."""
    cluster.run("DROP TABLE IF EXISTS homes, scored", "routines")
    cluster.load("routines", "homes", insitu.example().to_arrow())
    return cluster


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for skipped, language, code in BLOCK.findall(page.read_text()):
        if skipped:
            continue
        if SHOP in code:
            code = code.replace(SHOP, request.getfixturevalue("shop").url("routines"))
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh":
            for command in re.findall(r"^(?:scripts/)?insitu (.*)", code.replace("\\\n", ""), re.MULTILINE):
                # Those that need a running service are tried in tests/service.
                if not command.startswith(("serve", "submit", "jobs")):
                    run(*shlex.split(command, comments=True), stdin=subprocess.DEVNULL)
        elif language == "sql" and page.name == "postgres.md":
            result = request.getfixturevalue("shop").psql(code)
            assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_reference_is_current():
    written = subprocess.run(
        [sys.executable, ROOT / "scripts/reference.py"], capture_output=True, text=True, check=True
    )
    assert written.stdout == (ROOT / "docs/reference.md").read_text()
