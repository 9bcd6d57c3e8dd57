"""The check `benchmarks`. Each case starts from results that pass, and changes one thing."""

import math

import pytest
from msgspec.structs import replace

from rl_gate.evidence.benchmarks import Score, without_names
from support.benchmarks import (
    DIGEST,
    EARLIER,
    MODEL,
    Q4,
    Q8,
    benchmark,
    digest,
    flipped,
    results,
    said,
    verdict_on,
    with_exports,
)
from support.runs import Run

LEVEL, FELL, ROSE = flipped(10, 10), flipped(40, 5), flipped(5, 40)
BASE = results(math=flipped())
OTHER_DIGEST = "sha256:" + "1" * 64


def checked(after, before=BASE, **more):
    return verdict_on(after, before, **more).check("benchmarks")


def rules(**table):
    return {"benchmarks": {"math": table}}


def margin(value):
    return {"checks": {"benchmarks": {"margin": value}}}


def test_a_pass_says_what_it_cannot_rule_out_and_that_many_tasks_do_halve_it():
    verdict = verdict_on(results(MODEL, math=LEVEL), BASE)
    assert verdict.passed
    assert "math could be 0.0456 worse" in verdict.check("benchmarks").summary
    assert "about 800 tasks would halve that" in verdict.check("benchmarks").summary
    larger = checked(results(MODEL, math=LEVEL * 4), results(math=flipped() * 4))
    assert float(larger.summary.split("could be ")[1].split()[0]) <= 0.0456 / 2
    assert [each.role for each in verdict.evidence.inputs] == ["benchmarks", "benchmarks-before", "checkpoint"]


@pytest.mark.parametrize(
    ("after", "before", "status", "words"),
    [
        (results(EARLIER, math=LEVEL), BASE, "fail", "it is for out/2, of version 2"),
        (results({"other.bin": b"1"}, math=LEVEL), BASE, "fail", "which the run does not record"),
        (results(MODEL | {"config.json": b"{}"}, math=LEVEL), BASE, "fail", "the receipt is for other files"),
        (replace(results(MODEL, math=LEVEL), digest=OTHER_DIGEST), BASE, "fail", "the results were changed"),
        (results(MODEL, math=LEVEL), replace(results(EARLIER, math=LEVEL), digest=OTHER_DIGEST), "fail", "earlier"),
        (results(math=ROSE), BASE, "inconclusive", "no receipt"),
        (results(math=FELL), BASE, "fail", "math got worse"),
    ],
)
def test_results_that_are_not_tied_to_the_files_block_and_are_not_shown_as_theirs(after, before, status, words):
    verdict = verdict_on(after, before)
    assert (verdict.verdict, verdict.benchmarks) == (status, [])
    assert words in said(verdict.check("benchmarks"))


def test_files_that_are_compared_with_themselves_show_nothing():
    own = results(MODEL, math=FELL)
    assert (checked(own, own).status, "are of the same files" in said(checked(own, own))) == ("inconclusive", True)
    assert checked(own, results(EARLIER, math=FELL)).status == "pass"


@pytest.mark.parametrize("sent", [lambda it: it, without_names])
@pytest.mark.parametrize(
    ("scores", "name", "files", "status"),
    [
        (FELL, "out/4", DIGEST, "inconclusive"),
        (FELL, "out/4", OTHER_DIGEST, "inconclusive"),
        (FELL, "out/0", OTHER_DIGEST, "pass"),
        (flipped(41, 5), "out/4", OTHER_DIGEST, "pass"),
    ],
)
def test_with_no_receipt_the_same_path_and_scores_are_the_same_model(sent, scores, name, files, status):
    own = replace(results(MODEL, math=FELL), models=["out/4"])
    assert checked(sent(own), sent(replace(results(math=scores), models=[name], digest=files))).status == status


MANY = flipped(tasks=1000)


def served(values, of=MODEL, **others):
    return results(of, math=benchmark(values, may_be_stale=True), **others)


