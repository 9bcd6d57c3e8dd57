"""What the pages say to do next, and that it works."""

import html
import json
import re
import shlex

from support.advice import stopped_after_a_collapse, words_of
from support.domains import three
from support.pages import WAIVER, digest_at
from support.runs import Run, to_bytes
from support.server import Api, new_token, unique, until


def test_a_live_run_says_its_round_and_later_that_it_has_ended(server, run):
    events = Run(80).change({"rounds": 80}, "rl_run_start")
    cut = events.line_of(policy_version=30) - 1
    server.add(run, to_bytes(events.events[:cut]))
    until(lambda: "training at round 30 of 80" in words_of(server, f"/?q={run}"))
    assert "not judged" not in (words_of(server, f"/?q={run}") + words_of(server, f"/runs/{run}")).lower()
    assert "It is at round 30 of 80" in words_of(server, f"/runs/{run}")
    assert "It is at round 30 of 80" in server.command("status", run).err
    server.add(run, to_bytes(events.events[cut:]))
    until(lambda: "not judged ended at round 80 of 80" in words_of(server, f"/?q={run}"))
    assert "It has ended at round 80 of 80" in words_of(server, f"/runs/{run}")


def test_the_steps_on_a_stopped_runs_page_clear_its_best_checkpoint(server, run, folder):
    server.add(run, (stopped := stopped_after_a_collapse(folder)).to_bytes())
    server.judge(run)
    page = server.get(f"/runs/{run}").text
    request, command = (shlex.split(html.unescape(each)) for each in re.findall(r'<pre class="whole">([^<]*)', page))
    assert "`" not in words_of(server, f"/runs/{run}")
    assert " ".join(command) in server.command("status", run).out
    assert server.command(*command[1:]).code == 1
    server.post(request[1].removeprefix("$RL_GATE_SERVER"), json=json.loads(request[-1])).raise_for_status()
    assert server.command(*command[1:]).code == 0
    assert (server.gate(run, checkpoint=digest_at(stopped, 20)), server.gate(run)) == (200, 412)
    assert "checkpoint 20 may be promoted" in words_of(server, f"/?q={run}")
    assert "The checkpoint of version 20 may be promoted" in words_of(server, f"/runs/{run}")
    server.add(run, b"\n")
    assert "checkpoint 20" not in words_of(server, f"/?q={run}")


def test_the_commands_that_status_prints_keep_the_baseline(server, run, folder):
    server.add(rival := unique(), Run(30).with_eval(30, 100, 0.3).to_bytes())
    server.add(run, (stopped := stopped_after_a_collapse(folder).with_eval(20, 100, 0.9)).to_bytes())
    server.judge(run, baseline=rival)
    commands = set(re.findall(r"rl-gate (status [^`\n]*)", server.command("status", run).out))
    assert commands == {f"status {run} --judge --baseline {rival} --checkpoint {digest_at(stopped, 20)}"}
    server.post(f"/v1/runs/{run}/waivers", json=WAIVER | {"check": "finished"}).raise_for_status()
    assert server.command(*commands.pop().split()).code == 0


def test_a_limited_token_repeats_a_comparison_with_another_teams_run_and_makes_no_new_one(server, run, folder):
    server.add(rival := unique(), Run(30).with_eval(30, 100, 0.3).to_bytes())
    server.add(run, stopped_after_a_collapse(folder).with_eval(20, 100, 0.9).to_bytes())
    team = Api(server.url, new_token(server.database, runs=[run]))
    refused, absent = (team.command("status", run, "--baseline", each) for each in (rival, "absent"))
    assert (refused.code, refused.err, "a token that sees both" in refused.err) == (2, absent.err, True)
    server.judge(run, baseline=rival)
    command = re.search(r"rl-gate (status [^`\n]*)", team.command("status", run).out)[1]
    assert (f"--baseline {rival}" in command, command in words_of(team, f"/runs/{run}")) == (True, True)
    assert not re.search(f'href="[^"]*{rival}', team.get(f"/runs/{run}").text)
    team.post(f"/v1/runs/{run}/waivers", json=WAIVER | {"check": "finished"}).raise_for_status()
    assert team.command(*command.split()).code == 0
    for grown in (run, rival):
        server.add(grown, b"\n")
        assert team.command(*command.split()).code == 2
        assert "--baseline" not in words_of(team, f"/runs/{run}")
        server.judge(run, baseline=rival)


