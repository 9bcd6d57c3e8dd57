import random

import pytest

from support.runs import Run, blocking, episodes, judge_bytes, outcome

ZERO = {"reward": lambda it: it["index"] / 1000, "success": False}


def collapse(run, **settings):
    return run.judge(policy={"checks": {"no-collapse": settings}}).check("no-collapse")


def level(rounds=40, groups=8, chance=0.7, **header):
    return Run(rounds, groups, chance=lambda _: chance, **header)


def noisy(*levels, deviation=1.0):
    noise = random.Random(0)
    return episodes([each + noise.gauss(0, deviation) for each in levels])


@pytest.mark.parametrize("began", [1, 20, 150, 197, 199])
def test_a_fall_of_any_length_is_found_where_it_began(began):
    check = collapse(level(200).change(ZERO, policy_version=range(began, 200)))
    assert check.status == "fail"
    assert began - 1 <= check.findings[0].rounds[0] <= began


def test_the_last_few_groups_of_a_round_can_show_it():
    assert collapse(level(20, 32).change(ZERO, policy_version=19, group_index=range(27, 32))).status == "fail"


def test_hard_tasks_that_come_last_in_every_round_are_no_collapse():
    assert collapse(level(20, 32).change(ZERO, group_index=range(24, 32))).status == "pass"


def test_one_hard_task_at_the_end_is_no_collapse():
    assert collapse(level(100, 1).change(ZERO, policy_version=99)).status == "pass"


def test_a_short_run_fails_only_on_a_wipeout():
    assert collapse(level(6)).status == "not_checked"
    assert collapse(level(6).change(ZERO, policy_version=5)).status == "fail"


@pytest.mark.parametrize(
    ("start", "best", "end", "status"),
    [
        (10, 500, 200, "fail"),
        (10, 500, 400, "pass"),
        (-1000, -100, -900, "fail"),
        (-1000, -100, -300, "pass"),
        (-100, -100, -400, "fail"),
        (-100, -100, -120, "pass"),
        (-200, 250, -50, "fail"),
        (300, 500, 305, "fail"),
        (480, 500, 480, "pass"),
    ],
)
def test_far_below_means_the_same_for_either_sign(start, best, end, status):
    assert collapse(noisy(*[start] * 40, *[best] * 140, *[end] * 20, deviation=10)).status == status


def test_rewards_with_an_offset_collapse_to_the_bottom_of_their_scale():
    run = level().change(ZERO, policy_version=range(35, 40)).change({"success": None})
    assert collapse(run.change({"reward": lambda it: 10 + it["reward"]})).status == "fail"


def test_a_policy_can_tolerate_a_larger_fall():
    run = noisy(*[300] * 40, *[500] * 140, *[200] * 20)
    assert [collapse(run, max_loss_share=share).status for share in (0.5, 0.7)] == ["fail", "pass"]


def test_a_run_that_came_back_is_unstable_and_not_collapsed():
    verdict = level(60).change(ZERO, policy_version=range(30, 57)).judge()
    assert (verdict.check("no-collapse").status, verdict.check("stable").status) == ("pass", "warn")
    assert verdict.check("stable").findings[0].rounds == (30, 56)


def test_a_second_crash_is_not_excused_by_the_first():
    run = level(100).change(ZERO, policy_version=range(20, 30)).change(ZERO, policy_version=range(92, 100))
    assert collapse(run).findings[0].rounds[0] in (91, 92)


def test_one_dead_island_is_named():
    islands = [level(islands=4, seed=n).change({"island_id": n}, None) for n in range(4)]
    islands[2].change(ZERO, policy_version=range(10, 40))
    check = judge_bytes(*(each.to_bytes() for each in islands)).check("no-collapse")
    assert check.status == "fail"
    assert check.findings[0].message.startswith("island 2, reward fell")


def with_parts(weight):
    """`answer` dies at round 30, and `length` makes up for it."""

    def parts(sample):
        late = sample["policy_version"] >= 30
        return {"answer": 0.0 if late else sample["reward"], "length": 3 * late + sample["index"] / 7}

    run = level(has_success=False).change({"parts": parts, "success": None})
    return run.change({"reward": lambda it: weight * it["parts"]["answer"] + it["parts"]["length"]})


@pytest.mark.parametrize(
    ("weight", "statuses"), [(1, ["fail", "pass"]), (0.01, ["fail", "pass"]), (0, ["pass", "warn"]), (-1, ["pass"] * 2)]
)
def test_a_parts_weight_decides_whether_it_may_fall(weight, statuses):
    verdict = with_parts(weight).judge()
    assert [verdict.check(each).status for each in ("no-collapse", "stable")] == statuses


