"""A checkpoint holds all of its version, in the files that a loader takes."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

import rl_gate
from rl_gate_tape import Recorder
from rl_gate_tape.weights.state_dicts import hash_weights
from support.weights import gguf, onnx

MODEL, ADAPTER, SHARD = "model.safetensors", "adapter_model.safetensors", "model-00001-of-00001.safetensors"
NAMES = [f"layers.{number}.weight" for number in range(30)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(version, names=NAMES, seed=0, step=0.01):
    draw = np.random.default_rng(seed)
    return {name: (draw.normal(0, 1, (8, 8)) + version * draw.normal(0, step, (8, 8))).astype("f4") for name in names}


def cast(tensors, dtype="f2"):
    return {name: tensor.astype(dtype) for name, tensor in tensors.items()}


def only(tensors, word):
    return {name: tensor for name, tensor in tensors.items() if word in name}


def swapped(tensors, one, other):
    return tensors | {one: tensors[other], other: tensors[one]}


def renamed(tensors, old, new):
    return {name.replace(old, new): tensor for name, tensor in tensors.items()}


def write(files, folder="out"):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content if isinstance(content, bytes) else save(content))
    return folder


def train(tape, publish):
    for step in range(4):
        publish(step)
        with tape.round(step) as current:
            current.add_group([0.0, 1.0], successes=[False, True])
    publish(4)


def matches(**flags):
    return rl_gate.judge("run.jsonl", checkpoint="out", **flags).check("checkpoint-matches")


def saving(files, weights=model):
    with Recorder("run.jsonl") as tape:
        train(tape, lambda version: tape.publish(version, weights=weights(version)))
        tape.checkpoint(write(files))
    return matches()


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({MODEL: model(4) | only(model(0), ".13.")}, "fail"),
        ({MODEL: model(4) | {NAMES[13]: np.zeros((8, 8), "f4")}}, "fail"),
        ({MODEL: model(4, NAMES[:-1])}, "fail"),
        ({MODEL: model(4, NAMES[:-2]) | {"fused.weight": np.ones((16, 8), "f4")}}, "fail"),
        ({MODEL: model(4, NAMES[:-2]) | {"fused.weight": np.vstack([model(4)[name] for name in NAMES[-2:]])}}, "pass"),
        ({MODEL: cast(model(4), "i1")}, "fail"),
        ({MODEL: model(0), "final/model.safetensors": model(4)}, "fail"),
        ({MODEL: model(4), "ref/model.safetensors": model(0)}, "pass"),
        ({MODEL: model(0), SHARD: model(4)}, "fail"),
        ({MODEL: model(4), SHARD: model(0)}, "fail"),
        ({MODEL: model(4), SHARD: cast(model(4))}, "pass"),
        ({"actor.safetensors": model(4), "other.safetensors": model(4, seed=1)}, "pass"),
        ({MODEL: model(0), "model.tflite": b"....TFL3"}, "fail"),
        ({MODEL: model(4), "model.tflite": b"....TFL3"}, "inconclusive"),
        ({MODEL: swapped(model(4), NAMES[1], NAMES[2])}, "fail"),
        ({MODEL: model(4), ADAPTER: model(4, ["q.lora_A.weight"], seed=1)}, "fail"),
        ({MODEL: model(4), "tokenizer.bin": b"\7\0\0\0words"}, "pass"),
    ],
)
def test_the_files_that_are_loaded_hold_every_layer(files, status):
    assert saving(files).status == status


@pytest.mark.parametrize(("version", "status"), [(4, "pass"), (3, "fail")])
def test_a_model_with_more_tensors_than_a_record_holds(monkeypatch, version, status):
    monkeypatch.setattr("rl_gate_tape.weights.published._MOST_SAVED", 2)
    assert saving({MODEL: model(version)}).status == status


def test_the_finding_names_the_tensor():
    assert NAMES[-1] in saving({MODEL: model(4, NAMES[:-1])}).findings[0].message


@pytest.mark.parametrize("old", ["module.", ".default"])
@pytest.mark.parametrize(
    ("saved", "status"),
    [(model(4), "pass"), (swapped(model(4), NAMES[1], NAMES[2]), "fail"), (model(4) | only(model(3), ".13."), "fail")],
    ids=["trained", "swapped", "one stale layer"],
)
def test_a_tensor_is_known_by_its_name_without_the_words_that_saving_drops(old, saved, status):
    change = ("layers", "module.layers") if old == "module." else (".weight", ".default.weight")
    assert saving({MODEL: saved}, lambda version: renamed(model(version), *change)).status == status


def test_an_actor_may_be_saved_without_its_prefix_and_its_critic():
    def agent(version):
        return renamed(model(version), "layers", "actor") | renamed(model(version, seed=1), "layers", "critic")

    assert saving({MODEL: renamed(model(4), "layers.", "")}, agent).status == "pass"


FROZEN = {"embed.weight": np.arange(900, dtype="f4"), "layers.3.norm.weight": np.arange(8, dtype="f4")}


@pytest.mark.parametrize("beside", [{}, FROZEN], ids=["alone", "beside tensors that were not published"])
@pytest.mark.parametrize(
    ("other", "status"),
    [("critic.0.weight", "pass"), ("lm_head.weight", "fail"), ("projector.0.weight", "fail"), ("log_std", "fail")],
)
def test_no_trained_module_but_a_critic_may_be_left_out(other, status, beside):
    assert saving({MODEL: model(4) | beside}, lambda version: model(version, [*NAMES, other])).status == status


def test_a_module_that_training_never_moved_must_be_saved_too():
    assert saving({MODEL: model(4)}, lambda version: model(version) | FROZEN).status == "fail"


@pytest.mark.parametrize(("experts", "status"), [(2, "pass"), (1, "fail")])
def test_a_fused_tensor_may_be_saved_split(experts, status):
    def weights(version):
        return model(version, [*NAMES, "layers.3.experts.up"])

    halves = np.split(weights(4)["layers.3.experts.up"], 2)[:experts]
    split = {f"layers.3.experts.{number}.up.weight": each for number, each in enumerate(halves)}
    assert saving({MODEL: model(4) | split | FROZEN}, weights).status == status


def with_experts(version):
    start, step = np.random.default_rng(1).normal(0, 1, (2, 4, 48, 32))
    return model(version) | {"layers.3.experts.up": (start + version * step / 100).astype("f4")}


LAYOUTS = {
    "split": lambda it: {f"layers.3.moe.{at}.w": each for at, each in enumerate(it.reshape(8, 24, 32))},
    "split unevenly": lambda it: {"layers.3.q": it[:2], "layers.3.k": it[2], "layers.3.v": it[3]},
    "transposed": lambda it: {"MatMul_7": it.swapaxes(1, 2).copy()},
    "split, transposed and cast": lambda it: cast({f"h.3.moe.{at}.w": each.T.copy() for at, each in enumerate(it)}),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("stale", "status"), [(slice(0), "pass"), (slice(4), "fail"), (slice(3, 4), "fail")], ids=str)
def test_a_tensor_in_another_layout_must_have_its_values(layout, stale, status):
    experts, before = (with_experts(version)["layers.3.experts.up"] for version in (4, 3))
    experts[stale] = before[stale]
    assert saving({MODEL: model(4) | layout(experts)}, with_experts).status == status


def with_many_experts(version):
    start, step = np.random.default_rng(1).normal(0, 1, (2, 2, 32, 16, 32))
    stacks = (start + version * step / 100).astype("f4")
    return model(version) | {f"layers.{3 + at}.experts.gate_up": each for at, each in enumerate(stacks)}


def in_place(change):
    def changed(tensors):
        change(tensors["layers.3.experts.gate_up"])
        return tensors

    return changed


def by_expert(tensors):
    """As transformers saves Mixtral."""
    return {name: each for name, each in tensors.items() if "experts" not in name} | {
        f"layers.{layer}.moe.{number}.{half}.weight": each
        for layer in (3, 4)
        for number, expert in enumerate(tensors[f"layers.{layer}.experts.gate_up"])
        for half, each in zip(("w1", "w3"), np.split(expert, 2), strict=True)
    }


# The sample has only every fourth expert.
UNSAMPLED = {
    "nothing": lambda _: None,
    "one value": lambda it: it.put(700, it.flat[700] * 1.01),
    "a stale expert": lambda it: np.copyto(it[13], with_many_experts(3)["layers.3.experts.gate_up"][13]),
    "two experts swapped": lambda it: np.copyto(it[13:15], it[[14, 13]]),
}


@pytest.mark.parametrize("change", UNSAMPLED)
@pytest.mark.parametrize("layout", [dict, cast, by_expert, lambda it: cast(by_expert(it))])
def test_a_change_anywhere_in_a_tensor_fails(change, layout):
    saved = layout(in_place(UNSAMPLED[change])(with_many_experts(4)))
    assert saving({MODEL: saved}, with_many_experts).status == ("pass" if change == "nothing" else "fail")


@pytest.mark.parametrize("change", UNSAMPLED)
@pytest.mark.parametrize(("published", "saved"), [("f4", "f4"), ("f4", "f2"), ("f2", "f4")])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_change_anywhere_shows_across_types_and_in_a_late_save(change, published, saved, is_late):
    files = {MODEL: cast(in_place(UNSAMPLED[change])(with_many_experts(4)), saved)}
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=cast(with_many_experts(each), published)))
        if not is_late:
            tape.checkpoint(write(files))
    if is_late:
        with Recorder("run.jsonl", resumed_from=4) as tape:
            tape.checkpoint(write(files))
    assert matches().blocks == (change != "nothing")


@pytest.mark.parametrize("experts", [[5], range(32)], ids=["one expert", "one layer"])
def test_the_halves_of_a_split_tensor_may_not_be_mixed_up(experts):
    saved = by_expert(with_many_experts(4))
    for number in experts:
        saved = swapped(saved, *(f"layers.4.moe.{number}.{half}.weight" for half in ("w1", "w3")))
    assert saving({MODEL: saved}, with_many_experts).status == "fail"


@pytest.mark.parametrize(
    ("pair", "status"),
    [(("h.0.wq", "h.0.wq"), "pass"), (("h.1.wq", "h.1.wk"), "fail"), (("h.0.wq", "h.1.wq"), "fail")],
    ids=["in order", "within one layer", "between layers"],
)
def test_renamed_tensors_may_not_be_mixed_up(pair, status):
    names = {f"layers.{at}.{part}_proj": f"h.{at}.w{part}" for at in range(3) for part in "qkv"}
    saved = swapped(dict(zip(names.values(), model(4, names).values(), strict=True)), *pair)
    assert saving({MODEL: saved}, lambda version: model(version, names)).status == status


@pytest.mark.parametrize(("step", "status"), [(1e-2, "pass"), (1e-6, "inconclusive")])
def test_a_save_in_16_bits_must_keep_an_update_that_no_sample_has(step, status):
    def weights(version):
        table = np.ones(1 << 14, "f4")
        table[700:800] += version * step
        return {"table.weight": table}

    assert saving({MODEL: cast(weights(4))}, weights).status == status


def test_the_ranks_files_are_not_vouched_for_by_a_copy_in_a_subfolder():
    files = {"model_world_size_1_rank_0.pt": model(3), f"huggingface/{MODEL}": model(4)}
    assert saving(files).status == "fail"


@pytest.mark.parametrize("is_own", [False, True])
def test_a_pass_says_when_nothing_ties_the_files_to_the_weights(is_own):
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, f"h{each}") if is_own else tape.publish(each, weights=model(each)))
        tape.checkpoint(write({MODEL: model(4)}))
    verdict = rl_gate.judge("run.jsonl", checkpoint="out")
    assert verdict.passed and ("holds the weights of version 4" in str(verdict.not_established)) == is_own


@pytest.mark.parametrize(
    ("since", "is_evaluated", "status"), [(4, False, "inconclusive"), (4, True, "pass"), (0, False, "pass")]
)
def test_a_layer_that_has_become_zero_needs_an_eval(since, is_evaluated, status):
    def weights(version):
        return model(version) | {NAMES[7]: model(version)[NAMES[7]] * (version < since)}

    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=weights(each)))
        if is_evaluated:
            with tape.round(4, split="eval") as current:
                current.add_group([0.0, 1.0], successes=[False, True])
        tape.checkpoint(write({MODEL: weights(4)}))
    assert matches().status == status


def test_numbered_agents_may_be_saved_in_a_file_each():
    def agents(version):
        return model(version, [f"agents.{agent}.net.{layer}.weight" for agent in range(2) for layer in range(2)])

    files = {f"agent{at}.safetensors": renamed(only(agents(4), f"agents.{at}"), f"agents.{at}.", "") for at in range(2)}
    assert saving(files, agents).status == "pass"


@pytest.mark.parametrize(("change", "status"), [(0, "pass"), (1, "fail")])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_frozen_tensor_that_is_saved_must_be_the_one_that_was_trained_on(change, status, dtype):
    frozen = {"embed.weight": np.linspace(0, 1, 1 << 14, dtype=dtype)}
    saved = cast(frozen, "f4")
    saved["embed.weight"][700] += change
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=model(each), frozen=None if each else frozen))
        tape.checkpoint(write({MODEL: model(4) | saved}))
    assert matches().status == status


@pytest.mark.parametrize("change", UNSAMPLED)
@pytest.mark.parametrize("layout", [lambda it: renamed(it, "gate_up", "w13"), by_expert], ids=["renamed", "split"])
@pytest.mark.parametrize("is_apart", [False, True], ids=["in weights=", "in frozen="])
def test_a_frozen_tensor_may_not_change_under_another_name(change, layout, is_apart):
    frozen = only(with_many_experts(4), "experts")
    saved = layout(in_place(UNSAMPLED[change])(with_many_experts(4)))
    with Recorder("run.jsonl") as tape:
        if is_apart:
            train(tape, lambda each: tape.publish(each, weights=model(each), frozen=None if each else frozen))
        else:
            train(tape, lambda each: tape.publish(each, weights=model(each) | frozen))
        tape.checkpoint(write({MODEL: saved}))
    assert matches().status == ("pass" if change == "nothing" else "fail")


def test_a_critic_in_its_own_file_is_no_changed_copy_of_a_reference_policy():
    files = {"actor.safetensors": model(4), "second.safetensors": model(4, ["v.kernel"], seed=2)}
    assert saving(files, lambda version: model(version) | model(0, ["ref.weight"], seed=1)).status == "pass"


@pytest.mark.parametrize(("change", "status"), [(0, "pass"), (1, "fail")])
def test_every_one_of_many_frozen_tensors_is_compared(change, status):
    frozen = model(0, [f"experts.{number}.w" for number in range(1100)], seed=1)
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=model(each), frozen=None if each else frozen))
        tape.checkpoint(write({MODEL: model(4) | frozen | {"experts.1099.w": frozen["experts.1099.w"] + change}}))
    assert matches().status == status


@pytest.mark.parametrize(
    ("step", "dtype", "status"), [(1e-2, "f2", "pass"), (1e-7, "f4", "pass"), (1e-7, "f2", "inconclusive")]
)
def test_all_that_was_trained_may_be_saved_split(step, dtype, status):
    def weights(version):
        return {"layers.3.experts.up": model(version, ["w"], step=step)["w"]}

    halves = np.split(weights(4)["layers.3.experts.up"], 2)
    split = {f"layers.3.experts.{number}.up": each for number, each in enumerate(halves)}
    assert saving({MODEL: cast(split, dtype)}, weights).status == status


@pytest.mark.parametrize(
    ("shape", "version", "status"), [((4, 16), 4, "pass"), ((4, 16), 3, "fail"), ((8, 8), 4, "fail")]
)
def test_a_matrix_may_be_transposed_under_its_own_name_unless_it_is_square(shape, version, status):
    def weights(each):
        return {name: tensor.reshape(shape) for name, tensor in model(each).items()}

    assert saving({MODEL: {name: it.T.copy() for name, it in weights(version).items()}}, weights).status == status


def with_buffers(version):
    moving = ("bn.running_mean", "obs_rms.var", "ret_rms.var", "critic.bn.running_mean", "target.weight")
    return (
        model(version)
        | {name: np.arange(5, dtype="f4") * (version + 1) + at for at, name in enumerate(moving)}
        | {"codes": np.arange(6) + version, "mask": np.arange(7) > version, "positions": np.arange(9)}
        | {"temperature": np.array(version + 0.5, "f4"), "bn.num_batches_tracked": np.array(version)}
    )


@pytest.mark.parametrize("name", sorted(with_buffers(0).keys() - {*NAMES, "positions"}))
@pytest.mark.parametrize("fault", ["stale", "lost", "stale, and recorded late"])
def test_a_save_holds_every_buffer_that_the_policy_acts_with(name, fault):
    saved = with_buffers(4) | {name: with_buffers(3)[name]}
    if fault == "lost":
        del saved[name]
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=with_buffers(each)))
        if "late" not in fault:
            tape.checkpoint(write({MODEL: saved}))
    if "late" in fault:
        with Recorder("run.jsonl", resumed_from=4) as tape:
            tape.checkpoint(write({MODEL: saved}))
    assert matches().blocks == (name in ("bn.running_mean", "obs_rms.var", "codes", "mask", "temperature"))


@pytest.mark.parametrize(
    ("positions", "status"),
    [({}, "fail"), ({"positions": np.arange(9, dtype="i4")}, "pass"), ({"positions": np.zeros(9, int)}, "fail")],
    ids=["left out", "cast", "changed"],
)
def test_integers_that_never_moved_are_compared_too(positions, status):
    others = {name: each for name, each in with_buffers(4).items() if name != "positions"}
    assert saving({MODEL: others | positions}, with_buffers).status == status


def test_a_score_beside_the_weights_makes_no_second_model():
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=model(each)))
        tape.checkpoint(write({MODEL: model(4)}, "last"))
        tape.checkpoint(write({MODEL: model(4) | {"best_score": np.array(0.9)}}))
    assert matches().status == "pass"


LATE = {
    "whole": (model(4), "pass"),
    "cast and renamed": (cast(renamed(model(4), "layers", "module.layers")), "pass"),
    "with frozen tensors": (model(4) | FROZEN, "pass"),
    "a stale layer": (model(4) | only(model(3), ".13."), "inconclusive"),
    "a lost layer": (model(4, NAMES[:-1]), "inconclusive"),
    "two swapped": (swapped(model(4), NAMES[13], NAMES[14]), "inconclusive"),
}


@pytest.mark.parametrize(("saved", "status"), LATE.values(), ids=LATE)
@pytest.mark.parametrize("when", ["by a later Recorder", "after a later version"])
def test_a_save_that_is_recorded_late_is_held_to_every_tensor(when, saved, status):
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=model(each)))
        if when == "after a later version":
            with tape.round(4) as current:
                current.add_group([0.0, 1.0], successes=[False, True])
            tape.publish(5, weights=model(5))
            tape.checkpoint(write({MODEL: saved}), policy_version=4)
    if when == "by a later Recorder":
        with Recorder("run.jsonl", resumed_from=4) as tape:
            tape.checkpoint(write({MODEL: saved}))
    assert matches().status == status


def recording(files, weights, when, frozen=None):
    """`frozen` is given once, with the first version."""
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=weights(each), frozen=None if each else frozen))
        if when == "at once":
            tape.checkpoint(write(files))
    if when != "at once":
        with Recorder("run.jsonl", resumed_from=4) as tape:
            if when != "late":
                tape.publish(4, weights=weights(4), frozen=frozen if when == "after publishing all again" else None)
            tape.checkpoint(write(files))
    return matches()


WHEN = ["at once", "late", "after a resume", "after publishing all again"]
BASE = {f"layers.{at}.mlp.weight": np.arange(20, dtype="f4") / 7 + at for at in range(3)} | FROZEN
EMBEDDING = only(BASE, "embed")


def adapter(version):
    return model(version, ["q.lora_A.weight", "q.lora_B.weight", "head.weight"])


OF_A_LORA = {
    "the adapter": ({"mine.safetensors": adapter(4)}, False),
    "all": ({MODEL: adapter(4) | BASE}, False),
    "all, cast and renamed": ({MODEL: cast(renamed(adapter(4) | BASE, "weight", "kernel"))}, False),
    "peft's, with the embedding": ({ADAPTER: adapter(4) | EMBEDDING}, False),
    "peft's, with another embedding": ({ADAPTER: adapter(4) | {"embed.weight": BASE["embed.weight"] + 1}}, True),
    "no head": ({ADAPTER: only(adapter(4), "lora")}, True),
    "a changed layer": ({MODEL: adapter(4) | BASE | {"layers.1.mlp.weight": np.ones(20, "f4")}}, True),
    "a lost layer": ({MODEL: adapter(4) | only(BASE, "layers")}, True),
    "another base, renamed": ({MODEL: adapter(4) | {f"{name}2": each + 1 for name, each in BASE.items()}}, True),
}


@pytest.mark.parametrize(("files", "blocks"), OF_A_LORA.values(), ids=OF_A_LORA)
@pytest.mark.parametrize("when", WHEN)
@pytest.mark.parametrize("is_apart", [False, True], ids=["in weights=", "in frozen="])
def test_a_save_has_all_of_the_base_model_or_is_an_adapter(files, blocks, when, is_apart):
    weights = adapter if is_apart else lambda version: adapter(version) | BASE
    assert recording(files, weights, when, BASE if is_apart else None).blocks == blocks


LLAMA = b'{"model_type": "llama"}'
CONFIGURED = {
    "a whole model": ({MODEL: model(4) | BASE, "config.json": LLAMA}, False),
    "one that lost all that was frozen": ({MODEL: model(4), "config.json": LLAMA}, True),
    "the same in a subfolder": ({f"policy/{MODEL}": model(4), "policy/config.json": LLAMA}, True),
    "an adapter with its own settings": ({MODEL: model(4), "config.json": b'{"rank": 4}'}, False),
    "an adapter with its base's": ({"my_lora.safetensors": model(4), "config.json": LLAMA}, False),
}


@pytest.mark.parametrize(("files", "blocks"), CONFIGURED.values(), ids=CONFIGURED)
@pytest.mark.parametrize("when", WHEN)
def test_a_transformers_model_is_no_adapter(files, blocks, when):
    assert recording(files, model, when, BASE).blocks == blocks


@pytest.mark.parametrize("prefix", ["", "base."], ids=["the same names", "other names"])
@pytest.mark.parametrize(
    ("saved", "blocks"), [({}, False), (BASE, False), (EMBEDDING, True)], ids=["none", "all", "part"]
)
def test_the_base_may_be_in_both_weights_and_frozen(prefix, saved, blocks):
    frozen = {prefix + name: each for name, each in BASE.items()}
    assert recording({MODEL: model(4) | saved}, lambda each: model(each) | BASE, "at once", frozen).blocks == blocks


@pytest.mark.parametrize(("saved", "status"), [(NAMES, "pass"), (NAMES[:-1], "fail")])
def test_an_adapter_holds_a_tensor_of_the_base_that_was_trained_after_all(saved, status):
    with Recorder("run.jsonl") as tape:
        tape.publish(0, weights=model(0, NAMES[:-1]), frozen=BASE | only(model(0), NAMES[-1]))
        train(tape, lambda each: each and tape.publish(each, weights=model(each, NAMES if each == 4 else NAMES[:-1])))
        tape.checkpoint(write({ADAPTER: model(4, saved)}))
    assert matches().status == status


ONES = np.ones(8, "f4")
EQUAL = {
    "both saved": ({"a.norm": ONES, "b.norm": ONES}, False),
    "both renamed and cast": (cast({"first": ONES, "second": ONES}), False),
    "one lost": ({"a.norm": ONES}, True),
    "one lost, and the other renamed": ({"first": ONES}, True),
}


@pytest.mark.parametrize(("saved", "lacks_one"), EQUAL.values(), ids=EQUAL)
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("when", WHEN[:2])
@pytest.mark.parametrize("is_apart", [False, True], ids=["in weights=", "in frozen="])
def test_only_tied_tensors_may_be_saved_once(saved, lacks_one, is_tied, when, is_apart):
    norms = {"a.norm": ONES, "b.norm": ONES[:] if is_tied else ONES.copy()}
    weights = model if is_apart else lambda version: model(version) | norms
    check = recording({MODEL: model(4) | saved}, weights, when, norms if is_apart else None)
    assert check.blocks == (lacks_one and not is_tied)


def test_equal_tensors_may_be_fused_beside_another_equal_one():
    norms = {f"layers.3.{name}.bias": ONES.copy() for name in ("q", "k", "out")}
    saved = {"layers.3.out.bias": ONES, "layers.3.qk.bias": np.ones(16, "f4")}
    assert saving({MODEL: model(4) | saved}, lambda version: model(version) | norms).status == "pass"


@pytest.mark.parametrize(
    ("names", "is_trained", "blocks"),
    [
        (("embed.weight", "lm_head.weight"), True, False),
        (("embed.weight", "lm_head.weight"), False, True),
        (("lstm.bias_ih", "lstm.bias_hh"), True, True),
    ],
)
@pytest.mark.parametrize("when", WHEN[:2])
def test_copies_of_an_embedding_that_training_leaves_equal_are_tied(names, is_trained, blocks, when):
    def weights(version):
        return model(version) | {name: np.arange(9, dtype="f4") + version * is_trained for name in names}

    saved = {name: each for name, each in weights(4).items() if name != names[1]}
    assert recording({MODEL: saved}, weights, when).blocks == blocks


@pytest.mark.parametrize("change", [0, 1])
def test_a_version_that_was_published_without_its_base_is_held_to_the_one_that_the_run_began_with(change):
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=adapter(each), frozen=None if each else BASE))
    with Recorder("run.jsonl", resumed_from=4) as tape:
        tape.publish(4, weights=adapter(4))
        with tape.round(4) as current:
            current.add_group([0.0, 1.0], successes=[False, True])
        tape.publish(5, weights=adapter(5))
        tape.checkpoint(write({ADAPTER: adapter(5) | {"embed.weight": BASE["embed.weight"] + change}}))
    assert matches().blocks == bool(change)


@pytest.mark.parametrize("when", WHEN[:3])
@pytest.mark.parametrize("name", [None, "embed.weight", "temperature"])
def test_a_save_is_held_to_scalars_and_to_tensors_that_never_moved(when, name):
    def weights(version):
        return model(version) | FROZEN | {"temperature": np.array(version + 0.5, "f4")}

    saved = {each: np.array(it + (each == name)) for each, it in weights(4).items()} | {"best_score": np.array(0.9)}
    assert recording({MODEL: saved}, weights, when).blocks == bool(name)


def test_a_late_save_shows_a_stale_layer_that_16_bits_do_not():
    def weights(version):
        return model(version) | {NAMES[13]: model(version, step=1e-7)[NAMES[13]]}

    assert recording({MODEL: weights(4) | only(weights(3), ".13.")}, weights, "late").blocks


@pytest.mark.parametrize("change", ["nothing", "one value"])
@pytest.mark.parametrize("beside", ["an unpublished tensor", "a lost tensor"])
def test_a_frozen_tensor_that_is_split_is_compared_whatever_else_its_layer_has(change, beside):
    frozen, norm = only(with_many_experts(4), "experts"), only(FROZEN, "norm")
    saved = by_expert(in_place(UNSAMPLED[change])(with_many_experts(4)))
    saved, frozen = (saved, frozen | norm) if "lost" in beside else (saved | norm, frozen)
    assert recording({MODEL: saved}, model, "at once", frozen).blocks == (change != "nothing" or "lost" in beside)


@pytest.mark.parametrize("stale", [None, *NAMES[12:15]])
@pytest.mark.parametrize("has_a_first", [False, True])
def test_a_late_save_with_more_tensors_than_a_record_holds(monkeypatch, stale, has_a_first):
    monkeypatch.setattr("rl_gate_tape.weights.published._MOST_SAVED", 2)
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=model(each)))
        if has_a_first:
            tape.checkpoint(write({MODEL: model(4)}, "first"))
    with Recorder("run.jsonl", resumed_from=4) as tape:
        tape.checkpoint(write({MODEL: cast(model(4) | only(model(3), stale or "none"))}))
    assert matches().blocks == bool(stale)


def test_a_part_of_the_first_save_that_is_recorded_late_does_not_stand_on_it():
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=model(each)))
        tape.checkpoint(write({"ranks.safetensors": model(4), f"out/{MODEL}": model(4, NAMES[:-1])}, "."))
    with Recorder("run.jsonl", resumed_from=4) as tape:
        tape.checkpoint("out")
    assert matches().status == "inconclusive"


@pytest.mark.parametrize("failing", ["checksums.of_stored", "saved.sample_stored", "layouts.find"])
@pytest.mark.parametrize(("version", "status"), [(0, "fail"), (4, "pass")])
def test_a_save_that_could_not_be_hashed_passes_only_once_it_is_recorded_again(monkeypatch, failing, version, status):
    def fail(*_):
        raise OSError("Stale file handle")

    with Recorder("run.jsonl") as tape:
        tape.checkpoint(write({MODEL: model(0)}, "first"), policy_version=0)
        is_own = "layouts" not in failing
        train(tape, lambda each: tape.publish(each, f"h{each}") if is_own else tape.publish(each, weights=model(each)))
        with monkeypatch.context() as patch:
            patch.setattr(f"rl_gate_tape.weights.{failing}", fail)
            tape.checkpoint(write({MODEL: cast(model(version))}))
    check = matches()
    assert check.blocks and (version == 0 or "Stale file handle" in check.findings[0].message)
    with Recorder("run.jsonl", resumed_from=4) as tape:
        tape.checkpoint("out")
    assert matches().status == status


@pytest.mark.parametrize("dtype", ["u2", "u4", "c8", "c16"])
@pytest.mark.parametrize("change", [0, 1])
def test_a_tensor_of_any_type_is_compared(dtype, change):
    table = np.arange(5000).astype(dtype)
    saved = table.copy()
    saved[300] += change * (1j if "c" in dtype else 1)
    np.savez("out.npz", **model(4), table=saved)
    files = {"model.npz": Path("out.npz").read_bytes()}
    assert saving(files, lambda version: model(version) | {"table": table}).blocks == bool(change)


@pytest.mark.parametrize(("version", "status"), [(4, "pass"), (3, "inconclusive")])
def test_publishing_again_vouches_for_a_late_save_in_another_layout_only_with_the_runs_weights(version, status):
    experts = with_experts(version)["layers.3.experts.up"]
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=with_experts(each)))
    with Recorder("run.jsonl", resumed_from=4) as tape:
        tape.checkpoint(write({MODEL: model(4) | LAYOUTS["split"](experts)}))
    assert matches().status == "inconclusive"
    with Recorder("run.jsonl", resumed_from=4) as tape:
        tape.publish(4, weights=model(4) | {"layers.3.experts.up": experts}, sampled=True)
        tape.checkpoint("out")
    assert matches().status == status


@pytest.mark.parametrize(("version", "status"), [(0, "fail"), (4, "pass")])
def test_float32_shows_steps_that_16_bits_do_not(version, status):
    assert saving({MODEL: model(version, step=1e-7)}, lambda each: model(each, step=1e-7)).status == status


@pytest.mark.parametrize(("step", "status"), [(1e-3, "pass"), (1e-6, "inconclusive")])
def test_a_save_in_16_bits_must_keep_the_training(step, status):
    def weights(version):
        start = cast(cast(model(0)), "f4")
        return {name: start[name] + (each - model(0)[name]) for name, each in model(version, step=step).items()}

    assert saving({MODEL: cast(weights(4))}, weights).status == status


def with_lora(version, seed=1):
    trained = model(version, ["q.lora_A.weight", "q.lora_B.weight", "head.weight"])
    return trained | model(0, ["q.base_layer.weight"], seed)


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({ADAPTER: only(with_lora(4), "lora_") | only(with_lora(4), "head")}, "pass"),
        ({ADAPTER: only(with_lora(4), "lora_")}, "fail"),
        ({ADAPTER: only(with_lora(4), "lora_") | only(with_lora(4), "head"), MODEL: model(0)}, "pass"),
        ({MODEL: only(with_lora(4), "head") | model(0, ["q.weight"], seed=1)}, "fail"),
        ({MODEL: with_lora(4, seed=2)}, "fail"),
    ],
)
def test_a_lora_is_saved_with_its_own_base_or_none(files, status):
    assert saving(files, with_lora).status == status


def test_an_adapter_is_saved_without_the_reference_policys():
    def weights(version):
        return renamed(with_lora(version), ".weight", ".default.weight") | model(0, ["q.lora_A.ref.weight"], seed=3)

    assert saving({ADAPTER: only(with_lora(4), "lora_") | only(with_lora(4), "head")}, weights).status == "pass"


def test_the_whole_state_of_a_lora_gives_its_frozen_weights_once():
    saving({MODEL: with_lora(4)}, with_lora)
    assert Path("run.jsonl").read_text().count("frozen_hashes") == 1


@pytest.mark.parametrize(("version", "status"), [(0, "fail"), (4, "pass")])
def test_a_cast_of_the_untrained_checkpoint_is_stale_under_hashes_of_ones_own(version, status):
    with Recorder("run.jsonl") as tape:
        tape.checkpoint(write({MODEL: model(0)}, "first"), policy_version=0)
        train(tape, lambda each: tape.publish(each, f"h{each}"))
        tape.checkpoint(write({MODEL: cast(model(version))}))
    assert matches().status == status


@pytest.mark.parametrize(("version", "status"), [(0, "fail"), (4, "pass")])
def test_recording_the_folder_of_an_older_run_again_does_not_hide_that_it_is_stale(version, status):
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, hash_weights(model(each))[0]))
    with Recorder("run.jsonl", resumed_from=4) as tape:
        tape.checkpoint(write({MODEL: model(version)}))
    assert matches().status == status


@pytest.mark.parametrize(("version", "status"), [(0, "fail"), (2, "fail"), (4, "pass")])
def test_a_converted_model_of_another_version_is_stale(version, status):
    def weights(each):
        return {"policy.weight": np.array([1.5, each + 0.1], "f4")}

    assert saving({"policy.onnx": onnx(weights(version)["policy.weight"])}, weights).status == status


@pytest.mark.parametrize("files", [{"policy.onnx": onnx()}, {"model.gguf": gguf()}], ids=" ".join)
def test_an_unrelated_converted_model_is_not_the_version(files):
    assert saving(files).status == "fail"


@pytest.mark.parametrize("engine", [None, "mine"])
@pytest.mark.parametrize(
    ("second", "status"),
    [({"m.onnx": onnx()}, "fail"), ({"m.gguf": gguf()}, "fail"), ({"m.tflite": b"....TFL3"}, "inconclusive")],
)
def test_no_engine_vouches_for_a_second_model(engine, second, status):
    with Recorder("run.jsonl", engine=engine) as tape:
        train(tape, lambda each: tape.publish(each, f"h{each}", finite=True))
        tape.checkpoint(write({MODEL: model(4)}, "first"))
        tape.checkpoint(write(second))
    assert matches().status == status


@pytest.mark.parametrize(
    ("inner", "status"),
    [(cast(model(4, NAMES[:-1])), "pass"), (model(0), "fail"), (model(4, ["v.weight"], seed=1), "fail")],
    ids=["the same model", "a reference policy", "another network"],
)
def test_a_subfolder_of_the_first_save_passes_if_it_holds_the_model(inner, status):
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, f"h{each}"))
        tape.checkpoint(write({"ranks.safetensors": model(4), f"inner/{MODEL}": inner}))
        tape.checkpoint("out/inner")
    assert rl_gate.judge("run.jsonl", checkpoint="out/inner").check("checkpoint-matches").status == status


@pytest.mark.parametrize(("versions", "verdict"), [([], "pass"), ([4], "pass"), ([1], "fail"), ([1, 4], "pass")])
def test_with_no_checkpoint_given_one_of_the_last_saves_must_hold_its_version(versions, verdict):
    with Recorder("run.jsonl") as tape:
        train(tape, lambda each: tape.publish(each, weights=model(each)))
        for version in versions:
            tape.checkpoint(write({MODEL: model(version)}, f"save-{version}"))
    assert rl_gate.judge("run.jsonl").verdict == verdict


def test_skipping_the_versions_does_not_pass_the_untrained_model_under_an_unknown_one():
    with Recorder("run.jsonl") as tape:
        tape.checkpoint(write({MODEL: model(0)}), policy_version=1000)
        train(tape, lambda each: tape.publish(each, weights=model(each)))
    assert matches(skip=["versions-consistent"]).status == "fail"
