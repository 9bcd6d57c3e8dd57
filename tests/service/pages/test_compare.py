"""The page of a comparison."""

import html
import re

import msgspec
import pytest

from rl_gate.evidence.benchmarks import Benchmarked
from support.advice import words_of
from support.benchmarks import MODEL, flipped, results
from support.command import rl_gate
from support.domains import mixed, rising, three
from support.pages import WAIVER, with_a_dip
from support.runs import Run, episodes
from support.server import Api, new_token, unique


def evaluated(chance, seed=0):
    run = Run(12, seed=seed).with_eval(12, 60, chance, seed=seed).with_checkpoint(12, MODEL)
    return run.change({"completion": "A secret answer."})


def added(server, *runs):
    names = [unique() for _ in runs]
    for name, each in zip(names, runs, strict=True):
        server.add(name, each.to_bytes())
    return names


def test_it_agrees_with_the_command_either_way_round_and_stores_nothing(server, folder):
    a, b = added(server, old := evaluated(0.3), new := evaluated(0.8, 1))
    local = rl_gate("compare", "--a", old.save(folder / "a"), "--b", new.save(folder / "b"), "--json").json()
    words = words_of(server, f"/compare?a={a}&b={b}")
    assert f"{b} is better Overall" in words
    assert f"B minus A is {local['difference']['estimate']:+.3g}" in words
    assert f"{b} is better Overall" in words_of(server, f"/compare?a={b}&b={a}")
    assert [server.get("/v1/verdicts", params={"run": each}).json()["items"] for each in (a, b)] == [[], []]


def test_the_tasks_that_flipped_lead_to_the_answers_of_each_run(server):
    solved = {"reward": 1.0, "success": True}
    a, b = added(
        server, evaluated(0).change(solved, task_id="held-out-3"), evaluated(0).change(solved, task_id="held-out-7")
    )
    words = words_of(server, f"/compare?a={a}&b={b}")
    assert re.search("Worse in B 1 Task A B held-out-3 1 0 Better in B 1 Task A B held-out-7 0 1", words)
    assert "Neither is shown to be better" in words
    links = re.findall(r'href="(runs/[^"]*task=held-out-3[^"]*)"', server.get(f"/compare?a={a}&b={b}").text)
    assert [link.split("/")[1] for link in links] == [a, b]
    assert all("A secret answer" in words_of(server, "/" + html.unescape(link)) for link in links)


def test_a_run_that_wins_overall_and_loses_a_domain_is_not_called_better_or_worse(server):
    weak = {"maths": lambda at: 0.2, "code": lambda at: 0.2, "chat": rising}
    a, b = added(server, mixed(weak, rounds=8, evals=40), three(lambda at: 0.3, rounds=8, evals=40))
    words = words_of(server, f"/compare?a={a}&b={b}")
    assert "Each is better at something" in words
    assert "Each is better at something" in words_of(server, f"/compare?a={b}&b={a}")
    assert re.search(r"Scored on chat [\d.]+% [\d.]+% -[\d.]+ pts eval success", words)


def test_benchmarks_count_as_soon_as_they_are_pushed(server):
    a, b = added(server, evaluated(0.3), evaluated(0.8, 1))
    assert f"{b} is better Overall" in words_of(server, f"/compare?a={a}&b={b}")
    for name, scores in ((a, flipped()), (b, flipped(40, 1))):
        body = msgspec.json.encode(Benchmarked(results(MODEL, math=scores)))
        server.post(f"/v1/runs/{name}/benchmarks", content=body).raise_for_status()
    words = words_of(server, f"/compare?a={a}&b={b}")
    assert "Each is better at something" in words
    assert re.search("40 tasks worse in B, 1 better worse in B task-0 task-1 .* task-39 better in B task-100", words)


