"""Which chart a finding is drawn and marked on."""

import msgspec
import pytest

from rl_gate.checks.catalog import CHECKS
from rl_gate.evidence.candidate import Candidate
from rl_gate.judging.run_checks import run_check
from rl_gate.judging.series import _MEASURED_BY, quantities_of, series_of
from rl_gate.policy.policy import Policy
from rl_gate.reports import html
from rl_gate.verdict import FLAGGED, Verdict
from support.answers import answered, audit
from support.command import rl_gate
from support.pages import with_a_dip, with_a_fallen_eval
from support.runs import Run, evidence_of


def marked(verdict, check):
    charts = html.about_charts(verdict)["charts"]
    return {chart.title: mark.spans for chart in charts for mark in chart.marks if mark.check.id == check}


def mixed(run):
    return run.change({"domain": lambda event: "ab"[event["group_index"] % 2]})


LOST = {"reward": 0.0, "success": False}
CASES = {
    "eval": (with_a_fallen_eval, "no-collapse", {"Evals": [(20, 40)]}),
    "a loss in evals": (with_a_fallen_eval, "improved", {"Evals": [(0, 40)]}),
    "truncation": (
        lambda: answered(40, 8).change({"truncated": lambda event: event["policy_version"] >= 30}),
        "truncation",
        {"Truncated": [(29.5, 39.5)]},
    ),
    "gap": (
        lambda: Run(40).change({"logprob_gap": lambda event: 5.0 * (event["round"] >= 30)}, "rl_round_end"),
        "sampler-in-sync",
        {"Log-probability gap": [(29.5, 39.5)]},
    ),
    "loss": (
        lambda: Run(40).change({"loss": lambda event: "NaN" if event["round"] == 9 else 0.1}, "rl_round_end"),
        "metrics-finite",
        {"Loss": [(8.5, 9.5)]},
    ),
}


@pytest.mark.parametrize(("run", "check", "expected"), CASES.values(), ids=CASES)
def test_a_finding_is_marked_only_on_the_chart_that_shows_it(run, check, expected):
    assert marked(run().judge(), check) == expected


def test_a_domain_that_fell_has_its_own_charts():
    run = Run(40, 16, chance=lambda at: 0.8).with_eval(0, 80, 0.8).with_eval(40, 80, 0.8)
    verdict = mixed(run).change(LOST, domain="b", policy_version=range(30, 41)).judge()
    found = marked(verdict, "no-collapse")
    assert (found["Reward: b"], found["Reward in evals: b"]) == ([(29.5, 39.5)], [(0, 40)])
    assert {tuple(each.values[-1:]) for each in verdict.series.named if each.about.curve == "reward"} == {(0,)}


def test_a_loss_to_the_baseline_is_marked_on_the_eval(folder):
    for name, chance in (("old", 0.9), ("new", 0.3)):
        mixed(Run(40, run_id=name).with_eval(40, 200, chance)).save(folder / f"{name}.jsonl")
    verdict = Verdict.model_validate(rl_gate("judge", "new.jsonl", "--baseline", "old.jsonl", "--json").json())
    assert marked(verdict, "baseline") == {"Evals": [(39.5, 40.5)], "Reward in evals: b, a": [(39.5, 40.5)]}


def late(change, run=None):
    return (run or answered(40, 16)).change(change, policy_version=range(30, 40))


def hashed():
    return answered(40, 16).change({"length": 99, "completion_hash": lambda it: f"{it['prompt']}{it['index']}"})


def repeated():
    """Each round has the same answers to the same tasks."""
    same = {"task_id": lambda it: f"t{it['group_index']}", "completion_hash": "a", "reward": 1.0, "success": True}
    return Run(40, 64).change(same)


def with_advantages():
    graded = {"reward": lambda it: float(it["index"] % 2), "advantage": lambda it: it["index"] % 2 - 0.5}
    return answered(40, 16).change(graded).change({"estimator": "group"}, "rl_run_start")


FLAKY = {"reward": lambda it: float(it["index"] % 2), "success": lambda it: bool(it["index"] % 2)}
COUNTED = {
    "regraded": (lambda: late(FLAKY, repeated()), "grader-consistent", "Graded differently", 0, 1),
    "advantages": (
        lambda: late({"advantage": lambda it: 0.5 - it["index"] % 2}, with_advantages()),
        *("advantages-match", "Flagged by advantages-match", 0, 1),
    ),
    "mixed": (
        lambda: late({"task_id": lambda it: f"t{it['index'] * (it['group_index'] % 2)}"}),
        *("one-task-per-group", "Flagged by one-task-per-group", 0, 0.5),
    ),
    "no success": (lambda: late({"success": None}), "success-present", "Flagged by success-present", 0, 1),
    "blank": (lambda: late({"completion": " "}), "answers-sound", "Blank or looping", 0, 1),
    "one text": (lambda: late({"completion": "42"}), "answers-vary", "The commonest late answer", 0, 1),
    "one hash": (lambda: late({"completion_hash": "a"}, hashed()), "answers-vary", "The commonest late answer", 0, 1),
    "two": (
        lambda: late({"completion": lambda it: "AB"[it["index"] % 2]}),
        *("answers-vary", "The two commonest late answers", 0, 1),
    ),
    "copies": (
        lambda: hashed().change({"completion_hash": lambda it: it["prompt"]}, policy_version=range(20, 40)),
        *("distinct-completions", "Copies within a group", 0, 0.75),
    ),
    "lost": (lambda: answered(40, 16).drop(policy_version=39, index=3), "complete", "Samples per round", 64, 48),
}


