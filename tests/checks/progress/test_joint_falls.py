"""Domains that are each too small to show a fall can show one together."""

import json

import numpy as np
import pytest

from rl_gate.statistics.estimates import Sides
from rl_gate.statistics.joint_falls import Change, joint_fall
from support.command import rl_gate
from support.domains import graded, mixed, rising, statuses
from support.runs import blocking, judge_bytes, to_bytes


def falling(at):
    return 0.8 if at < 0.5 else 0.2


def beside_a_large_one(*chances, groups=8, drawn=lambda number, at: True, **options):
    """Small domains, named by their numbers, with so many groups each."""

    def count(name, at):
        if name == "large":
            return 16
        return int(bool(groups) and (round(40 * at) + int(name)) % (40 // groups) == 0 and drawn(int(name), at))

    return mixed({"large": rising} | {str(n): each for n, each in enumerate(chances)}, groups=count, **options)


def only_evaluated(small):
    """30 domains of 3 eval tasks, beside a large one."""
    run = mixed(
        {"large": rising, "more": rising, "small": small}, groups=lambda name, at: 8 * (name != "small"), evals=90
    )
    return run.change({"domain": lambda it: str(it["group_index"] % 30)}, domain="small")


BROKEN = {
    "all fall": lambda: beside_a_large_one(*[falling] * 10),
    "all sink slowly": lambda: beside_a_large_one(*[lambda at: 0.9 - 0.8 * at] * 10),
    "all learn, and then die": lambda: beside_a_large_one(*[lambda at: (0.4 + 0.5 * at) * (at < 0.75)] * 10),
    "have two groups each": lambda: beside_a_large_one(*[falling] * 30, groups=2),
    "some fall, and more rise": lambda: beside_a_large_one(*[falling] * 12, *[lambda at: at] * 24),
    "are only evaluated": lambda: only_evaluated(lambda at: 0.8 - 0.3 * at),
}
HEALTHY = {
    "are level": lambda: beside_a_large_one(*[lambda at: 0.5] * 10),
    "all dip a little": lambda: beside_a_large_one(*[lambda at: 0.7 if at < 0.5 else 0.6] * 60),
    "are easy at first, and then others are hard": lambda: beside_a_large_one(
        *[lambda at: 0.8] * 10, *[lambda at: 0.2] * 10, drawn=lambda number, at: (number < 10) == (at < 0.5)
    ),
    "get harder tasks, and their evals hold": lambda: beside_a_large_one(*[falling] * 10, evals=20).change(
        graded(lambda it: it["index"] > 0), split="eval"
    ),
    "get harder tasks by design": lambda: BROKEN["all fall"]().change({"sampling": "adaptive"}, "rl_run_start"),
    "are only evaluated": lambda: only_evaluated(lambda at: 0.6),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_small_domains_that_fell_together_block_and_are_named(fault):
    verdict = BROKEN[fault]().judge()
    assert blocking(verdict) == {"no-collapse": "fail"}
    assert "than chance explains" in verdict.check("no-collapse").findings[0].message
    assert statuses(verdict)["large"] == "pass" and list(statuses(verdict).values()).count("fail") > 5


@pytest.mark.parametrize("state", HEALTHY)
def test_healthy_small_domains_pass(state):
    assert blocking(HEALTHY[state]().judge()) == {}


@pytest.mark.parametrize(
    ("groups", "eval_score", "blocks"), [(20, None, False), (4, 0.5, True), (4, None, False), (4, 0, False)]
)
def test_small_domains_that_never_score_can_be_too_many_for_chance(groups, eval_score, blocks):
    run = beside_a_large_one(*[lambda at: eval_score or 0] * 10, groups=groups, evals=0 if eval_score is None else 10)
    for name in range(10):
        run.change(graded(False), split="train", domain=str(name))
    assert blocking(run.judge()) == ({"scorer-health": "fail"} if blocks else {})
    assert blocking(run.judge(policy={"domains": {str(n): {"may_fall": True} for n in range(10)}})) == {}


def test_so_can_those_that_are_not_rare_with_no_eval():
    run = mixed({str(n): rising if n % 2 else lambda at: 0 for n in range(20)}, groups=lambda name, at: 1)
    assert blocking(run.judge()) == {"scorer-health": "fail"}


def test_they_may_fall_if_the_policy_says_so():
    policy = {"domains": {str(n): {"may_fall": True} for n in range(10)}}
    assert blocking(BROKEN["all fall"]().judge(policy=policy)) == {}


def test_a_checkpoint_from_before_their_fall_passes(folder):
    run = BROKEN["all fall"]().with_checkpoint(15, {"a": b"1"}).with_checkpoint(40, {"a": b"2"})
    listed = json.loads(rl_gate("checkpoints", run.save(folder / "run.jsonl"), "--json").out)["checkpoints"]
    assert {each["policy_version"]: each["blocked_by"] for each in listed} == {15: [], 40: ["no-collapse"]}


@pytest.mark.parametrize(("late", "status"), [(0.25, "fail"), (0.5, "pass")])
def test_a_logs_eval_sets_are_weighed_together_too(late, status):
    random, events = np.random.default_rng(0), [{"event": "rl_run_start", "imported_from": "log"}]
    events.append({"event": "rl_log", "keys": {"reward": "reward"}})
    for step in range(41):
        events.append(
            {"event": "rl_log_step", "round": step, "means": {"reward": rising(step / 40) + random.random() / 9}}
        )
        if step in (0, 40):
            scores = random.binomial(30, late if step else 0.5, 30) / 30
            events[-1]["domains"] = {str(n): {"eval": each} for n, each in enumerate(scores.tolist())}
    log = to_bytes([*events, {"event": "rl_run_end", "status": "completed"}])
    assert judge_bytes(log, accept_metrics=True).check("no-collapse").status == status


@pytest.mark.parametrize(("domains", "units", "paired"), [(5, 4, False), (40, 1, False), (40, 4, False), (20, 3, True)])
def test_chance_makes_a_joint_fall_no_more_often_than_it_is_allowed_to(domains, units, paired):
    draws = np.random.default_rng(0).binomial(4, 0.3, (300, domains, 2, units)) / 4
    falls = [joint_fall([Change(Sides(*each, paired), 0.3, 0) for each in run], 0.05) for run in draws]
    assert sum(map(bool, falls)) <= 0.05 * len(falls)
