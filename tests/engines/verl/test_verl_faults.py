"""Runs that go wrong, and other ways to train. The quick suite judges their tapes again."""

import shutil
from collections import Counter

import pytest

import rl_gate
from support.recorded import blockers, column, events, samples
from support.tiny_verl import EVAL_TASKS
from support.verl_runs import dumped, logged

pytestmark = pytest.mark.slow


def scores(rows, key):
    return sorted(round(row[key], 6) for row in rows)


def test_a_learning_rate_of_zero_blocks(idle):
    found = blockers(idle / "run.jsonl", checkpoint=idle / "checkpoints/global_step_3/actor")
    assert found == {"policy-updated": "fail", "updates-applied": "fail"}


def test_at_a_learning_rate_of_zero_the_shards_equal_the_first_model(idle, verl):
    weights = {"adapter_before": verl.inputs / "model", "adapter_after": idle / "checkpoints/global_step_3/actor"}
    check = rl_gate.judge(idle / "run.jsonl", **weights).check("policy-updated")
    assert any("0 of 12 learned tensors changed" in finding.message for finding in check.findings), check


def test_text_is_not_recorded_unless_asked_for(idle):
    rows = samples(idle / "run.jsonl")
    assert rows and not any({"prompt", "completion", "reference"} & row.keys() for row in rows)


def test_a_grader_that_raises_blocks(flaky):
    found = blockers(flaky / "run.jsonl")
    assert (found["rewards-numeric"], found["scorer-health"]) == ("fail", "fail")
    assert "complete" not in found


@pytest.mark.parametrize("split", ["train", "eval"])
def test_rollouts_that_failed_are_unscored(flaky, split):
    rows = samples(flaky / "run.jsonl", split)
    whole_groups = [row for row in rows if row["task_id"].endswith("coal")]
    assert whole_groups and {(row["reward"], row["status"]) for row in whole_groups} == {(None, "error")}


def test_a_rollout_that_failed_keeps_its_place_beside_the_others(flaky):
    groups = {}
    for row in samples(flaky / "run.jsonl"):
        groups.setdefault((row["policy_version"], row["group_index"]), []).append(row["reward"])
    assert {len(rewards) for rewards in groups.values()} == {4}
    assert any(0 < rewards.count(None) < 4 for rewards in groups.values())


def test_validation_keeps_the_tasks_that_verl_leaves_out(flaky):
    rows = [row for row in samples(flaky / "run.jsonl", "eval") if row["policy_version"] == 0]
    theirs = dumped(flaky, "validation", 0)
    assert len(theirs) < len(rows) == EVAL_TASKS
    own = {row["task_id"]: (row["reward"], row["success"]) for row in rows if row["reward"] is not None}
    assert own == {row["input"]: (pytest.approx(row["reward"]), row["acc"] and row["brief"] == 1) for row in theirs}


def test_groups_that_the_filter_dropped_are_recorded_as_not_trained(flaky):
    rows, log = samples(flaky / "run.jsonl"), logged(flaky)
    dropped_in_all = 0
    for step in (1, 2, 3):
        own = [row for row in rows if row["policy_version"] == step - 1]
        trained = [row for row in own if row.get("trained", True)]
        theirs = dumped(flaky, "rollouts", step)
        assert Counter((row["task_id"], row["index"], row["reward"]) for row in trained) == Counter(
            (row["input"], int(row["uid"].split("_")[1]), round(row["score"], 6)) for row in theirs
        )
        counts = ("evicted_samples", "discarded_surplus_samples")
        dropped = sum(log[step].get(f"training/filter_groups/{name}", 0) for name in counts)
        assert len(set(column(own, "group_index"))) == 8 + dropped
        dropped_in_all += dropped
    assert dropped_in_all


def test_advantages_follow_the_reward_after_its_kl_penalty(flaky):
    trained = [row for row in samples(flaky / "run.jsonl") if "advantage" in row]
    assert any(abs(row["metrics"]["shaped_reward"] - row["reward"]) > 1e-5 for row in trained)
    assert rl_gate.judge(flaky / "run.jsonl").check("advantages-match").status == "pass"


def test_a_kill_blocks(resumed):
    assert blockers(resumed / "killed.jsonl") == {"finished": "inconclusive"}


def test_a_resume_passes(resumed):
    verdict = rl_gate.judge(resumed / "run.jsonl", checkpoint=resumed / "checkpoints/global_step_6/actor")
    assert (verdict.verdict, verdict.stats.rounds) == ("pass", 6), verdict.to_json()
    assert verdict.check("resume-continuous").status == "pass"
    assert column(events(resumed / "run.jsonl", "run_start"), "resumed_from") == [
        None,
        None,
        2,
    ]  # The launcher marks it too.
    assert Counter(column(events(resumed / "run.jsonl", "round_end"), "round"))[2] == 2


def test_a_checkpoint_without_one_of_its_ranks_blocks(resumed, tmp_path):
    copy = shutil.copytree(resumed / "checkpoints/global_step_6/actor", tmp_path / "actor")
    (copy / "model_world_size_2_rank_1.pt").unlink()
    assert blockers(resumed / "run.jsonl", checkpoint=copy) == {"checkpoint-matches": "fail"}


def test_ppo_with_a_critic_passes(with_a_critic):
    tape = with_a_critic / "run.jsonl"
    assert blockers(tape, checkpoint=with_a_critic / "checkpoints/global_step_10/actor") == {}
    for step in range(1, 11):
        own = [row for row in samples(tape) if row["policy_version"] == step - 1]
        assert scores(own, "reward") == scores(dumped(with_a_critic, "rollouts", step), "score")
        assert {row.get("trained", True) for row in own} == {step > 1}


def test_a_round_has_the_learning_rate_that_it_was_trained_with(with_a_critic):
    tape = with_a_critic / "run.jsonl"
    assert column(events(tape, "round_end"), "lr")[:4] == [None, 0, pytest.approx(0.0025), pytest.approx(0.005)]
    hashes = column(events(tape, "publication"), "weights_hash")
    assert hashes[0] == hashes[1] == hashes[2] != hashes[3]


def test_lora_passes_with_its_shards(with_lora):
    verdict = rl_gate.judge(with_lora / "run.jsonl", checkpoint=with_lora / "checkpoints/global_step_3/actor")
    statuses = {verdict.check(name).status for name in ("policy-updated", "updates-applied", "checkpoint-matches")}
    assert (verdict.verdict, statuses) == ("pass", {"pass"}), verdict.to_json()
