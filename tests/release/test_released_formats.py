"""What a release wrote opens whole in every later one. The files beside this never change."""

import json
import shutil
from pathlib import Path

import rl_gate
from rl_gate_tape import Recorder
from support.sealed import train

FORMAT_1 = Path(__file__).parent / "format-1"


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


def test_a_format_1_tape_keeps_its_verdict():
    verdict, stored = rl_gate.judge(FORMAT_1 / "run.jsonl"), json.loads((FORMAT_1 / "verdict.json").read_bytes())
    assert (verdict.verdict, verdict.evidence.completeness) == ("pass", "sealed")
    assert verdict.evidence.sources[0].digest == stored["evidence"]["sources"][0]["digest"]
    assert holds_all_of(verdict.stats.model_dump(), stored["stats"])


def test_a_format_1_tape_can_be_resumed(tmp_path):
    with Recorder(shutil.copy(FORMAT_1 / "run.jsonl", tmp_path), group_size=2) as tape:
        train(tape, range(4, 6))
    verdict = rl_gate.judge(tmp_path / "run.jsonl")
    assert (verdict.verdict, verdict.stats.rounds) == ("pass", 6)


def test_a_version_1_verdict_opens_whole():
    stored = (FORMAT_1 / "verdict.json").read_bytes()
    assert holds_all_of(json.loads(rl_gate.Verdict.model_validate_json(stored).to_json()), json.loads(stored))
