"""Point an MLflow registry alias at a model version, but only if that version's files are those of a signed pass.

    python promote_mlflow.py my-model 7 --alias champion --attestation pass.dsse.json --key gate.key.pub

MLFLOW_TRACKING_URI names the registry. It exits 0 if the alias was set, and otherwise leaves the alias where it was.
"""

import argparse
import json
import subprocess
import sys
import tempfile

import mlflow
from mlflow.exceptions import MlflowException


def promote(name: str, version: int, alias: str, attestation: str, key: str, profile: str) -> int:
    client = mlflow.MlflowClient()
    # What a deployment gets is the registry's copy, so that is the one to verify, and not a folder on this machine.
    stored_at = client.get_model_version_download_uri(name, str(version))
    with tempfile.TemporaryDirectory() as folder:
        files = mlflow.artifacts.download_artifacts(artifact_uri=stored_at, dst_path=folder)
        flags = ["--json", f"--attestation={attestation}", f"--key={key}", f"--profile={profile}"]
        done = subprocess.run([sys.executable, "-m", "rl_gate", "verify", *flags, files], stdout=subprocess.PIPE)
    if not done.stdout:
        return done.returncode or 2  # rl-gate has said why.
    result = json.loads(done.stdout)
    if done.returncode or not result["verified"]:
        for finding in result["findings"]:
            print(f"{finding['message']}. {finding['remedy']}", file=sys.stderr)
        print(f"{name}@{alias} was left where it was.", file=sys.stderr)
        return 1
    signed = result["signed"]
    tags = {each: signed[each] for each in ("checkpoint_digest", "verdict_digest", "profile")}
    tags["waivers"] = ", ".join(waiver["check"] for waiver in signed["waivers"]) or "none"
    for tag, value in tags.items():
        client.set_model_version_tag(name, str(version), f"rl_gate.{tag}", value)
    client.set_registered_model_alias(name, alias, str(version))
    print(f"{name}@{alias} is now version {version}. Its tags: {json.dumps(tags)}")
    print(f"Settings that are not the profile's own: {json.dumps(result['own_settings'])}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", help="the registered model")
    parser.add_argument("version", type=int, help='its number; "latest" could move between verifying and promoting')
    parser.add_argument("--alias", required=True)
    parser.add_argument("--attestation", required=True, help="what `rl-gate judge --sign` wrote")
    parser.add_argument("--key", required=True, help="the signer's public key")
    parser.add_argument("--profile", default="release")
    try:
        return promote(**vars(parser.parse_args()))
    except (MlflowException, OSError) as error:
        print(f"MLflow: {error}\nCheck MLFLOW_TRACKING_URI, the model's name and its version.", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
