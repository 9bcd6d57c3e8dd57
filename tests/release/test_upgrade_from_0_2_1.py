"""A database that the server of release 0.2.1 wrote. There, each run's latest verdict but `quoting`'s was a pass.

healthy        judged as a whole, and for its checkpoint of version 2
won            beat `weak`, which was never judged
lost           lost to `won`, and was then judged with no baseline
broken         its weights were reported broken, and it was then judged with no checkpoint
waived         crashed, `finished` was waived, and its checkpoint was judged again
audited-twice  failed an audit, and then passed a lenient one
small-audit    an inconclusive audit was waived, and then one failed
quoting        its verdict quotes a grader's error, a reward and the exception that ended it
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from rl_gate.version import VERSION
from service.routes.test_promotion import digest
from support.server import Api, new_token, open_database, serving

OLD = Path(__file__).with_name("release-0.2.1") / "rl-gate.db"


def stored(query):
    with closing(sqlite3.connect(f"{OLD.as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute(query).fetchall()


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory):
    """Gives a fresh copy each time. tests/full/service gives one in PostgreSQL."""
    return lambda: open_database(shutil.copy(OLD, tmp_path_factory.mktemp("upgraded")))


@pytest.fixture(scope="module")
def upgraded(upgrade):
    database = upgrade()
    with serving(database, new_token(database)) as server:
        yield server


def test_only_what_was_rightly_promotable_still_is(upgraded):
    listed = upgraded.get("/v1/runs", params={"promotable": True}).json()["items"]
    assert sorted(each["run"] for each in listed) == ["healthy", "won"]
    for run, checkpoint in (("healthy", digest(2)), ("healthy", digest(4)), ("waived", digest(5))):
        verdict = upgraded.command("status", run, "--checkpoint", checkpoint, "--json").json()
        assert (verdict["promotable"], verdict["judge_version"]) == (True, VERSION)
    assert upgraded.get("/v1/runs/won/gate").json()["evidence"]["inputs"][0]["path"] == "weak"


@pytest.mark.parametrize(
    ("run", "check"),
    [("lost", "baseline"), ("broken", "checkpoint-matches"), ("audited-twice", "audited"), ("small-audit", "audited")],
)
def test_what_that_release_forgot_counts_again(upgraded, run, check):
    verdict = upgraded.get(f"/v1/runs/{run}/verdict").json()
    assert [each["id"] for each in verdict["checks"] if each["status"] == "fail"] == [check]
    assert (upgraded.gate(run), upgraded.gate("broken", checkpoint=digest(np.nan))) == (412, 412)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_comparison_that_it_stored_as_lost_follows_the_model(upgrade, monkeypatch, is_deleted):
    monkeypatch.setattr("rl_gate.service.state.Service.catch_up", lambda _: None)  # So `lost` is never judged again.
    database = upgrade()
    with serving(database, new_token(database)) as server:
        tape = server.tape("lost")
        if is_deleted:
            server.http.delete("/v1/runs/lost").raise_for_status()
        server.add("copy", tape)
        assert [each["id"] for each in server.judge("copy")["checks"] if each["status"] == "fail"] == ["baseline"]
        assert server.judge("copy", baseline="weak")["promotable"]


def test_a_waiver_covers_the_status_that_its_author_saw(upgraded):
    seen = [upgraded.get(f"/v1/runs/{run}/waivers").json()["items"][0]["status"] for run in ("waived", "small-audit")]
    assert seen == ["fail", "inconclusive"]


def test_the_earlier_verdicts_stay_in_the_history_and_asking_again_adds_none(upgraded):
    for verdict_id, body in stored("SELECT id, body FROM verdicts"):
        assert upgraded.get(f"/v1/verdicts/{verdict_id}").content.endswith(body[1:])
    counts = []
    for _ in range(2):
        for (run,) in stored("SELECT name FROM runs"):
            upgraded.gate(run)
        counts.append(len(upgraded.get("/v1/verdicts").json()["items"]))
    assert counts[0] == counts[1]


def test_a_reader_sees_none_of_the_answers_that_it_stored(upgraded):
    ((verdict_id,),) = stored("SELECT id FROM verdicts WHERE run = 'quoting'")
    reader = Api(upgraded.url, new_token(upgraded.database, "read"))
    for path in (f"/v1/verdicts/{verdict_id}", "/v1/runs/quoting/verdict", "/runs/quoting", "/v1/runs/quoting/events"):
        assert all(f"zebra-{number}" in upgraded.get(path).text for number in (1, 2, 3))
        assert "zebra" not in reader.get(path).text
    assert reader.get("/v1/runs/quoting/verdict").json()["verdict"] == "fail"
    assert [reader.get(f"/v1/runs/{run}/events").status_code for run in ("healthy", "small-audit")] == [200, 403]
