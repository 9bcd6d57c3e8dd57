import pytest
import torch

import rl_gate
from rl_gate_adapters.trl import record
from support.recorded import column, samples
from support.tiny_trl import by_tokens, make_trainer, task

NORMALISED_PARTS = {"multi_objective_aggregation": "normalize_then_sum"}
KL_IN_REWARD = {"algorithm": "rloo", "beta": 0.5}
SETTINGS = [
    *({"scale_rewards": scale} for scale in ("group", "batch", "none")),
    NORMALISED_PARTS,
    {"beta": 0.1, "gradient_accumulation_steps": 2, "num_iterations": 2},
    {"mask_truncated_completions": True},
    {"algorithm": "rloo"},
    {"algorithm": "rloo", "normalize_advantages": True},
    {"algorithm": "rloo", "reward_clip_range": (0.3, 9.5)},
    KL_IN_REWARD,
    KL_IN_REWARD | {"normalize_advantages": True, "reward_clip_range": (0.3, 1.0), "bf16": True},
]


def odd_only(completion_ids, **_):
    return [ids[0] / 7 if ids[0] % 2 else None for ids in completion_ids]


def by_task(answer, **_):
    """Equal within a group, and not exact in float32: all that it adds to an advantage is rounding error."""
    return [1.1 * int(digit) + 0.3 for digit in answer]


def trained(tape, change=lambda advantages: advantages, recorder=None, **settings):
    """Gives the check's result, and the advantages that TRL trained on."""
    trainer, own = make_trainer(tape.parent, **settings), []
    generate = trainer._generate_and_score_completions

    def generate_and_change(inputs):
        batch = generate(inputs)
        batch["advantages"] = change(batch["advantages"])
        own.extend(batch["advantages"].tolist())
        return batch

    trainer._generate_and_score_completions = generate_and_change
    record(trainer, tape, **recorder or {})
    trainer.train()
    return rl_gate.judge(tape_events=[tape]).check("advantages-match"), own


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize(
    "rewards",
    [
        {"rewards": [task.correct, by_tokens, odd_only], "reward_weights": [1.0, 0.3, -0.7]},
        {"rewards": [task.correct, by_task], "num_generations": 7, "per_device_train_batch_size": 14},
    ],
    ids=["weights and None", "mostly flat"],
)
def test_trls_own_advantages_are_recorded_and_match(tape, settings, rewards):
    result, own = trained(tape, max_steps=10, **settings | rewards)
    assert column(samples(tape), "advantage") == own
    assert result.status == "pass", result.findings


@pytest.mark.parametrize("settings", [{}, NORMALISED_PARTS, KL_IN_REWARD], ids=str)
def test_groups_with_an_unscored_sample_are_left_out(tape, settings):
    def mostly(completion_ids, **_):
        return [None if ids[0] == 5 else sum(ids) for ids in completion_ids]

    result, _ = trained(tape, rewards=[mostly], **settings)
    assert None in column(samples(tape), "reward")
    assert result.status == "pass", result.findings


@pytest.mark.parametrize("settings", [{}, NORMALISED_PARTS, KL_IN_REWARD], ids=str)
@pytest.mark.parametrize(
    "change",
    [torch.neg, lambda own: own.view(-1, 4).flip(1).flatten(), lambda own: own.roll(4)],
    ids=["negated", "reordered", "of another group"],
)
def test_wrong_advantages_fail(tape, settings, change):
    assert trained(tape, change, max_steps=2, **settings)[0].status == "fail"


def test_a_clip_range_that_makes_all_rewards_equal_fails(tape):
    result, own = trained(tape, rewards=[task.correct, by_tokens], algorithm="rloo", reward_clip_range=(-2.0, -1.0))
    assert not any(own)
    assert (result.status, result.summary) == ("fail", "every advantage is 0, although rewards vary")
    assert "clipping" in result.findings[0].remedy


def test_advantages_of_your_own_design_can_be_declared(tape):
    result, own = trained(tape, torch.relu, {"estimator": "other"}, max_steps=2)
    assert column(samples(tape), "advantage") == own
    assert result.status == "not_checked"


def test_advantages_for_each_token_are_left_out(tape):
    result, _ = trained(tape, lambda own: own[:, None].expand(-1, 2), max_steps=2)
    assert set(column(samples(tape), "advantage")) == {None}
    assert result.status == "not_checked"