@pytest.mark.parametrize(
    ("after", "before", "earlier", "status"),
    [
        (served(flipped()), BASE, [], "inconclusive"),
        (served([None, *MANY[1:]]), results(math=MANY), [], "inconclusive"),
        (served(flipped(), code=ROSE), results(math=flipped(), code=LEVEL), [], "inconclusive"),
        (served(flipped(1, 1)), BASE, [], "pass"),
        (results(MODEL, math=flipped()), BASE, [], "pass"),  # Nothing shows that a server answered.
        (served(flipped(tasks=100)), results(math=flipped(tasks=100)), [], "inconclusive"),
        # Two models may well agree where nearly every task is solved.
        (served([1] * 97 + [0] * 3), results(math=[1] * 97 + [0] * 3), [], "pass"),
        # The server was left running from the checkpoint that was evaluated before.
        (served(MANY), None, [(served(MANY, EARLIER), None)], "inconclusive"),
        (served(MANY), None, [(served(MANY), None)], "pass"),
        (served(MANY), None, [(served(MANY, None), None)], "pass"),
    ],
)
def test_a_served_model_that_scores_as_another_on_every_task_may_be_that_one(after, before, earlier, status):
    check = checked(after, before, earlier=earlier)
    assert (check.status, "Stop any older server" in said(check)) == (status, status != "pass")


def test_an_export_with_its_sources_tensors_may_score_as_its_source():
    run = Run().with_checkpoint(4, MODEL).with_checkpoint(4, Q8, export_of=digest(MODEL), export_evidence="merged-lora")
    assert checked(served(MANY, Q8), served(MANY), files=Q8, run=run).status == "pass"
    assert checked(served(MANY, Q8), served(MANY), files=Q8).status == "inconclusive"


def test_a_single_file_may_be_renamed_and_a_record_may_list_a_readme():
    assert checked(results({"renamed.safetensors": MODEL["model.safetensors"]}, math=LEVEL)).status == "pass"
    files = MODEL | {"README.md": b"hello"}
    assert checked(results(MODEL, math=LEVEL), files=files, run=Run().with_checkpoint(4, files)).status == "pass"


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (flipped(), FELL, "fail"),
        (flipped(), flipped(12), "fail"),  # The totals alone are too close to tell.
        (flipped(), flipped(4), "pass"),  # Once in 16 by chance.
        (flipped(), flipped(5), "fail"),  # Once in 32.
        (flipped(tasks=6000), flipped(59, tasks=6000), "pass"),  # Sure, and under a point.
        (flipped(tasks=6000), flipped(60, tasks=6000), "fail"),
        ([1000, 2000] * 20, [990, 1990] * 20, "pass"),  # A point is 1% of the score before.
        ([1000, 2000] * 20, [980, 1980] * 20, "fail"),
        ([-1000, -2000] * 20, [-1020, -2020] * 20, "fail"),
        ([1] * 4, [0] * 4, "fail"),
        ([1] * 3, [0] * 3, "inconclusive"),
        ([0] * 50, [0] * 50, "pass"),
    ],
)
def test_a_fall_must_be_clear_and_a_point_or_more(before, after, status):
    assert checked(results(MODEL, math=after), results(math=before)).status == status


def test_tasks_are_paired_by_id_in_any_order():
    backwards = benchmark(flipped(12)[::-1], tasks=[f"task-{n}" for n in reversed(range(200))])
    assert "12 got worse and 0 better" in said(checked(results(MODEL, math=backwards)))


@pytest.mark.parametrize(("lost", "status"), [(0, "pass"), (12, "fail")])
def test_shuffled_tasks_are_paired_by_their_questions(lost, status):
    questions = [f"question-{n}" for n in range(200)]
    after = results(MODEL, math=benchmark(flipped(lost)[::-1], contents=questions[::-1]))
    assert checked(after, results(math=benchmark(flipped(), contents=questions))).status == status


def test_all_benchmarks_share_one_error_rate():
    def among(count, values):
        others = {f"other{n}": LEVEL for n in range(count - 1)}
        return checked(results(MODEL, math=values, **others), results(math=flipped(), **others)).status

    assert [among(1, flipped(11, 3)), among(30, flipped(11, 3)), among(30, FELL)] == ["fail", "pass", "fail"]


def test_one_that_rose_does_not_hide_one_that_fell_unless_that_may_fall():
    after, before = results(MODEL, math=FELL, code=ROSE), results(math=flipped(), code=flipped())
    verdict = verdict_on(after, before)
    assert verdict.check("benchmarks").summary == "math got worse"
    assert [(each.name, each.before, each.after, each.moved, each.status) for each in verdict.benchmarks] == [
        ("math", 0.5, 0.325, "worse", "fail"),
        ("code", 0.5, 0.675, "better", "pass"),
    ]
    assert checked(after, before, **rules(may_fall=True), **margin(0.01), profile="release").status == "warn"
    assert checked(after, before, **rules(may_fall=True, min=0.5)).status == "fail"
    assert checked(after, before, **rules(may_fall=True, margin=0.1)).status == "inconclusive"


