import base64
import re
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest

from rl_gate.reports import html
from rl_gate.reports.marks import marks_of
from rl_gate.verdict import Verdict
from support import verdicts
from support.runs import Run, episodes, judge_bytes


def chart_titles(page):
    return re.findall(r"<figcaption><b>(.*?)</b>", page)


def images(page):
    return [base64.b64decode(found).decode() for found in re.findall(r"svg\+xml;base64,([^\"]+)", page)]


def resumed(run, first):
    return run.killed_at("rl_round_end", round=first + 1).then(Run(4, first=first, resumed_from=first))


def test_each_recorded_thing_has_a_chart_with_the_failing_rounds_and_restarts_on_it():
    run = resumed(Run(8), 4).change({"parts": {"answer": 1.0}})
    run.change({"reward": None, "status": "timeout"}, policy_version=2, group_index=0, index=0)
    page = html.render(run.judge())
    titles = ["Reward", "Success", "Groups that vary", "Reward parts", "Unscored samples", "Gradient norm"]
    assert chart_titles(page) == titles
    assert [('id="fail"' in image, 'id="restart"' in image) for image in images(page)] == [(True, True)] * 8


def test_a_collapse_is_marked_from_where_it_began():
    assert marks_of(verdicts.collapsed()).spans["fail"] == [(44.5, 59.5)]
    assert marks_of(verdicts.passing()).spans == {}


def test_a_round_that_fails_is_not_also_marked_as_a_warning():
    verdict = Run().change({"reward": None, "status": "timeout"}, policy_version=2, group_index=0, index=0).judge()
    assert verdict.check("scorer-health").status == "warn"
    assert marks_of(verdict).spans == {"fail": [(1.5, 2.5)]}


def test_a_restart_is_marked_before_its_first_round():
    assert marks_of(resumed(Run(8), 4).judge()).restarts == [3.5]


@pytest.mark.parametrize("per_round", [10, 1000])
def test_an_ungrouped_run_is_marked_by_episode(per_round):
    verdict = episodes([100 + n % 5 if n < 150 else n % 5 for n in range(200)], per_round).judge()
    assert marks_of(verdict).spans["fail"] == [(150, 200)]


def test_the_success_band_counts_a_group_as_one_draw():
    run = Run(2, 5)
    rates = [np.mean([each["success"] for each in run.find(policy_version=0, group_index=n)]) for n in range(5)]
    assert run.judge().series.success_error[0] == pytest.approx(np.std(rates, ddof=1) / 5**0.5, rel=1e-5)
    assert Run(2, 1).judge().series.success_error == [None, None]


@pytest.mark.parametrize(
    ("tape", "titles"),
    [
        (b"", []),
        (b"not a tape\n", []),
        (Run(1).bare().change({"reward": None, "success": None}).to_bytes(), ["Groups that vary", "Unscored samples"]),
        (episodes([3.0]).to_bytes(), ["Reward"]),
        (episodes([1e-300, 2e-300]).to_bytes(), ["Reward"]),
        (episodes([1e99, -1e99]).to_bytes(), ["Reward"]),
        (Run(2, first=2**30).change({"grad_norm": "NaN"}, "rl_round_end").to_bytes(), None),
    ],
    ids=["empty", "garbage", "nothing scored", "one episode", "tiny", "huge", "huge rounds"],
)
@pytest.mark.filterwarnings("error")
def test_a_page_is_written_whatever_the_run(tape, titles):
    verdict = judge_bytes(tape)
    page = html.render(verdict)
    assert f'<span class="word">{verdict.verdict}</span>' in page
    assert chart_titles(page) == (
        ["Reward", "Success", "Groups that vary", "Gradient norm"] if titles is None else titles
    )


@pytest.mark.filterwarnings("error")
def test_a_part_too_large_to_sum_is_a_gap():
    assert Run(2).change({"parts": {"a": -1e99}}).judge().series.parts == {"a": [None, None]}


def test_a_verdict_stored_without_the_optional_fields_is_rendered():
    stored = verdicts.collapsed().model_dump(by_alias=True, exclude={"series", "restarts", "worst_tasks"})
    assert "reward collapsed" in html.render(Verdict.model_validate(stored))


@pytest.mark.parametrize("text", ['"' * 2000, "😀 --a" * 400], ids=["escaped", "wide"])
def test_the_largest_verdict_stays_under_a_megabyte(text):
    history = [html.Earlier("pass", "2030-01-01T00:00:00+00:00", f"/verdicts/{n}") for n in range(1000)]
    page = html.render(verdicts.largest(text), history=history, notice=text)
    assert len(page.encode()) < 1_000_000
    assert page.count('class="card reason') == len(verdicts.passing().checks)


def test_threads_draw_the_same_page_and_change_no_setting():
    verdict = episodes(range(100)).judge()
    with matplotlib.rc_context({"text.usetex": True}), ThreadPoolExecutor(3) as pool:
        before = dict(dict.items(matplotlib.rcParams))
        pages = list(pool.map(html.render, [verdict] * 3))
        assert dict(dict.items(matplotlib.rcParams)) == before
    shapes = [[re.findall(r' d="[^"]+"', image) for image in images(page)] for page in pages]
    assert shapes[0] and shapes[0] == shapes[1] == shapes[2]
