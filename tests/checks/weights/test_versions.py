"""A version is its weights."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import rl_gate
from rl_gate_tape import Recorder
from rl_gate_tape.weights.in_memory import sample_state
from rl_gate_tape.weights.state_dicts import hash_weights
from rl_gate_tape.weights.tensor_hashes import look_for
from support.runs import Run, blocking, publication

START, END = Run().events[0], Run().events[-1]
CONTRADICTED = {"versions-consistent": "fail"}


def collapsing():
    return Run(40, 8).change({"reward": 0.0, "success": False}, policy_version=range(30, 40))


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (lambda: Run(8).with_eval(8, 20, 0.7), {}),
        (lambda: Run(8).with_eval(9, 20, 0.7), CONTRADICTED),
        (lambda: Run(8).with_eval(-1, 20, 0.7), CONTRADICTED),
        (lambda: Run(8, first=20, resumed_from=20).with_eval(0, 20, 0.2), {}),
        (lambda: Run(8).with_checkpoint(1000, {"model.pt": b""}), CONTRADICTED),
        (lambda: Run(8).then(START | {"resumed_from": 50}, END), CONTRADICTED),
        (lambda: Run(8).before_end(publication(3, "other")), CONTRADICTED),
        (lambda: Run(8).before_end(publication(3)), {}),
        (lambda: Run(8).before_end(publication(3, "other")).then(Run(7, first=2)), {}),
        (lambda: Run(8).then(START | {"resumed_from": 8}, publication(0), publication(8, "x"), END), CONTRADICTED),
        (
            lambda: (
                Run(8)
                .drop("rl_publication", policy_version=3)
                .then(START | {"resumed_from": 8}, publication(3, 8), END)
            ),
            CONTRADICTED,
        ),
    ],
)
def test_versions_that_the_tape_contradicts_block(run, expected):
    assert blocking(run().judge()) == expected


def test_a_resume_from_a_version_that_was_never_reached_blocks_although_its_rounds_go_on():
    resumed = Run(4, first=50).change({"round": lambda it: it["policy_version"] - 42})
    resumed.change({"round": lambda it: it["round"] - 42}, "rl_round_end")
    assert blocking(Run(8).then(resumed).judge()) == CONTRADICTED


def test_going_back_to_the_best_weights_is_judged_on_their_evidence():
    assert "no-collapse" in blocking(collapsing().judge())
    verdict = (
        collapsing()
        .change({"weights_hash": publication(25)["weights_hash"]}, "rl_publication", policy_version=40)
        .judge()
    )
    assert (blocking(verdict), verdict.judged_version, verdict.last_version) == ({}, 25, 40)
    assert "Version 40 has the weights of version 25" in verdict.evidence.notes[0]


def test_the_best_weights_may_be_published_after_the_last_version():
    assert blocking(collapsing().before_end(publication(41, 25)).judge()) == {}


def test_going_back_to_collapsed_weights_takes_their_evidence_too():
    run = Run(60, 8).change({"reward": 0.0, "success": False}, policy_version=range(20, 30))
    assert blocking(run.judge()) == {}
    assert "no-collapse" in blocking(run.before_end(publication(61, 29)).judge())


def test_an_eval_of_the_reloaded_weights_counts_for_their_version():
    run = Run(30, 8).with_eval(0, 50, 0.4).before_end(publication(31, 25)).with_eval(31, 50, 0.0)
    assert "no-collapse" in blocking(run.judge())


def test_weights_that_stood_still_do_not_hide_the_rounds_since():
    run = Run(30, 8).change({"weights_hash": "still"}, "rl_publication", policy_version=range(10, 31))
    assert "updates-applied" in blocking(run.judge())


@pytest.mark.parametrize("flags", [{}, {"skip": ["policy-updated"]}])
@pytest.mark.parametrize(("later", "expected"), [(None, {"policy-updated": "fail"}), (True, {})])
def test_weights_stay_not_finite_until_a_publication_says_otherwise(flags, later, expected):
    run = Run(8).change({"finite": False}, "rl_publication", policy_version=6)
    assert blocking(run.change({"finite": later}, "rl_publication", policy_version=8).judge(**flags)) == expected


def model(version, seed=0):
    draw = np.random.default_rng(seed)
    shapes = {"embed.weight": (50, 100), "layer.weight": (16, 16), "head.weight": (16, 16)}
    return {
        name: (draw.normal(0, 1, each) + version * draw.normal(0, 0.01, each)).astype("f4")
        for name, each in shapes.items()
    }


def cast(tensors, dtype="f2"):
    return {name: tensor.astype(dtype) for name, tensor in tensors.items()}


def save(folder, tensors):
    Path(folder).mkdir(exist_ok=True)
    save_file(tensors, f"{folder}/model.safetensors")
    return folder


def train(tape, steps, weights=model, **options):
    for step in [*steps, steps.stop]:
        tape.publish(step, **({"weights": weights(step)} if weights else {"weights_hash": f"h{step}"}), **options)
        if step < steps.stop:
            with tape.round(step) as current:
                current.add_group([0.0, 1.0], successes=[False, True])


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(
    ("saved", "status"),
    [
        (model(6), "pass"),
        (cast(model(6)), "pass"),
        (cast(cast(model(6)), "f4"), "pass"),
        ({f"model.{name}": each.reshape(-1) for name, each in model(6).items()}, "pass"),
        (model(6) | {"frozen.weight": np.ones((16, 16), "f4")}, "pass"),
        ({"layer.weight": model(6)["layer.weight"]}, "fail"),
        (model(0), "fail"),
        (cast(model(5)), "fail"),
        ({f"model.{name}": each for name, each in model(2).items()}, "fail"),
        (model(6) | {"head.weight": model(2)["head.weight"]}, "fail"),
        (model(6, seed=1), "fail"),
        ({"conv.weight": np.ones((3, 5), "f4")}, "fail"),
    ],
)
def test_a_checkpoint_holds_the_tensors_of_its_version(saved, status, sampled):
    with Recorder("run.jsonl") as tape:
        train(tape, range(6), sampled=sampled)
        tape.checkpoint(save("out", saved))
    assert rl_gate.judge("run.jsonl", checkpoint="out").check("checkpoint-matches").status == status
    assert rl_gate.judge("run.jsonl").saved.checkpoints[0].verdict == status


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(("version", "status"), [(6, "pass"), (0, "fail"), (5, "fail")])
def test_a_record_with_no_tensor_hashes_is_held_to_the_hash_of_the_whole(version, status, sampled):
    def wide(step):
        return model(step) | {"wide.weight": np.arange(30_001, dtype="f4") * step}

    run = Run(6).with_checkpoint(
        6, {"model.safetensors": Path(save("out", wide(version)), "model.safetensors").read_bytes()}
    )
    run.change(
        {"weights_hash": lambda it: hash_weights(wide(it["policy_version"]), sampled=sampled)[0]}, "rl_publication"
    )
    assert rl_gate.judge(run.save(Path("run.jsonl")), checkpoint="out").check("checkpoint-matches").status == status


def test_weights_that_cannot_be_read_are_inconclusive_whatever_the_trainer_had_in_memory():
    Path("model.tflite").write_bytes(b"....TFL3")
    run = Run().change({"finite": True}, "rl_publication").with_checkpoint(4, {"model.tflite": b"....TFL3"})
    verdict = rl_gate.judge(run.save(Path("run.jsonl")), checkpoint="model.tflite")
    assert blocking(verdict) == {"checkpoint-matches": "inconclusive"}


def test_frozen_tensors_do_not_vouch_for_a_stale_adapter():
    base = {f"base.{number}.weight": np.full(9, number + 1.0, "f4") for number in range(60)}
    with Recorder("run.jsonl") as tape:
        train(tape, range(6), lambda step: base | {"lora.weight": model(step)["head.weight"]})
        tape.checkpoint(save("out", base | {"renamed.weight": model(1)["head.weight"]}))
    assert blocking(rl_gate.judge("run.jsonl", checkpoint="out")) == {"checkpoint-matches": "fail"}


@pytest.mark.parametrize(
    ("second", "status"),
    [
        (cast(model(6)), "pass"),
        (model(6) | {"tied.weight": model(6)["embed.weight"]}, "pass"),
        (model(6, seed=1), "fail"),
        (dict(list(model(6).items())[:-1]), "fail"),
    ],
)
def test_a_second_model_of_a_version_is_the_first_or_a_cast_of_it(second, status):
    with Recorder("run.jsonl") as tape:
        train(tape, range(6), None)
        tape.checkpoint(save("first", model(6)))
        tape.checkpoint(save("second", second))
    statuses = [
        rl_gate.judge("run.jsonl", checkpoint=each).check("checkpoint-matches").status for each in ("first", "second")
    ]
    assert statuses == ["pass", status]


def test_a_stale_first_save_does_not_block_the_right_one():
    with Recorder("run.jsonl") as tape:
        train(tape, range(6))
        tape.checkpoint(save("first", model(1)))
        tape.checkpoint(save("second", model(6)))
    assert blocking(rl_gate.judge("run.jsonl", checkpoint="second")) == {}


@pytest.mark.parametrize("is_published", [False, True])
def test_a_model_that_was_saved_before_training_is_no_later_version(is_published):
    with Recorder("run.jsonl") as tape:
        if is_published:
            tape.publish(6, "h6")
        tape.checkpoint(save("out", model(0)), policy_version=6)
        train(tape, range(6), None)
    assert blocking(rl_gate.judge("run.jsonl", checkpoint="out")) == CONTRADICTED


@pytest.mark.parametrize("recorded_later", [False, True])
def test_a_job_that_does_not_train_cannot_give_the_last_weights_an_earlier_version(recorded_later):
    with Recorder("run.jsonl") as tape:
        train(tape, range(6), None)
    with Recorder("run.jsonl") as tape:
        tape.publish(3, "h6")
        if not recorded_later:
            tape.checkpoint(save("out", model(6)))
    with Recorder("run.jsonl", resumed_from=6) as tape:
        if recorded_later:
            tape.checkpoint(save("out", model(6)), policy_version=3)
    assert blocking(rl_gate.judge("run.jsonl", checkpoint="out")) == {"resume-continuous": "fail"}


def test_the_untrained_weights_reloaded_in_16_bits_undo_the_training():
    with Recorder("run.jsonl") as tape:
        train(tape, range(6), lambda step: model(step) if step < 6 else cast(model(0)))
    assert blocking(rl_gate.judge("run.jsonl")) == {"policy-updated": "fail"}


@pytest.mark.parametrize(("base", "expected"), [(cast(model(0, 5)), {}), (model(0, 6), {"resume-continuous": "fail"})])
def test_a_lora_resumes_on_the_base_model_that_it_began_with(base, expected):
    for steps, frozen in ((range(3), model(0, 5)), (range(3, 6), base)):
        with Recorder("run.jsonl", resumed_from=steps.start or None) as tape:
            train(tape, steps, frozen=frozen)
    assert blocking(rl_gate.judge("run.jsonl")) == expected


@given(st.integers(0, 2**32 - 1), st.integers(30, 5000), st.sampled_from([1e-6, 1e-2, 1, 1e3]))
def test_a_tensor_is_known_after_a_cast_and_told_from_another(seed, size, scale):
    one, other = np.random.default_rng(seed).normal(0, scale, (2, size)).astype("f4")
    hashes = [[str(sample_state({"w": each})["w"].hash)] for each in (one, one.astype("f2"), one.astype("f8"), other)]
    assert [look_for(hashes[0], each).same for each in hashes[1:]] == [1, 1, 0]


def test_the_hash_of_a_tensor_never_changes():
    hashed = sample_state({"w": np.arange(5000, dtype="f4") / 7})["w"].hash
    assert str(hashed) == "5000:50e721:4e99e12e:e5fd377c:089264c2:b948815a:9961c893:c04d68bb"
