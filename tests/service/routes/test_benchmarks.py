"""Benchmark results on a server: it judges them as `judge` does, sees no text, and forgets no fall."""

import itertools

import msgspec
import pytest

from rl_gate.evidence.benchmarks import Benchmarked
from rl_gate.service.store.tables import benchmarks
from service.routes.test_promotion import listed, waive
from support import weights
from support.benchmarks import EARLIER, MODEL, Q4, Q8, digest, flipped, results, with_exports, write_results
from support.command import rl_gate
from support.runs import Run
from support.server import Api, essence, new_token, serving, unique

SECRET = "what is the zebra's name? {}"
FELL, ROSE = flipped(40), flipped(2, 40)
# An export must beat guessing.
SKILLED, SKILLED_TOO = flipped(0, 60), flipped(2, 62)


@pytest.fixture
def send_results(server, folder):
    """Pushes the run, with these scores of these files."""
    with_exports(Run(run_id=unique())).save(folder / "run.jsonl")
    write_results("base", task=SECRET, math=flipped())
    numbers = itertools.count()

    def send_results(run, scores=None, of=MODEL, before="base", **others):
        named = others | ({"math": scores} if scores else {})
        flags = ["--benchmarks", write_results(f"bench{next(numbers)}", of, SECRET, **named)] if named else []
        flags += ["--benchmarks-before", before] if named and before else []
        done = server.command("push", "run.jsonl", "--run", run, *flags)
        assert done.code == 0, done.err

    return send_results


def statuses(server, run, *checkpoints):
    return [server.judge(run, **({"checkpoint": digest(each)} if each else {}))["verdict"] for each in checkpoints]


def test_the_server_gives_the_local_verdict_from_scores_alone(server, run, send_results, folder):
    send_results(run, ROSE)
    weights.folder(folder / "out", MODEL)
    flags = "--checkpoint", "out", "--benchmarks", "bench0", "--benchmarks-before", "base", "--json"
    local, remote = rl_gate("judge", "run.jsonl", *flags).json(), server.judge(run, checkpoint=digest(MODEL))
    assert remote["benchmarks"] == local["benchmarks"] != []
    assert essence(remote["evidence"]["inputs"]) == essence(local["evidence"]["inputs"])
    assert (server.gate(run), listed(server, run)) == (200, ("pass", True))
    assert "clearly better" in server.get(f"/runs/{run}").text
    (row,) = server.database.rows(benchmarks.select().filter_by(run=run))
    assert not any(word in row.body for word in (b"zebra", b"bench0"))
    assert server.command("push", "run.jsonl", "--run", run, *flags[2:-1]).code == 0
    assert server.gate(run) == 200


def test_a_fall_shuts_the_gate_at_once_and_stands_until_it_is_won_or_waived(server, run, send_results):
    send_results(run)
    assert statuses(server, run, None) == ["pass"]
    send_results(run, FELL)
    assert server.gate(run) == 412
    send_results(run, ROSE, before=None)
    assert statuses(server, run, None, MODEL) == ["fail", "fail"]
    send_results(run, flipped(3, 3))
    assert statuses(server, run, None, MODEL) == ["pass", "pass"]
    send_results(run, FELL)
    assert statuses(server, run, MODEL) == ["fail"]
    waive(server, run, "benchmarks").raise_for_status()
    assert statuses(server, run, MODEL) == ["pass"]


def test_a_fall_follows_the_model_past_a_delete_and_to_other_names(server, run, send_results):
    send_results(older := unique(), ROSE)
    assert statuses(server, older, None) == ["pass"]
    send_results(run, FELL)
    assert statuses(server, run, None) == ["fail"]
    assert server.gate(older) == 412
    server.http.delete(f"/v1/runs/{run}").raise_for_status()
    send_results(run)
    assert statuses(server, run, None, MODEL, EARLIER) == ["fail", "fail", "pass"]
    send_results(run, ROSE)
    assert statuses(server, run, None) == ["pass"]


def test_under_another_name_each_fall_must_be_made_good_on_its_own_score(server, run, send_results):
    both, code = (
        write_results(name, None, SECRET, **dict.fromkeys(name.split(), flipped())) for name in ("math code", "code")
    )
    send_results(first := unique(), FELL, before=both, code=FELL)
    assert statuses(server, first, None) == ["fail"]
    server.http.delete(f"/v1/runs/{first}").raise_for_status()
    send_results(run, before=code, code=ROSE)
    assert statuses(server, run, None, None, MODEL) == ["fail"] * 3
    (check,) = (each for each in server.judge(run)["checks"] if each["id"] == "benchmarks")
    assert ("math went from" in check["summary"], "code" in check["summary"]) == (True, False)
    send_results(run, [1] * 5, before=write_results("few", None, SECRET, math=[1] * 5))
    assert statuses(server, run, None) == ["fail"]
    send_results(run, ROSE)
    assert (statuses(server, run, None), server.gate(run)) == (["pass"], 200)


