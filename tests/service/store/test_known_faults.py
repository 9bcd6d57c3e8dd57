"""Broken weights, a lost comparison and a failed audit are not undone by asking again. Each has its remedy."""

import secrets

import numpy as np
import pytest

from rl_gate.service.store.known_faults import model_key
from service.routes.test_promotion import digest, files, listed, saved, waive
from support.answers import answered, audit
from support.runs import Run, evidence_of
from support.server import Api, new_token, unique

LENIENT = {"source": "def lenient(prompt, completion, reference):\n    return True\n", "function": "lenient"}


@pytest.fixture
def value():
    """Of weights that no other test has, as a report counts for the whole server."""
    return 1000 + secrets.randbelow(10**6)


def report(api, run, value):
    return api.post(f"/v1/runs/{run}/verdicts", json={"checkpoint": digest(value)}, headers={"Weights-Broken": "true"})


def two_checkpoints(last, **header):
    return Run(**header).with_checkpoint(2, files(2), path="out/2").with_checkpoint(4, files(last), path="out/4")


def test_broken_weights_stay_broken_on_every_route_and_under_every_name(server, run, value):
    for name in (run, copy := unique()):
        server.add(name, two_checkpoints(value).to_bytes())
        assert server.judge(name)["promotable"]
    report(server, run, value).raise_for_status()
    server.http.delete(f"/v1/runs/{run}").raise_for_status()
    server.add(run, two_checkpoints(value).to_bytes())
    waive(server, run, "checkpoint-matches", status="fail").raise_for_status()
    assert (listed(server, copy), server.gate(copy, checkpoint=digest(value))) == (("fail", False), 412)
    for name in (run, copy):
        assert [server.judge(name, checkpoint=each)["verdict"] for each in (None, digest(value))] == ["fail"] * 2
        assert server.get(f"/v1/runs/{name}/checkpoints").json()["best"] == 2
        assert server.judge(name, checkpoint=digest(2))["promotable"]


def test_the_version_passes_once_it_is_saved_again_but_no_export_of_the_broken_files(server, run, value):
    tape = two_checkpoints(value).with_checkpoint(4, files(4)).change({"engine": "trl"}, "rl_run_start")
    tape.with_checkpoint(4, files(41), export_of=digest(value), export_evidence="same-tensors")
    server.add(run, tape.to_bytes())
    assert [server.judge(run, checkpoint=each)["promotable"] for each in (None, digest(41))] == [True, True]
    report(server, run, value)
    assert [server.gate(run, checkpoint=digest(each)) for each in (value, 41, 4)] == [412, 412, 200]
    assert listed(server, run) == ("pass", True)


def test_a_report_counts_only_for_the_runs_that_its_token_may_judge_and_can_be_taken_back(server, run, value):
    team = Api(server.url, new_token(server.database, runs=["their_*"]))
    for name in (run, theirs := unique("their_run"), unique("theirXrun")):
        server.add(name, two_checkpoints(value).to_bytes())
        server.judge(name)
    assert report(Api(server.url, new_token(server.database, "read")), run, value).status_code == 403
    assert [report(team, each, value).status_code for each in (run, theirs)] == [403, 201]
    assert [server.gate(each) for each in (run, name, theirs)] == [200, 200, 412]
    assert team.http.delete(f"/v1/broken-weights/{digest(value)}").status_code == 204
    assert server.judge(theirs)["promotable"]


def test_status_reports_broken_weights_without_being_asked_to_judge(server, run, value, tmp_path):
    weights = [np.nan, value, 0, 0]
    server.add(run, two_checkpoints(weights).to_bytes())
    server.judge(run)
    for scopes, gate in ((["read"], 200), (["read", "judge"], 412)):
        token = new_token(server.database, *scopes)
        assert server.command("status", run, "--checkpoint", saved(tmp_path / "out", weights), token=token).code == 1
        assert server.gate(run, checkpoint=digest(weights)) == gate


def contender(run_id):
    """With an id that no other test has, as a loss follows the model over the whole server."""
    tape = two_checkpoints(4, run_id=run_id).with_eval(4, 60, 0.5)
    return tape.with_checkpoint(4, files(41), export_of=digest(4), export_evidence="same-tensors")


@pytest.fixture
def rivals(server, run):
    """The names of a weaker and a stronger run."""
    weak, strong = unique(), unique()
    for name, chance in ((weak, 0.1), (strong, 0.95)):
        server.add(name, Run().with_eval(4, 60, chance).to_bytes())
    server.add(run, contender(run).to_bytes())
    return weak, strong


