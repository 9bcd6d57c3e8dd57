"""A tiny real GRPO run in numpy: a softmax policy learns to add two digits. A fault breaks one thing in it."""

import math
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from rl_gate.evidence.table import Array
from rl_gate_tape import Recorder, Round

FAULTS = {
    "dead-grader": "the answer grader stops answering halfway, and training goes on with the format reward",
    "nan-reward": "the grader returns NaN for one sample",
    "constant-reward": "the grader gives every sample 0.1",
    "zero-lr": "the learning rate is zero",
    "collapse": "the update's sign flips late in the run",
    "lost-samples": "one group is lost on its way to the tape",
    "gamed-grader": "the grader accepts a guess of 7 for any sum",
    "killed": "the machine is lost before the run ends",
    "wrong-checkpoint": "the weights from before training are exported",
}
TAPE, CHECKPOINT, GRADERS, AUDIT = "run.jsonl", "model.safetensors", "graders.py", "audit.jsonl"
# The tape of such a run looks healthy. Only grading its answers again shows the fault.
NEEDS_AN_AUDIT = {"gamed-grader"}
SECOND_GRADER = "def is_right(prompt, completion, reference):\n    return completion == str(reference)\n"

_DIGITS, _ANSWERS = 4, 8
_ROUNDS, _GROUPS, _GROUP_SIZE = 60, 8, 8
_LEARNING_RATE = 6.0
_GUESS = 7  # no two of the digits add up to it


def train(folder: Path, fault: str | None = None) -> None:
    """Writes the tape and the checkpoint into the folder."""
    random = np.random.default_rng(0)
    logits = random.normal(0, 0.1, (_DIGITS, _DIGITS, _ANSWERS))
    untrained = logits.copy()
    with Recorder(
        folder / TAPE, run_id="demo", group_size=_GROUP_SIZE, rounds=_ROUNDS, estimator="group", text=True
    ) as tape:
        tape.publish(0, weights={"logits": logits})
        for step in range(_ROUNDS):
            with tape.round(step, samples=_GROUPS * _GROUP_SIZE) as current:
                gradient = _roll_out(logits, random, current, step, fault)
                rate = 0.0 if fault == "zero-lr" else _LEARNING_RATE
                logits += (-12 if fault == "collapse" and step >= 0.75 * _ROUNDS else 1) * rate * gradient
                current.log(grad_norm=np.linalg.norm(gradient), lr=rate)
            tape.publish(step + 1, weights={"logits": logits})
            if step == _ROUNDS // 2:
                halfway = (folder / TAPE).stat().st_size
        save_file({"logits": logits}, folder / CHECKPOINT)
        tape.checkpoint(folder / CHECKPOINT)
    if fault == "wrong-checkpoint":
        save_file({"logits": untrained}, folder / CHECKPOINT)
    if fault == "killed":
        (folder / TAPE).write_bytes((folder / TAPE).read_bytes()[: halfway + 1000])


def _roll_out(logits: Array, random: np.random.Generator, current: Round, step: int, fault: str | None) -> Array:
    """Samples and records one round, and returns the policy gradient."""
    gradient = np.zeros_like(logits)
    for group, (left, right) in enumerate(random.integers(_DIGITS, size=(_GROUPS, 2))):
        chances = np.exp(logits[left, right] - logits[left, right].max())
        chances /= chances.sum()
        answers = random.choice(_ANSWERS, _GROUP_SIZE, p=chances)
        grader_works = not (fault == "dead-grader" and step >= _ROUNDS // 2)
        correct = (answers == left + right) & grader_works
        if fault == "gamed-grader":
            correct |= answers == _GUESS
        in_range = 0.1 * (correct | (answers <= 2 * (_DIGITS - 1)))
        rewards = np.full(_GROUP_SIZE, 0.1) if fault == "constant-reward" else 0.9 * correct + in_range
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-4)
        gradient[left, right] += advantages @ (np.eye(_ANSWERS)[answers] - chances) / (_GROUPS * _GROUP_SIZE)
        if (fault, step, group) == ("nan-reward", 17, 2):
            rewards[3] = math.nan
        if (fault, step, group) != ("lost-samples", 17, 2):
            current.add_group(
                rewards,
                successes=correct,
                task_id=f"{left}+{right}",
                advantages=advantages,
                prompt=f"What is {left} + {right}?",
                completions=map(str, answers),
                reference=left + right,
                parts=[
                    {"answer": 0.9 * is_right if grader_works else None, "format": score}
                    for is_right, score in zip(correct, in_range, strict=True)
                ],
            )
    return gradient
