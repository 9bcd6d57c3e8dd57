"""However a launch comes by rl-gate and its config, it is checked. Hydra is real; verl is a stub, which loads fast."""

import os
import subprocess

import pytest

from rl_gate_tape import Recorder
from support.recorded import blockers

MAIN = """
import hydra, pickle
@hydra.main(config_path="{root}", config_name="ppo", version_base=None)
def main(config):
    # A part takes its whole config along, and a process that only passes it on must not use up the hook.
    sent = pickle.dumps(config.actor_rollout_ref)
    assert (b"_attach" in pickle.dumps(pickle.loads(sent))) == ("path" in config.get("rl_gate", ()))
    print("trains")
main()
"""
# As Ray does, to start a trainer.
SENDS = "; import pickle; pickle.dumps(config); print('trains')"
LOADS = "import omegaconf; config = omegaconf.OmegaConf.load('ppo.yaml'); config.rl_gate = {'path': 'run.jsonl'}"
COMPOSES = (
    "import hydra, os; hydra.initialize_config_dir(os.getcwd(), version_base=None); "
    "config = hydra.compose('ppo', ['+rl_gate.path=run.jsonl'])"
)
# The judge imports the package for its log keys, so verl's import of it runs nothing.
JUDGE_FIRST = "import rl_gate_adapters.verl, verl; "
VERLS = ["-m", "verl.trainer.main_ppo"]
PATH = "+rl_gate.path=run.jsonl"


@pytest.fixture
def launch(engine_python, tmp_path):
    """Gives what was printed, and the status of `finished` on a tape that had passed."""
    with Recorder(tmp_path / "run.jsonl") as tape, tape.round(0) as current:
        current.add_group([0.0, 1.0])
    (tmp_path / "verl/trainer").mkdir(parents=True)
    (tmp_path / "verl/protocol.py").touch()
    (tmp_path / "ppo.yaml").write_text("actor_rollout_ref: {actor: {strategy: fsdp}}")
    (tmp_path / "other.yaml").write_text("rl_gate: {tape: of another program}")
    main = MAIN.format(root=tmp_path)
    (tmp_path / "verl/trainer/main_ppo.py").write_text(main)
    (tmp_path / "own.py").write_text(f"import verl{main}")
    (tmp_path / "other.py").write_text(main.replace('"ppo"', '"other"').replace(".actor_rollout_ref", ""))

    def run(arguments, *, release="0.8.0", named=False):
        (tmp_path / "verl/__init__.py").write_text(
            f"import verl.protocol\n__version__ = {release!r}\n" + "import rl_gate_adapters.verl\n" * named
        )
        variables = {"VERL_USE_EXTERNAL_MODULES": "rl_gate_adapters.verl" if named else ""}
        done = subprocess.run(
            [engine_python, "-B", *arguments], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        assert ("trains" in done.stdout) == (done.returncode == 0) and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr, blockers(tmp_path / "run.jsonl").get("finished")

    return run


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ([*VERLS, PATH], {"release": "0.5.0"}, "verl 0.5.0"),
        ([*VERLS, PATH], {"release": "0.10.0.dev", "named": True}, "verl 0.10.0.dev"),
        ([*VERLS, "--multirun", PATH], {"release": "0.6.1"}, "verl 0.6.1"),
        (["own.py", PATH], {}, "this launcher"),
        (
            ["-c", JUDGE_FIRST + "import runpy; runpy.run_path('own.py', run_name='__main__')", PATH],
            {},
            "this launcher",
        ),
        (["-c", COMPOSES + SENDS], {}, "this launcher"),
        (["-c", JUDGE_FIRST + LOADS + SENDS], {"named": True}, "this launcher"),
        (["-c", "import verl; " + LOADS + SENDS], {}, "this launcher"),
    ],
    ids=["old", "new", "a sweep", "a recipe", "after the judge", "compose", "no Hydra, after the judge", "no variable"],
)
def test_what_cannot_be_recorded_stops_and_fails_the_earlier_tape(launch, arguments, options, cause):
    printed, finished = launch(arguments, **options)
    assert f"rl-gate: it cannot record {cause}" in printed and "verl 0.7 to 0.9" in printed
    assert "trains\n" not in printed and finished == "fail"


def test_verls_launcher_is_taken_without_the_variable(launch):
    assert launch([*VERLS, PATH]) == ("trains\n", "inconclusive")


@pytest.mark.parametrize("arguments", [VERLS, ["own.py"], ["other.py"]])
def test_a_launch_that_does_not_ask_is_left_alone(launch, arguments):
    assert launch(arguments) == ("trains\n", None)
