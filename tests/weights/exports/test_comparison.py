"""`export-of` on tensors: each case starts from a faithful export, and changes one thing."""

import json
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_gate import judge
from rl_gate.weights.exports.comparison import OnTape, compare_export
from rl_gate.weights.exports.rounding import STRETCH, casts_between, rounded
from rl_gate_tape import Recorder
from rl_gate_tape.weights.stored_tensors import Span, StoredTensor
from support.command import rl_gate
from support.sealed import train
from support.weights import folder, index, recorded, tensors

pytestmark = pytest.mark.usefixtures("folder")
LAYERS = [f"model.layers.{number}.proj" for number in range(3)]
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
FIRST, SECOND, LAST = (f"{layer}.weight" for layer in LAYERS)


def noise(seed, size=1.0):
    draw = np.random.default_rng(seed)
    named = {name: (size * draw.normal(size=(48, 32))).astype("f4") for name in (EMBEDDING, FIRST, SECOND, LAST)}
    return named | {HEAD: named[EMBEDDING]}


def cast(named, dtype="f2"):
    return {name: each.astype(dtype) for name, each in named.items()}


def in_bfloat16(named):
    return {name: rounded(each, ("bfloat16",)) for name, each in named.items()}


def without(named, *names):
    return {name: each for name, each in named.items() if name not in names}


BASE = cast(cast(noise(0)), "f4")


def moved(by):
    return {name: each + noise(1, by)[name] for name, each in BASE.items()}


TRAINED = moved(0.05)


def save(name, named, config=None, file="model.safetensors"):
    return folder(Path(name), {file: tensors(named), "config.json": json.dumps(config or {}).encode()})


def run(at, *checkpoints, frozen=None):
    """`at` gives the weights at each share of the run."""
    with Recorder("run.jsonl", group_size=2) as tape:
        tape.publish(0, weights=at(0), frozen=frozen)
        for step in range(4):
            with tape.round(step) as current:
                current.add_group([0.0, 1.0], successes=[False, True], task_id=f"task-{step}")
            tape.publish(step + 1, weights=at((step + 1) / 4))
        for each in checkpoints:
            tape.checkpoint(each)


def outcome(export, *flags, source="final"):
    """What became of it, and all that was said."""
    before = Path("run.jsonl").read_bytes()
    done = rl_gate("export-of", "run.jsonl", "--checkpoint", source, "--export", export, *flags)
    if done.code:
        assert (done.code, Path("run.jsonl").read_bytes()) == (2, before)
        return f"refused: {done.err}"
    verdict = rl_gate("judge", "run.jsonl", "--checkpoint", export, "--json").json()
    return f"{verdict['verdict']}: {verdict['checkpoint']['export_evidence']} {done.out} {verdict['not_established']}"


def is_so(said, expected):
    kind, _, words = expected.partition(": ")
    assert said.startswith(kind) and words in said, said


def one_step_off(named):
    changed = named[LAST].copy()
    changed[-1, -1] = np.nextafter(changed[-1, -1], np.float16(9))
    return named | {LAST: changed}


