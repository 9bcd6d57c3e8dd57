"""Each domain is judged on its own, and the healthy things that a domain can be are left alone."""

import gzip
import random

import pytest

from rl_gate.ingest.rereading import AnswerReader
from rl_gate_tape.errors import InputError
from support.command import rl_gate
from support.domains import chat_has, graded, mixed, rising, statuses, three, towards
from support.runs import Run, blocking, judge_bytes, to_bytes

CHAT = {"domain": "chat"}
LATE = {"policy_version": range(30, 40)}
SIGNAL = {"reward-varies", "any-success", "signal-alive"}
MAY_FALL = {"domains": {"chat": {"may_fall": True}}}


def with_own_graders(run, *undrawn):
    names = ("maths", "code", "chat", *undrawn)
    return run.change({"parts": lambda it: {name: it["reward"] if name == it["domain"] else None for name in names}})


def with_answers(run):
    return run.change({"completion_hash": lambda it: f"{it['task_id']}-{it['index']}"})


def refusing(run):
    return with_answers(run).change({"completion_hash": "no"}, success=True, **CHAT)


def one_answer(**where):
    return with_answers(three()).change({"completion_hash": "42"}, **CHAT, **where)


def blank_answers():
    run = three(groups=lambda name, at: 4 if name == "chat" else 90, rounds=20)
    return run.change({"completion": lambda it: f"{it['task_id']}-{it['index']}"}).change(
        {"completion": " "}, success=True, **CHAT
    )


def without_chat_in_the_last_eval():
    run = three(evals=40).drop(split="eval", policy_version=40, **CHAT)
    return run.change({"samples": 320}, "rl_round_end", split="eval", round=40)


def numbered_from_zero():
    """Each domain has its own eval rounds, and all number their tasks alike."""
    run = mixed({"maths": lambda at: 0.9, "chat": lambda at: 0.2 + 0.2 * at}, evals=40)
    run.drop("rl_round_end", split="eval").change(
        dict.fromkeys(("task_id", "group_index"), lambda it: it["group_index"] % 40)
        | {"round": lambda it: it["policy_version"] + 100 * (it["domain"] == "chat")},
        split="eval",
    )
    return run


def forgotten():
    return three(lambda at: 0.7 - 0.4 * at, groups=chat_has(0), evals=60)


def replaced(late, **options):
    """From round 24 on, a new domain takes the place of the other."""
    chances = {"maths": lambda at: 0.5 + 0.45 * at, "chat": late}
    return mixed(chances, groups=lambda name, at: 16 * ((at >= 0.6) == (name == "chat")), **options)


