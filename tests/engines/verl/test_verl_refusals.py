"""A wrong command line ends at once, before Ray starts. The quick suite has every rule; these show that they run."""

import pytest

from support.tiny_verl import console
from support.verl_runs import RECORD

slow = pytest.mark.slow
ONLY_THE_ENTRY_POINT = {"environment": {"VERL_USE_EXTERNAL_MODULES": "no_gpu"}}


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        (RECORD | {"trainer.use_v1": False}, ONLY_THE_ENTRY_POINT, "cannot record verl's legacy trainer"),
        pytest.param({"+rlgate.path": "run.jsonl"}, {}, "add +rl_gate.path=", marks=slow),
        pytest.param(RECORD | {"+rl_gate.token": "s3cret"}, {}, "no token may be in it", marks=slow),
        pytest.param(RECORD, {"module": "own_launcher"}, "only the V1 trainer", marks=slow),
    ],
)
def test_it_is_refused_at_the_start(verl, tmp_path, settings, options, message):
    assert verl.run(tmp_path, settings, **options) == 1
    printed = console(tmp_path)
    assert message in printed
    assert "ray init" not in printed and "s3cret" not in printed
    assert not (tmp_path / "run.jsonl").exists()