HALF = cast(TRAINED)
COPIES = {
    "float16": (HALF, "pass: same-tensors"),
    "widened after bfloat16": (in_bfloat16(TRAINED), "pass"),
    "float16 after bfloat16": (cast(in_bfloat16(TRAINED)), "pass"),
    "mixed types": (HALF | {FIRST: TRAINED[FIRST]}, "pass"),
    "no tied head": (without(HALF, HEAD), "pass"),
    "a table that loaders rebuild": (HALF | {"rotary.inv_freq": np.ones(4, "f4")}, "pass"),
    "noise": (cast(noise(7)), "refused: other values"),
    "zeros": ({name: 0 * each for name, each in HALF.items()}, "refused"),
    "the base model": (cast(BASE), "refused"),
    "one value": (one_step_off(HALF), f"refused: {LAST}"),
    "one untrained layer": (HALF | {SECOND: cast(BASE)[SECOND]}, f"refused: {SECOND}"),
    "swapped layers": (HALF | {FIRST: HALF[SECOND], SECOND: HALF[FIRST]}, "refused: other values"),
    "reshaped": (HALF | {FIRST: HALF[FIRST].reshape(32, 48)}, "refused: has the shape [32, 48]"),
    "a missing layer": (without(HALF, LAST), "refused: lacks 1 tensor"),
    "no head and no embedding": (without(HALF, HEAD, EMBEDDING), "refused: lacks 2 tensors"),
    "an extra layer": (HALF | {"model.layers.3.proj.weight": HALF[LAST]}, "inconclusive: 1 tensor more"),
    "a wrapper's names": ({f"_orig_mod.{name}": each for name, each in HALF.items()}, "inconclusive: other names"),
    "quantised": (HALF | {FIRST: np.ones((48, 32), "i1")}, "inconclusive: quantised"),
}


@pytest.mark.parametrize(("named", "expected"), COPIES.values(), ids=COPIES)
def test_a_copy(named, expected):
    run(lambda share: moved(0.05 * share), save("final", TRAINED))
    is_so(outcome(save("export", named)), expected)


def test_shards_and_formats_may_differ_and_every_copy_in_the_export_counts():
    run(lambda share: moved(0.05 * share), save("final", {f"module.{name}": each for name, each in TRAINED.items()}))
    save("export", without(HALF, FIRST), file="model-1-of-2.safetensors")
    is_so(outcome(save("export", {FIRST: HALF[FIRST]}, file="model-2-of-2.safetensors")), "pass")
    np.savez("export/also.npz", **TRAINED)
    is_so(outcome("export"), "pass")
    np.savez("export/stale.npz", **BASE)
    is_so(outcome("export"), "refused: stale.npz")


def test_a_head_is_not_dropped_from_an_untied_model_nor_a_layer_for_being_like_another():
    untied, alike = {"tie_word_embeddings": False}, TRAINED | {LAST: TRAINED[FIRST]}
    run(lambda share: moved(0.05 * share) | {LAST: moved(0.05 * share)[FIRST]}, save("final", alike, untied))
    is_so(outcome(save("headless", without(alike, HEAD), untied)), f"refused: {HEAD}")
    is_so(outcome(save("short", without(alike, LAST), untied)), f"refused: {LAST}")


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"v_head.weight": np.ones((1, 32), "f4")}, "inconclusive: leaves out"),
        ({"logit_scale": np.array(2.0, "f4")}, "inconclusive: leaves out"),
        ({"step": np.array(4), "optimizer.state.0.exp_avg": np.ones(3, "f4")}, "pass"),
    ],
)
def test_what_an_export_may_leave_out(more, expected):
    run(lambda share: moved(0.05 * share), save("final", TRAINED | more))
    is_so(outcome(save("export", HALF)), expected)


def test_a_shard_that_the_index_does_not_name_would_not_be_loaded():
    run(lambda share: moved(0.05 * share), save("final", TRAINED))
    save("export", without(HALF, LAST), file="first.safetensors")
    listed = index(dict.fromkeys(without(HALF, LAST), "first.safetensors"))
    folder(save("export", {LAST: HALF[LAST]}, file="last.safetensors"), {"model.safetensors.index.json": listed})
    is_so(outcome("export"), "inconclusive: names no shard that holds")


@pytest.mark.parametrize(
    ("by", "named", "flags", "expected"),
    [
        (1e-4, lambda trained: cast(BASE), [], "refused"),
        *((3e-4, cast, flags, "pass: Rounding left") for flags in ([], ["--base", "base"])),
        *((2e-5, cast, flags, "inconclusive: rounding left only") for flags in ([], ["--base", "base"])),
        *((1e-8, cast, flags, "inconclusive: rounding left only 0.0%") for flags in ([], ["--base", "base"])),
    ],
)
def test_training_that_moved_the_weights_by_less_than_the_rounding(by, named, flags, expected):
    run(lambda share: moved(by * share), save("final", moved(by)))
    save("base", BASE)
    is_so(outcome(save("export", named(moved(by))), *flags), expected)