def test_nor_does_it_by_growing_its_tape_meanwhile_or_by_pushing_it_anew(server, run, monkeypatch):
    server.add(rival := unique(), tape := Run(30).with_eval(30, 100, 0.3).to_bytes())
    server.add(run, tape)
    server.judge(run, baseline=rival)
    team = Api(server.url, new_token(server.database, runs=[run]))
    team.http.delete(f"/v1/runs/{run}").raise_for_status()
    team.add(run, tape)
    assert team.post(f"/v1/runs/{run}/verdicts", json={"baseline": rival}).status_code == 403
    server.judge(run, baseline=rival)
    monkeypatch.setattr(server.service.verdicts, "may_compare", lambda *_: team.add(run, b"\n") or True)
    assert team.post(f"/v1/runs/{run}/verdicts", json={"baseline": rival}).status_code == 403


def test_a_run_that_was_judged_only_with_a_checkpoint_says_that_this_may_be_promoted(server, run, folder):
    server.add(run, (tape := stopped_after_a_collapse(folder, "completed")).to_bytes())
    server.judge(run, checkpoint=digest_at(tape, 20))
    page = server.get(f"/runs/{run}").text
    assert (f"<title>CHECKPOINT 20 PASSES: {run}" in page, 'role="alert"' in page) == (True, False)
    server.add(run, b"\n")
    assert f"<title>STALE: {run}" in server.get(f"/runs/{run}").text


def test_all_checkpoints_are_listed_whole(server, run):
    tape, folder = Run(100, 8, chance=lambda at: 0.8 if at < 0.7 else 0.02), "/mnt/" + "long/" * 80
    for version in range(4, 101, 4):
        tape.with_checkpoint(version, {"model.pt": bytes([version])}, path=f"{folder}{version}")
    server.add(run, tape.to_bytes())
    assert len(server.judge(run)["saved"]["checkpoints"]) < 25
    until(lambda: "17 of 25 pass" in words_of(server, f"/runs/{run}"))
    words = words_of(server, f"/runs/{run}")
    assert re.search("pass best .* 21 more, of which 16 pass", words)
    assert all(f"{folder}{version} {digest_at(tape, version)}" in words for version in range(4, 101, 4))


def test_the_history_names_the_check_and_the_baseline_and_a_deleted_one_is_no_dead_end(server, run):
    server.add(rival := unique(), Run(30).with_eval(30, 100, 0.3).to_bytes())
    server.add(run, Run(30).with_eval(30, 100, 0.8).drop("rl_run_end").to_bytes())
    server.judge(run)
    server.add(run, b'{"event": "rl_run_end", "status": "completed"}')
    assert server.judge(run, baseline=rival)["verdict"] == "pass"
    history = words_of(server, f"/runs/{run}/verdicts")
    assert ("inconclusive finished" in history, rival in history) == (True, True)
    server.http.delete(f"/v1/runs/{rival}").raise_for_status()
    words = words_of(server, f"/runs/{run}")
    assert (f"{rival} was deleted" in words, f'href="{rival}"' in server.get(f"/runs/{run}").text) == (True, False)
    command = re.search(r"with none\. rl-gate (status .*?) stale", words)[1]
    assert server.command(*command.split()).code == 0


def test_each_task_that_fell_leads_to_its_answers_early_and_late(server, run):
    tape = three(lambda at: 0.9 - 0.8 * at, rounds=8, evals=6)
    tape.change({"task_id": lambda each: f"What is {each['task_id']}, in words?", "completion": "An answer."})
    server.add(run, tape.to_bytes())
    server.judge(run)
    for address, folder in ((f"/runs/{run}", "/runs/"), (f"/runs/{run}/tasks?domain=chat", f"/runs/{run}/")):
        links = re.findall(r'href="([^"]*samples\?task=[^"]*)"', server.get(address).text)
        assert len(links) >= 6
        for link in links[:6]:
            assert re.search(
                "Early in the run.*An answer.*Late in the run.*An answer",
                words_of(server, folder + html.unescape(link)),
            )


def test_the_list_shows_score_profile_and_warnings(server, run):
    server.add(run, Run(30).change({"truncated": True}).with_eval(30, 50, 1).to_bytes())
    server.judge(run)
    assert re.search(
        r"warnings?, from [a-z, -]*truncation.* ended at round 30 1 eval default", words_of(server, f"/?q={run}")
    )


def test_a_link_that_was_passed_around_still_opens(server, run):
    server.add(run, Run().to_bytes())
    for address in ("/?utm_source=x", f"/runs/{run}/?utm_source=x", f"/runs/{run}/verdicts/", "/runs/", "/compare/"):
        assert server.get(address, follow_redirects=True).status_code == 200
    assert server.get(f"/runs/{run}/?verdict_id=1").headers["location"] == f"../../runs/{run}?verdict_id=1"


def test_a_limited_token_is_told_so(server):
    limited = Api(server.url, new_token(server.database, "read", name=(name := unique()), runs=["team-a.*"]))
    assert f"{name}, limited to the runs team-a.*, without answers Sign out" in words_of(limited, "/")
