"""Shards that torch itself wrote, on several ranks."""

import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from itertools import product
from pathlib import Path

import pytest

import rl_gate
from rl_gate_tape import gather_shards
from rl_gate_tape.weights.in_memory import sample_state
from rl_gate_tape.weights.opening import NotComparable, model_tensors
from support.runs import Run
from support.weights import recorded
from support.write_shards import wide_model

WRITER = Path(__file__).parents[2] / "support/write_shards.py"
RANKS = 4
KINDS = ["fsdp2", "fsdp2-bfloat16", "hybrid", "fsdp1", "fsdp1-no-mesh", "columns"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, WRITER, folder, str(rank), str(RANKS)] for rank in range(RANKS)]
    ranks = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [rank.wait(600) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.fixture
def copy_of(written, tmp_path):
    return lambda name: shutil.copytree(written / name, tmp_path / "actor")


def shard(folder, rank):
    return folder / f"model_world_size_{RANKS}_rank_{rank}.pt"


def matches(folder, tmp_path):
    """The check on a folder that was recorded just as it is, so that only its content can be at fault."""
    return rl_gate.judge(recorded(tmp_path / "run.jsonl", folder), checkpoint=folder).check("checkpoint-matches")


def updated(before, after, tmp_path):
    tape = Run().drop("rl_publication").save(tmp_path / "plain.jsonl")
    return rl_gate.judge(tape, adapter_before=before, adapter_after=after).check("policy-updated")


def rewrite(file, change):
    with zipfile.ZipFile(file) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("kind", KINDS)
def test_whole_shards_pass_although_some_ranks_hold_no_row_of_a_small_tensor(written, tmp_path, kind):
    check = matches(written / kind / "first", tmp_path)
    assert check.status == "pass", check


@pytest.mark.parametrize("kind", KINDS)
def test_a_nan_in_one_rank_fails_and_names_its_file(written, tmp_path, kind):
    check = matches(written / kind / "nan", tmp_path)
    assert (check.status, check.summary) == ("fail", "1 tensor is not finite")
    assert check.findings[0].file == str(shard(written / kind / "nan", 1 if kind == "hybrid" else RANKS - 1))


def test_a_nan_in_a_replica_fails(written, copy_of, tmp_path):
    folder = copy_of("hybrid/first")
    shutil.copy(shard(written / "hybrid/nan", 3), folder)
    check = matches(folder, tmp_path)
    assert (check.status, check.findings[0].file) == ("fail", str(shard(folder, 3)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_rank_fails(copy_of, tmp_path, kind):
    folder = copy_of(f"{kind}/first")
    shard(folder, RANKS - 1).unlink()
    assert matches(folder, tmp_path).status == "fail"


@pytest.mark.parametrize("kind", ["fsdp2", "fsdp1", "fsdp1-no-mesh", "columns"])
@pytest.mark.parametrize("fault", ["renamed", "copied"])
def test_a_missing_rank_fails_where_the_names_do_not_show_it(copy_of, tmp_path, kind, fault):
    folder = copy_of(f"{kind}/first")
    if fault == "copied":
        shutil.copy(shard(folder, 0), shard(folder, RANKS - 1))
    else:
        shard(folder, RANKS - 1).unlink()
        for rank in range(RANKS - 1):
            shard(folder, rank).rename(folder / f"part{rank}.pt")
    check = matches(folder, tmp_path)
    assert check.status == "fail"
    assert "the ranks hold 48 of 64 values" in check.findings[0].message


def test_one_rank_alone_cannot_be_promoted(written, tmp_path):
    alone = shutil.copy(shard(written / "fsdp2/first", 0), tmp_path / "model.pt")
    assert matches(alone, tmp_path).status == "fail"


@pytest.mark.parametrize("kind", ["fsdp2", "hybrid", "fsdp1", "fsdp1-no-mesh", "columns"])
def test_shards_compare_with_the_unsharded_model(written, tmp_path, kind):
    same = updated(written / "whole.pt", written / kind / "first", tmp_path)
    assert "0 of 4 learned tensors changed" in same.findings[0].message
    moved = updated(written / "whole.pt", written / kind / "moved", tmp_path)
    assert (moved.status, "1 of 4 learned tensors" in moved.summary) == ("pass", True)


@pytest.mark.parametrize("kind", ["fsdp2", "hybrid", "fsdp1", "fsdp1-no-mesh", "columns"])
def test_any_stretch_of_a_joined_tensor_is_that_of_the_unsharded_model(written, kind):
    whole, joined = model_tensors(written / "whole.pt"), model_tensors(written / kind / "first")
    assert {name: each.shape for name, each in joined.items()} == {name: each.shape for name, each in whole.items()}
    for name, tensor in whole.items():
        for start, count in product(range(0, tensor.size, 3), (1, 7, 64)):
            assert joined[name].values(start, count).tolist() == tensor.values(start, count).tolist()


def test_a_model_that_lacks_a_rank_cannot_be_compared(copy_of):
    folder = copy_of("fsdp2/first")
    shard(folder, 1).unlink()
    with pytest.raises(NotComparable, match="the ranks hold 48 of 64 values"):
        model_tensors(folder)


def test_another_way_of_sharding_is_not_taken_for_an_update(written, tmp_path):
    assert updated(written / "whole.pt", written / "columns/first", tmp_path).status == "fail"
    assert updated(written / "columns/first", written / "columns/moved", tmp_path).status == "pass"
    first = written / "fsdp2/first"
    assert updated(shard(first, 0), shard(first, 1), tmp_path).status == "inconclusive"


def test_one_rank_compares_with_the_same_rank(written, tmp_path):
    first, moved = (shard(written / "fsdp2" / name, RANKS - 1) for name in ("first", "moved"))
    assert (updated(first, first, tmp_path).status, updated(first, moved, tmp_path).status) == ("fail", "pass")


def test_a_shard_that_would_run_code_fails_without_running_it(copy_of, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder, call = copy_of("fsdp2/first"), pickle.dumps(Payload(), 2).removesuffix(pickle.STOP) + pickle.POP
    rewrite(shard(folder, 1), lambda name, content: call + content if name.endswith(".pkl") else content)
    check = matches(folder, tmp_path)
    assert (check.status, "mkdir" in check.findings[0].message) == ("fail", True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("fault", ["file", "values"])
def test_a_shard_that_is_cut_short_fails(copy_of, tmp_path, fault):
    file = shard(copy_of("fsdp2/first"), 1)
    if fault == "file":
        file.write_bytes(file.read_bytes()[:-200])
    else:
        rewrite(file, lambda name, content: content[:-4] if name.endswith("/data/0") else content)
    check = matches(file.parent, tmp_path)
    assert (check.status, check.summary) == ("fail", "the weights cannot be read")


def test_shards_of_an_unknown_layout_are_inconclusive(copy_of, tmp_path):
    folder = copy_of("fsdp2/first")
    for rank in range(RANKS):
        rewrite(shard(folder, rank), lambda _, content: content.replace(b"_local_tensor", b"_other_tensor"))
    check = matches(folder, tmp_path)
    assert (check.status, check.summary) == ("inconclusive", "the tensors of 4 files were not inspected")


def test_every_sharding_in_memory_gives_the_hashes_of_the_whole_model(written):
    whole = gather_shards(wide_model())
    as_arrays = {name: each.numpy() for name, each in wide_model().state_dict().items()}
    assert (
        whole.tensors == sample_state(wide_model().state_dict(), ["1.scales"]) == sample_state(as_arrays, ["1.scales"])
    )
    hashed = pickle.loads((written / "hashed.pkl").read_bytes())
    assert len(hashed) == 8 and [kind for kind, each in hashed.items() if each != whole] == []