def test_a_zoom_reaches_single_rounds_of_both_runs_and_of_no_other_teams(server):
    a, b = added(server, Run(1238, 1, 2, chance=lambda at: 1), with_a_dip())
    link = html.unescape(re.search(r'data-detail="(.*?)"', server.get(f"/compare?a={a}&b={b}").text)[1])
    found = server.get(f"/{link}&first=1236&last=1239").json()
    reward = next(iter(found["charts"].values()))["lines"].values()
    assert (found["firsts"], list(reward)) == ([1236, 1237, 1238, 1239], [[[1, 1, None, None]], [[0, 0, 0, 0]]])
    assert server.get(f"/{link}&first=5000&last=5001").json()["lasts"] == []
    limited = Api(server.url, new_token(server.database, "read", runs=[b]))
    assert limited.get(f"/{link}&first=0&last=9").status_code == 403
    assert [server.get(f"/compare/chart?a={each}&b={b}&first=0&last=9").status_code for each in ("", "no")] == [
        422,
        404,
    ]


def test_runs_with_no_evals_are_compared_by_their_seeds(server):
    names = added(server, *(Run(12, seed=n, chance=lambda at, n=n: 0.2 if n < 3 else 0.8) for n in range(6)))
    assert "Give at least 3 seeds a side" in words_of(server, f"/compare?a={names[0]}&b={names[3]}")
    assert "B is better Overall" in words_of(server, f"/compare?a={', '.join(names[:3])}&b={','.join(names[3:])}")


@pytest.mark.parametrize(
    "other", [Run(0), episodes(range(50)), evaluated(1).drop("rl_run_end"), Run().change({"reward": None})]
)
def test_a_run_that_cannot_be_compared_never_wins(server, other):
    a, b = added(server, evaluated(0.1), other)
    assert "Neither is shown to be better" in words_of(server, f"/compare?a={a}&b={b}")


@pytest.mark.parametrize(
    ("check", "changes", "event"),
    [
        ("answers-sound", {"completion": "", "length": 0}, "rl_sample_outcome"),
        ("policy-updated", {"weights_hash": "ab" * 32}, "rl_publication"),
    ],
)
def test_a_broken_run_with_the_higher_score_is_not_called_better(server, check, changes, event):
    weak, broken, healthy = added(server, evaluated(0.3), evaluated(0.7, 1).change(changes, event), evaluated(1, 2))
    for query in (f"a={weak}&b={broken}", f"a={broken}&b={weak}"):
        words = words_of(server, f"/compare?{query}")
        assert f"{broken} scores higher, but fails its checks" in words
        assert (f"fail {check} in {broken}" in words, "is better" in words, "Keep " in words) == (True, False, False)
    assert f"{healthy} is better Overall" in words_of(server, f"/compare?a={broken}&b={healthy}")


def test_a_failure_that_is_waived_does_not_keep_a_run_from_winning(server):
    a, b = added(server, evaluated(0.3), evaluated(0.8, 1).change({"completion": "", "length": 0}))
    assert "fails its checks" in words_of(server, f"/compare?a={a}&b={b}")
    server.post(f"/v1/runs/{b}/waivers", json=WAIVER | {"check": "answers-sound"}).raise_for_status()
    assert f"{b} is better Overall" in words_of(server, f"/compare?a={a}&b={b}")


def test_a_side_that_is_missing_named_twice_or_unknown(server):
    (a,) = added(server, Run())
    assert "Name a run on each side" in words_of(server, f"/compare?a={a}&b=")
    assert "named twice" in words_of(server, f"/compare?a={a}&b={a}")
    assert [server.get(f"/compare?a={a}&b={b}").status_code for b in ("absent", "<b>")] == [404, 422]


def test_a_limited_token_sees_nothing_of_another_teams_run_and_no_answers(server):
    own, second, theirs = added(server, evaluated(0.3), evaluated(0.5, 2), evaluated(0.8, 1))
    limited = Api(server.url, new_token(server.database, "read", runs=[own, second]))
    for query in (f"a={own}&b={theirs}", f"a={theirs}&b={own}", f"a={own}&b={second},{theirs}", f"a={theirs}"):
        server.get(f"/compare?{query}").raise_for_status()
        refused, absent = (limited.get(f"/compare?{each}") for each in (query, query.replace(theirs, "absent")))
        assert (refused.status_code, refused.text) == (403, absent.text)
    assert theirs in server.get(f"/compare?a={own}&b={second}").text
    page = limited.get(f"/compare?a={own}&b={second}").raise_for_status().text
    assert (theirs in page, "secret answer" in page) == (False, False)