@pytest.mark.parametrize(
    ("recorded", "policy", "statuses"),
    [
        (None, {}, ["fail", "pass"]),
        (None, rules(lower_is_better=True), ["pass", "fail"]),
        (False, {}, ["pass", "fail"]),
        (True, rules(lower_is_better=True), ["fail", "pass"]),
    ],
)
def test_the_direction_is_the_harnesses_or_else_the_policys(recorded, policy, statuses):
    def side(values, of=None):
        return results(of, math=Score(values, higher_is_better=recorded))

    assert [checked(side(each, MODEL), side(flipped()), **policy).status for each in (FELL, ROSE)] == statuses


@pytest.mark.parametrize(
    ("values", "table", "status"),
    [
        (flipped(), {"min": 0.55}, "pass"),
        (flipped(), {"min": 0.6}, "fail"),
        ([1] + [0] * 9, {"min": 0.35}, "pass"),  # Once in 12 by chance.
        ([0] * 10, {"min": 0.35}, "fail"),
        ([0.5, 0.52] * 20, {"min": 0.53}, "fail"),
        ([70] * 20, {"min": 71}, "fail"),
        ([1] * 100 + [None] * 100, {"min": 0.9}, "fail"),
        (flipped(), {"lower_is_better": True, "max": 0.45}, "pass"),
        (flipped(), {"lower_is_better": True, "max": 0.4}, "fail"),
        ([5, 7] * 20, {"lower_is_better": True, "max": 5}, "fail"),
        ([0], {"min": 0.5}, "inconclusive"),
        ([0] * 3, {"min": 0.5}, "inconclusive"),
        ([3] * 5 + [None] * 95, {"lower_is_better": True, "max": 5}, "inconclusive"),
        (flipped(), {"max": 0.9}, "inconclusive"),
        (Score(flipped(), higher_is_better=False), {"min": 0.1}, "inconclusive"),
        # A share for a percentage, or the reverse.
        ([0, 100] * 20, {"min": 0.8}, "inconclusive"),
        ([12.5, 31] * 20, {"min": 0.8}, "inconclusive"),
        ([0, 100] * 20, {"min": 80}, "fail"),
        ([0] * 40, {"min": 80}, "fail"),
        ([0, 100] * 20, {"min": 40}, "pass"),
        ([-20, 30] * 20, {"min": 0.8}, "pass"),
        (flipped(), {"lower_is_better": True, "max": 5}, "inconclusive"),
        ([0] * 40, {"lower_is_better": True, "max": 5}, "pass"),
        (Score([0.7, 0.9] * 20, higher_is_better=False, chance=3), {"max": 1.2}, "pass"),
    ],
)
def test_a_limit_needs_no_earlier_results(values, table, status):
    assert checked(results(MODEL, math=values), None, **rules(**table)).status == status


def test_a_margin_wants_proof_and_the_tasks_that_it_asks_for_give_it():
    after = results(MODEL, math=LEVEL)
    assert [checked(after, **margin(each)).status for each in (0.05, 0.03)] == ["pass", "inconclusive"]
    assert checked(after, **margin(0.03), **rules(margin=0.05)).status == "pass"
    assert "about 462 tasks could show it" in said(checked(after, **margin(0.03)))
    assert checked(results(MODEL, math=LEVEL * 3), results(math=flipped() * 3), **margin(0.03)).status == "pass"
    assert "Give --benchmarks-before" in said(checked(after, None, **margin(0.5)))


def test_the_general_margin_is_in_points_and_a_benchmarks_own_in_its_unit():
    after, before = results(MODEL, math=[100 * each for each in LEVEL]), results(math=[100 * it for it in flipped()])
    policies = margin(0.1), margin(0.09), rules(margin=5.0), rules(margin=0.1)
    assert [checked(after, before, **each).status for each in policies] == ["pass", "inconclusive"] * 2
    assert "0.02 is two points" in said(checked(results(MODEL, math=LEVEL), **rules(margin=2.0)))