def test_beating_a_weaker_model_makes_no_fall_good_under_any_name(server, run, send_results):
    weaker = write_results("weaker", None, SECRET, math=flipped(70))
    for name in (first := unique(), run):
        send_results(name, FELL, before="base" if name == first else weaker)
        assert statuses(server, name, None) == ["fail"]
    send_results(first, FELL, before=weaker)
    assert statuses(server, first, None) == ["fail"]
    send_results(run, ROSE, before=weaker)
    assert statuses(server, run, None) == ["pass"]


def test_under_another_name_an_export_makes_good_a_fall_for_itself_alone(server, run, send_results):
    send_results(first := unique(), FELL)
    assert statuses(server, first, None) == ["fail"]
    send_results(run, ROSE, Q8)
    send_results(run, flipped(1, 40), before=None)
    assert statuses(server, run, Q8, MODEL, Q8) == ["pass", "fail", "pass"]
    assert [server.gate(run, checkpoint=digest(each)) for each in (Q8, MODEL)] == [200, 412]


def test_what_a_conversion_lost_follows_those_files_alone_to_another_name(server, run, send_results):
    send_results(first := unique(), FELL, Q4, write_results("source", MODEL, SECRET, math=flipped()))
    assert statuses(server, first, Q4) == ["fail"]
    send_results(run)
    assert statuses(server, run, None, MODEL) == ["pass", "pass"]
    code = write_results("code", MODEL, SECRET, code=SKILLED)
    for export, scores in ((Q4, flipped(1, 61)), (Q8, SKILLED_TOO)):
        send_results(run, of=export, before=code, code=scores)
    assert statuses(server, run, Q4, Q8) == ["fail", "pass"]


@pytest.mark.parametrize("policy", [{"may_fall": True}, {"lower_is_better": True}])
def test_a_policy_that_accepts_the_change_ends_a_remembered_fall(server, run, send_results, policy):
    send_results(run, FELL)
    assert statuses(server, run, None) == ["fail"]
    with serving(server.database, server.token, policy={"benchmarks": {"math": policy}}) as lenient:
        assert statuses(lenient, run, None) == ["pass"]


def test_each_checkpoint_is_judged_on_its_own_results(server, run, send_results):
    source = write_results("source", MODEL, SECRET, math=SKILLED)
    send_results(run, FELL, Q4, source)
    assert statuses(server, run, Q4) == ["fail"]
    send_results(run, SKILLED_TOO, Q8, source)
    assert statuses(server, run, Q8, Q4, MODEL) == ["pass", "fail", "fail"]
    assert [server.gate(run, checkpoint=digest(each)) for each in (Q8, Q4, MODEL)] == [200, 412, 412]
    send_results(run, SKILLED)
    assert statuses(server, run, None, MODEL, Q8) == ["pass"] * 3


def test_a_pass_of_the_run_on_an_exports_results_does_not_cover_its_source(server, run, send_results):
    send_results(run, ROSE, Q8)
    assert statuses(server, run, None) == ["pass"]
    assert server.gate(run, checkpoint=digest(MODEL)) == 412


@pytest.mark.parametrize(("of", "status"), [({"other.bin": b"1"}, "fail"), (EARLIER, "fail"), (None, "inconclusive")])
def test_results_of_other_files_pass_nothing_and_are_not_held_against_the_right_ones(
    server, run, send_results, of, status
):
    send_results(run, ROSE, of)
    assert statuses(server, run, None, MODEL) == [status] * 2
    send_results(run, flipped(3, 40), Q8)
    assert statuses(server, run, None) == ["pass"]
    send_results(run, flipped(1, 40), before=None)
    assert statuses(server, run, None, MODEL) == ["pass"] * 2


def test_results_that_were_refused_or_could_not_be_read_shut_the_gate(server, run, send_results):
    send_results(run)
    path, body = f"/v1/runs/{run}/benchmarks", msgspec.json.encode(Benchmarked(results(MODEL, math=ROSE)))
    assert Api(server.url, new_token(server.database, "read")).post(path, content=body).status_code == 403
    assert server.judge(run)["promotable"]
    for bad in (b"", b"[]", b"\xff", body[:-9], body.replace(b'"task-1",', b""), body.replace(b"[0,", b"[1e999,")):
        assert server.post(path, content=bad).status_code == 422
    send_results(run)
    assert not server.judge(run)["promotable"]
    assert [server.post(path, content=body).json()["added"] for _ in range(2)] == [True, False]
    assert server.judge(run)["promotable"]
    assert server.command("push", "run.jsonl", "--run", run, "--benchmarks", "nowhere").code == 2
    assert server.gate(run) == 412