def test_what_the_base_showed_replaces_a_pass_and_is_not_undone_by_asking_without_it():
    few = {FIRST: np.array([1.0002, 2], "f4")}  # One changed value allows no estimate.
    recorded("run.jsonl", save("final", few))
    export = save("export", cast(few))
    is_so(outcome(export), "pass: how much of the training rounding left")
    is_so(outcome(export, "--base", save("base", cast(cast(few), "f4"))), "inconclusive: Recorded")
    is_so(outcome(export), "inconclusive: Nothing was added")


@pytest.mark.parametrize(("by", "expected"), [(1e-6, "inconclusive: rounding left only"), (0.05, "pass")])
@pytest.mark.parametrize("changed", [slice(5), slice(700, 760)], ids=["five values", "values that are not sampled"])
def test_a_cast_must_keep_an_update_of_few_values(changed, by, expected):
    table = np.ones(1 << 14, "f4")
    table[changed] += by * np.random.default_rng(0).uniform(0.5, 1, table[changed].size)
    recorded("run.jsonl", save("final", {FIRST: table}))
    is_so(outcome(save("export", cast({FIRST: table}))), expected)


def test_another_model_as_the_base_does_not_make_the_update_look_larger():
    run(lambda share: moved(1e-6 * share), save("final", moved(1e-6)))
    said = outcome(save("export", cast(moved(1e-6))), "--base", save("earlier", moved(0.05)))
    is_so(said, "inconclusive: rounding left only")


def test_the_tape_shows_that_rounding_erased_all_training():
    def at(share):
        return {name: each * np.float32(1 + 1e-5 * share) for name, each in BASE.items()}

    run(at, save("final", at(1)))
    is_so(outcome(save("export", cast(at(1)))), "inconclusive: rounding left only 0.0%")
    is_so(outcome(save("wide", cast(at(1), "f8"))), "pass")


def lora(size):
    draw = np.random.default_rng(2)
    sides = (("A", (4, 32), 0.5), ("B", (48, 4), size / 2))
    return {
        f"base_model.model.{layer}.lora_{side}.weight": (scale * draw.normal(size=shape)).astype("f4")
        for layer in LAYERS
        for side, shape, scale in sides
    }


def merged(size, times=1, base=BASE, layers=LAYERS):
    def update(layer):
        down, up = (lora(size)[f"base_model.model.{layer}.lora_{side}.weight"] for side in "AB")
        return times * 2 * up @ down

    return base | {f"{layer}.weight": base[f"{layer}.weight"] + update(layer) for layer in layers}


def lora_run(size=0.05, *more, frozen=BASE, **config):
    config = json.dumps({"r": 4, "lora_alpha": 8} | config).encode()
    folder(Path("final"), {"adapter_model.safetensors": tensors(lora(size)), "adapter_config.json": config})
    run(lambda share: lora(size * share), "final", *more, frozen=frozen)
    return "--base", save("base", BASE)


# The second is a third of float16's step, for a weight near 1.
@pytest.mark.parametrize("size", [0.05, 3e-4])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "pass: ['merged-lora']"),
        ({"times": 0}, "refused"),
        ({"times": 2}, "refused: once"),
        ({"times": 0.5}, "refused"),
        ({"times": -1}, "refused"),
        ({"layers": LAYERS[:2]}, f"refused: {LAST}"),
        ({"base": moved(0.01)}, "refused"),
    ],
    ids=["once", "never", "twice", "half", "subtracted", "in part", "another base"],
)
def test_a_merge(size, change, expected):
    flags = lora_run(size)
    is_so(outcome(save("export", cast(merged(size, **change))), *flags), expected)