@pytest.mark.parametrize(
    ("after", "before", "words"),
    [
        (benchmark(FELL, incomplete=["was limited"]), benchmark(flipped()), "math was limited"),
        (benchmark(ROSE), benchmark(flipped(), incomplete=["was cut"]), "math in the earlier results was cut"),
        (benchmark(Score(None, 0.9)), benchmark(flipped()), "no per-task results"),
        (benchmark(ROSE[:150]), benchmark(flipped()), "150 now, 200 then, and 150 in both"),
        (benchmark(ROSE), benchmark(flipped()[:150]), "200 now, 150 then"),
        (benchmark(ROSE, settings={"shots": "5"}), benchmark(LEVEL, settings={"shots": "0"}), "shots (from 0 to 5)"),
        (benchmark(ROSE, settings={"prompt": "#1f"}), benchmark(LEVEL), "other settings than before: prompt "),
        (benchmark(ROSE, contents=["a"] * 200), benchmark(LEVEL, contents=["b"] + ["a"] * 199), "in 1 of 200"),
        (benchmark({"a": ROSE}), benchmark({"a": LEVEL, "b": LEVEL}), 'no score "b" in the results'),
        (benchmark(Score(ROSE, higher_is_better=True)), benchmark(Score(LEVEL, higher_is_better=False)), "another way"),
        (benchmark(ROSE), benchmark([None] * 200), "has 0 tasks to compare"),
        (benchmark([0] * 200), benchmark([None] * 190 + [0] * 10), "only 10 of 200 tasks in the earlier results"),
        (benchmark([-5] * 10 + [None] * 190), benchmark([-5] * 200), "a valid score for only 10 of 200 tasks"),
        (benchmark([100 * each for each in FELL]), benchmark(flipped()), "out of 1 on one side, and out of 100"),
    ],
)
def test_sides_that_are_not_whole_or_not_alike_are_inconclusive(after, before, words):
    verdict = verdict_on(results(MODEL, math=after), results(math=before))
    assert verdict.verdict == verdict.benchmarks[0].status == "inconclusive"
    assert words in said(verdict.check("benchmarks"))


def test_a_benchmark_that_one_side_or_the_results_lack_is_inconclusive_and_hides_no_fall():
    both = {"math": LEVEL, "code": LEVEL}
    assert "code is missing from the results" in said(checked(results(MODEL, math=LEVEL), results(**both)))
    assert "code is missing from the earlier results" in said(checked(results(MODEL, **both)))
    assert checked(results(MODEL, math=FELL, code=LEVEL)).status == "fail"
    misspelt = checked(results(MODEL, math=LEVEL), benchmarks={"maths": {"min": 0.1}})
    assert (misspelt.status, "The results have: math." in said(misspelt)) == ("inconclusive", True)
    assert checked(results(MODEL), None).status == "inconclusive"


def test_a_policy_that_names_a_benchmark_needs_results_to_promote_but_not_to_rank():
    verdict = verdict_on(None, **rules(min=0.5))
    assert (verdict.verdict, verdict.saved.best) == ("inconclusive", 4)
    assert Run().judge(policy=rules(min=0.5)).passed
    assert verdict_on(None).check("benchmarks").status == "not_checked"


def test_every_score_is_watched_unless_one_is_picked():
    def judged(other, **table):
        after, before = (results(MODEL, math={"acc": LEVEL, "other": other}), {"acc": flipped(), "other": flipped()})
        return checked(after, results(math=before), **rules(**table))

    bleu = Score(None, 31.5)
    assert [judged(each).status for each in (LEVEL, FELL, bleu)] == ["pass", "fail", "inconclusive"]
    assert 'to one of: "acc".' in said(judged(bleu))
    assert [judged(each, metric="acc").status for each in (FELL, bleu)] == ["pass", "pass"]
    assert judged(LEVEL, metric="ac").status == "inconclusive"


