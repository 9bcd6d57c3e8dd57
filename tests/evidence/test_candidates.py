import dataclasses

import pytest

from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.weights import Offered
from rl_gate.judging.assessment import assess
from rl_gate.policy.policy import Policy
from rl_gate_tape.weights.checkpoints import checkpoint_digest
from support.runs import Run, comparable, evidence_of, to_bytes


def judged_at(run, number):
    return assess(Candidate(run, Offered(checkpoint_digest(run.checkpoints[number].event.files))), Policy())


def test_one_scan_judges_each_checkpoint_as_a_scan_of_its_own_would():
    tape = Run(30, 8).change({"reward": 0.0, "success": False}, policy_version=range(22, 30))
    for version in (10, 20, 30):
        tape.with_checkpoint(version, {"model.pt": bytes([version])})
    shared = evidence_of(tape.to_bytes())
    verdicts = [judged_at(shared, number) for number in (2, 0, 1)]
    assert [(each.judged_version, each.verdict) for each in verdicts] == [(30, "fail"), (10, "pass"), (20, "pass")]
    for number, verdict in zip((2, 0, 1), verdicts, strict=True):
        assert comparable(verdict) == comparable(judged_at(evidence_of(tape.to_bytes()), number))


def test_evidence_cannot_be_changed():
    run = evidence_of(Run().to_bytes())
    for owner, name in ((run, "sealed"), (Candidate(run), "checkpoint"), (run.islands[0], "checkpoints")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(owner, name, None)
    with pytest.raises(AttributeError):
        run.rounds[0].samples = 0
    with pytest.raises(TypeError):
        run.islands[0].publications[9] = None
    for column in (run.everything.samples["reward"], run.series.curve("reward").values):
        with pytest.raises(ValueError, match="read-only"):
            column[0] = 5


def test_each_island_has_its_own_series():
    low = Run(3, 2, chance=lambda _: 0, islands=2)
    high = Run(3, 2, chance=lambda _: 1, islands=2).change({"island_id": 1}, None)
    whole = evidence_of(low.to_bytes(), high.change({"truncated": True}).to_bytes()).whole
    for name in ("reward", "truncated"):
        assert [each.series.curve(name).mean for each in (*whole.islands, whole)] == [0, 1, 0.5]
    assert whole.series.curve("reward").rounds.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert whole.islands[1].series.curve("grad_norm").values.tolist() == [0.5] * 3
    assert whole.series.curve("entropy") is None


def test_a_series_can_be_given_where_there_are_no_samples():
    means = [0.2, 0.4, 0.5]
    rounds = [
        {"event": "rl_local_round", "base_policy_version": n, "reward_mean": each} for n, each in enumerate(means)
    ]
    curve = evidence_of(to_bytes(rounds)).series.curve("reward")
    assert (curve.unit, curve.rounds.tolist(), curve.values.tolist()) == ("round", [0, 1, 2], means)