def test_an_update_that_rounding_erases_is_no_merge_in_one_step_or_two():
    flags = lora_run(1e-9)
    is_so(outcome(save("export", cast(merged(1e-9))), *flags), "refused: it is the base model")
    Path("run.jsonl").unlink()
    flags = lora_run(2e-5)
    is_so(outcome(save("direct", cast(merged(2e-5))), *flags), "inconclusive: Merge the adapter in float32")
    is_so(outcome(save("wide", merged(2e-5)), *flags), "pass")
    narrow = save("narrow", cast(merged(2e-5)), file="weights.safetensors")
    is_so(outcome(narrow, source="wide"), "inconclusive: rounding left only")


def test_the_trainers_estimate_of_what_a_cast_keeps_is_close_to_the_measure_against_the_base():
    run(lambda share: moved(2e-4 * share), save("final", moved(2e-4)))
    export, shares = save("export", cast(moved(2e-4))), []
    for flags in ([], ["--base", save("base", BASE)]):
        is_so(outcome(export, *flags), "pass")
        shares.append(
            rl_gate("judge", "run.jsonl", "--checkpoint", export, "--json").json()["checkpoint"]["export_kept"]
        )
    assert 0.5 < shares[1] < 0.9 and shares[0] == pytest.approx(shares[1], abs=0.1)


@pytest.mark.parametrize(
    ("start", "by", "expected"),
    [(BASE, 1e-6, "inconclusive: --base measures it"), (BASE, 1e-3, "pass"), (noise(0), 1e-6, "pass")],
    ids=["erased", "large steps", "from float32"],
)
def test_with_no_hash_of_a_tensor_the_values_show_what_a_cast_keeps(start, by, expected):
    trained = {name: each + noise(1, by)[name] for name, each in start.items()}
    recorded("run.jsonl", save("final", trained))
    export = save("export", cast(trained))
    is_so(outcome(export), expected)
    is_so(outcome(export, "--base", save("base", start)), expected.partition(":")[0])


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module."])
def test_a_transformers_model_in_its_wrapper_passes_once_it_is_taken_out(prefix):
    config = {"model_type": "llama"}
    run(lambda share: moved(0.05 * share), save("final", {prefix + name: it for name, it in TRAINED.items()}, config))
    done = rl_gate("judge", "run.jsonl", "--checkpoint", "final")
    assert done.code == 3 and prefix in done.out
    is_so(outcome(save("export", TRAINED, config)), "pass")


def test_the_base_must_be_the_one_that_the_tape_records():
    lora_run()
    other = moved(0.05)
    said = outcome(save("export", merged(0.05, base=other)), "--base", save("other", other))
    is_so(said, "refused: other is not the model that the adapter was trained on")


@pytest.mark.parametrize(("change", "expected"), [(0, "pass: ['merged-lora']"), (1, "inconclusive: the experts of")])
def test_the_experts_of_the_base_are_held_to_the_fused_ones_that_were_in_memory(change, expected):
    fused = np.random.default_rng(0).normal(0, 1, (5, 2, 30, 31)).astype("f4")
    lora_run(frozen=BASE | {"layers.0.experts.gate_up": fused})
    fused[3, 1, 7, 7] += change
    experts = {f"layers.0.experts.{at}.w{half}.weight": fused[at, half] for at in range(5) for half in range(2)}
    is_so(outcome(save("export", merged(0.05) | experts), "--base", save("moe", BASE | experts)), expected)


@pytest.mark.parametrize("changed", [None, "experts.3.w", "experts.4.w"])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_base_with_more_tensors_than_a_record_holds_is_compared_whole(monkeypatch, changed, dtype):
    monkeypatch.setattr("rl_gate_tape.weights.published._MOST_SAVED", 2)
    experts = {f"experts.{at}.w": np.arange(7, dtype="f4") / 3 + at for at in range(9)}
    lora_run(frozen=BASE | cast(experts, dtype))
    experts = {name: each + (name == changed) for name, each in experts.items()}
    said = outcome(save("export", merged(0.05) | experts), "--base", save("moe", BASE | experts))
    assert said.startswith("pass") == (changed is None), said


