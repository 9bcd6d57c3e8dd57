"""What the real runs in tests/engines/verl do not reach: several outputs, masks, images, NaN, a step with no rows."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from rl_gate_adapters.domains import DomainReader
from rl_gate_adapters.recording.attempts import Recording
from rl_gate_adapters.verl.queue import QueueObserver
from rl_gate_adapters.verl.rollouts import tasks_in
from rl_gate_adapters.verl.weights import Actor
from rl_gate_tape import InputError
from rl_gate_tape.weights.in_memory import Fingerprint
from support.recorded import column, events, samples

END = 1


class Node(dict):
    __getattr__ = dict.__getitem__


def row(score, tokens=(5, END), *, advantage=0.5, mask=None, gap=0.0, **extra):
    size = len(tokens)
    return {
        "responses": np.array(tokens),
        "response_mask": np.array(mask or [1] * size),
        "loss_mask": np.ones(size),
        "rm_scores": np.array([0] * (size - 1) + [score], np.float32),
        "advantages": np.full(size, advantage),
        "old_log_probs": np.full(size, -1.0),
        "rollout_log_probs": np.full(size, -1.0 - gap),
        "extra_fields": extra,
    }


def prompts(*contents, **columns):
    uids = [f"u{number}" for number in range(len(contents))]
    return {"uid": uids, "raw_prompt": [[{"role": "user", "content": each}] for each in contents]} | columns


@pytest.fixture
def one_step(tmp_path):
    """Records a step in which verl sends out `batch` and trains on `rows`. Gives the samples and the round's end."""

    def record(rows, batch=None, metrics=None, algorithm=None, **options):
        config = Node(
            actor_rollout_ref=Node(rollout=Node(n=2, response_length=3)),
            algorithm=Node(adv_estimator="grpo", **algorithm or {}),
            trainer=Node(total_epochs=1, critic_warmup=0),
        )
        tokenizer = SimpleNamespace(eos_token_id=END, decode=lambda tokens, skip_special_tokens: str(tokens))
        trainer = SimpleNamespace(config=config, tokenizer=tokenizer, global_steps=0, total_training_steps=9)
        recording = Recording(tmp_path / "run.jsonl", options, "unfinished")
        observer = QueueObserver(
            trainer,
            recording,
            None,
            lambda trainer, **_: Actor(Fingerprint(f"test:{trainer.global_steps}", True), 0.1),
            lambda keys, partition: {key: rows[key] for key in keys},
        )

        def step(logged):
            observer.generate(lambda sent: None, batch or prompts("a"))
            logged.update(metrics or {})
            return SimpleNamespace(keys=list(rows), partition_id="train")

        observer.begin(steps_per_epoch=1)
        trainer.global_steps = 1
        try:
            observer.step(step, {})
        finally:
            recording.end()
        return samples(recording.path), events(recording.path, "round_end")[0]

    return record


def test_a_first_step_with_no_samples_stops_the_run(one_step):
    with pytest.raises(InputError, match=r"first update had no samples.* verl 0\.7 to 0\.9"):
        one_step({"elsewhere_0_0": row(1)})


def test_padding_is_no_sample_and_the_rollout_that_it_replaces_is_unscored(one_step):
    recorded, end = one_step({"u0_1_0": row(1), "pad00ff_0_0": row(0)})
    assert (column(recorded, "reward"), end["samples"]) == ([None, 1], 2)


def test_several_outputs_of_one_rollout_are_one_sample(one_step):
    rows = {"u0_0_10": row(1, (7, END)), "u0_0_2": row(0, (5, 5, 5)), "u0_1_0": row(0)}
    first = one_step(rows, text=True)[0][0]
    assert (first["reward"], first["length"], first["truncated"], first["completion"]) == (1, 5, False, "[7, 1]")


def test_a_row_can_ask_for_its_own_number_of_rollouts(one_step):
    recorded, _ = one_step({"u0_0_0": row(1), "u1_0_0": row(1)}, prompts("a", "b", __rollout_n__=np.array([1, 3])))
    assert column(recorded, "group_index") == [0, 1, 1, 1]


def test_a_rejected_rollout_was_not_trained_on_but_counts_towards_the_gap(one_step):
    recorded, end = one_step({"u0_0_0": row(1, mask=[0, 0], gap=2.0), "u0_1_0": row(0)})
    assert (column(recorded, "trained"), column(recorded, "advantage")) == ([False, None], [None, 0.5])
    assert end["logprob_gap"] == 1.0


