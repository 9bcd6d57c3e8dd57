"""examples/ci/promote_mlflow.py, against a real MLflow registry in a local database."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.action import ROOT
from support.signing import sign, trained
from support.weights import folder, tensors


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        monkeypatch.setenv(name, f"sqlite:///{tmp_path}/mlflow.db")
    import mlflow

    client = mlflow.MlflowClient(*[f"sqlite:///{tmp_path}/mlflow.db"] * 2)
    client.create_registered_model("tiny")
    return client


def register(client, files):
    experiment = client.create_experiment(files, artifact_location=Path("artifacts", files).absolute().as_uri())
    run = client.create_run(experiment).info
    client.log_artifacts(run.run_id, files, "model")
    return client.create_model_version("tiny", f"{run.artifact_uri}/model", run.run_id).version


def promote(version, attestation="pass.json"):
    command = [sys.executable, ROOT / "examples/ci/promote_mlflow.py", "tiny", str(version), "--alias", "champion"]
    done = subprocess.run(
        [*command, "--attestation", attestation, "--key", "gate.key.pub"], capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_the_alias_moves_only_to_a_version_whose_stored_files_verify(client):
    def champion():
        return client.get_registered_model("tiny").aliases.get("champion")

    trained()
    folder(Path("other"), {"model.safetensors": tensors({"w": [7.0, 7.0]}), "config.json": b"{}"})
    good, other = register(client, "out"), register(client, "other")

    assert sign().code == 0
    done = promote(good)
    assert (done.returncode, champion()) == (1, None) and 'under the profile "default"' in done.stderr

    assert sign("--profile", "release").code == 0
    done = promote(good)
    assert (done.returncode, str(champion())) == (0, str(good)), done.stderr
    assert client.get_model_version("tiny", good).tags["rl_gate.profile"] == "release"

    # The signed files are still in out/, and are not what this version holds.
    done = promote(other)
    assert done.returncode == 1 and "has other content" in done.stderr
    assert (promote(99).returncode, promote(other, "missing.json").returncode) == (2, 2)
    assert str(champion()) == str(good) and not client.get_model_version("tiny", other).tags