def test_a_base_that_holds_a_frozen_tensor_in_an_unknown_layout_is_not_vouched_for():
    lora_run(frozen=BASE | {"layers.0.qkv": np.arange(39, dtype="f4")})
    split = {f"layers.0.{name}": np.ones(13, "f4") for name in "qkv"}
    said = outcome(save("export", merged(0.05) | split), "--base", save("other", BASE | split))
    is_so(said, "inconclusive: in a known layout")


def test_with_no_hash_of_the_base_the_verdict_says_so_and_the_adapters_own_word_counts():
    flags = lora_run(frozen=None, base_model_name_or_path="base")
    said = outcome(save("export", merged(0.05)), *flags)
    assert said.startswith("pass: ['merged-lora-on-given-base']") and "no hash of that model" in said
    other = moved(0.05)
    said = outcome(save("wrong", merged(0.05, base=other)), "--base", save("other", other))
    is_so(said, "inconclusive: which the adapter names as its base")


def test_a_merge_whose_names_repeat_the_prefix_would_not_be_loaded():
    flags, nested = lora_run(), {f"model.{name}": each for name, each in merged(0.05).items()}
    is_so(outcome(save("export", nested), *flags), "inconclusive: other names")


def test_a_merge_needs_its_base_once():
    flags, export = lora_run(), save("export", merged(0.05))
    is_so(outcome(export), "inconclusive: no --base")
    is_so(outcome(export, *flags), "pass: Recorded")
    is_so(outcome(export), "pass: Nothing was added")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"lora_alpha": 4, "use_rslora": True}, "pass"),
        ({"lora_alpha": 1, "alpha_pattern": {"proj": 8}}, "pass"),
        ({"lora_alpha": 9}, "refused"),
        ({"lora_alpha": None}, "inconclusive: lora_alpha"),
        ({"alpha_pattern": {"(": 8}}, "inconclusive: lora_alpha"),
        ({"use_dora": True}, "inconclusive: use_dora"),
        ({"init_lora_weights": "pissa_niter_4"}, "inconclusive: pissa"),
    ],
)
def test_the_adapters_configuration(config, expected):
    flags = lora_run(**config)
    is_so(outcome(save("export", merged(0.05)), *flags), expected)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:20], lambda data: b"Not found"])
def test_a_damaged_base_is_named(damage):
    flags, file = lora_run(), Path("base/model.safetensors")
    file.write_bytes(damage(file.read_bytes()))
    is_so(outcome(save("export", merged(0.05)), *flags), "refused: cannot be read: base/model.safetensors")


def test_a_merge_that_the_trainer_recorded_as_a_checkpoint_becomes_an_export():
    flags = lora_run(0.05, save("export", merged(0.05)))
    assert rl_gate("judge", "run.jsonl", "--checkpoint", "export").code == 1
    is_so(outcome("export", *flags), "pass: merged-lora")
    assert rl_gate("judge", "run.jsonl", "--checkpoint", "final").code == 0


def test_a_whole_state_dict_holds_its_own_base_and_its_adapter_can_be_taken_out():
    """As verl saves a LoRA run. Its merger writes the base model, with the adapter in a subfolder."""
    state = {f"base_model.model.{name.replace('proj.', 'proj.base_layer.')}": each for name, each in BASE.items()}
    state |= {name.replace(".weight", ".default.weight"): each for name, each in lora(0.05).items()}
    scale = b'{"r": 4, "lora_alpha": 8}'
    files = {"model.safetensors": tensors(state), "lora_train_meta.json": scale, "huggingface/config.json": b"{}"}
    run(lambda share: lora(0.05 * share), folder(Path("final"), files))
    is_so(outcome(save("export", cast(merged(0.05)))), "pass: ['merged-lora']")
    adapter = {"adapter_model.safetensors": tensors(cast(lora(0.05))), "adapter_config.json": scale}
    folder(save("unmerged", cast(BASE)) / "lora_adapter", adapter)
    is_so(outcome("unmerged"), 'refused: the adapter in "lora_adapter"')
    is_so(outcome("unmerged/lora_adapter"), "pass: same-tensors")
    folder(Path("unscaled"), adapter | {"adapter_config.json": b'{"r": 4, "lora_alpha": 0}'})
    is_so(outcome("unscaled"), "inconclusive: another rank or scale")


