"""The action and the Argo Rollouts recipe, against a real server."""

import re
from pathlib import Path

import httpx
import pytest
import yaml
from junitparser import JUnitXml

from support.action import ROOT, run_action
from support.command import rl_gate
from support.runs import Run, to_bytes
from support.server import new_token, open_database, reserved_port, serving
from support.verdicts import collapsing_run

OTHER_DIGEST = "sha256:" + "0" * 64


@pytest.fixture
def api(tmp_path):
    database = open_database(tmp_path / "gate.db")
    with serving(database, new_token(database)) as served:
        yield served
    database.engine.dispose()


@pytest.fixture
def digest(api, tmp_path):
    """Of the checkpoint of a passing run, which the server has as `demo` and has not judged."""
    verdict = rl_gate("demo", "--keep", tmp_path, "--json").json()
    api.add("demo", (tmp_path / "run.jsonl").read_bytes())
    return verdict["checkpoint"]["digest"]


def ask(api, folder, **inputs):
    step = run_action(folder, server=api.url, token=api.token, **inputs)
    assert api.token not in step.log + step.summary
    return step


def test_a_pass_gives_the_digest_of_the_files_offered(api, digest, tmp_path):
    api.judge("demo")
    step = ask(api, tmp_path, run="demo", checkpoint="model.safetensors")
    assert (step.code, step.outputs["promotable"], step.outputs["checkpoint-digest"]) == (0, "true", digest)
    assert step.summary.startswith("## ✅ rl-gate: PASS `demo`")


def test_a_pass_on_another_checkpoint_blocks(api, digest, tmp_path):
    api.judge("demo")
    step = ask(api, tmp_path, run="demo", checkpoint=OTHER_DIGEST)
    assert (step.code, step.outputs["verdict"], step.outputs["checkpoint-digest"]) == (1, "fail", "")
    assert "NOT PROMOTABLE" in step.summary


def test_a_stale_pass_blocks_in_every_report_until_it_is_judged_again(api, tmp_path):
    api.add("exp", Run().to_bytes())
    api.judge("exp")
    api.add("exp", to_bytes([{"event": "note"}]))
    step = ask(api, tmp_path, run="exp")
    reports = Path(step.outputs["reports"])
    assert (step.code, step.outputs["verdict"]) == (3, "inconclusive")
    assert all("has grown" in text for text in (step.log, step.summary, (reports / "report.html").read_text()))
    assert JUnitXml.fromfile(str(reports / "junit.xml")).errors == 1
    assert ask(api, tmp_path, run="exp", judge="true", wait="5").code == 0


def test_the_server_and_token_can_come_from_the_environment(api, tmp_path, monkeypatch):
    monkeypatch.setenv("RL_GATE_SERVER", api.url)
    monkeypatch.setenv("RL_GATE_TOKEN", api.token)
    api.add("exp", collapsing_run().to_bytes())
    step = run_action(tmp_path, run="exp", judge="true")
    assert (step.code, "**no-collapse** (fail)" in step.summary) == (1, True)


def test_an_unreachable_server_is_inconclusive(tmp_path):
    with reserved_port() as port:
        step = run_action(tmp_path, run="exp", server=f"http://127.0.0.1:{port}")
    assert (step.code, step.outputs["verdict"], "NO VERDICT" in step.summary) == (3, "inconclusive", True)


def test_the_request_of_the_argo_recipe_says_whether_to_promote(api, digest):
    spec = yaml.safe_load((ROOT / "examples/ci/argo-rollouts.yml").read_text())["spec"]
    web = spec["metrics"][0]["provider"]["web"]

    def measure(checkpoint):
        arguments = {"server": api.url, "run": "demo", "checkpoint": checkpoint, "token": api.token}
        assert arguments.keys() == {each["name"] for each in spec["args"]}

        def filled(text):
            return re.sub(r"\{\{args\.(\w+)\}\}", lambda found: arguments[found[1]], text)

        headers = {each["key"]: filled(each["value"]) for each in web["headers"]}
        answer = httpx.get(filled(web["url"]), headers=headers, trust_env=False)
        return answer.json()[web["jsonPath"].strip("{$.}")] if answer.is_success else answer.status_code

    assert measure(digest) == 404
    api.judge("demo")
    assert measure(digest) is True
    assert measure(OTHER_DIGEST) is False