def test_a_lost_comparison_counts_for_every_file_of_its_version_and_outlasts_its_baseline(server, run, rivals):
    weak, strong = rivals
    assert server.judge(run, checkpoint=digest(41), baseline=weak)["promotable"]
    assert server.judge(run, checkpoint=digest(2))["promotable"]
    assert server.judge(run, baseline=strong)["verdict"] == "fail"
    assert [server.gate(run, checkpoint=digest(each)) for each in (41, 4, 2)] == [412, 412, 200]
    server.http.delete(f"/v1/runs/{strong}").raise_for_status()
    server.add(run, b"\n")
    server.add(no_eval := unique(), Run().to_bytes())
    for asked in ({}, {"checkpoint": digest(4)}, {"checkpoint": digest(41)}, {"baseline": no_eval}):
        assert server.judge(run, **asked)["verdict"] == "fail"
    assert strong in server.command("status", run).out
    assert server.get(f"/v1/runs/{run}/checkpoints").json()["best"] == 2
    assert server.post(f"/v1/runs/{run}/verdicts", json={"baseline": run}).status_code == 409


def scoring(run_id, early, late):
    """The chances of success in the evals of versions 2 and 4."""
    tape = two_checkpoints(4, run_id=run_id)
    for version, chance in ((2, early), (4, late)):
        tape = tape.with_eval(version, 60, chance, seed=version)
    return tape.to_bytes()


def best(server, run):
    return server.get(f"/v1/runs/{run}/checkpoints").json()["best"]


@pytest.mark.parametrize(("loser", "other"), [(4, 2), (2, 4)])
def test_after_a_loss_no_checkpoint_passes_that_loses_too(server, run, loser, other):
    server.add(strong := unique(), Run().with_eval(4, 60, 0.95).to_bytes())
    for name in (run, copy := unique()):
        server.add(name, scoring(run, 0.4, 0.5))
        assert server.judge(name, checkpoint=digest(other))["promotable"]
    server.judge(run, checkpoint=digest(loser), baseline=strong)
    for name in (run, copy):
        assert (server.gate(name, checkpoint=digest(other)), best(server, name)) == (412, None)
        assert server.judge(name)["saved"]["best"] is None
        said = str(server.judge(name, checkpoint=digest(other))["checks"])
        assert f"version {other} failed this in an earlier verdict: against {strong}" in said


def test_after_a_loss_a_checkpoint_that_beats_that_baseline_is_the_best(server, run):
    server.add(middling := unique(), Run().with_eval(4, 60, 0.7).to_bytes())
    server.add(run, scoring(run, 0.95, 0.5))
    assert server.judge(run, checkpoint=digest(2))["promotable"]
    assert server.judge(run, baseline=middling)["verdict"] == "fail"
    assert (server.gate(run, checkpoint=digest(2)), best(server, run)) == (200, 2)


@pytest.mark.parametrize("remedy", ["win", "waiver"])
def test_a_checkpoint_that_lost_too_passes_after_a(server, run, remedy):
    for name, chance in ((weak := unique(), 0.05), (strong := unique(), 0.95)):
        server.add(name, Run().with_eval(4, 60, chance).to_bytes())
    server.add(run, scoring(run, 0.4, 0.5))
    server.judge(run, baseline=strong)
    if remedy == "waiver":
        waive(server, run, "baseline").raise_for_status()
    else:
        assert server.judge(run, checkpoint=digest(2), baseline=weak)["promotable"]
    assert server.judge(run, checkpoint=digest(2))["promotable"]


@pytest.mark.parametrize("remedy", ["win", "waiver"])
def test_a_lost_comparison_ends_with_a(server, run, rivals, remedy):
    weak, strong = rivals
    server.judge(run, baseline=strong)
    if remedy == "win":
        assert f"it failed earlier, against {strong}" in str(server.judge(run, baseline=weak)["checks"])
    else:
        waive(server, run, "baseline").raise_for_status()
    assert (server.judge(run)["promotable"], listed(server, run)) == (True, ("pass", True))


def test_a_lost_comparison_follows_the_model_to_another_name_and_past_a_delete(server, run, rivals):
    weak, strong = rivals
    server.add(early := unique(), contender(run).to_bytes())
    assert server.judge(early)["promotable"]
    server.judge(run, baseline=strong)
    assert (server.gate(early), listed(server, early)) == (412, ("fail", False))
    server.http.delete(f"/v1/runs/{run}").raise_for_status()
    for name in (run, copy := unique()):
        server.add(name, contender(run).before_end({"event": "note"}).to_bytes())
        assert server.judge(name)["verdict"] == "fail"
    assert server.judge(early, baseline=weak)["promotable"]
    assert [server.judge(name)["verdict"] for name in (early, copy)] == ["pass", "fail"]


