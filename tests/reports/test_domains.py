"""The table of domains, in every report."""

import re
from html import unescape

import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from rich.cells import cell_len

from rl_gate.reports import html, junit, markdown, terminal
from rl_gate.verdict import DomainSummary, Series
from rl_gate_tape.text import printable
from support import verdicts
from support.mixes import forgetting
from support.runs import Run

REPORTS = {
    "terminal": lambda verdict: terminal.as_text(verdict).plain,
    "markdown": markdown.render,
    "html": html.render,
    "junit": junit.render,
}


def domain(name, status="pass", before=0.4, after=0.8):
    return DomainSummary(name=name, samples=1200, before=before, after=after, status=status, scored_on="eval success")


def having(*domains):
    """With no curves, as drawing them takes most of the time."""
    return verdicts.collapsed().model_copy(update={"domains": list(domains), "series": Series()})


@pytest.mark.parametrize("report", REPORTS)
def test_it_gives_each_domains_scores_with_the_gravest_first(report):
    unseen = domain("proofs", "not_checked", None, None)
    shown = REPORTS[report](having(domain("algebra"), unseen, domain("poetry", "fail", 0.45, 0.001)))
    assert re.search(r"(?s)poetry.*45\.0%.*0\.1%.*1,200.*algebra.*40\.0%.*80\.0%.*proofs.*none", shown)
    assert not re.search('[dD]omains?(<| +status|\n|")', REPORTS[report](having()).split("</style>")[-1])


@pytest.mark.parametrize(("report", "limit"), [("terminal", 4000), ("markdown", 6000), ("html", 9e4), ("junit", 7e4)])
def test_of_thousands_it_lists_the_gravest_and_those_that_fell(report, limit):
    many = [domain(f"set-{number}") for number in range(4998)]
    shown = REPORTS[report](having(*many, domain("slipped", after=0.3), domain("doubted", "warn")))
    assert re.search(r"(?s)doubted.*slipped.*set-0.* of 5,000 domains are listed; 1 warned, 4,999 passed", shown)
    assert len(shown) < limit


@pytest.mark.parametrize("name", [*verdicts.AWKWARD_TEXTS, r"a\|b"], ids=range(len(verdicts.AWKWARD_TEXTS) + 1))
def test_a_name_stays_text(name):
    verdict, spelt = having(domain(name, "fail")), printable(name)
    printed = terminal.to_bytes(terminal.as_text(verdict)).decode()
    assert all(line.isprintable() for line in printed.split("\n")) and not re.search(r"(?m)^\s*::|##\w*\[", printed)
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown.render(verdict))
    cells = [blocks[at + 1].children for at, block in enumerate(blocks) if block.type == "td_open"]
    assert {token.type for token in cells[0]} <= {"text", "code_inline"}
    first, second = ("".join(token.content for token in cell) for cell in cells[:2])
    assert (first, second) == (spelt.replace("|", r"\x7c"), "❌ fail")
    assert unescape(re.search("<bdi>([^<]*)</bdi>", html.render(verdict))[1]) == spelt
    _, suite = JUnitXml.fromstring(junit.render(verdict).encode())
    assert ([case.name for case in suite], suite.failures) == ([spelt], 1)


def test_wide_letters_keep_the_columns_straight():
    lines = terminal.as_text(having(domain("数学の問題"), domain("code"))).plain.splitlines()
    assert len({cell_len(line) for line in lines if line.endswith("eval success")}) == 1


def test_the_page_lists_the_tasks_that_fell_and_the_lowest_only_where_none_did():
    mixed, one_epoch = (
        html.render(run.judge().model_copy(update={"series": Series()})) for run in (forgetting(), Run())
    )
    assert ("held-out-7<" in mixed, "held-out-1<" in mixed, "Lowest-scoring" in mixed) == (True, False, False)
    assert "they may always have been hard" in one_epoch


def test_no_domain_looks_green_on_a_verdict_that_was_set_aside():
    assert 'class="badge superseded">pass' in html.render(having(domain("code")), notice="The tape has grown.")


def test_the_page_says_which_check_a_domain_failed_and_makes_no_command_of_its_name():
    name = "`rl-gate push x`"
    run = Run(40, 16).change({"domain": lambda event: ("a", name)[event["group_index"] % 2], "truncated": False})
    page = html.render(run.change({"truncated": True}, domain=name).judge())
    assert re.findall(r'</span> <span class="quiet">(.*)</span></td>\n<td class="number"', page) == ["truncation"]
    assert '<code class="whole">rl-gate push' not in page
