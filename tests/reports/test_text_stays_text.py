"""What a tape says is shown, never obeyed, and secrets are not shown at all. The page is tested in a browser too."""

import json
import re

import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from rich.text import Text

from rl_gate.reports import junit, markdown, terminal
from rl_gate_tape.text import printable
from support.command import rl_gate
from support.verdicts import AWKWARD_TEXTS, run_that_says

every_text = pytest.mark.parametrize("text", AWKWARD_TEXTS, ids=range(len(AWKWARD_TEXTS)))


@every_text
@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["text", "json"])
def test_in_a_job_log(text, flags, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    done = rl_gate("judge", run_that_says(text).save(tmp_path / "run.jsonl"), *flags)
    assert done.code == 1
    assert all(line.isprintable() for line in (done.out + done.err).split("\n"))
    assert not re.search(r"^\s*::|##\w*\[", done.out, re.MULTILINE)
    assert all(re.match(r"::(error|warning) title=rl-gate [^:]+::", line) for line in done.err.splitlines())
    if flags:
        assert done.json()["run_id"] == printable(text)
    else:
        assert printable(text).replace("##", r"#\x23") in done.out


def test_no_line_for_a_terminal_starts_like_a_workflow_command():
    assert terminal.to_bytes(Text("a::b\n  ::error::c")) == b"a::b\n  :\\x3aerror::c\n"


@every_text
def test_in_junit(text):
    (suite,) = JUnitXml.fromstring(junit.render(run_that_says(text).judge()).encode())
    assert suite.name == f"rl-gate.{printable(text)}"
    assert printable(text) in next(case for case in suite if case.name == "finished").result[0].text


@every_text
def test_in_markdown(text):
    def read(words):
        blocks = MarkdownIt("commonmark").enable("table").parse(markdown.render(run_that_says(words).judge()))
        inline = [token for block in blocks for token in block.children or []]
        markup = [token.type for token in [*blocks, *inline] if token.type not in ("text", "code_inline")]
        return markup, "".join(token.content for token in inline)

    markup, shown = read(text)
    assert markup == read("plain")[0]
    assert shown.count(printable(text)) == read("plain")[1].count("plain")


def test_secrets_are_in_no_output(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    secret = "hunter2<&>_hunter2"
    (tmp_path / "flags.json").write_text(json.dumps({"key": secret}))
    tape = run_that_says(f"with {secret}").save(tmp_path / f"{secret}.jsonl")
    files = {f"--{kind}": tmp_path / kind for kind in ("out", "html", "junit", "markdown")}
    done = rl_gate("judge", tape, "--flags-json", tmp_path / "flags.json", *(f"{k}={v}" for k, v in files.items()))
    for output in (done.out, done.err, *(path.read_text() for path in files.values())):
        assert "[redacted]" in output
        assert "hunter2" not in output
