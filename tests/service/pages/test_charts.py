"""The points that a zoomed chart asks for."""

import html
import json
import re

import pytest

from rl_gate.checks.catalog import CHECKS
from support.answers import answered
from support.pages import with_a_dip
from support.runs import Run, episodes, to_bytes
from support.server import new_token


def zoomed(server, run, first, last, **page):
    """Through the address that the run's page gives its script."""
    link = html.unescape(re.search(r'data-detail="(.*?)"', server.get(f"/runs/{run}", params=page).text)[1])
    return server.get(f"/runs/{link}&first={first}&last={last}").raise_for_status().json()


def lines(numbers):
    return [values for chart in numbers["charts"].values() for values, *_ in chart["lines"].values()]


def test_a_zoom_reaches_single_rounds_with_or_without_a_verdict(server, run):
    server.add(run, with_a_dip().to_bytes())
    unjudged = zoomed(server, run, 1234, 1245)
    server.judge(run)
    assert unjudged["firsts"] == unjudged["lasts"] == list(range(1234, 1246))
    assert lines(unjudged)[0] == lines(zoomed(server, run, 1234, 1245))[0]
    assert [each > 0 for each in lines(unjudged)[0]] == [True, *[False] * 10, True]


def test_a_zoom_of_an_ungrouped_run_reaches_single_episodes(server, run):
    server.add(run, episodes(range(600)).change({"length": lambda event: 2 * event["reward"]}).to_bytes())
    found = zoomed(server, run, 109, 112)
    assert (found["firsts"], found["rounds"][0]) == ([109, 110, 111, 112], [10, 10, 11, 11])
    assert (lines(found)[0], lines(found)[-1]) == ([108, 109, 110, 111], [216, 218, 220, 222])


def test_a_zoom_of_a_log_reaches_single_steps(server, run, tmp_path):
    (log := tmp_path / "log.jsonl").write_bytes(to_bytes({"step": n, "reward": n % 7} for n in range(1000)))
    assert server.command("push", log, "--run", run).code == 0
    assert lines(zoomed(server, run, 700, 703)) == [[0, 1, 2, 3]]


def test_the_chart_of_a_finding_zooms_too(server, run):
    server.add(run, answered(40, 8).change({"truncated": lambda event: event["policy_version"] >= 30}).to_bytes())
    server.judge(run)
    assert [0, 0, 1, 1] in lines(zoomed(server, run, 28, 31))


def test_an_earlier_verdict_zooms_into_the_rounds_that_it_saw(server, run):
    server.add(run, Run(20, chance=lambda at: 0).drop("rl_run_end").to_bytes())
    first = server.judge(run)["id"]
    server.add(run, Run(10, first=10, resumed_from=10, chance=lambda at: 1).to_bytes())
    server.judge(run)
    assert lines(zoomed(server, run, 15, 15, verdict_id=first))[0] == [0]
    assert lines(zoomed(server, run, 15, 15))[0] == [1]


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("first=9&last=2", 200),
        ("first=-99999999999&last=99999999999", 200),
        ('first=0&last=2&curves=[{"curve":"part:x","domain":"y"},{"curve":"z"}]', 200),
        ("first=0&last=2&curves=reward", 422),
        ("first=0", 422),
        ("first=0&last=2&verdict_id=999999", 404),
    ],
)
def test_a_reader_gets_numbers_or_a_refusal_and_never_text(server, run, query, status):
    server.add(run, answered(4).to_bytes())
    reader = {"Authorization": f"Bearer {new_token(server.database, 'read')}"}
    answer = server.get(f"/runs/{run}/chart?{query}", headers=reader)
    assert (answer.status_code, "sum is" in answer.text) == (status, False)


def test_a_zoom_reads_the_answers_of_single_rounds(server, run):
    server.add(run, answered(400, 2).change({"completion": ""}, policy_version=range(301, 400)).to_bytes())
    server.judge(run)
    assert [0, 0, 1, 1] in lines(zoomed(server, run, 299, 302))


@pytest.mark.parametrize("tape", [Run(0), Run(3), episodes(range(30)), answered(3).change({"reward": None})])
def test_what_checks_count_can_be_asked_of_any_run(server, run, tape):
    server.add(run, tape.to_bytes())
    names = [name for check in CHECKS.values() for name in (*check.curves, f"flagged:{check.id}")]
    for more in ({}, {"in_evals": True}):
        curves = json.dumps([{"curve": name, **more} for name in names])
        assert server.get(f"/runs/{run}/chart", params={"first": 0, "last": 9, "curves": curves}).status_code == 200
