"""`status --checkpoint FOLDER` agrees with `judge`, whichever rules made the record."""

import json
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from rl_gate_tape import Recorder
from support.command import rl_gate
from support.runs import Run
from support.sealed import train
from support.weights import folder, recorded, tensors

MODEL = {"model.safetensors": tensors({"w": [1.0]}), "config.json": b"{}"}
CODE = {"modeling_x.py": b"pass"}


@pytest.fixture(params=["stored", "--judge"])
def status(request, server, run):
    def ask(tape, out):
        server.add(run, tape.read_bytes())
        server.judge(run)
        return server.command("status", run, "--json", "--checkpoint", out, *["--judge"] * (request.param != "stored"))

    return ask


def test_a_record_of_release_0_1_is_inconclusive_beside_the_files_that_it_left_out(status, server, run, tmp_path):
    done = status(Run().with_checkpoint(4, MODEL).save(tmp_path / "run.jsonl"), folder(tmp_path / "out", MODEL | CODE))
    assert done.code == 3, done
    assert "modeling_x.py" in done.out
    assert server.gate(run, checkpoint=done.json()["evidence"]["inputs"][-1]["digest"]) == 200


def test_a_damaged_file_that_a_record_left_out_does_not_mark_its_weights_as_broken(status, server, run, tmp_path):
    out = folder(tmp_path / "out", MODEL | {"stray.json": b"{"})
    assert status(Run().with_checkpoint(4, MODEL).save(tmp_path / "run.jsonl"), out).code == 1
    (out / "stray.json").unlink()
    assert server.command("status", run, "--judge", "--checkpoint", out).code == 0


def test_a_new_record_passes_with_its_code(status, tmp_path):
    out = folder(tmp_path / "out", MODEL | CODE)
    assert status(recorded(tmp_path / "run.jsonl", out), out).code == 0


def test_code_that_was_added_to_a_new_record_fails(status, tmp_path):
    tape = recorded(tmp_path / "run.jsonl", folder(tmp_path / "out", MODEL))
    assert status(tape, folder(tmp_path / "out", CODE)).code == 1


def test_so_it_does_for_an_earlier_version(status, tmp_path):
    tape = Run(8).with_checkpoint(6, MODEL, file_rules=2).save(tmp_path / "run.jsonl")
    assert status(tape, folder(tmp_path / "out", MODEL | CODE)).code == 1


def test_a_missing_shard_fails(status, tmp_path):
    out = folder(tmp_path / "out", {"model-00001-of-00002.safetensors": MODEL["model.safetensors"]})
    done = status(recorded(tmp_path / "run.jsonl", out), out)
    assert done.code == 1
    assert "1 of 2 shards is missing" in done.out


def test_a_url_is_refused_with_the_reason(server, run):
    done = server.command("status", run, "--checkpoint", "memory://bucket/final")
    assert done.code == 2
    assert "weights must be local" in done.err


@pytest.mark.parametrize(("rules", "code"), [(2, 3), (3, 1)])
def test_loading_arguments_count_from_the_third_rules_on(status, tmp_path, rules, code):
    tape = Run().with_checkpoint(4, MODEL | CODE, file_rules=rules).save(tmp_path / "run.jsonl")
    out = folder(tmp_path / "out", MODEL | CODE | {"args.json": b"{}"})
    assert status(tape, out).code == rl_gate("judge", tape, "--checkpoint", out).code == code


@pytest.mark.parametrize("has_tensor_hashes", [True, False], ids=["0.3", "0.2"])
@pytest.mark.parametrize(("saved", "code"), [(4, 0), (0, 1)], ids=["trained", "untrained"])
def test_the_files_must_hold_their_version(status, server, run, tmp_path, has_tensor_hashes, saved, code):
    def model(version):
        draw = np.random.default_rng([version, zlib.crc32(run.encode())])
        return {name: draw.normal(size=16).astype("f4") for name in ("a.weight", "b.weight")}

    out = folder(tmp_path / "out", {"model.safetensors": tensors(model(saved))})
    with Recorder(tape := tmp_path / "run.jsonl", group_size=2) as recorder:

        def publish(version, *_, **__):
            recorder.publish(version, weights=model(version))

        train(SimpleNamespace(round=recorder.round, publish=publish), range(4))
        recorder.checkpoint(out)
    if not has_tensor_hashes:
        events = [json.loads(line) for line in tape.read_text().splitlines()]
        left_out = ("sealed", "tensor_hashes", "frozen_hashes", "unsaved_tensors", "hashes_by_size")
        plain = [{key: it[key] for key in it if key not in left_out} for it in events if it["event"] != "rl_commit"]
        tape.write_text("".join(json.dumps(event) + "\n" for event in plain))
    assert status(tape, out).code == rl_gate("judge", tape, "--checkpoint", out).code == code
    digest = server.get(f"/v1/runs/{run}/checkpoints").json()["checkpoints"][0]["digest"]
    assert server.judge(run, checkpoint=digest)["promotable"] == (code == 0)


def test_a_save_that_split_all_that_was_trained_passes(status, tmp_path):
    with Recorder(tape := tmp_path / "run.jsonl", group_size=2) as recorder:

        def publish(version, _):
            recorder.publish(version, weights={"qk": np.arange(16.0) + version})

        train(SimpleNamespace(round=recorder.round, publish=publish), range(4))
        split = {"q": np.arange(8.0) + 4, "k": np.arange(8.0) + 12}
        recorder.checkpoint(out := folder(tmp_path / "out", {"model.safetensors": tensors(split)}))
    assert status(tape, out).code == rl_gate("judge", tape, "--checkpoint", out).code == 0


def test_a_second_save_that_was_recorded_late_stands_on_the_first(status, tmp_path):
    def model(version):
        return {"a.weight": np.arange(4.0) + version / 3, "b.weight": np.arange(16.0).reshape(2, 8) + version / 7}

    split = {"a.weight": model(4)["a.weight"], "c.weight": model(4)["b.weight"][0], "d.weight": model(4)["b.weight"][1]}
    with Recorder(tape := tmp_path / "run.jsonl", group_size=2) as recorder:

        def publish(version, _):
            recorder.publish(version, weights=model(version))

        train(SimpleNamespace(round=recorder.round, publish=publish), range(4))
        recorder.checkpoint(folder(tmp_path / "first", {"model.safetensors": tensors(split)}))
    with Recorder(tape, group_size=2, resumed_from=4) as recorder:
        recorder.checkpoint(out := folder(tmp_path / "out", {"weights.safetensors": tensors(split)}))
    assert status(tape, out).code == rl_gate("judge", tape, "--checkpoint", out).code == 0


def test_weights_that_nothing_shows_to_be_finite_need_a_waiver(status, server, run, tmp_path):
    out = folder(tmp_path / "out", {"model.tflite": b"\x1c\0\0\0TFL3" + bytes(range(256))})
    tape = recorded(tmp_path / "run.jsonl", out)
    assert status(tape, out).code == rl_gate("judge", tape, "--checkpoint", out).code == 3
    asked = {"check": "checkpoint-matches", "status": "inconclusive", "reason": "It loads.", "expires": "2999-01-01"}
    server.post(f"/v1/runs/{run}/waivers", json=asked).raise_for_status()
    assert server.command("status", run, "--judge", "--checkpoint", out).code == 0