@pytest.mark.parametrize(("run", "check", "title", "first", "last"), COUNTED.values(), ids=COUNTED)
def test_what_a_check_counts_is_drawn(run, check, title, first, last):
    charts = html.about_charts(run().judge())["charts"]
    (chart,) = (each for each in charts if any(mark.check.id == check for mark in each.marks))
    assert (chart.title, *chart.lines[0].values[[0, -1]]) == (title, first, last)


def listening(called, function):
    return lambda *arguments: called.append(function) or function(*arguments)


@pytest.mark.parametrize("case", sorted(COUNTED.keys() - {"lost"}))
def test_a_chart_uses_what_its_check_found_and_is_the_same_when_drawn_alone(case, monkeypatch):
    run, check_id, *_ = COUNTED[case]
    check, called, tape = CHECKS[check_id], [], run().to_bytes()
    curves = {name: listening(called, each) for name, each in check.curves.items()}
    watched = msgspec.structs.replace(check, run=listening(called, check.run), curves=curves)
    for name in (*curves, FLAGGED + check_id):
        monkeypatch.setitem(_MEASURED_BY, name, watched)
    judged = Candidate(evidence_of(tape))
    about = quantities_of([run_check(watched, judged, Policy())])
    drawn = series_of(judged, about).named
    assert drawn and called == [check.run]
    assert series_of(Candidate(evidence_of(tape)), about).named == drawn


def test_a_check_runs_again_under_other_settings():
    judged, check = Candidate(evidence_of(late(FLAKY, repeated()).to_bytes())), CHECKS["grader-consistent"]
    lenient = Policy.model_validate({"checks": {check.id: {"max_share": 1.0}}})
    policies = Policy(), lenient, Policy()
    assert [run_check(check, judged, each).status for each in policies] == ["warn", "pass", "warn"]


def test_each_flaky_domain_has_a_line_of_its_own():
    run = repeated().change({"domain": lambda it: "abc"[it["group_index"] % 3]})
    run.change(FLAKY, domain="a", policy_version=range(20, 40)).change(FLAKY, domain="b", policy_version=range(30, 40))
    named = [each for each in run.judge().series.named if each.about.curve == "regraded_answers"]
    assert {each.about.domain: each.values[15::10] for each in named} == {"a": [0, 1, 1], "b": [0, 0, 1]}


def test_so_is_a_grader_that_is_flaky_only_in_the_evals():
    run = Run(40).with_eval(0, 60, 1.0, size=4).with_eval(40, 60, 1.0, size=4)
    verdict = run.change({"completion_hash": "a"}, split="eval").change(FLAKY, split="eval", policy_version=40).judge()
    assert marked(verdict, "grader-consistent") == {"Graded differently in evals": [(39.5, 40.5)]}
    (curve,) = (each for each in verdict.series.named if each.about.curve == "regraded_eval_answers")
    assert (curve.versions, curve.values) == ([0, 40], [0, 1])


def test_so_are_the_answers_that_an_audit_found_wrong(folder):
    answered(40, 16, wrong=lambda it: it["policy_version"] >= 38).save(folder / "run.jsonl")
    audit(folder)
    verdict = Verdict.model_validate(rl_gate("judge", "run.jsonl", "--audit", "audit.jsonl", "--json").json())
    assert list(marked(verdict, "audited")) == ["Wrong or ungraded"]
    assert verdict.series.named[0].values[-3:] == [0, 1, 1]


def test_every_domain_that_fell_is_drawn_and_they_share_charts():
    run = Run(40, 80, chance=lambda at: 0.8).change({"domain": lambda event: f"d{event['group_index'] % 20}"})
    fallen = {f"d{number}" for number in range(8)}
    for name in fallen:
        run.change(LOST, domain=name, policy_version=range(30, 40))
    charts = [each for each in html.about_charts(run.judge())["charts"] if each.title.startswith("Reward: ")]
    assert (len(charts), {line.name for each in charts for line in each.lines}) == (2, fallen)


def test_a_pooled_point_keeps_its_lowest_round():
    series = with_a_dip().judge().series
    at = series.round.index(1239)
    assert series.reward_mean[at] > 0 == series.extremes["reward_mean"].low[at]


def test_of_many_evals_the_one_that_crashed_is_drawn():
    run = Run(500, 1, 2)
    for version in range(500):
        run.with_eval(version, 1, version != 333, size=1)
    evals = run.judge().series.evals
    assert len(evals.versions) <= 200
    assert evals.scores["reward"][evals.versions.index(333)] == 0