def test_there_is_no_gap_where_the_trainer_copies_the_samplers_log_probabilities(one_step):
    _, end = one_step({"u0_0_0": row(1)}, algorithm={"rollout_correction": {"bypass_mode": True}})
    assert "logprob_gap" not in end


def test_a_sample_has_the_version_that_the_sampler_reports(one_step):
    recorded, _ = one_step({"u0_0_0": row(1, min_global_steps=-1), "u0_1_0": row(1)})
    assert column(recorded, "policy_version") == [-1, 0]


def test_a_reward_that_is_not_finite_is_unscored(one_step):
    recorded, _ = one_step({"u0_0_0": row(math.nan), "u0_1_0": row(math.inf)})
    assert (column(recorded, "reward"), column(recorded, "status")) == ([None, None], ["error", "error"])


def test_float32_does_not_take_a_reward_below_its_threshold(one_step):
    recorded, _ = one_step({"u0_0_0": row(0.9), "u0_1_0": row(0.8)}, success=0.9)
    assert column(recorded, "success") == [True, False]


def test_only_numbers_are_parts(one_step):
    details = {"acc": np.True_, "judge": math.nan, "pred": "42", "error": None}
    assert one_step({"u0_0_0": row(1, reward_extra_info=details)})[0][0]["parts"] == {"acc": 1, "judge": None}


def test_a_success_key_that_the_grader_does_not_return_is_reported_at_once(one_step):
    with pytest.warns(UserWarning, match=r"success=correct is not among the keys .*\(acc\)"):
        one_step({"u0_0_0": row(1, reward_extra_info={"acc": 1})}, success="correct")


@pytest.mark.parametrize(("norm", "recorded", "skipped"), [(math.nan, "NaN", True), (2.0, 2.0, None)])
def test_a_gradient_that_is_not_finite_is_a_skipped_step(one_step, norm, recorded, skipped):
    _, end = one_step({"u0_0_0": row(1)}, metrics={"actor/grad_norm": np.float64(norm), "actor/table": {1: 2}})
    assert (end["grad_norm"], end.get("step_skipped"), list(end["metrics"])) == (recorded, skipped, ["actor/grad_norm"])


def test_the_plan_is_what_the_epochs_allow(one_step, tmp_path):
    one_step({"u0_0_0": row(1)})
    assert events(tmp_path / "run.jsonl", "run_start")[0]["rounds"] == 1


def task_ids(batch, task_column=None):
    return [task.task_id for _, task in tasks_in(batch, 2, task_column, DomainReader(None))]


def test_one_question_about_two_images_is_two_tasks():
    pictures = [b"cat", b"dog", b"cat", np.zeros(4), np.ones(4)]
    ids = task_ids(prompts(*([{"type": "image", "image": each}, {"text": "What is it?"}] for each in pictures)))
    assert (ids[0] == ids[2], len(set(ids))) == (True, 4)


def test_a_prompt_is_the_same_task_in_a_file_with_other_keys():
    other_file = {"uid": ["v"], "raw_prompt": [[{"content": "a", "name": None, "role": "user"}]]}
    assert task_ids(other_file) == task_ids(prompts("a"))


def test_a_column_names_the_task():
    batch = prompts("a", "a", task_id=[7, 8], extra_info=[{"id": "x"}, {"id": "y"}])
    assert (task_ids(batch), task_ids(batch, "extra_info.id")) == ([7, 8], ["x", "y"])
    with pytest.raises(InputError, match=r"task_column=extra_info\.seed is missing .* uid, raw_prompt"):
        task_ids(batch, "extra_info.seed")


@pytest.mark.parametrize(
    ("option", "expected"), [(None, ["gsm8k", "apps"]), ("extra_info.level", ["1", None]), (False, [None, None])]
)
def test_a_task_has_its_domain_even_if_its_rollouts_failed(one_step, option, expected):
    batch = prompts("a", "b", data_source=np.array(["gsm8k", "apps"]), extra_info=[{"level": 1}, {"level": None}])
    recorded, _ = one_step({"u0_0_0": row(1)}, batch, domain=option)
    assert column(recorded, "domain") == [domain for domain in expected for _ in range(2)]


def test_a_misspelt_domain_stops_the_run_at_its_first_batch():
    with pytest.raises(InputError, match=r"'source' is not in the data set, which has: uid, raw_prompt, data_source"):
        list(tasks_in(prompts("a", data_source=["gsm8k"]), 2, None, DomainReader("source")))