def test_another_training_under_the_same_name_and_id_has_not_lost(server, run, rivals):
    server.judge(run, baseline=rivals[1])
    server.add(run, two_checkpoints(4, run_id=run, seed=1).to_bytes())
    assert server.judge(run)["promotable"]


def test_samples_of_older_versions_that_come_late_leave_the_model_the_same():
    late = Run(5).change({"round": lambda it: it["policy_version"]}).change({"policy_version": 3}, round=4)
    keys = [
        model_key(evidence_of(tape.to_bytes()), 4) for tape in (Run(5), late, Run(5, seed=1), Run(5, run_id="other"))
    ]
    assert [key == keys[0] for key in keys] == [True, True, False, False]


def test_a_loss_counts_only_for_the_runs_that_its_token_may_judge(server, run):
    team = Api(server.url, new_token(server.database, runs=["their_*"]))
    server.add(strong := unique("their_run"), Run().with_eval(4, 60, 0.95).to_bytes())
    for name in (names := [run, unique("their_run"), unique("their_run")]):
        server.add(name, contender(run).to_bytes())
    team.judge(names[1], baseline=strong)
    assert [server.judge(name)["verdict"] for name in names] == ["pass", "fail", "fail"]


def push_audited(server, run, folder, *more, **grader):
    (folder / "audit.jsonl").unlink(missing_ok=True)
    audit(folder, *more, **grader)
    assert server.command("push", folder / "run.jsonl", "--run", run, "--audit", folder / "audit.jsonl").code == 0
    return server.judge(run)["verdict"]


def test_a_failed_audit_counts_until_that_very_status_is_waived(server, run, tmp_path):
    answered(12, 12, wrong=0.5, run_id=run).save(tmp_path / "run.jsonl")
    assert push_audited(server, run, tmp_path, "--samples", 10, **LENIENT) == "inconclusive"
    assert waive(server, run, "audited").json()["status"] == "inconclusive"
    assert server.judge(run)["promotable"]
    assert [push_audited(server, run, tmp_path, **grader) for grader in ({}, LENIENT)] == ["fail", "fail"]
    assert waive(server, run, "audited").json()["status"] == "fail"
    assert server.judge(run)["promotable"]


def test_a_failed_audit_follows_the_model_to_another_name_and_past_a_delete(server, run, tmp_path):
    answered(12, 12, wrong=0.5, run_id=run).save(tmp_path / "run.jsonl")
    assert push_audited(server, run, tmp_path) == "fail"
    server.http.delete(f"/v1/runs/{run}").raise_for_status()
    assert [push_audited(server, name, tmp_path, **LENIENT) for name in (run, unique())] == ["fail", "fail"]
    waive(server, run, "audited").raise_for_status()
    assert server.judge(run)["promotable"]


def test_a_waiver_outlasts_a_resume_but_not_a_fresh_start(server, run):
    def is_waived_after(tape):
        server.add(run, tape.change({"reward": 1.0}).to_bytes())
        return any(each["waiver"] for each in server.judge(run)["checks"])

    assert not is_waived_after(Run())
    waive(server, run, "reward-varies").raise_for_status()
    assert is_waived_after(Run(first=4, resumed_from=4))
    assert not is_waived_after(Run(9, seed=1))
    assert "a fresh start has replaced" in server.command("status", run).out


def test_a_waiver_from_before_any_sample_is_for_the_first_training(server, run):
    def is_waived_after(tape):
        server.add(run, tape.change({"reward": 1.0}).to_bytes())
        return any(each["waiver"] for each in server.judge(run)["checks"])

    server.add(run, b'{"event":"note"}\n')
    asked = {"check": "reward-varies", "status": "fail", "reason": "By design.", "expires": "2999-01-01"}
    server.post(f"/v1/runs/{run}/waivers", json=asked).raise_for_status()
    assert [is_waived_after(Run()), is_waived_after(Run(9, seed=1))] == [True, False]


def test_a_waiver_for_a_check_that_does_not_block_covers_nothing(server, run):
    tape = Run().change({"reward": 1.0}, "rl_sample_outcome").to_bytes()
    server.add(run, Run().to_bytes())
    server.judge(run)
    assert waive(server, run, "reward-varies").json()["status"] is None
    server.add(run, tape)
    assert {each["id"]: each["status"] for each in server.judge(run)["checks"]}["reward-varies"] == "fail"
    assert "covers nothing" in server.get(f"/runs/{run}").text
