"""The scan keeps no text, so each kind of source has to give a sample's text back."""

import errno
import gzip
import json
import os
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl_gate.ingest import sources
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.rereading import Replay
from rl_gate.ingest.sources import GrowingTape
from rl_gate.ingest.workers import Workers
from rl_gate.judging.inputs import Reader
from rl_gate.policy.policy import Policy
from rl_gate_tape import InputError
from support.answers import answered
from support.runs import evidence_of, to_bytes

RUN = answered(40, 8)
for _event in RUN.find(index=1):
    _event["completion"] += " é" * 700
RUN.find(policy_version=20)[0]["completion"] = "long " * 100_000
SAID = [event["completion"] for event in RUN.find()]


def completions(run, rows=None):
    rows = np.arange(run.everything.size) if rows is None else np.array(rows, int)
    answers = dict(run.read_answers(run.everything.samples, rows))
    return [answers[row].completion for row in rows]


def read(*paths, jobs=1):
    return Reader(Policy(), Workers(jobs)).evidence([str(path) for path in paths])


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data,
        gzip.compress,
        lambda data: data.decode().encode("utf-16"),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\n  ").rstrip(),
    ],
    ids=["plain", "gzip", "utf-16", "windows"],
)
def test_text_comes_back_however_the_tape_was_saved(tmp_path, saved):
    (tmp_path / "run.jsonl").write_bytes(saved(RUN.to_bytes()))
    run = read(tmp_path / "run.jsonl")
    assert completions(run, [1200, 3]) == [SAID[1200], SAID[3]]
    assert completions(run) == SAID


@given(st.lists(st.tuples(st.integers(0, 59), st.integers(1, 40)), max_size=12))
def test_a_replay_gives_any_bytes_of_its_parts_in_any_order(reads):
    data = bytes(range(60))
    parts = [(at, lambda at=at: (data[n : n + 5] for n in range(at, at + 20, 5))) for at in (0, 20, 40)]
    replay = Replay(parts)
    for start, length in reads:
        assert replay(start, start + length) == data[start : min(start + length, start // 20 * 20 + 20)]


def test_a_compressed_tape_is_unpacked_once_for_all_its_text(tmp_path):
    (tape := tmp_path / "run.jsonl.gz").write_bytes(gzip.compress(RUN.to_bytes(), 1))
    run = read(tape)
    assert completions(run, [len(SAID) - 1]) == SAID[-1:]
    tape.unlink()
    assert completions(run) == SAID


def test_with_a_full_temporary_folder_a_compressed_tape_is_refused_and_the_remedy_works(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    plain = RUN.save(tmp_path / "run.jsonl")
    (packed := tmp_path / "run.jsonl.gz").write_bytes(gzip.compress(RUN.to_bytes(), 1))
    monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(InputError, match=r"Set TMPDIR .* uncompressed file"):
        completions(read(packed))
    assert completions(read(plain)) == SAID


def test_text_comes_back_from_ranges_read_by_several_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "RANGE_BYTES", 300_000)
    assert completions(read(RUN.save(tmp_path / "run.jsonl"), jobs=2)) == SAID


def test_text_comes_back_from_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(RUN.to_bytes(),), daemon=True).start()
    assert completions(read(pipe)) == SAID


@given(st.lists(st.integers(0, len(RUN.to_bytes())), max_size=4), st.lists(st.integers(0, len(SAID) - 1), max_size=20))
def test_text_comes_back_wherever_the_bytes_were_split(cuts, rows):
    tape, data = GrowingTape("run"), RUN.to_bytes()
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), len(data)], strict=True):
        tape.feed(data[start:end])
    assert completions(build_evidence([tape.scanned()]), rows) == [SAID[row] for row in rows]


def test_text_comes_back_from_each_part_of_a_run():
    assert completions(evidence_of(to_bytes(RUN.events[:700]), to_bytes(RUN.events[700:]))) == SAID


def test_a_tape_that_was_replaced_is_not_read_as_the_scanned_one(tmp_path):
    run = read(RUN.save(tmp_path / "run.jsonl"))
    (tmp_path / "run.jsonl").write_bytes(b" " * 37 + RUN.to_bytes()[::-1])
    with pytest.raises(InputError, match="changed while it was being read"):
        completions(run)


def test_keys_that_an_older_tape_used_otherwise_are_left_out_with_a_note():
    run = (
        answered(4)
        .change({"prompt": {"ids": [1, 2]}})
        .change({"completion": 0.5}, policy_version=0, group_index=0, index=0)
    )
    evidence = evidence_of(run.to_bytes())
    assert completions(evidence, [0, 1]) == [None, run.find()[1]["completion"]]
    assert len(evidence.notes) == 2
    assert run.judge().passed


def test_a_reference_comes_back_exactly():
    run = answered(1).change({"reference": [10**30, float("nan"), "\ud800"]})
    evidence = evidence_of(run.to_bytes())
    ((_, answer),) = evidence.read_answers(evidence.everything.samples, np.array([0]))
    assert json.dumps(answer.reference) == json.dumps([10**30, "nan", "\\ud800"])


@pytest.mark.parametrize("key", ["reference", "mine", "completion", "heartbeat"])
@pytest.mark.parametrize(("depth", "status"), [(190, "pass"), (201, "fail")])
def test_the_limit_on_nesting_holds_among_long_lines(key, depth, status):
    nested = json.loads("[" * depth + "]" * depth)
    run = answered(8).change({"prompt": "{[" * 900})
    if key == "heartbeat":
        run.before_end({"event": key, "load": nested})
    else:
        run.change({key: [{"content": nested}] if key == "completion" else nested}, policy_version=7, index=1)
    assert run.judge().check("readable").status == status
