"""A run that learns, against what verl itself wrote about it."""

import shutil
from collections import Counter

import pytest

import rl_gate
from support.recorded import blockers, column, events, samples
from support.tiny_verl import EVAL_TASKS, GROUPS, MAX_LENGTH, ROLLOUTS, STEPS
from support.verl_runs import dumped, logged

LAST = f"checkpoints/global_step_{STEPS}/actor"


def of_version(rows, version):
    return [row for row in rows if row["policy_version"] == version]


def by_group(rows, group_of, describe):
    """Each group in the order of its rollouts. verl sorts its dump by a random uid, so groups have no order."""
    groups = {}
    for row in rows:
        groups.setdefault(group_of(row), []).append(describe(row))
    return Counter(map(tuple, groups.values()))


def recorded_groups(rows):
    return by_group(
        rows,
        lambda row: row["group_index"],
        lambda row: (row["prompt"][0]["content"], row["completion"], row["reference"], round(row["reward"], 6)),
    )


def dumped_groups(rows):
    return by_group(
        rows,
        lambda row: row["uid"].split("_")[0],
        lambda row: (row["input"], row["output"], row["gts"], round(row["score"], 6)),
    )


@pytest.mark.parametrize("checkpoint", [LAST, f"{LAST}/huggingface"])
def test_it_passes_with_its_checkpoint(learned, checkpoint):
    verdict = rl_gate.judge(learned / "run.jsonl", checkpoint=learned / checkpoint)
    assert (verdict.verdict, verdict.evidence.completeness) == ("pass", "sealed"), blockers(learned / "run.jsonl")
    for name in ("policy-updated", "checkpoint-matches", "advantages-match", "sampler-in-sync", "eval-held-out"):
        assert verdict.check(name).status == "pass", verdict.check(name)


def test_it_is_shown_to_have_improved(learned):
    assert rl_gate.judge(learned / "run.jsonl").check("improved").status == "pass"


def test_its_shards_can_be_compared_with_the_model_it_began_from(learned, verl):
    after = learned / LAST / "model_world_size_1_rank_0.pt"
    verdict = rl_gate.judge(learned / "run.jsonl", adapter_before=verl.inputs / "model", adapter_after=after)
    assert "12 of 12 learned tensors" in verdict.check("policy-updated").summary


def test_the_shard_of_another_step_is_not_its_checkpoint(learned, tmp_path):
    mixed = shutil.copytree(learned / LAST, tmp_path / "actor")
    shutil.copy(learned / f"checkpoints/global_step_{STEPS // 2}/actor/model_world_size_1_rank_0.pt", mixed)
    assert blockers(learned / "run.jsonl", checkpoint=mixed) == {"checkpoint-matches": "fail"}


def test_every_training_sample_is_the_one_in_verls_dump(learned):
    rows = samples(learned / "run.jsonl")
    assert len(rows) == STEPS * GROUPS * ROLLOUTS
    for step in range(1, STEPS + 1):
        assert recorded_groups(of_version(rows, step - 1)) == dumped_groups(dumped(learned, "rollouts", step))


def test_every_validation_sample_is_the_one_in_verls_dump(learned):
    rows = samples(learned / "run.jsonl", "eval")
    assert Counter(column(rows, "policy_version")) == dict.fromkeys([0, STEPS // 2, STEPS], EVAL_TASKS)
    for step in (0, STEPS // 2, STEPS):
        own, theirs = of_version(rows, step), dumped(learned, "validation", step)
        assert recorded_groups(own) == dumped_groups(theirs)
        parts = {row["prompt"][0]["content"]: (row["success"], row["parts"]["brief"]) for row in own}
        assert parts == {row["input"]: (row["acc"], row["brief"]) for row in theirs}


def test_each_round_agrees_with_verls_log(learned):
    rows, log = samples(learned / "run.jsonl"), logged(learned)
    ends = events(learned / "run.jsonl", "round_end")
    assert column(ends, "round") == list(range(STEPS))
    for end in ends:
        theirs, own = log[end["round"] + 1], of_version(rows, end["round"])
        for name in ("grad_norm", "lr", "loss", "entropy"):
            assert end[name] == pytest.approx(theirs[f"actor/{name}"])
        assert end["metrics"]["actor/pg_clipfrac"] == theirs["actor/pg_clipfrac"]
        # verl logs the mean of the signed gaps, which can only be smaller.
        assert abs(theirs["rollout_corr/kl"]) - 1e-6 <= end["logprob_gap"] < 0.05
        tokens = sum(column(own, "length"))
        assert tokens / len(own) == pytest.approx(theirs["response_length/mean"])
        advantage = sum(row["advantage"] * row["length"] for row in own) / tokens
        assert advantage == pytest.approx(theirs["critic/advantages/mean"], abs=1e-5)
        assert max(column(own, "advantage")) == pytest.approx(theirs["critic/advantages/max"], abs=1e-5)


def test_an_answer_is_truncated_if_it_filled_the_limit_without_ending(learned):
    rows = samples(learned / "run.jsonl")
    full = [row for row in rows if len(row["completion"].split()) == MAX_LENGTH]
    assert full and all(column(full, "truncated"))
    assert not any(row["truncated"] for row in rows if row["length"] < MAX_LENGTH)
    assert any(not row["truncated"] for row in rows if row["length"] == MAX_LENGTH)


def test_a_prompt_is_the_same_task_in_every_epoch(learned):
    rows = samples(learned / "run.jsonl")
    pairs = Counter((row["task_id"], row["prompt"][0]["content"]) for row in rows)
    assert len(pairs) == len({task for task, _ in pairs}) == len({prompt for _, prompt in pairs})
    assert set(pairs.values()) == {2 * ROLLOUTS}


def test_every_sample_has_its_data_source_as_its_domain(learned):
    for split in ("train", "eval"):
        assert set(column(samples(learned / "run.jsonl", split), "domain")) == {"colours"}


def test_the_server_gets_the_tape_and_nothing_else_gets_the_token(learned):
    assert samples(learned / "uploaded.jsonl") == samples(learned / "run.jsonl")
    assert column(events(learned / "uploaded.jsonl", "run_end"), "status") == ["completed"]
    token = (learned / "token").read_bytes()
    holders = [path.name for path in learned.rglob("*") if path.is_file() and token in path.read_bytes()]
    assert holders == ["token"]


def test_the_users_own_checkpoint_callback_still_runs(learned):
    assert (learned / "checkpoints/saves.txt").read_text().split() == [str(STEPS // 2), str(STEPS)]
