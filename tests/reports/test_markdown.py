import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rl_gate.reports import markdown
from rl_gate_tape.text import printable
from support import verdicts

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"`*_[]()<>&\\|~$@#:!-+.,;/= \n\t", "a", "1", "www.", "http://", "é", "``", "&lt;"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).filter(str.strip))
@example("1. a")
@example("a  ` b")
def test_any_text_reads_back_as_written_and_its_markup_is_in_code(words):
    opening, inline, _ = PARSER.parse(markdown.text(words))
    assert opening.type == "paragraph_open"
    assert {token.type for token in inline.children} <= {"text", "code_inline"}
    assert "".join(token.content for token in inline.children) == printable(words).strip()
    prose = " ".join(token.content for token in inline.children if token.type == "text")
    assert not re.search(r"[@#$~!&|<\\]|:\w|://|www\.\w", prose)


def test_ordinary_sentences_are_left_alone():
    sentence = 'reward fell by -0.5 (bounds -1e-05 to +2) in rounds 1,000 to 1,010: the run\'s "answer" is 5%.'
    assert markdown.text(sentence) == sentence
    assert markdown.text("Lower grad_norm, or give --rounds.") == "Lower `grad_norm`, or give `--rounds`."


def test_the_verdict_comes_first_then_the_reasons_then_the_figures():
    summary = markdown.render(verdicts.collapsed())
    (finding, *_) = verdicts.collapsed().check("no-collapse").findings
    assert summary.startswith("## ❌ rl-gate: FAIL `exp`\n")
    places = [summary.index(each) for each in ("no-collapse", finding.place, "records no checkpoint", "1,920 samples")]
    assert places == sorted(places)


def test_a_pass_that_cannot_be_promoted_does_not_look_like_one():
    summary = markdown.render(verdicts.passing(), notice="the tape has grown")
    assert summary.startswith("## ⚠️ rl-gate: NOT PROMOTABLE `exp`\n\n> the tape has grown\n")


@pytest.mark.parametrize("text", ["`" * 2000, "@ a " * 500, "😀" * 2000], ids=["fences", "spans", "wide"])
def test_the_largest_verdict_fits_in_a_comment_and_names_every_check(text):
    verdict = verdicts.largest(text)
    summary = markdown.render(verdict)
    assert len(summary.encode("utf-16-le")) // 2 < 65_536
    assert all(check.id in summary for check in verdict.checks)