@settings(max_examples=200, derandomize=True)
@given(st.floats(-1e38, 1e38).map(np.float32))
def test_bfloat16_is_the_nearest_value_with_eight_bits(value):
    fraction, exponent = np.frexp(np.float64(value))
    step = 2.0 ** max(exponent - 8, -133)
    assert rounded(np.array([value]), ("bfloat16",))[0] == np.rint(np.ldexp(fraction, exponent) / step) * step


def test_float16_is_rounded_as_numpy_does_it():
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    ties = (halves[:-1] + halves[1:]) / 2
    anything = np.random.default_rng(0).integers(0, 0x7F800000, 200_000, "u4").view("f4")
    edges = np.array([65519.99, 65520, 3e38, np.inf], "f4")
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), anything, edges])
    with np.errstate(over="ignore"):
        assert all(np.array_equal(rounded(each, ("float16",)), each.astype("f2")) for each in (values, -values))


@pytest.mark.parametrize("types", [("bfloat16", "float16"), ("float16", "bfloat16")], ids=" to ".join)
def test_a_cast_between_the_16_bit_types_has_one_right_result(types):
    def stored(values, dtype):
        bits = values.astype("f2") if dtype == "float16" else rounded(values, (dtype,)).view("u2")[1::2]
        return StoredTensor.at(Span.of_bytes(Path(), bits.tobytes()), "w", dtype, values.shape)

    values = rounded(np.geomspace(1e-9, 6e4, 5000, dtype="f4") * np.resize([1, -1], 5000).astype("f4"), types[:1])
    source = stored(values, types[0])
    assert casts_between(source, stored(values, types[1])) == types[1:]
    assert casts_between(source, stored(np.append(values[:-1], values[-2]), types[1])) is None


def test_memory_does_not_grow_with_a_tensor():
    large = {"w": np.linspace(-1, 1, 96 * STRETCH, dtype="f4")}
    source, export = save("final", large), save("export", cast(large))
    tracemalloc.start()
    try:
        assert compare_export(source, export, None, OnTape(), same_files=False).evidence == "same-tensors"
        assert tracemalloc.get_traced_memory()[1] < large["w"].nbytes / 3
    finally:
        tracemalloc.stop()


def test_what_verls_merger_made_of_real_fsdp_shards_passes():
    """`merged` and `another` are from `python -m verl.model_merger merge --backend fsdp`, of verl 0.9.1."""
    with tarfile.open(Path(__file__).with_name("verl-merged.tar.xz")) as archive:
        archive.extractall(filter="data")
    is_so(outcome("another", source="actor"), "refused: other values")
    is_so(outcome("merged", source="actor"), "pass: same-tensors")


@pytest.mark.parametrize(("inner", "status"), [("merged", "pass"), ("another", "fail")])
def test_verls_huggingface_folder_is_held_to_the_shards_beside_it(inner, status):
    with tarfile.open(Path(__file__).with_name("verl-merged.tar.xz")) as archive:
        archive.extractall(filter="data")
    Path(inner, "model.safetensors").rename("actor/huggingface/model.safetensors")
    with Recorder("verl.jsonl", group_size=2, engine="verl") as tape:
        train(tape, range(4))
        for each in ("actor", "actor/huggingface"):
            tape.checkpoint(each)
    assert judge("verl.jsonl", checkpoint="actor/huggingface").check("checkpoint-matches").status == status
