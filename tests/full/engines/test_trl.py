import functools
import json
import math
from collections import Counter

import pytest
import torch
from peft import LoraConfig
from transformers import EarlyStoppingCallback, LlamaForSequenceClassification, TrainerCallback

import rl_gate
from rl_gate_adapters.grader import grader
from rl_gate_adapters.trl import record, stop_early
from rl_gate_tape import InputError
from support import tiny_trl
from support.ranks import run_ranks
from support.recorded import blockers, column, events, samples
from support.tiny_trl import by_tokens, make_trainer, task

# No healthy run may be told that a step had no samples.
pytestmark = pytest.mark.filterwarnings("error:rl-gate saw an optimizer step")

EVAL = {"eval_strategy": "steps", "eval_steps": 3, "per_device_eval_batch_size": 8}


def trained(tape, *, success=None, resume=None, **settings):
    trainer = make_trainer(tape.parent, **settings)
    record(trainer, tape, success=success)
    trainer.train(resume_from_checkpoint=resume and str(tape.parent / resume))
    return trainer


def with_eval(**options):
    return {"eval_dataset": task.make_tasks(range(5))} | options


def versions_by_round(tape):
    by_round = {row.get("round", row["policy_version"]): row["policy_version"] for row in samples(tape)}
    return [by_round[number] for number in range(len(by_round))]