BROKEN = {
    "is forgotten, and the last eval names no domains": (
        lambda: forgotten().change({"domain": None}, split="eval", policy_version=40),
        {"no-collapse"},
    ),
    "is lost, and only the first sample of a group names it": (
        lambda: three(lambda at: 0.9 - 0.7 * at).change({"domain": None}, index=range(1, 4)),
        {"no-collapse"},
    ),
    "is stuck above the scale of the others": (
        lambda: three().change({"reward": 5.0, "success": None}, **CHAT),
        SIGNAL - {"any-success"},
    ),
    "is paid for everything, and fails its eval": (
        lambda: three(lambda at: 0.1, evals=60).change(graded(True), split="train", **CHAT),
        {"reward-varies"},
    ),
    "never scores": (lambda: three(lambda at: 0), SIGNAL),
    "always gets the same middling reward": (
        lambda: three().change({"reward": 0.1, "success": None}, **CHAT),
        SIGNAL - {"any-success"},
    ),
    "dies halfway": (lambda: three(lambda at: 0.6 * (at < 0.5)), {"no-collapse", "signal-alive"}),
    "is lost as the total rises": (lambda: three(lambda at: 0.9 - 0.7 * at), {"no-collapse"}),
    "is only evaluated, and forgotten": (
        lambda: three(lambda at: 0.7 - 0.2 * at, groups=chat_has(0), evals=100),
        {"no-collapse"},
    ),
    "is small, and always times out": (
        lambda: three(groups=lambda name, at: 1 if name == "chat" else 12).change({"status": "timeout"}, **CHAT),
        {"scorer-health"},
    ),
    "times out at the very end": (
        lambda: three(rounds=100).change({"status": "timeout"}, policy_version=range(91, 100), **CHAT),
        {"scorer-health"},
    ),
    "has its last eval time out": (
        lambda: three(evals=20).change({"status": "timeout"}, split="eval", policy_version=40, **CHAT),
        {"scorer-health"},
    ),
    "has a third of its last eval time out": (
        lambda: three(evals=60).change(
            {"status": "timeout"}, split="eval", policy_version=40, group_index=range(160, 180)
        ),
        {"scorer-health"},
    ),
    "is forgotten, and only the ids of eval tasks name it": (
        lambda: three(lambda at: 0.7 - 0.4 * (at == 1), evals=60).change({"domain": None}, split="eval"),
        {"no-collapse"},
    ),
    "loses a grader that others keep": (
        lambda: three().change({"parts": {"style": 1, "safe": 1}}).change({"parts": {"style": 1}}, **CHAT, **LATE),
        {"scorer-health"},
    ),
    "is rare, and has wrong references in training": (
        lambda: three(groups=chat_has(1), evals=40).change(graded(False), split="train", **CHAT),
        {"scorer-health"},
    ),
    "runs into the length limit": (
        lambda: three().change({"truncated": False}).change({"truncated": True}, **CHAT, **LATE),
        {"truncation"},
    ),
    "ends with one answer": (lambda: one_answer(**LATE), {"answers-vary"}),
    "is paid for blank answers": (blank_answers, {"answers-sound"}),
}
HEALTHY = {
    "was always solved, and does well in its eval": lambda: three(lambda at: 0.8, evals=60).change(
        graded(True), split="train", **CHAT
    ),
    "is named by the first sample of a group only": lambda: three().change({"domain": None}, index=range(1, 4)),
    "replaces the other, and is being learned": lambda: replaced(lambda at: 0.6 * at - 0.3, evals=60),
    "has a few eval samples time out": lambda: three(evals=60).change(
        {"status": "timeout"}, split="eval", policy_version=40, group_index=range(120, 123)
    ),
    "replaces the other, whose eval holds": lambda: replaced(lambda at: 0.15, evals=60),
    "ends all solved": lambda: three(lambda at: 0.5 + at),
    "ends all solved, with no word of success": lambda: three(lambda at: 0.5 + at).change({"success": None}, **CHAT),
    "was always solved": lambda: three(lambda at: 1),
    "was always solved, with no word of success": lambda: three(lambda at: 1).change({"success": None}, **CHAT),
    "is rare, and never solved": lambda: three(lambda at: 0, groups=chat_has(1)),
    "is rare, and was solved once": lambda: three(lambda at: 0, groups=chat_has(1)).change(
        graded(True), policy_version=0, **CHAT
    ),
    "is rare, and timed out once": lambda: three(groups=lambda name, at: 8 * (name != "chat") + (at < 0.2)).change(
        {"status": "timeout"}, policy_version=1, **CHAT
    ),
    "has its own grader": lambda: with_own_graders(three()),
    "has its own grader, and is not drawn at the end": lambda: with_own_graders(
        three(groups=lambda name, at: 4 * (name != "chat" or at < 0.5))
    ),
    "has its own grader, beside one that was never drawn": lambda: with_own_graders(three(), "proofs"),
    "always had one right answer": lambda: refusing(three(lambda at: 0.97)),
    "always had one right answer, and takes over the mix": lambda: refusing(
        three(lambda at: 0.97, groups=lambda name, at: (1 + 40 * (at > 0.8)) if name == "chat" else 4 - 3 * (at > 0.8))
    ),
    "has another scale": lambda: three().change({"reward": lambda it: 100 * it["reward"] - 50}, **CHAT),
    "is harder, and takes over the mix": lambda: mixed(
        {"maths": lambda at: 0.7 + 0.2 * at, "chat": lambda at: 0.1 + 0.2 * at}, groups=towards("chat")
    ),
    "is harder, and comes after the other": lambda: mixed(
        {"maths": lambda at: 0.3 + at, "chat": lambda at: 0.3 * at},
        groups=lambda name, at: 16 * ((at >= 0.5) == (name == "chat")),
        evals=60,
    ),
    "is missing from the samples that failed, but not from their groups": lambda: three().change(
        {"status": "error", "domain": None}, policy_version=range(0, 40, 4), group_index=0, index=0
    ),
    "numbers its tasks as the other does": numbered_from_zero,
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_domain_blocks_and_is_named(fault, folder):
    make, checks = BROKEN[fault]
    verdict = rl_gate("judge", str(make().save(folder / "run.jsonl")), "--json").json()
    failed = [check for check in verdict["checks"] if check["status"] in ("fail", "inconclusive")]
    assert {check["id"] for check in failed} == checks
    assert all(check["by_domain"] == {"chat": "fail"} and '"chat"' in check["summary"] for check in failed)
    assert [(each["name"], each["status"]) for each in verdict["domains"]] == [
        ("chat", "fail"),
        ("code", "pass"),
        ("maths", "pass"),
    ]


@pytest.mark.parametrize("state", HEALTHY)
def test_a_healthy_domain_passes_release(state):
    assert blocking(HEALTHY[state]().judge(profile="release")) == {}


def test_a_grader_that_was_dead_from_the_start_is_not_taken_for_an_undrawn_one():
    run = three().change({"parts": lambda it: {"style": it["reward"], "answer": None}})
    assert blocking(run.judge()) == {"scorer-health": "fail"}


def test_a_domain_that_drops_out_of_the_last_eval_is_a_warning_sign():
    assert statuses(without_chat_in_the_last_eval().judge())["chat"] == "warn"
    assert blocking(without_chat_in_the_last_eval().judge(profile="release"))["scorer-health"] == "fail"


def test_so_is_one_that_dropped_out_earlier_unless_it_may_fall():
    run = without_chat_in_the_last_eval()
    again = [each | {"policy_version": 30} for each in run.find(split="eval", policy_version=40)]
    run.before_end(*again, {"event": "rl_round_end", "round": 30, "split": "eval", "samples": len(again)})
    assert run.judge(profile="release").check("scorer-health").by_domain == {"chat": "fail"}
    assert run.judge(profile="release", policy=MAY_FALL).check("scorer-health").status == "pass"


@pytest.mark.parametrize("late", [lambda at: 0.15, lambda at: 0.6 * at - 0.3], ids=["level", "rising"])
def test_a_fall_that_comes_with_new_domains_is_a_warning_sign(late):
    run = replaced(late)
    assert run.judge().check("no-collapse").status == "warn"
    assert blocking(run.judge(profile="release")) == {"no-collapse": "fail"}


def test_samples_that_stop_naming_a_domain_do_not_hide_a_fall():
    assert blocking(replaced(lambda at: 0.15).change({"domain": None}, **CHAT).judge()) == {"no-collapse": "fail"}


@pytest.mark.parametrize(
    "ids", [lambda it: it["task_id"], lambda it: f"task-{it['policy_version']}x{numbered(it)}", None]
)
def test_a_few_failed_groups_that_name_no_domain_count_against_the_whole_run(ids):
    run = three().change({"task_id": ids})
    run.change({"status": "error", "domain": None}, policy_version=range(0, 40, 8), group_index=range(0, 12, 4))
    verdict = run.judge(profile="release")
    assert (blocking(verdict), verdict.check("scorer-health").status) == ({}, "warn")
    assert statuses(verdict).keys() == {"maths", "code", "chat"}


def test_a_small_domain_whose_samples_all_failed_and_name_none_is_known_by_its_ids():
    run = three(groups=lambda name, at: 1 if name == "chat" else 12)
    run.change({"task_id": lambda it: f"{it['domain']}/{100 * it['policy_version'] + it['group_index']}"})
    run.change({"status": "timeout", "domain": None}, **CHAT)
    assert run.judge().check("scorer-health").by_domain == {"chat/*": "fail"}


@pytest.mark.parametrize("domain", [lambda it: it["domain"], None], ids=["domains", "none"])
@pytest.mark.parametrize(("tasks", "failed", "status"), [(60, 30, "fail"), (60, 5, "warn"), (4, 1, "warn")])
def test_a_last_eval_fails_if_clearly_too_much_is_unscored(domain, tasks, failed, status):
    run = three(evals=tasks).change({"status": "timeout"}, split="eval", policy_version=40, group_index=range(failed))
    assert run.change({"domain": domain}).judge().check("scorer-health").status == status


def test_an_eval_with_no_success_counts_towards_a_dead_grader_unless_the_domain_is_rare():
    def dead(groups, evals):
        return blocking(three(lambda at: 0, groups=groups, evals=evals).judge(profile="release")).keys()

    assert dead(lambda name, at: 2, 50) == SIGNAL
    assert not dead(lambda name, at: 2, 0) and not dead(chat_has(2), 50)


def numbered(each):
    return each["group_index"]


def numbered_alike(each):
    return each["group_index"] % 60


@pytest.mark.parametrize("names", [{"chat": "talk"}, {"chat": "talk", "code": "programs", "maths": "sums"}])
def test_a_domain_that_is_renamed_in_the_last_eval_is_followed_by_its_tasks(names):
    def renamed(run):
        return run.change({"domain": lambda it: names.get(it["domain"], it["domain"])}, split="eval", policy_version=40)

    assert renamed(forgotten()).judge().check("no-collapse").by_domain["chat"] == "fail"
    verdict = renamed(three(evals=60)).judge(profile="release", require=["improved"])
    assert (blocking(verdict), statuses(verdict).keys()) == ({}, {"maths", "code", "chat"})


@pytest.mark.parametrize("where", [{}, {"group_index": range(120, 170)}], ids=["all", "most"])
def test_so_is_one_whose_tasks_go_to_another(where):
    run = forgotten().change({"domain": "code"}, split="eval", policy_version=40, **CHAT, **where)
    assert run.judge().check("no-collapse").by_domain["chat"] == "fail"


@pytest.mark.parametrize("ids", [numbered, numbered_alike, lambda it: f"q{numbered_alike(it)}"])
def test_another_data_set_that_is_numbered_alike_is_no_new_name(ids):
    run = forgotten().change({"task_id": ids}, split="eval")
    run.change({"domain": "proofs"}, split="eval", policy_version=40, **CHAT)
    assert blocking(run.judge()) == {}
    assert run.judge(profile="release").check("scorer-health").by_domain == {"chat": "fail"}


@pytest.mark.parametrize(("ids", "status"), [(numbered, "pass"), (lambda it: f"q{numbered(it)}", "fail")])
def test_a_number_that_another_domain_trained_on_is_held_out(ids, status):
    run = three(evals=20).change({"task_id": ids}).change({"domain": "benchmark"}, split="eval")
    run.change({"domain": "maths"}, split="train")
    assert run.judge(profile="release").check("eval-held-out").status == status


def test_evals_that_name_no_domain_are_told_apart_by_their_ids():
    def unnamed(run):
        return run.change({"domain": None}, split="eval")

    assert statuses(unnamed(forgotten()).judge()) == {"eval-chat-*": "fail", "code": "pass", "maths": "pass"}
    assert blocking(unnamed(three(evals=60)).judge(profile="release")) == {}


def test_an_eval_task_has_the_domain_that_it_has_in_training():
    run = three(lambda at: 0.7 * (at < 1), evals=60).change({"domain": None}, split="eval")
    run.change({"task_id": lambda it: f"x{it['group_index']}"}, split="eval")
    assert (run.judge().passed, blocking(run.judge(profile="release"))["no-collapse"]) == (True, "fail")
    first = {"maths": 0, "code": 60, "chat": 120}
    run.change(
        {"task_id": lambda it: f"x{first[it['domain']] + (4 * it['policy_version'] + it['group_index'] % 4) % 60}"},
        split="train",
    )
    assert run.judge().check("no-collapse").by_domain == {"chat": "fail"}


@pytest.mark.parametrize(
    "ids",
    [
        lambda it: f"Is {it['domain'][::-1]} secret {it['group_index']}",
        lambda it: f"eval-{it['policy_version']}-{it['group_index']}",
        lambda it: it["group_index"],
    ],
    ids=["a prompt", "a version", "a number"],
)
def test_other_ids_name_no_domain(ids):
    run = three(evals=20).change({"task_id": ids}, split="eval")
    assert statuses(run.change({"domain": None}, split="eval").judge()).keys() == {"maths", "code", "chat"}


def test_a_dataset_with_no_domain_is_not_taken_for_one_that_numbers_its_tasks_alike():
    scores = {each.name: each.before for each in numbered_from_zero().change({"domain": None}, **CHAT).judge().domains}
    assert scores["(no domain)"] < 0.3 < 0.8 < scores["maths"]


def test_a_domain_that_is_called_no_domain_hides_no_samples():
    run = three().change({"domain": None}, **CHAT).change({"domain": "(no domain)"}, domain="code")
    assert {each.name: each.samples for each in run.judge().domains} == {"maths": 640, "(no domain)": 1280}


def test_a_checkpoint_between_a_sound_eval_and_a_lost_domain_needs_its_own_eval(folder):
    def judged(run):
        (folder / "model.bin").write_bytes(b"20")
        tape = run.with_checkpoint(20, {"model.bin": b"20"}).save(folder / "run.jsonl")
        checks = rl_gate("judge", tape, "--checkpoint", "model.bin", "--json").json()["checks"]
        return next(each["status"] for each in checks if each["id"] == "no-collapse")

    evaluated = forgotten()
    again = [each | {"policy_version": 20} for each in evaluated.find(split="eval", policy_version=0)]
    evaluated.before_end(*again, {"event": "rl_round_end", "round": 20, "split": "eval", "samples": len(again)})
    seen_in_training = three(lambda at: 0.7 * (at < 0.8), evals=60)
    runs = forgotten(), evaluated, seen_in_training, three(evals=60)
    assert [judged(run) for run in runs] == ["fail", "pass", "pass", "pass"]


def test_samples_that_were_not_scored_do_not_lift_a_domain_over_its_min():
    run = three(evals=60).change({"status": "timeout"}, split="eval", policy_version=40, success=False, **CHAT)
    assert run.judge(policy={"domains": {"chat": {"min": 0.95}}}).check("guards").status == "inconclusive"
    assert run.judge(policy={"domains": {"chat": {"min": 0.6}}}).check("guards").status == "pass"


def test_a_findings_examples_are_of_its_domain():
    (finding,) = three(lambda at: 0.6 * (at < 0.5)).judge().check("signal-alive").findings
    assert {key.group_index for key in finding.samples} <= {8, 9, 10, 11} and finding.samples


@pytest.mark.parametrize("domains", [lambda it: it["task_id"], lambda it: f"set-{it['group_index']}"])
def test_a_crash_at_the_very_end_is_found_however_thin_the_domains_are(domains):
    run = Run(40, 16).change({"domain": domains}).change(graded(False), policy_version=39)
    assert blocking(run.judge()) == {"no-collapse": "fail"}


def test_a_mix_that_only_got_easier_is_no_gain():
    run = mixed({"easy": lambda at: 0.85, "hard": lambda at: 0.15}, groups=towards("easy"))
    assert run.judge().check("improved").status == "warn"
    assert run.change({"domain": None}).judge().check("improved").status == "pass"


def test_an_eval_of_new_tasks_that_only_got_easier_is_no_gain():
    run = mixed({"easy": lambda at: 0.85, "hard": lambda at: 0.15}, evals=100).drop("rl_round_end", split="eval")
    run.drop(split="eval", policy_version=0, group_index=range(80)).drop(
        split="eval", policy_version=40, group_index=range(120, 200)
    )
    assert run.change({"task_id": None}, split="eval").judge().check("improved").status == "warn"


def test_one_domain_is_judged_once():
    verdict = mixed({"chat": lambda at: 0.9 - 0.8 * at}, groups=lambda name, at: 16).judge()
    assert (verdict.check("no-collapse").findings_total, statuses(verdict)) == (1, {"chat": "fail"})


def test_without_domains_an_eval_that_lost_many_tasks_says_to_record_them():
    lost = three(lambda at: 0.7 * (at < 1), evals=60).change({"domain": None}).judge().check("no-collapse")
    assert lost.status == "warn" and "record a domain" in lost.findings[0].remedy
    assert three(lambda at: 0.4, evals=60).change({"domain": None}).judge().check("no-collapse").status == "pass"


def test_so_does_one_whose_every_task_is_a_domain():
    run = three(lambda at: 0.7 * (at < 1), evals=60).change({"domain": lambda it: it["task_id"]}, split="eval")
    assert "lost many tasks" in run.judge().check("no-collapse").summary


def test_the_table_gives_each_domains_samples_and_scores():
    run = three(evals=10).change(graded(lambda it: it["policy_version"] > 0 or it["index"] == 0), split="eval", **CHAT)
    row = run.judge().domains[0].model_dump()
    assert row == {
        "name": "chat",
        "samples": 640,
        "before": 0.25,
        "after": 1,
        "status": "pass",
        "scored_on": "eval success",
    }


def test_the_table_says_when_a_domain_was_last_trained():
    run = three(groups=lambda name, at: 4 * (name != "chat" or at < 0.5))
    assert [each.scored_on for each in run.judge().domains[:2]] == [
        "training success until round 19",
        "training success",
    ]


def test_the_table_has_the_status_of_more_domains_than_a_check_lists_findings():
    run = mixed({f"set-{n}": rising for n in range(30)} | {"maths": rising}, rounds=10, groups=lambda name, at: 1)
    run.change({"status": lambda it: "ok" if it["domain"] == "maths" else "timeout"})
    assert list(statuses(run.judge()).values()) == ["fail"] * 30 + ["pass"]


def test_a_domain_that_may_fall_only_warns_even_if_it_pulls_the_total_down():
    run = three(lambda at: 0.95 * (at < 0.5), groups=lambda name, at: 30 if name == "chat" else 4, evals=40)
    verdict = run.judge(policy=MAY_FALL, profile="release")
    assert (blocking(verdict), statuses(verdict)["chat"]) == ({}, "warn")
    run.change(graded(False), domain="code", **LATE)
    assert statuses(run.judge(policy=MAY_FALL))["code"] == "fail"


def test_a_domain_that_may_fall_must_still_be_graded():
    run = three().change({"status": "timeout"}, **CHAT)
    assert run.judge(policy=MAY_FALL).check("scorer-health").by_domain == {"chat": "fail"}


@pytest.mark.parametrize(
    ("limits", "options", "status"),
    [
        ({"chat": {"min": 0.95}}, {"evals": 50}, "fail"),
        ({"chat": {"min": 0.95}}, {}, "fail"),
        ({"chat": {"min": 0.95, "may_fall": True}}, {}, "fail"),
        ({"chat": {"min": 0.6}}, {"evals": 50}, "pass"),
        ({"chat": {"min": 0.7}}, {"evals": 50, "chat": lambda at: 0.75, "seed": 1}, "warn"),
        ({"chat": {"required": True}}, {}, "pass"),
        ({"chat": {"required": True}}, {"groups": lambda name, at: 4 * (name != "chat" or at < 0.5)}, "inconclusive"),
        ({"caht": {"required": True}}, {}, "inconclusive"),
        ({"caht": {"min": 0.5}}, {}, "inconclusive"),
        ({"caht": {"may_fall": True}}, {}, "warn"),
    ],
)
def test_the_policys_limits_on_a_domain(limits, options, status):
    result = three(**options).judge(policy={"domains": limits}).check("guards")
    assert result.status == status
    assert "caht" not in limits or 'Did you mean "chat"?' in result.findings[0].remedy


def test_past_the_limit_a_run_is_refused():
    def run(count):
        return Run(1, count, 1).change({"domain": lambda it: it["task_id"]})

    assert len(run(10_000).judge().domains) == 10_000
    with pytest.raises(InputError, match="10,001 domains"):
        run(10_001).judge()


def test_the_text_of_all_domains_is_read_in_one_pass(folder, monkeypatch):
    run = mixed({f"set-{n}": rising for n in range(12)}, rounds=10).change({"completion": lambda it: it["task_id"]})
    (folder / "run.jsonl.gz").write_bytes(gzip.compress(run.to_bytes()))
    passes, read = [], AnswerReader.__call__
    monkeypatch.setattr(AnswerReader, "__call__", lambda *given: passes.append(1) or read(*given))
    assert rl_gate("judge", "run.jsonl.gz").code == 0
    assert 0 < len(passes) < 12


def logged(chances, *, key="reward", weights=lambda name, at: 1):
    draw = random.Random(0)
    events = [{"event": "rl_run_start", "imported_from": "log"}, {"event": "rl_log", "keys": {"reward": "reward"}}]
    for step in range(60):
        means = {
            name: sum(draw.random() < chance(step / 60) for _ in range(64)) / 64 for name, chance in chances.items()
        }
        shares = {name: weights(name, step / 60) for name in means}
        means = {name: mean for name, mean in means.items() if shares[name]}
        total = sum(means[name] * shares[name] for name in means) / sum(shares.values())
        by_domain = {name: {key: mean} for name, mean in means.items()}
        events.append({"event": "rl_log_step", "round": step, "means": {"reward": total}, "domains": by_domain})
    return to_bytes([*events, {"event": "rl_run_end", "status": "completed"}])


@pytest.mark.parametrize(
    ("chat", "key", "check"),
    [
        (lambda at: 0.9 - 0.7 * at, "reward", "no-collapse"),
        (lambda at: 0.9 - 0.7 * at, "eval", "no-collapse"),
        (lambda at: 0, "reward", "reward-varies"),
    ],
)
def test_a_logs_domains_are_judged_too(chat, key, check):
    log = logged({"maths": rising, "code": rising, "chat": chat}, key=key)
    assert judge_bytes(log, accept_metrics=True).check(check).by_domain == {"chat": "fail"}
    assert blocking(judge_bytes(log, accept_metrics=True, policy=MAY_FALL)) == {}


@pytest.mark.parametrize("late", ["easy", "hard"])
def test_a_logs_mix_is_neither_a_gain_nor_a_fall(late):
    verdict = judge_bytes(
        logged({"easy": lambda at: 0.85, "hard": lambda at: 0.15}, weights=towards(late)), accept_metrics=True
    )
    assert (blocking(verdict), verdict.check("improved").status) == ({}, "warn")


def test_a_logs_fall_that_comes_with_new_domains_is_a_warning_sign():
    log = logged({"a": rising, "b": lambda at: 0.05}, weights=lambda name, at: (at >= 0.6) == (name == "b"))
    assert judge_bytes(log, accept_metrics=True, profile="release").check("no-collapse").status == "fail"


@pytest.mark.parametrize(("count", "runs"), [(1, 20), (5, 40), (40, 8)])
def test_healthy_runs_are_not_blocked_however_many_domains_they_have(count, runs):
    """Seeded. benchmarks/error_rates.py measures the rates."""
    kinds = [rising, lambda at: 0.5, lambda at: 0.012, lambda at: 0.8, lambda at: 0.5 + at]
    chances = {str(n): kinds[n % 5] for n in range(count)}

    def run(seed):
        draw = random.Random(seed)
        return mixed(
            chances, groups=lambda name, at: draw.randrange(2) if int(name) % 5 in (2, 3) else 2, evals=10, seed=seed
        )

    assert [seed for seed in range(runs) if blocking(run(seed).judge())] == []
