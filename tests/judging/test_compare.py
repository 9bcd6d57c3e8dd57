import pytest
from scipy import stats

from support.command import rl_gate
from support.runs import Run


def seeds(folder, name, chance, count=3):
    return [Run(10, 16, seed=n, chance=lambda _: chance).save(folder / f"{name}{n}.jsonl") for n in range(count)]


@pytest.mark.parametrize(("chance", "code"), [(0.8, 0), (0.2, 1), (0.5, 3)])
def test_two_recipes(folder, chance, code):
    done = rl_gate("compare", "--a", *seeds(folder, "a", 0.5), "--b", *seeds(folder, "b", chance), "--json")
    a, b = ([run["score"] for run in done.json()[side]["runs"]] for side in "ab")
    difference = done.json()["difference"]
    assert done.code == code
    assert (difference["low"], difference["high"]) == pytest.approx(
        tuple(stats.ttest_ind(b, a, equal_var=False).confidence_interval(0.9))
    )


def test_the_table_has_labels_and_the_plot_is_drawn(folder):
    sides = [
        "--a",
        *seeds(folder, "a", 0.3),
        "--label-a",
        "old",
        "--b",
        *seeds(folder, "b", 0.7),
        "--label-b",
        "new $x^$",
    ]
    done = rl_gate("compare", *sides, "--plot", "curves.png")
    assert done.out.startswith("PASS  new $x^$ is better than old")
    assert "95% bounds" in done.out
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_no_name_in_the_json_is_a_command_to_a_ci_runner(folder):
    a, b = (seeds(folder, name, 0.5, count=1) for name in ("##[error]a", "b"))
    done = rl_gate("compare", "--a", *a, "--b", *b, "--json")
    assert ("##[" in done.out, "##[error]a" in str(done.json())) == (False, True)


def test_a_crashed_seed_is_reported_and_never_dropped(folder):
    crashed = Run().drop("rl_run_end").save(folder / "crashed.jsonl")
    done = rl_gate("compare", "--a", *seeds(folder, "a", 0.2), "--b", *seeds(folder, "b", 0.8), crashed)
    assert (done.code, "crashed.jsonl" in done.out, "has no end" in done.out) == (3, True, True)


def test_two_seeds_are_too_few(folder):
    done = rl_gate("compare", "--a", *seeds(folder, "a", 0.2, 2), "--b", *seeds(folder, "b", 0.8))
    assert (done.code, "at least 3 seeds" in done.out) == (3, True)


def test_one_run_cannot_count_as_two_seeds(folder):
    a = seeds(folder, "a", 0.2, 2)
    assert rl_gate("compare", "--a", *a, a[0], "--b", *seeds(folder, "b", 0.8)).code == 2


@pytest.mark.parametrize(("task_id", "method"), [(lambda it: it["task_id"], "paired-tasks"), (None, "eval-episodes")])
def test_two_checkpoints_are_compared_by_their_evals(folder, task_id, method):
    a, b = (
        Run().with_eval(4, 40, chance, seed=chance).change({"task_id": task_id}).save(folder / f"{chance}.jsonl")
        for chance in (0.4, 0.7)
    )
    done = rl_gate("compare", "--a", a, "--b", b, "--json")
    assert (done.code, done.json()["method"]) == (0, method)


def test_seeds_evaluated_on_different_tasks_are_not_compared(folder):
    runs = [Run().with_eval(4, 20 + n // 3, 0.2 + 0.6 * (n // 3), seed=n).save(folder / f"{n}.jsonl") for n in range(6)]
    done = rl_gate("compare", "--a", *runs[:3], "--b", *runs[3:])
    assert (done.code, "different tasks" in done.out) == (3, True)


def test_a_broken_run_with_the_higher_score_does_not_pass(folder):
    weak = Run().with_eval(4, 60, 0.2).save(folder / "weak.jsonl")
    strong = Run(seed=1).with_eval(4, 60, 0.8)
    assert rl_gate("compare", "--a", weak, "--b", strong.save(folder / "strong.jsonl")).code == 0
    blank = strong.change({"completion": "", "length": 0}).save(folder / "blank.jsonl")
    done = rl_gate("compare", "--a", weak, "--b", blank)
    assert (done.code, "fails answers-sound" in " ".join(done.out.split())) == (3, True)
    loser = rl_gate("compare", "--a", blank, "--b", weak, "--json")
    assert (loser.code, "fails answers-sound" in loser.json()["summary"], "Keep" in loser.out) == (1, True, False)
