import gzip
from itertools import permutations

import pytest

import rl_gate
from rl_gate_tape import Recorder
from support.runs import Run, blocking, judge_bytes, publication, to_bytes
from support.sealed import seal, train
from support.weights import tensors

UNKNOWN = {"complete": "inconclusive"}


def broken(run):
    return run.change({"reward": None}, policy_version=run.events[1]["policy_version"] + 1, group_index=0, index=0)


def at(seconds, run, lasting=10):
    run.events[0]["time_unix"] = seconds
    return run.change({"time_unix": seconds + lasting}, "rl_run_end")


def in_every_order(*runs, **settings):
    """What blocks, which must not depend on the order."""
    first, *others = (
        blocking(judge_bytes(*(run.to_bytes() for run in order), **settings)) for order in permutations(runs)
    )
    assert all(each == first for each in others)
    return first


def test_parts_without_times_are_ordered_by_the_version_that_they_go_on_from():
    assert in_every_order(Run(), Run(first=4), Run(first=8)) == {}
    assert in_every_order(Run(), broken(Run(first=4)), Run(first=8)) == {"rewards-numeric": "fail"}


def test_a_later_part_supersedes_the_end_of_a_killed_one():
    killed = Run(6).change({"reward": None}, policy_version=5).drop("rl_run_end")
    assert in_every_order(killed, Run(first=4)) == {}


@pytest.mark.parametrize("first", [0, 4])
def test_two_attempts_from_one_version_need_times(first):
    earlier = [Run()] if first else []
    for order in permutations([*earlier, broken(Run(first=first)), Run(first=first, seed=1)]):
        check = judge_bytes(*(run.to_bytes() for run in order)).check("complete")
        assert (check.status, "before or after" in check.summary) == ("inconclusive", True)
    earlier = [at(0, run) for run in earlier]
    assert in_every_order(*earlier, at(100, broken(Run(first=first))), at(200, Run(first=first))) == {}
    assert in_every_order(*earlier, at(200, broken(Run(first=first))), at(100, Run(first=first))) == {
        "rewards-numeric": "fail"
    }


def test_a_part_that_may_go_on_from_either_of_two_is_told_by_its_weights():
    def parts():
        return Run(8), Run(4, first=2, seed=1).change({"status": "failed"}, "rl_run_end"), Run(4, first=4)

    assert in_every_order(*parts()) == UNKNOWN
    first, second, third = parts()
    for run in (second, third):
        run.change({"weights_hash": "trained again"}, "rl_publication", policy_version=4)
    assert in_every_order(first, second, third) == {}


def test_attempts_that_trained_at_the_same_time_do_not_replace_each_other():
    assert in_every_order(at(0, Run(seed=1), lasting=50), at(20, Run())) == UNKNOWN


def test_a_slow_clock_does_not_put_a_part_before_the_one_that_it_resumes():
    assert in_every_order(at(100, Run()), at(0, broken(Run(first=4)))) == {"rewards-numeric": "fail"}


def test_tapes_that_were_joined_out_of_order_are_put_back():
    assert blocking(at(100, broken(Run(first=4))).then(at(0, Run())).judge()) == {"rewards-numeric": "fail"}
    assert blocking(at(100, broken(Run())).then(at(0, Run())).judge()) == UNKNOWN


def test_within_a_recorders_tape_the_lines_outrank_the_clocks():
    assert at(100, broken(Run(tape_id="a"))).then(at(0, Run(tape_id="a"))).judge().passed


def test_an_eval_in_its_own_file_is_never_taken_for_an_earlier_attempt():
    evaluation = Run(0, first=4).with_eval(4, 5, 0.5).change({"reward": None}, group_index=0)
    assert in_every_order(Run(), evaluation) == {"rewards-numeric": "fail"}


def test_a_piece_with_no_start_is_not_handed_to_the_wrong_attempt():
    again = Run(4, first=2).change({"reward": None}, policy_version=5, index=0)
    cut = again.line_of(policy_version=5) - 1
    head, middle, end = (to_bytes(each) for each in (again.events[:cut], again.events[cut:-1], again.events[-1:]))
    for order in permutations([Run().to_bytes(), head, middle, end]):
        assert not judge_bytes(*order).passed


def test_a_killed_attempt_is_not_handed_the_end_of_another():
    first, killed = Run().events, Run(first=4).drop("rl_run_end").to_bytes()
    for order in permutations([to_bytes(first[:-1]), to_bytes(first[-1:]), killed]):
        assert not judge_bytes(*order).passed


def test_one_attempt_may_lie_in_many_pieces_but_those_of_two_have_to_be_joined():
    killed, resumed = Run(6).drop("rl_run_end").events, Run(6, first=4).events
    pieces = [to_bytes(resumed[start : start + 30]) for start in range(0, len(resumed), 30)]
    assert judge_bytes(to_bytes(killed) + pieces[0], *pieces[1:]).passed
    assert blocking(judge_bytes(to_bytes(killed[:50]), to_bytes(killed[50:]) + pieces[0], *pieces[1:])) == UNKNOWN


