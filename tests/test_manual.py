"""The manual does what it says."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from rl_gate.cli.app import parser_for
from rl_gate.policy.policy import load_policy
from support.command import rl_gate
from support.manual import ROOT, blocks, follow

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/blocked.md"])
def test_each_command_prints_what_the_page_shows(page, tmp_path):
    follow(page, tmp_path, Path(sys.executable).parent)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_has_real_flags_and_settings(page, tmp_path):
    for line in re.findall(r"(?m)^rl-gate (.*)", "".join(blocks(page, "sh"))):
        command, words = parser_for(), shlex.split(line.partition(" -- ")[0], comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags, line
    for policy in blocks(page, "toml"):
        (tmp_path / "policy.toml").write_text(policy)
        load_policy(str(tmp_path / "policy.toml"))


def test_the_loop_that_records_itself_passes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/recording.md"
    exec(blocks(page, "python")[0], {})
    assert rl_gate(*blocks(page, "sh")[0].split()[1:]).code == 0


def without_code(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", without_code(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[2:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