@pytest.mark.parametrize(
    ("after", "before", "status", "moved"),
    [
        ([None] * 30 + flipped()[30:], flipped(), "fail", "worse"),
        ([None, *flipped()[1:]], flipped(), "pass", None),
        (Score(flipped(), errors=[0.5] * 200), flipped(), "fail", "worse"),
        ([None] * 30 + [7] * 70, [7] * 100, "fail", "worse"),
        (flipped(), [None] * 50 + flipped()[50:], "pass", None),
        (flipped(), flipped()[:150] + [None] * 50, "pass", None),
        (flipped(20), flipped()[:20] + [None] * 80 + flipped()[100:], "fail", "worse"),
        (flipped(0, 60), [None] * 5 + flipped()[5:], "pass", "better"),
        ([None] * 200, None, "inconclusive", None),
    ],
)
def test_an_error_is_the_worst_score_for_the_candidate_and_no_gain_or_fall_on_the_other_side(
    after, before, status, moved
):
    verdict = verdict_on(results(MODEL, math=after), before and results(math=before))
    assert (verdict.verdict, verdict.benchmarks[0].moved) == (status, moved)


def test_where_lower_is_better_an_error_is_the_highest_score():
    after = results(MODEL, math=flipped()[:170] + [None] * 30)
    assert checked(after, **rules(lower_is_better=True)).status == "fail"


def test_a_weighted_total_and_a_perplexity_are_shown_as_the_harness_gives_them():
    def perplexity(shift, of=None):
        values = [2 + shift + n % 3 for n in range(90)]
        return results(of, math=Score(values, higher_is_better=False, weights=[1, 1, 2] * 30, is_exponential=True))

    (row,) = verdict_on(perplexity(0.1, MODEL), perplexity(0)).benchmarks
    assert (row.before, row.after, row.status) == (pytest.approx(math.exp(3.25)), pytest.approx(math.exp(3.35)), "fail")
    assert row.change == pytest.approx(row.after - row.before)
    statuses = [checked(perplexity(each, MODEL), perplexity(0)).status for each in (-1, 0.009, 0.011, 1e6)]
    assert statuses == ["pass", "pass", "fail", "fail"]
    assert [checked(perplexity(0, MODEL), None, **rules(max=it)).status for it in (25.0, 15.0)] == ["pass", "fail"]


def test_a_group_holds_its_members_margin_and_lends_them_its_rules():
    def side(of, values, has_a_total=True):
        members = {f"part{n}": values for n in range(20)}
        group = benchmark(values * 20, members=[*members])
        return results(of, math=group if has_a_total else replace(group, scores={}), **members)

    before, level = side(None, flipped(tasks=100)), flipped(5, 5, tasks=100)
    assert checked(side(MODEL, level), before, **margin(0.02)).status == "pass"
    assert checked(side(MODEL, flipped(2, tasks=100)), before).summary == "math got worse"
    assert checked(side(MODEL, flipped(30, tasks=100)), before, **rules(may_fall=True)).status == "warn"
    policies = {}, margin(0.02), rules(min=0.1)
    statuses = [checked(side(MODEL, level, False), side(None, level, False), **each).status for each in policies]
    assert statuses == ["pass", "inconclusive", "inconclusive"]


LOST = results(MODEL, math=FELL), BASE
WON = results(MODEL, math=LEVEL), BASE
SOURCE = results(MODEL, math=flipped())
HARD, HARDER = flipped() + [0] * 400, results(MODEL, math=LEVEL + [0] * 400)


