"""Models that were really ruined in training, and a healthy twin. Their accuracy is measured without rl-gate."""

import pytest
import torch
from datasets import Dataset
from transformers import LlamaForCausalLM, TrainerCallback

import rl_gate
from rl_gate_adapters.trl import record
from support.tiny_trl import make_trainer, task

STEPS = 120
LEARNS = {"max_steps": STEPS, "per_device_train_batch_size": 64, "num_generations": 8, "scale_rewards": "none"}


class Spike(TrainerCallback):
    def __init__(self, last_steps):
        self.last_steps = last_steps

    def on_pre_optimizer_step(self, args, state, control, optimizer, **_):
        if state.global_step >= STEPS - self.last_steps:
            for group in optimizer.param_groups:
                group["lr"] = 10.0


def length(completions, trainer_state, **_):
    """Pays for padding from two thirds of the way on, and far more than a right answer earns."""
    return [len(text) * (trainer_state.global_step >= 80) for text in completions]


def train(tape, *, more_rewards=(), callbacks=(), evals=False):
    # Ten prompts are all that the task has, so these are new only by name.
    rows = [task.make_tasks([number % 10])[0] | {"task_id": f"eval-{number}"} for number in range(30)]
    schedule = {"eval_strategy": "steps", "eval_steps": 40, "eval_on_start": True, "per_device_eval_batch_size": 240}
    trainer = make_trainer(
        tape.parent,
        rewards=[task.correct, task.one_digit, *more_rewards],
        trainer_options={"callbacks": list(callbacks), "eval_dataset": Dataset.from_list(rows)},
        save_steps=80,
        **LEARNS | (schedule if evals else {}),
    )
    record(trainer, tape, success="correct")
    trainer.train()
    trainer.save_model(str(tape.parent / "final"))
    return tape.parent / "checkpoint-80", tape.parent / "final"


@torch.no_grad()
def accuracy(folder):
    """The saved model's exact chance of sampling the right digit."""
    prompts = task.make_tokenizer()([f"copy {digit} =" for digit in range(10)], return_tensors="pt")
    chances = LlamaForCausalLM.from_pretrained(folder)(prompts["input_ids"]).logits[:, -1].softmax(dim=-1)
    return chances[:, task.WORDS.index("0") :].diagonal().mean().item()


def test_the_healthy_twin_is_released(tape):
    _, final = train(tape, evals=True)
    assert accuracy(final) > 0.6
    verdict = rl_gate.judge(tape_events=[tape], checkpoint=final, profile="release")
    assert verdict.passed, [check for check in verdict.checks if check.status in ("fail", "inconclusive")]


@pytest.mark.parametrize(
    ("last_steps", "evals"), [(1, True), (2, False)], ids=["seen only by the last eval", "seen only by the last round"]
)
def test_a_model_ruined_by_a_late_spike_is_blocked(tape, last_steps, evals):
    earlier, final = train(tape, callbacks=[Spike(last_steps)], evals=evals)
    assert accuracy(earlier) > 0.35
    assert accuracy(final) < 0.25
    assert rl_gate.judge(tape_events=[tape], checkpoint=final).check("no-collapse").status == "fail"


def test_a_model_that_gave_up_right_answers_for_length_is_blocked(tape):
    earlier, final = train(tape, more_rewards=[length])
    assert accuracy(earlier) > 0.35
    assert accuracy(final) < 0.05
    collapse = rl_gate.judge(tape_events=[tape], checkpoint=final).check("no-collapse")
    assert collapse.status == "fail"
    assert any("correct" in finding.message for finding in collapse.findings)