def test_a_piece_that_is_older_than_its_attempt_is_anothers():
    events = at(0, Run()).then(at(100, Run(first=4), lasting=-50)).events
    assert blocking(judge_bytes(to_bytes(events[:-1]), to_bytes(events[-1:]))) == UNKNOWN


def test_training_after_an_end_is_a_stray_even_if_its_start_is_lost():
    later = Run(first=4).events
    verdict = judge_bytes(to_bytes(later[-1:]), to_bytes(later[1:-1]), Run().to_bytes())
    assert "in the middle of an attempt" in verdict.check("complete").summary


def test_an_eval_with_no_start_may_follow_a_restarted_run():
    evaluation = [each for each in Run(0, first=8).with_eval(8, 5, 0.5).events if each.get("split") == "eval"]
    verdict = judge_bytes(Run().then(Run(first=4)).to_bytes(), to_bytes(evaluation))
    assert (verdict.verdict, verdict.stats.eval_samples) == ("pass", 20)


def test_a_log_that_was_rotated_at_any_line_is_one_tape():
    events = broken(Run()).drop("rl_run_end").then(Run(seed=1)).events
    for cut in range(1, len(events)):
        is_at_the_restart = events[cut]["event"] == "rl_run_start"
        assert judge_bytes(to_bytes(events[:cut]), to_bytes(events[cut:])).passed != is_at_the_restart


def test_a_compressed_copy_is_no_second_attempt(tmp_path):
    tape = broken(Run()).then(Run(), Run(first=4)).save(tmp_path / "run.jsonl")
    (tmp_path / "run.jsonl.gz").write_bytes(gzip.compress(tape.read_bytes()))
    verdict = rl_gate.judge(tmp_path)
    assert (verdict.verdict, verdict.stats.rounds) == ("pass", 8)


def test_a_glob_after_tape_events_keeps_its_first_piece_first(tmp_path):
    events, paths = Run().events, [tmp_path / f"part-{number}.jsonl" for number in range(3)]
    for path, piece in zip(paths, (events[:20], events[20:40], events[40:]), strict=True):
        path.write_bytes(to_bytes(piece))
    assert rl_gate.judge(paths[1:], tape_events=paths[0]).passed


def recorded(path, steps=range(3), *, crashes=False, **header):
    tape = Recorder(path, **header)
    train(tape, steps)
    tape.close(MemoryError() if crashes else None)


@pytest.mark.parametrize(("run_id", "expected"), [(None, UNKNOWN), ("run", {}), ("exp", {})])
def test_a_fresh_start_in_another_file_needs_a_run_id_that_was_chosen(tmp_path, run_id, expected):
    recorded(tmp_path / "1/run.jsonl", crashes=True, run_id=run_id)
    recorded(tmp_path / "2/run.jsonl", run_id=run_id)
    assert blocking(rl_gate.judge(tmp_path)) == expected


@pytest.mark.parametrize(("name", "run_id", "expected"), [("x", "run", UNKNOWN), ("x", "x", UNKNOWN), ("x", "y", {})])
def test_an_older_tape_that_is_named_as_its_run_is_taken_to_have_a_default_id(tmp_path, name, run_id, expected):
    seal(tmp_path / f"1/{name}.jsonl", at(0, broken(Run(run_id=run_id))).events)
    seal(tmp_path / f"2/{name}.jsonl", at(100, Run(run_id=run_id)).events)
    assert blocking(rl_gate.judge(tmp_path)) == expected


def test_a_default_id_still_joins_islands_parts_and_a_fresh_start_in_one_file(tmp_path):
    for island in (0, 1):
        recorded(tmp_path / f"{island}/a/run.jsonl", crashes=True, island_id=island, islands=2)
        recorded(tmp_path / f"{island}/a/run.jsonl", island_id=island, islands=2)
        recorded(tmp_path / f"{island}/b/run.jsonl", range(3, 6), island_id=island, islands=2)
    verdict = rl_gate.judge(tmp_path)
    assert (verdict.verdict, verdict.stats.samples) == ("pass", 48)


def planning(rounds, run):
    return run.change({"rounds": rounds}, "rl_run_start")


def island(number, *attempts):
    return Run.then(*attempts).change({"island_id": number}, None).to_bytes()


@pytest.mark.parametrize(
    "restarted",
    [
        lambda: [Run(), Run(first=4)],
        lambda: [Run(), Run(seed=1)],
        lambda: [Run(first=4, resumed_from=4)],
        lambda: [Run().drop("rl_run_end"), Run(first=3)],
    ],
    ids=["a second stage", "a fresh start", "only the second stage", "a crash, then further"],
)
def test_an_island_that_misses_a_restart_is_not_covered_by_its_earlier_attempt(restarted):
    tapes = island(0, *restarted()), island(1, Run())
    assert blocking(judge_bytes(*tapes)) == UNKNOWN
    assert judge_bytes(*tapes, policy={"checks": {"complete": {"uneven_islands": True}}}).passed
    assert judge_bytes(tapes[0], island(1, *restarted())).passed


