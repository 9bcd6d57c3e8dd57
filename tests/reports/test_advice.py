"""Advice is followed to the letter, and has to work."""

import re
import shlex

import pytest

from rl_gate.reports import advice, html
from support.advice import stopped_after_a_collapse
from support.command import rl_gate
from support.pages import with_a_fallen_eval
from support.runs import Run


@pytest.mark.parametrize("run_id", ["exp", None, 'an "odd" id*'])
@pytest.mark.parametrize("ending", ["interrupted", None])
def test_the_waiver_and_the_checkpoint_that_a_stopped_run_is_given_pass(folder, ending, run_id):
    stopped_after_a_collapse(folder, ending, run_id=run_id).save(folder / "run.jsonl")
    done = rl_gate("judge", "run.jsonl")
    named = set(re.findall(r"(?:best checkpoint is|best is|To promote) version (\d+)", done.out))
    assert (done.code, len(named)) == (1, 1)
    waiver, flags = re.search(r"(\[\[waivers.*?)\n\n.*?(--policy [^\n]*)", done.out, re.DOTALL).groups()
    assert rl_gate("judge", "run.jsonl", *shlex.split(flags)[2:]).code != 0
    (folder / "waiver.toml").write_text(waiver)
    followed = rl_gate("judge", "run.jsonl", *shlex.split(flags), "--json")
    assert (followed.code, {str(followed.json()["judged_version"])}) == (0, named)
    assert rl_gate("judge", "run.jsonl", "--policy", "waiver.toml").code == 1
    assert waiver in rl_gate("checkpoints", "run.jsonl").out


def test_the_finding_and_the_table_name_the_same_checkpoint_although_a_later_one_passes(folder):
    verdict = stopped_after_a_collapse(folder, "completed").judge()
    assert [each.verdict for each in verdict.saved.checkpoints] == ["pass", "pass", "fail"]
    assert (verdict.saved.best, verdict.saved.needed_waiver) == (20, None)
    assert "version 20: judge it with --checkpoint 'step 20'." in verdict.check("no-collapse").findings[0].remedy


def test_so_they_do_where_only_the_last_eval_shows_the_fall():
    verdict = with_a_fallen_eval().with_checkpoint(30, {"model.pt": b"a"}, path="out/30").judge()
    assert (verdict.saved.best, "--checkpoint out/30" in verdict.check("no-collapse").findings[0].remedy) == (30, True)


@pytest.mark.parametrize("later", [0, 25], ids=["listed", "too early to be listed"])
def test_with_a_second_blocker_the_waiver_is_named_and_so_is_what_is_left(folder, later):
    run = stopped_after_a_collapse(folder, run_id="exp").change({"truncated": True})
    for number in range(later):
        run.with_checkpoint(60, {"copy.pt": bytes([number])})
    done = rl_gate("judge", run.save(folder / "run.jsonl"), "--policy", strict(folder))
    assert "It is also blocked by truncation." in done.out
    assert "will still be blocked by truncation, and" in done.out
    waiver, flags = re.search(r"(\[\[waivers.*?)\n\n.*?(--policy [^\n]*)", done.out, re.DOTALL).groups()
    for waivers, blocked in ((waiver, ["truncation"]), (f"{waiver}\n{waiver.replace('finished', 'truncation')}", [])):
        strict(folder, waivers)
        checks = rl_gate("judge", "run.jsonl", *shlex.split(flags), "--json").json()["checks"]
        assert [each["id"] for each in checks if each["status"] in ("fail", "inconclusive")] == blocked


def strict(folder, waivers=""):
    (folder / "waiver.toml").write_text(f'[checks.truncation]\nlevel = "required"\n{waivers}')
    return "waiver.toml"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda run: run.drop(policy_version=3, index=1, group_index=0),
        lambda run: run.change({"weights_hash": "ab" * 32}, "rl_publication"),
        lambda run: run.drop("rl_checkpoint", policy_version=range(41)),
    ],
    ids=["samples are lost", "it never trained", "all are from after the fall"],
)
def test_no_waiver_is_advised_where_no_checkpoint_is_worth_promoting(folder, spoil):
    verdict = spoil(stopped_after_a_collapse(folder)).judge()
    assert (verdict.saved.needed_waiver, "waiver" in verdict.check("finished").findings[0].remedy) == (None, False)


def test_a_live_run_says_how_far_it_has_come(folder):
    live = Run(30).drop("rl_run_end").change({"rounds": 80}, "rl_run_start")
    assert "at round 30 of 80, with no end yet" in rl_gate("judge", live.save(folder / "run.jsonl")).out


@pytest.mark.parametrize(
    ("remedy", "on_a_server"),
    [
        ("See `rl-gate samples PATH --check audited --audit FILE`.", "See `/runs/r/samples?check=audited`."),
        ("`rl-gate tasks` lists them.", "`/runs/r/tasks` lists them."),
        ("Look for one: rl-gate checkpoints.", "Look for one: `/runs/r#checkpoints`."),
        ("Or --skip any-success.", "Or --skip any-success. On a server, its policy takes the place of --skip."),
        ("Give --benchmarks-before.", "Give --benchmarks-before. Give --benchmarks-before to `rl-gate push`."),
        ("Set [checks.a].", "Set [checks.a]. Whoever runs the server sets [checks.a], in its policy file."),
        ("Train again.", "Train again."),
    ],
)
def test_advice_on_a_server_needs_no_tape(remedy, on_a_server):
    assert advice.on_a_server(remedy, "r") == on_a_server


def test_a_command_in_a_remedy_is_code_in_the_report():
    page = html.render(Run().change({"reward": None, "status": "error"}).judge())
    assert '<code class="whole">rl-gate samples</code>' in page
    assert "`" not in page[page.index("<main>") : page.index("</main>")]