@pytest.mark.parametrize(
    ("pushed", "files", "status"),
    [
        ([LOST, WON], MODEL, "pass"),
        ([WON, LOST], MODEL, "fail"),
        ([LOST, (results(MODEL, math=ROSE), None)], MODEL, "fail"),
        ([LOST, (results(MODEL, code=ROSE), results(code=LEVEL))], MODEL, "fail"),
        ([LOST, (SOURCE, SOURCE)], MODEL, "fail"),
        # A weaker model is no answer, unless it is beaten by as much as it is weaker. Nor is a stale server.
        ([LOST, (LOST[0], results(math=flipped(70)))], MODEL, "fail"),
        ([LOST, (LOST[0], results(EARLIER, math=flipped(41, 5)))], MODEL, "fail"),
        ([LOST, (WON[0], results(math=flipped(70)))], MODEL, "pass"),
        ([LOST, (results(MODEL, math=ROSE), results(math=flipped(0, 30)))], MODEL, "pass"),
        ([LOST, (served(flipped()), BASE), (SOURCE, None)], MODEL, "fail"),
        # The same earlier model may score less on more tasks.
        ([(LOST[0], results(EARLIER, math=flipped())), (HARDER, results(EARLIER, math=HARD))], MODEL, "pass"),
        ([LOST, (HARDER, results(math=HARD))], MODEL, "fail"),
        # Neither a few of the tasks nor a luckier draw rules the fall out.
        ([LOST, (results(MODEL, math=[1] * 5), results(math=[1] * 5))], MODEL, "fail"),
        ([(results(MODEL, math=flipped(20, 8)), BASE), (results(MODEL, math=flipped(18, 11)), BASE)], MODEL, "fail"),
        ([(results(MODEL, math=flipped(20, 8)), BASE), WON], MODEL, "pass"),
        ([LOST, WON, (SOURCE, None)], MODEL, "pass"),
        ([LOST, (results(EARLIER, math=LEVEL), None)], EARLIER, "pass"),
        ([LOST, (results(EARLIER, math=ROSE), BASE)], MODEL, "fail"),
        ([WON, (results(EARLIER, math=FELL), BASE)], MODEL, "pass"),
        ([WON, (results(math=LEVEL), BASE)], MODEL, "inconclusive"),
        ([(results(math=LEVEL), BASE), WON], MODEL, "pass"),
        # An export that is as good as a source that fell has fallen too.
        ([LOST, (results(Q8, math=flipped()), SOURCE)], Q8, "fail"),
        ([LOST, (results(Q8, math=ROSE), BASE)], Q8, "pass"),
        ([LOST, (results(Q8, math=ROSE), BASE)], MODEL, "fail"),
        ([(results(Q4, math=FELL), SOURCE), (results(Q8, math=LEVEL), SOURCE)], Q8, "pass"),
        ([(results(Q4, math=FELL), SOURCE), (results(Q4, math=LEVEL), None)], Q4, "fail"),
        ([WON, (results(Q4, math=FELL), BASE)], MODEL, "pass"),
    ],
)
def test_a_fall_stands_in_later_results_until_that_score_holds_up(pushed, files, status):
    assert checked(*pushed[-1], earlier=pushed[:-1], files=files).status == status


def level_run():
    return with_exports(Run(4, 32, seed=1, chance=lambda at: 0.5))


@pytest.mark.parametrize(
    ("after", "before", "policy", "status"),
    [
        (results(MODEL, math=ROSE), BASE, {}, "pass"),
        (results(MODEL, math=FELL), BASE, rules(lower_is_better=True), "pass"),
        (results(MODEL, math=LEVEL), BASE, {}, "inconclusive"),
        (results(MODEL, math=ROSE), None, {}, "inconclusive"),
        (results(EARLIER, math=ROSE), BASE, {}, "inconclusive"),
        (results(MODEL, math=ROSE), SOURCE, {}, "inconclusive"),
        (results(MODEL, math=ROSE), BASE, rules(may_fall=True), "inconclusive"),
        (results(MODEL, math=ROSE), BASE, {"checks": {"improved": {"min_gain": 0.2}}}, "inconclusive"),
        (results(MODEL, math=ROSE, code=FELL), results(math=flipped(), code=flipped()), {}, "inconclusive"),
        (results(MODEL, math=flipped(0, 20, 6000)), results(math=flipped(tasks=6000)), {}, "inconclusive"),
    ],
)
def test_a_gain_of_benchmarks_that_pass_carries_improved(after, before, policy, status):
    assert verdict_on(after, before, run=level_run(), profile="release", **policy).check("improved").status == status


def test_a_gain_is_corrected_for_the_number_of_benchmarks_and_outvotes_no_loss_on_the_tape():
    def improved(count, values, run):
        others = {f"other{n}": LEVEL for n in range(count - 1)}
        after, before = results(MODEL, math=values, **others), results(math=flipped(), **others)
        return verdict_on(after, before, run=run, profile="release").check("improved").status

    assert [improved(count, flipped(3, 13), level_run()) for count in (1, 30)] == ["pass", "inconclusive"]
    assert improved(1, ROSE, level_run().with_eval(0, 50, 0.8).with_eval(4, 50, 0.3)) == "fail"


def test_the_list_of_checkpoints_gives_the_gain_only_to_the_files_that_showed_it():
    verdict = verdict_on(results(Q4, math=ROSE), BASE, files=Q4, run=level_run(), profile="release")
    assert verdict.passed
    assert ["improved" in each.blocked_by for each in verdict.saved.checkpoints] == [True, True, True, False]