def test_an_island_may_catch_up_with_its_own_plan_or_restart_while_the_others_train():
    caught_up = island(0, planning(6, Run(5).drop("rl_run_end").then(Run(3, first=3))))
    assert judge_bytes(caught_up, island(1, planning(4, Run()))).passed
    crashed = at(0, Run()).change({"status": "failed"}, "rl_run_end")
    assert judge_bytes(island(0, crashed, at(20, Run(first=3))), island(1, at(0, Run(), lasting=25))).passed


def test_a_stage_that_plans_more_rounds_and_trains_none_is_unfinished():
    def staged(**end):
        return planning(4, Run()).then(planning(8, Run(0, first=4)).change(end, "rl_run_end"))

    assert blocking(staged().judge()) == {"finished": "inconclusive"}
    assert blocking(staged().then(Run(0, first=4)).judge()) == {"finished": "inconclusive"}
    assert staged(stop_reason="The eval is good enough.").judge().passed
    assert staged().then(planning(8, Run(first=4))).judge().passed


def test_an_export_may_repeat_the_plan_of_a_run_that_stopped_early():
    stopped = Run().change({"stop_reason": "It levelled off."}, "rl_run_end")
    assert planning(9, stopped.then(Run(0, first=4).with_eval(4, 5, 0.5))).judge().passed


def saved_late(tmp_path, **more):
    (tmp_path / "model.safetensors").write_bytes(tensors({"w": [1.0]}))
    run = Run(8).change({"grad_norm": "NaN"}, "rl_round_end", round=6)
    run.drop("rl_publication", policy_version=range(5, 9)).with_checkpoint(
        4, {"model.safetensors": tensors({"w": [1.0]})}
    )
    return run.change(more, "rl_checkpoint")


def judged_with_its_checkpoint(run, tmp_path):
    return rl_gate.judge(run.save(tmp_path / "run.jsonl"), checkpoint=tmp_path / "model.safetensors")


def test_a_checkpoint_after_unpublished_rounds_answers_for_them(tmp_path):
    verdict = judged_with_its_checkpoint(saved_late(tmp_path), tmp_path)
    assert (verdict.judged_version, blocking(verdict)["metrics-finite"]) == (8, "fail")
    assert "labelled version 4 counts as version 8" in verdict.evidence.notes[0]


def test_a_restart_from_its_label_supersedes_such_a_checkpoint(tmp_path):
    verdict = judged_with_its_checkpoint(saved_late(tmp_path).then(Run(first=4)), tmp_path)
    assert list(blocking(verdict)) == ["checkpoint-matches"]


def test_a_pinned_checkpoint_and_one_of_an_earlier_publication_keep_their_version(tmp_path):
    later = saved_late(tmp_path)
    later.events.insert(-2, publication(8))
    for run in (saved_late(tmp_path, pinned=True), later):
        verdict = judged_with_its_checkpoint(run, tmp_path)
        assert (verdict.verdict, verdict.judged_version) == ("pass", 4)


@pytest.mark.parametrize("first", [0, 4])
def test_a_restart_that_all_islands_shared_does_not_cover_a_later_one(first):
    def shared():
        return Run().change({"status": "completed" if first else "failed"}, "rl_run_end"), Run(first=first, seed=1)

    assert blocking(judge_bytes(island(0, *shared()), island(1, *shared()))) == {}
    assert blocking(judge_bytes(island(0, *shared(), Run(first=first, seed=2)), island(1, *shared()))) == UNKNOWN


@pytest.mark.parametrize(("run_id", "expected"), [(None, UNKNOWN), ("exp-7", {})])
def test_under_a_default_id_only_a_hash_lets_another_file_redo_rounds(tmp_path, run_id, expected):
    recorded(tmp_path / "a/run.jsonl", range(6), crashes=True, run_id=run_id)
    (tmp_path / "b").mkdir()
    with Recorder(tmp_path / "b/run.jsonl", run_id=run_id, resumed_from=3) as tape:
        with tape.round(3, policy_version=3) as current:
            current.add_group([0.0, 1.0], successes=[False, True])
        tape.publish(4, "another")
    found = blocking(rl_gate.judge(tmp_path))
    assert found.get("complete") == expected.get("complete")


@pytest.mark.parametrize(
    ("run_id", "publishes_what_it_loaded", "expected"), [(None, False, UNKNOWN), (None, True, {}), ("exp", False, {})]
)
def test_a_plain_tape_with_no_id_needs_that_hash_too(run_id, publishes_what_it_loaded, expected):
    crashed = Run(run_id=run_id).killed_at(policy_version=3)
    resumed = Run(3, first=2, resumed_from=2, run_id=run_id)
    if not publishes_what_it_loaded:
        resumed.drop("rl_publication", policy_version=2)
    assert blocking(judge_bytes(crashed.to_bytes(), resumed.to_bytes())) == expected