def versions_after_restart(tape):
    return list(dict.fromkeys(column(samples(tape)[len(samples(tape)) // 2 :], "policy_version")))


def tasks_by_group(rows):
    groups = {}
    for row in rows:
        groups.setdefault((row.get("round", row["policy_version"]), row["group_index"]), []).append(row["task_id"])
    return list(groups.values())


class After(TrainerCallback):
    def __init__(self, step, act):
        self.step, self.act = step, act

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            self.act()


def crash():
    raise RuntimeError("the node went away")


@pytest.mark.parametrize("algorithm", ["grpo", "rloo"])
@pytest.mark.parametrize(
    ("settings", "versions"),
    [
        ({"reward_weights": [1.0, 0.1]}, [0, 1, 2, 3, 4, 5]),
        ({"gradient_accumulation_steps": 4, "max_steps": 3}, [0, 1, 2]),
        ({"num_iterations": 2}, [0, 2, 4]),
        ({"gradient_accumulation_steps": 4, "steps_per_generation": 2, "max_steps": 2}, [0, 0, 1, 1]),
        ({"gradient_accumulation_steps": 2, "steps_per_generation": 3, "max_steps": 4}, [0, 1, 3]),
    ],
)
def test_the_tape_has_the_trainers_own_rewards_and_training_is_unchanged(tape, tmp_path, algorithm, settings, versions):
    trainer = trained(tape, algorithm=algorithm, **settings)
    trainer.save_model(str(tmp_path / "final"))
    unrecorded = make_trainer(tmp_path / "plain", algorithm=algorithm, **settings)
    unrecorded.train()

    assert all(map(torch.equal, trainer.model.parameters(), unrecorded.model.parameters()))
    assert column(samples(tape), "reward") == pytest.approx(unrecorded.own_rewards["train"], rel=1e-6)
    assert versions_by_round(tape) == versions
    assert events(tape, "run_start")[0]["rounds"] == len(versions)
    assert all(len(group) == 4 and len(set(group)) == 1 for group in tasks_by_group(samples(tape)))
    assert blockers(tape, checkpoint=tmp_path / "final") == {}


def test_metrics_lengths_and_truncation_are_those_that_trl_logs(tape):
    trainer = trained(tape, logging_strategy="steps", logging_steps=1, lr_scheduler_type="linear")
    logs, ends = trainer.state.log_history[:6], events(tape, "round_end")
    assert column(ends, "grad_norm") == column(logs, "grad_norm")
    assert column(ends, "lr") == column(logs, "learning_rate")
    for step, log in enumerate(logs):
        rows = [row for row in samples(tape) if row["policy_version"] == step]
        assert sum(column(rows, "length")) / 16 == log["completions/mean_length"]
        assert sum(column(rows, "truncated")) / 16 == log["completions/clipped_ratio"]


def test_a_zero_learning_rate_fails(tape):
    trained(tape, learning_rate=0.0)
    assert blockers(tape) == {"policy-updated": "fail", "updates-applied": "fail"}


def test_a_dead_grader_fails_although_trl_trains_on(tape):
    def answer(completions, **_):
        return [None] * len(completions)

    trained(tape, rewards=[answer, by_tokens])
    assert {row["parts"]["answer"] for row in samples(tape)} == {None}
    assert blockers(tape) == {"scorer-health": "fail"}


def test_nan_weights_fail(tape):
    class Poison(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **_):
            if state.global_step == 5:
                model.lm_head.weight.grad.fill_(math.nan)

    trained(tape, trainer_options={"callbacks": [Poison()]})
    assert blockers(tape) == {"policy-updated": "fail"}


def test_what_a_grader_could_not_score_is_unscored_with_its_cause(tape):
    @grader
    def remote(completions, trainer_state, **_):
        if trainer_state.global_step == 1:
            raise ConnectionError("refused")
        return [1.0] * len(completions)

    def local(completions, trainer_state, **_):
        return [{2: math.nan, 3: math.inf}.get(trainer_state.global_step, 0.5)] * len(completions)

    trained(tape, rewards=[remote, local], max_steps=4)
    assert {(row["policy_version"], row["reward"], row.get("error_kind")) for row in samples(tape)} == {
        (0, 1.5, None),
        (1, None, "remote raised ConnectionError"),
        (2, None, "local returned nan"),
        (3, None, "local returned inf"),
    }
    assert blockers(tape)["rewards-numeric"] == "fail"


def test_async_functions_reward_models_and_namesakes_are_all_parts(tape):
    async def judge(completion_ids, **_):
        return by_tokens(completion_ids)

    config = task.make_config()
    config.num_labels, config._name_or_path = 1, "local/scorer"
    namesakes = [lambda prompts, **_: [1] * len(prompts), lambda prompts, **_: torch.full([len(prompts)], 2.0)]
    trainer = trained(
        tape,
        rewards=[judge, LlamaForSequenceClassification(config), *namesakes],
        trainer_options={"reward_processing_classes": [None, task.make_tokenizer(), None, None]},
        max_steps=2,
    )
    assert list(samples(tape)[0]["parts"]) == ["judge", "scorer", "<lambda>#3", "<lambda>#4"]
    assert column(samples(tape), "reward") == pytest.approx(trainer.own_rewards["train"], rel=1e-6)


def test_masked_completions_are_marked_as_not_trained(tape):
    trained(tape, mask_truncated_completions=True, max_steps=2)
    assert {(row["truncated"], row.get("trained", True)) for row in samples(tape)} == {(True, False), (False, True)}


def test_a_lora_checkpoint_matches(tape, tmp_path):
    trainer = trained(tape, trainer_options={"peft_config": LoraConfig(r=2, task_type="CAUSAL_LM")})
    trainer.save_model()
    assert "adapter_model.safetensors" in events(tape, "checkpoint")[-1]["files"]
    assert blockers(tape, checkpoint=tmp_path) == {}


@pytest.mark.parametrize("name", ["model.routing_bias", "model.norm.weight"], ids=["a buffer", "a frozen tensor"])
def test_a_save_must_hold_what_is_not_trained(tape, tmp_path, name):
    trainer = make_trainer(tmp_path, max_steps=2)
    trainer.model.model.register_buffer("routing_bias", torch.arange(5.0))
    trainer.model.model.norm.requires_grad_(False)
    trainer.model.model.embed_tokens.requires_grad_(False)
    record(trainer, tape)
    trainer.train()
    trainer.save_model(tmp_path / "whole")
    state = trainer.model.state_dict()
    del state[name]
    trainer._save = functools.partial(trainer._save, state_dict=state)
    trainer.save_model(tmp_path / "lacking")
    assert blockers(tape, checkpoint=tmp_path / "whole") == {}
    assert blockers(tape, checkpoint=tmp_path / "lacking") == {"checkpoint-matches": "fail"}


def test_evals_before_during_and_after_training_are_their_own_split(tape, tmp_path):
    sets = {"low": task.make_tasks(range(5)), "high": task.make_tasks(range(5, 8))}
    trainer = make_trainer(tmp_path, trainer_options={"eval_dataset": sets}, num_generations_eval=2, **EVAL)
    record(trainer, tape)
    trainer.evaluate()
    trainer.train()
    trainer.evaluate()

    # The first is written again by the attempt that trains, which supersedes the one that only evaluated.
    evaluated = samples(tape, "eval")[16:]
    assert column(evaluated, "reward") == pytest.approx(trainer.own_rewards["eval"], rel=1e-6)
    assert Counter(column(evaluated, "policy_version")) == {0: 16, 3: 16, 6: 32}
    assert all(len(group) == 2 and len(set(group)) == 1 for group in tasks_by_group(evaluated))
    assert blockers(tape) == {}
    assert rl_gate.judge(tape_events=[tape]).stats.eval_samples == 64


@pytest.mark.parametrize(
    ("settings", "rounds"),
    [
        ({}, 6),
        ({"num_iterations": 2}, 3),
        ({"gradient_accumulation_steps": 4, "steps_per_generation": 2, "digits": range(24)}, 9),
        ({"trainer_options": {"peft_config": LoraConfig(r=2, task_type="CAUSAL_LM")}}, 6),
    ],
)
def test_round_numbers_go_on_after_a_crash_and_a_resume(tape, tmp_path, settings, rounds):
    first = make_trainer(tmp_path, save_steps=3, **settings)
    first.add_callback(After(5, crash))
    record(first, tape)
    with pytest.raises(RuntimeError, match="the node went away"):
        first.train()
    assert events(tape, "run_end")[0]["error_kind"] == "RuntimeError"
    assert blockers(tape)["finished"] == "fail"

    trained(tape, save_steps=3, resume="checkpoint-3", **settings)
    verdict = rl_gate.judge(tape_events=[tape])
    assert (verdict.stats.rounds, verdict.check("resume-continuous").status) == (rounds, "pass")
    assert blockers(tape, checkpoint=tmp_path / "checkpoint-6") == {}
    assert blockers(tape, checkpoint=tmp_path / "checkpoint-3") == {}


def test_a_launch_that_is_killed_while_it_loads_does_not_leave_the_earlier_pass(tape, tmp_path):
    trainer, meanwhile = make_trainer(tmp_path), []
    trained(tape, max_steps=2)
    trainer.train = lambda: meanwhile.append(blockers(tape))
    record(trainer, tape)
    trainer.train()
    assert meanwhile[0]["finished"] == "inconclusive"


def test_saving_after_a_failure_does_not_make_the_run_look_finished(tape, tmp_path):
    trained(tape)
    trainer = make_trainer(tmp_path)
    trainer.add_callback(After(1, crash))
    record(trainer, tape)
    with pytest.raises(RuntimeError):
        trainer.train()
    trainer.save_model(str(tmp_path / "rescued"))
    assert column(events(tape, "run_end"), "status") == ["completed", "failed", "failed"]
    assert blockers(tape)["finished"] == "fail"


def test_the_best_model_is_saved_as_its_own_version(tape, tmp_path):
    def declining(completion_ids, trainer_state, **_):
        return [reward - 10 * (trainer_state.global_step > 3) for reward in by_tokens(completion_ids)]

    best = {"load_best_model_at_end": True, "metric_for_best_model": "eval_reward", "greater_is_better": True}
    options = with_eval(callbacks=[EarlyStoppingCallback(1)])
    trainer = trained(tape, rewards=[declining], trainer_options=options, max_steps=12, save_steps=3, **EVAL | best)
    trainer.save_model(str(tmp_path / "final"))
    assert column(events(tape, "checkpoint"), "policy_version") == [3, 6, 3]
    assert events(tape, "run_end")[0]["stop_reason"] == "EarlyStoppingCallback stopped training at step 6"
    assert blockers(tape, checkpoint=tmp_path / "final") == {}


def test_the_best_model_is_loaded_after_a_collapse_and_passes_on_its_own_evidence(tape, tmp_path):
    def ruin(trainer):
        trainer.model.lm_head.weight.data.neg_()

    best = {"load_best_model_at_end": True, "metric_for_best_model": "eval_reward", "greater_is_better": True}
    every_ten = EVAL | {"eval_steps": 10, "save_steps": 10, "max_steps": 40, "per_device_train_batch_size": 64}
    rewards = [by_tokens]
    trainer = make_trainer(tmp_path, rewards=rewards, trainer_options=with_eval(), **every_ten | best)
    trainer.add_callback(After(34, lambda: ruin(trainer)))
    record(trainer, tape)
    trainer.train()
    trainer.save_model(str(tmp_path / "final"))
    for checkpoint in (None, tmp_path / "final"):
        verdict = rl_gate.judge(tape, checkpoint=checkpoint)
        assert (verdict.verdict, verdict.judged_version) == ("pass", trainer.state.best_global_step)
    assert "no-collapse" in blockers(tape, checkpoint=tmp_path / "checkpoint-40")


def test_weights_changed_after_training_are_not_vouched_for(tape, tmp_path):
    trainer = trained(tape)
    trainer.model.lm_head.weight.data.zero_()
    with pytest.warns(UserWarning, match="changed outside training"):
        trainer.save_model(str(tmp_path / "final"))
    assert "checkpoint-matches" in blockers(tape, checkpoint=tmp_path / "final")


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        (lambda trainer: stop_early(trainer, "good enough"), {}),
        (lambda trainer: setattr(trainer.control, "should_training_stop", True), {"finished": "inconclusive"}),
    ],
)
def test_an_early_stop_needs_a_reason(tape, tmp_path, stop, expected):
    trainer = make_trainer(tmp_path)
    trainer.add_callback(After(3, lambda: stop(trainer)))
    record(trainer, tape)
    trainer.train()
    assert trainer.state.global_step == 3
    assert blockers(tape) == expected


def test_tasks_are_named_by_a_column_or_else_by_their_prompt(tape, tmp_path):
    trainer = make_trainer(tmp_path, max_steps=1, digits=[1, 1, 2, 3])
    trainer.train_dataset = trainer.train_dataset.remove_columns("task_id")
    record(trainer, tape, run_id="named", success=lambda reward, parts: parts["by_tokens"] > 1)
    trainer.train()
    assert sorted(Counter(column(samples(tape), "task_id")).values()) == [4, 4, 8]
    assert all(row["success"] == (row["parts"]["by_tokens"] > 1) for row in samples(tape))
    assert events(tape, "run_start")[0]["run_id"] == "named"

    trainer = make_trainer(tmp_path, max_steps=1, digits=[1, 1, 2, 3])
    record(trainer, tmp_path / "other.jsonl", task_column="answer")
    trainer.train()
    assert set(column(samples(tmp_path / "other.jsonl"), "task_id")) == {"1", "2", "3"}


def test_misuse_is_refused_with_the_remedy(tape, tmp_path):
    trainer = make_trainer(tmp_path)
    with pytest.raises(InputError, match="names no reward function; there are: correct, by_tokens"):
        record(trainer, tape, success="corect")
    with pytest.raises(InputError, match="supports the GRPOTrainer and RLOOTrainer"):
        record(object(), tape)
    record(trainer, tape, task_column="id")
    with pytest.raises(InputError, match="already being recorded"):
        record(trainer, tape)
    with pytest.raises(InputError, match="which has: prompt, answer, task_id"):
        trainer.train()


def test_a_trainer_that_scores_as_ms_swift_does_is_sent_to_its_own_adapter(tape, tmp_path):
    trainer = make_trainer(tmp_path)
    trainer._compute_rewards_per_func = trainer._calculate_rewards
    with pytest.raises(InputError, match=r"Record it with rl_gate_adapters\.swift"):
        record(trainer, tape)


def test_the_async_trainer_is_refused_with_the_reason(tape):
    from trl import AsyncGRPOTrainer

    # Its constructor needs a vLLM server.
    trainer = object.__new__(type("Mine", (AsyncGRPOTrainer,), {}))
    with pytest.raises(InputError, match=r"this Mine: it scores its samples in a process of its own.*rl-gate judge"):
        record(trainer, tape)


def test_a_first_step_with_no_samples_stops_the_launch(tape, tmp_path):
    trainer = make_trainer(tmp_path)
    unobserved = trainer._calculate_rewards
    record(trainer, tape)
    trainer._calculate_rewards = unobserved
    with pytest.raises(InputError, match=r"first update had no samples.*supports .* trl 1\.0 to .* is installed"):
        trainer.train()
    assert trainer.state.global_step == 1
    assert "has-samples" in blockers(tape)


@pytest.mark.parametrize("algorithm", ["grpo", "rloo"])
@pytest.mark.parametrize("settings", [{"num_iterations": 4}, {"steps_per_generation": 2, "num_iterations": 2}])
def test_a_resume_in_the_middle_of_a_round_has_samples_for_every_step(tape, algorithm, settings):
    trained(tape, algorithm=algorithm, save_steps=3, **settings)
    trained(tape, algorithm=algorithm, save_steps=3, resume="checkpoint-3", **settings)
    assert versions_after_restart(tape) == [3, 4]


@pytest.mark.parametrize("algorithm", ["grpo", "rloo"])
def test_a_round_that_a_resume_draws_again_replaces_the_earlier_one(tape, algorithm):
    settings = {"algorithm": algorithm, "num_iterations": 2, "save_steps": 3}
    trained(tape, **settings)
    trained(tape, resume="checkpoint-3", **settings)
    assert blockers(tape) == {}
    assert rl_gate.judge(tape_events=[tape]).stats.rounds == 3


@pytest.mark.parametrize("algorithm", ["grpo", "rloo"])
def test_two_processes_write_one_tape(tape, tmp_path, algorithm):
    run_ranks(tiny_trl.__file__, tmp_path, algorithm)
    own = json.loads((tmp_path / "own_rewards.json").read_text())
    assert column(samples(tape), "reward") == pytest.approx(own["train"], rel=1e-6)
    assert len(own["train"]) == 6 * 12
    assert all(len(group) == 4 and len(set(group)) == 1 for group in tasks_by_group(samples(tape)))
    assert len(own["eval"]) == 2 * 36
    for row in samples(tape) + samples(tape, "eval"):
        answer = row["reference"]["answer"]
        assert (row["prompt"], row["task_id"]) == (f"copy {answer} =", f"copy-{answer}")
        assert task.correct([row["completion"]], [answer]) == [row["parts"]["correct"]]
    assert Counter(column(samples(tape, "eval"), "task_id")) == {f"copy-{digit}": 2 * 4 for digit in range(7)}
    logs = [log for log in json.loads((tmp_path / "trainer_state.json").read_text())["log_history"] if "loss" in log]
    for name in ("loss", "kl", "entropy"):
        assert column(events(tape, "round_end"), name) == pytest.approx(column(logs, name), abs=1e-6)
    assert blockers(tape, checkpoint=tmp_path / "final", require=["advantages-match"]) == {}
