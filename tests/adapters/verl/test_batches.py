"""What the real runs of `RayPPOTrainer` in tests/engines/verl do not reach: masks, shared uids, a changed `fit`."""

from types import SimpleNamespace

import numpy as np
import pytest

from rl_gate_adapters.recording.attempts import Recording
from rl_gate_adapters.verl.batches import BatchObserver
from rl_gate_adapters.verl.weights import Actor
from rl_gate_tape import InputError
from rl_gate_tape.weights.in_memory import Fingerprint
from support.recorded import column, events, samples

END, PAD = 1, 0


class Node(dict):
    __getattr__ = dict.__getitem__


def prompts(uids, contents):
    columns = {"uid": uids, "raw_prompt": [[{"role": "user", "content": each}] for each in contents]}
    return SimpleNamespace(non_tensor_batch=columns | {"__rollout_n__": [5] * len(uids)})


def answers(uids, responses, scores):
    """Each after a prompt of one token. As in verl, the score is at the last token, or at -1 if there is none."""
    tokens = np.array(responses)
    mask = (tokens != PAD).astype(int)
    placed = np.zeros(tokens.shape, np.float32)
    placed[range(len(scores)), mask.sum(-1) - 1] = scores
    tensors = {"responses": tokens, "response_mask": mask, "attention_mask": np.hstack([mask[:, :1] * 0 + 1, mask])}
    tensors |= {"token_level_scores": placed, "advantages": mask * 0.5}
    return SimpleNamespace(batch=tensors, non_tensor_batch={"uid": uids})


@pytest.fixture
def observer(tape):
    config = Node(
        actor_rollout_ref=Node(rollout=Node(n=2, val_kwargs=Node(n=2), response_length=3)),
        algorithm=Node(adv_estimator="grpo"),
        trainer=Node(total_epochs=1, critic_warmup=0),
    )
    trainer = SimpleNamespace(
        config=config,
        tokenizer=SimpleNamespace(eos_token_id=END),
        global_steps=0,
        total_training_steps=9,
        train_dataloader=[0],
    )
    recording = Recording(tape, {}, "unfinished")
    observer = BatchObserver(trainer, recording, None, lambda *_, **__: Actor(Fingerprint("test:0", True), 0.1), dict)
    observer.load(lambda: None)
    trainer.global_steps = 1
    yield observer
    recording.end()


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "run.jsonl"


def update(observer):
    observer.update(lambda _: SimpleNamespace(meta_info={"metrics": {"actor/grad_norm": 2.0}}), None)


def fit(observer, batch, reward_extra_infos_dict=None, metrics=None):
    """The observer reads the last two from its caller, under verl's names."""
    metrics = metrics or {}
    observer.prompts(id, prompts(["u", "v"], "ab"))
    observer.advantages(lambda: batch)
    update(observer)


SHUFFLED = (list("vuuv"), [[5, END, PAD], [5, 5, 5], [PAD, PAD, PAD], [5, 5, END]], [1, 2, 3, 4])


def test_a_shuffled_and_padded_batch_is_put_back_into_groups(observer, tape):
    fit(observer, answers(*SHUFFLED), {"acc": [0, 1, 1, 0], "of_some": [7]}, {"actor/entropy": 0.5})
    assert [(row["group_index"], row["reward"], row["length"], row["parts"]) for row in samples(tape)] == [
        (0, 2, 3, {"acc": 1}),
        (0, 3, 0, {"acc": 1}),
        (1, 1, 2, {"acc": 0}),
        (1, 4, 3, {"acc": 0}),
    ]
    assert column(samples(tape), "truncated") == [True, False, False, False]
    assert [(end["entropy"], end["grad_norm"]) for end in events(tape, "round_end")] == [(0.5, 2.0)]


def test_a_rejected_rollout_counts_towards_the_gap(observer, tape):
    batch = answers(*SHUFFLED)
    observer.log_probs(id, batch)
    rejected = np.array([[1], [0], [0], [0]])
    batch.batch |= {"old_log_probs": np.zeros((4, 3)), "rollout_log_probs": np.ones((4, 3)) * rejected}
    batch.batch["response_mask"] = batch.batch["response_mask"] * (1 - rejected)
    fit(observer, batch)
    assert (events(tape, "round_end")[0]["logprob_gap"], samples(tape)[2]["trained"]) == (2 / 8, False)


def test_validation_tasks_that_share_a_uid_stay_apart(observer, tape):
    def validate():
        for contents in ("aabb", "ccdd"):
            observer.prompts(id, prompts([7] * 4, contents))
            batch = answers([7] * 4, *SHUFFLED[1:])
            observer.score(lambda batch: (batch.batch["token_level_scores"], {}), batch)

    observer.validate(validate)
    rows = samples(tape, "eval")
    assert (column(rows, "reward"), len(set(column(rows, "task_id")))) == ([1, 2, 3, 4] * 2, 4)


def test_a_fit_that_has_changed_stops_the_run(observer):
    observer.prompts(id, prompts(["u"], "a"))
    with pytest.raises(InputError, match=r"has no variable metrics.* verl 0\.7 to 0\.9"):
        observer.advantages(lambda: None)
    with pytest.raises(InputError, match="first update had no samples"):
        update(observer)
