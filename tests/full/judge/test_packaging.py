"""Installed as a user would, outside the checkout and with no extra."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import ROOT, follow


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder


def wheel(folder):
    # Built from the sdist, so that a file missing from either shows.
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_the_readme_and_the_tutorial_work(venv, tmp_path, source):
    def run(program, *arguments):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(
            [venv / "bin" / program, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    run("pip", "uninstall", "--yes", "rl-gate")
    installed = run("pip", "install", "--no-compile", source(tmp_path))
    assert installed.returncode == 0, installed.stderr
    assert list(venv.glob("lib/*/site-packages/rl_gate_verl.pth"))
    demo = run("rl-gate", "demo", "--keep", "kept")
    assert (demo.returncode, demo.stdout.startswith("PASS")) == (0, True), demo.stderr
    assert run("rl-gate", "judge", "kept/run.jsonl", "--html", "report.html").returncode == 0
    for page in ("README.md", "docs/tutorial.md"):
        (folder := tmp_path / Path(page).stem).mkdir()
        follow(page, folder, venv / "bin")
    assert run("rl-gate", "token", "list").returncode == 0  # needs the migrations

    needs_ray = run("rl-gate", "judge", "kept/run.jsonl", "--ray", "local")
    assert (needs_ray.returncode, "pip install '.[ray]'" in needs_ray.stderr) == (2, True)
