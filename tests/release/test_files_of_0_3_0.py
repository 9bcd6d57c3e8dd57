"""What release 0.3.0 wrote about a small run on two domains, from the tutorial's trainer.

`signed` has its tape, its checkpoints `base` and `final`, the float16 export `model`, an audit, benchmark results with
their receipts, and the export's verdict and attestation under `release`. The server's database has three runs:

mixed   that tape, audit and results; its export passed
lost    a weaker run that passed, lost to `mixed`, and was then judged with no baseline
waived  the same tape under another name, with a waiver for that loss

`summed` has a tape whose tensor hashes end in checksums, and its float16 save.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from release.test_released_formats import holds_all_of
from rl_gate import Verdict
from rl_gate.ingest.audits import read_audit
from rl_gate_tape import Recorder
from support.command import rl_gate
from support.server import new_token, open_database, serving

OLD = Path(__file__).with_name("release-0.3.0")
SIGNED = OLD / "signed"
VERDICT = json.loads((SIGNED / "verdict.json").read_bytes())


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SIGNED, tmp_path / "old"))


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    database = open_database(shutil.copy(OLD / "rl-gate.db", tmp_path_factory.mktemp("upgraded")))
    with serving(database, new_token(database)) as server:
        yield server


def judge():
    evidence = ["--audit", "audit.jsonl", "--benchmarks", "bench/model", "--benchmarks-before", "bench/base"]
    return rl_gate("judge", "run.jsonl", "--checkpoint", "model", "--profile", "release", *evidence, "--json").json()


def verify(model):
    return rl_gate("verify", model, "--attestation", "pass.dsse.json", "--key", "gate.key.pub", "--profile", "release")


def failed(verdict):
    return [each["id"] for each in verdict["checks"] if each["status"] == "fail"]


def saved_hashes(tape):
    events = map(json.loads, tape.read_text().splitlines())
    return next(each["tensor_hashes"] for each in events if each["event"] == "rl_checkpoint")


def test_the_verdict_opens_whole():
    assert holds_all_of(json.loads(Verdict.model_validate(VERDICT).to_json()), VERDICT)


def test_the_tape_its_audit_and_its_benchmarks_give_the_same_pass():
    verdict = judge()
    assert (verdict["verdict"], verdict["evidence"]["completeness"]) == ("pass", "sealed")
    assert holds_all_of(verdict["evidence"]["sources"], VERDICT["evidence"]["sources"])
    assert holds_all_of(verdict["evidence"]["inputs"], VERDICT["evidence"]["inputs"])
    assert verdict["audit"]["digest"] == VERDICT["audit"]["digest"]
    assert [(each["name"], each["samples"]) for each in verdict["domains"]] == [("add", 128), ("subtract", 160)]
    assert (verdict["stats"]["samples"], verdict["stats"]["rounds"]) == (288, 12)
    passed = {each["id"] for each in verdict["checks"] if each["status"] == "pass"}
    assert passed >= {"audited", "benchmarks", "checkpoint-matches", "export-faithful"}


def test_the_same_values_still_have_the_same_checksums():
    tape, model = OLD / "summed/run.jsonl", OLD / "summed/model.safetensors"
    assert rl_gate("judge", tape, "--checkpoint", model).code == 0
    with Recorder("again.jsonl") as again:
        again.checkpoint(model, policy_version=0)
    assert saved_hashes(Path("again.jsonl")) == saved_hashes(tape)


def test_the_audit_opens_whole():
    audit = read_audit("audit.jsonl")
    assert (audit.header.run_id, audit.header.policy_version) == ("mixed", 12)
    assert [grade.right for grade in audit.grades] == [True] * 72


def test_a_receipt_still_ties_the_results_to_their_model():
    Path("bench/model").rename("bench/other")
    Path("bench/base").rename("bench/model")
    Path("bench/other").rename("bench/base")
    (check,) = [each for each in judge()["checks"] if each["id"] == "benchmarks"]
    assert check["status"] == "fail" and "other files" in json.dumps(check)


def test_the_attestation_verifies_the_export_and_no_other_model():
    done = verify("model")
    assert done.code == 0 and all(f"{name} (score)" in done.out for name in ("add", "subtract"))
    assert all(each["digest"] in done.out for each in VERDICT["evidence"]["inputs"])
    assert verify("final").code == 1


def test_the_database_keeps_its_tape_and_verdicts(upgraded):
    assert upgraded.tape("mixed") == Path("run.jsonl").read_bytes()
    with closing(sqlite3.connect(f"{(OLD / 'rl-gate.db').as_uri()}?immutable=1", uri=True)) as connection:
        stored = connection.execute("SELECT id, body FROM verdicts").fetchall()
    assert len(stored) == 6
    for verdict_id, body in stored:
        assert holds_all_of(upgraded.get(f"/v1/verdicts/{verdict_id}").json(), json.loads(body))


def test_the_database_keeps_its_audit_and_benchmarks(upgraded):
    verdict = upgraded.command("status", "mixed", "--judge", "--checkpoint", "model", "--json").json()
    passed = {each["id"] for each in verdict["checks"] if each["status"] == "pass"}
    assert verdict["promotable"] and passed >= {"audited", "benchmarks"}


def test_a_lost_comparison_is_remembered_and_so_is_its_waiver(upgraded):
    assert [failed(upgraded.judge(run)) for run in ("lost", "waived")] == [["baseline"], []]
    assert [upgraded.gate(run) for run in ("lost", "waived")] == [412, 200]