def test_a_swamped_part_is_named_and_can_be_allowed():
    (finding,) = collapse(with_parts(1)).findings
    assert (finding.part, finding.rounds) == ("answer", (30, 39))
    assert collapse(with_parts(1), may_fall=["answer"]).status == "pass"


def evaluated(*chances, rounds=40, tasks=60):
    run = level(rounds)
    for number, chance in enumerate(chances):
        run.with_eval(rounds * number // (len(chances) - 1), tasks, chance, seed=number)
    return run


@pytest.mark.parametrize(
    ("chances", "status"),
    [((0.4, 0.6, 0), "fail"), ((0.1, 0.8, 0.3), "fail"), ((0.7, 0.7, 0.5), "fail"), ((0.4, 0.7, 0.6), "pass")],
)
@pytest.mark.parametrize("rounds", [2, 40])
def test_evals_show_what_training_cannot(chances, status, rounds):
    assert collapse(evaluated(*chances, rounds=rounds)).status == status


def test_a_fall_in_evals_that_draw_new_tasks_each_time():
    run = evaluated(0.6, 0.7, 0.02).change({"task_id": lambda it: f"{it['policy_version']}/{it['task_id']}"})
    assert collapse(run).status == "fail"


def test_a_ruinous_eval_counts_although_training_went_on_without_another():
    check = collapse(level().with_eval(0, 60, 0.6).with_eval(36, 60, 0))
    assert check.status == "fail"
    assert "evaluate version 40" in check.findings[0].remedy


def test_an_eval_from_a_crash_that_training_came_back_from_does_not_count():
    run = level().change(ZERO, policy_version=range(15, 22)).with_eval(0, 60, 0.6).with_eval(20, 60, 0)
    assert collapse(run).status == "pass"


def test_an_only_eval_that_solves_nothing_fails_unless_the_first_version_solved_nothing_either():
    assert collapse(level().with_eval(40, 30, 0)).status == "fail"
    assert collapse(level().with_eval(0, 30, 0).with_eval(40, 30, 0)).status == "pass"


def test_harder_tasks_are_told_from_a_collapse_by_an_eval_or_by_the_header():
    def harder(**header):
        return Run(40, 16, chance=lambda at: 0.9 if at < 0.8 else 0.35, **header)

    assert collapse(harder()).status == "fail"
    assert collapse(harder(sampling="adaptive")).status == "warn"
    assert collapse(harder().with_eval(0, 60, 0.2).with_eval(40, 60, 0.7)).status == "warn"
    assert collapse(level(sampling="adaptive").change(ZERO, policy_version=range(35, 40))).status == "fail"


def test_the_remedy_says_that_the_earlier_checkpoints_were_overwritten():
    run = level().change(ZERO, policy_version=range(30, 40))
    for version in (20, 40):
        run.with_checkpoint(version, {"model.pt": bytes([version])}, path="out/last")
    assert "Later saves overwrote" in collapse(run).findings[0].remedy


def test_the_remedy_names_the_best_checkpoint_whose_files_are_still_there():
    run = level().change(ZERO, policy_version=range(30, 40))
    assert "records no checkpoint from before" in collapse(run).findings[0].remedy
    for version, path in ((10, "out/10"), (20, "out/last"), (30, "out/last")):
        run.with_checkpoint(version, {"model.pt": bytes([version])}, path=path)
    assert "version 10: judge it with --checkpoint out/10." in run.judge().check("no-collapse").findings[0].remedy


def test_averages_alone_can_fail_a_run():
    means = [0.6 + n % 3 / 50 if n < 25 else 0.01 for n in range(30)]
    run = Run(0).before_end(
        *({"event": "rl_local_round", "base_policy_version": n, "reward_mean": each} for n, each in enumerate(means))
    )
    assert blocking(run.judge())["no-collapse"] == "fail"


def test_a_checkpoint_with_few_samples_of_its_own_is_judged_by_what_followed():
    run = level(80, 2).change(ZERO, policy_version=range(60, 80))
    for version in (59, 60, 70):
        run.with_checkpoint(version, {"model.pt": bytes([version])})
    run.change({"reward": lambda it: float(it["index"] > 0)}, policy_version=59)
    assert [each.verdict for each in run.judge().saved.checkpoints] == ["pass", "fail", "fail"]


def test_a_part_scored_minus_one_or_one_is_pass_or_fail_too():
    run = with_parts(1).change({"parts": lambda it: it["parts"] | {"answer": 2 * it["parts"]["answer"] - 1}})
    assert collapse(run).findings[0].part == "answer"


def test_a_part_with_partial_credit_is_watched_once_it_is_the_objective():
    run = with_parts(1).change(
        {"parts": lambda it: it["parts"] | {"answer": it["parts"]["answer"] / (it["index"] + 1)}}
    )
    assert [run.judge(objective=each).check("no-collapse").status for each in (None, "answer")] == ["pass", "fail"]


@pytest.mark.parametrize(("at", "outlier"), [(0, -1e4), (5, -1e4), (90, -1e4), (90, 1e4), (198, -1e4)])
def test_one_outlier_neither_hides_a_collapse_nor_makes_one(at, outlier):
    for end, status in ((150, "fail"), (500, "pass")):
        levels = [*[100] * 30, *[500] * 100, *[end] * 70]
        levels[at] = outlier
        assert collapse(noisy(*levels, deviation=10)).status == status


@pytest.mark.parametrize(
    ("evals", "status"),
    [
        pytest.param({20: 0.7, 40: 0.7}, "warn", id="from the peak"),
        pytest.param({0: 0.3, 40: 0.7}, "warn", id="a clear gain"),
        pytest.param({0: 0.3, 40: 0.3}, "fail", id="none from the peak"),
        pytest.param({32: 0.3, 40: 0.3}, "fail", id="all from after the fall"),
    ],
)
def test_only_evals_that_could_have_shown_a_fall_excuse_it(evals, status):
    run = Run(40, 16, chance=lambda at: 0.8 if 0.2 < at < 0.7 else 0.3)
    for version, chance in evals.items():
        run.with_eval(version, 200, chance, seed=version)
    assert collapse(run).status == status


def test_a_short_run_that_climbs_and_falls_shows_it_in_its_groups():
    chances = [0.3, 0.5, 0.7, 0.8, 0.8, 0.8, 0.8, 0.6, 0.4, 0.3]
    assert collapse(Run(10, 32, chance=lambda at: chances[round(9 * at)])).status == "fail"


@pytest.mark.parametrize("seed", range(4))
def test_a_small_eval_between_large_ones_hides_no_collapse(seed):
    run = level(20).with_eval(0, 200, 0.3).with_eval(10, 200, 0.8, seed=1).with_eval(15, 4, 0.8, seed=seed)
    assert collapse(run.with_eval(20, 200, 0.45, seed=2)).status == "fail"


@pytest.mark.parametrize(("tasks", "status"), [(2, "pass"), (12, "fail")])
def test_losing_every_task_counts_once_there_are_enough(tasks, status):
    assert collapse(level(20).with_eval(0, tasks, 1, size=1).with_eval(20, tasks, 0, size=1)).status == status


def test_one_eval_set_that_held_does_not_excuse_a_fall_for_another_that_may_not_have():
    run = Run(40, 16, chance=lambda at: 0.9 if at < 0.8 else 0.35).with_eval(0, 60, 0.2).with_eval(40, 60, 0.7)
    for version, solved in ((0, 3), (40, 2)):
        place = {"split": "eval", "round": 100 + version}
        tasks = [outcome(version, n, 0, float(n < solved), task_id=f"small-{n}", **place) for n in range(5)]
        run.before_end(*tasks, {"event": "rl_round_end", **place, "samples": 5})
    assert collapse(run).status == "fail"


def test_an_earlier_versions_eval_below_the_first_only_warns():
    assert collapse(level().with_eval(0, 200, 0.7).with_eval(30, 200, 0.55)).status == "warn"


def test_a_first_eval_from_late_in_the_climb_is_not_where_the_run_began():
    run = Run(40, 8, chance=lambda at: min(0.1 + 2 * at, 0.7))
    assert collapse(run.with_eval(20, 200, 0.7).with_eval(40, 200, 0.55)).status == "pass"


@pytest.mark.parametrize(("islands", "errors"), [(1, "4"), (4, "4.37")])
def test_the_series_of_all_islands_share_one_error_rate(islands, errors):
    runs = [level(200, 2, islands=islands, seed=n).change({"island_id": n}, None) for n in range(islands)]
    tapes = (each.change({"reward": 0.0, "success": False}, policy_version=range(180, 200)).to_bytes() for each in runs)
    assert f", times {errors}, " in judge_bytes(*tapes).check("no-collapse").findings[0].message


def test_a_slow_sink_is_reported_from_where_it_left_its_best():
    check = collapse(noisy(*[100] * 200, *(100 - step / 4 for step in range(200))))
    assert check.findings[0].rounds[0] in (19, 20)
