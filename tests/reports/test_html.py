import base64
import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest

from rl_gate.reports import html
from rl_gate.verdict import Verdict
from support import verdicts
from support.runs import Run, episodes, judge_bytes


def chart_titles(page):
    return re.findall(r"<figcaption><b>(.*?)</b>", page)


def images(page):
    charts = page.partition('<div class="charts">')[2]
    return [base64.b64decode(found).decode() for found in re.findall(r"svg\+xml;base64,([^\"]+)", charts)]


def marks_of(verdict):
    return html.about_charts(verdict)["marks"]


def spans(verdict, title="Reward"):
    (chart,) = (each for each in html.about_charts(verdict)["charts"] if each.title == title)
    return {mark.check.id: mark.spans for mark in chart.marks}


def plots(page):
    return json.loads(re.search(r'<script type="application/json" id="plots">(.*?)</script>', page)[1])


def resumed(run, first):
    return run.killed_at("rl_round_end", round=first + 1).then(Run(4, first=first, resumed_from=first))


def test_each_recorded_thing_has_a_chart_with_the_failing_rounds_and_restarts_on_it():
    run = resumed(Run(8), 4).change({"parts": {"answer": 1.0}})
    run.change({"reward": None, "status": "timeout"}, policy_version=2, group_index=0, index=0)
    page = html.render(run.judge())
    titles = ["Reward", "Unscored samples", "Success", "Groups that vary", "Reward parts", "Gradient norm"]
    assert chart_titles(page) == titles
    assert [('id="fail"' in image, 'id="restart"' in image) for image in images(page)] == [
        (number == 2, True) for number in range(8)
    ]


def test_a_collapse_is_marked_from_where_it_began():
    assert spans(verdicts.collapsed())["no-collapse"] == [(44.5, 59.5)]
    assert spans(verdicts.passing()) == {}


def test_a_round_that_fails_is_not_also_marked_as_a_warning():
    verdict = Run().change({"reward": None, "status": "timeout"}, policy_version=2, group_index=0, index=0).judge()
    assert verdict.check("scorer-health").status == "warn"
    assert spans(verdict, "Unscored samples") == {"rewards-numeric": [(1.5, 2.5)]}


def test_two_failed_checks_get_different_colours_and_no_round_is_shaded_twice():
    verdict = verdicts.collapsing_run().change({"reward": None}, policy_version=50, group_index=0, index=0).judge()
    for check in verdict.checks:  # With no curve of its own, a finding goes on the reward's chart.
        check.findings[:] = [each.model_copy(update={"curve": None}) for each in check.findings]
    first, second = marks_of(verdict).by_chart[0][:2]
    assert (first.check.status, second.check.status) == ("fail", "fail")
    assert first.colour != second.colour
    assert (first.shaded, second.shaded) == ([(49.5, 50.5)], [(44.5, 49.5), (50.5, 59.5)])
    page = html.render(verdict)
    assert all(first.colour in image and second.colour in image for image in images(page)[:2])
    assert [mark["colour"] for mark in plots(page)["charts"][0]["marks"][:2]] == [first.colour, second.colour]


def test_checks_beyond_the_colours_are_counted():
    marks = marks_of(verdicts.largest("x"))
    assert len({mark.colour for mark in marks.checks}) == len(marks.checks) == 6
    assert marks.left_out > 0


def test_the_script_gets_the_numbers_and_no_text_of_the_tape():
    verdict = verdicts.run_that_says("</script>words").judge()
    found = plots(html.render(verdict))
    ((rewards,),) = found["whole"]["charts"][str(found["charts"][0]["key"])]["lines"].values()
    assert rewards == pytest.approx(verdict.series.reward_mean, rel=1e-5)
    assert "words" not in json.dumps(found)


def test_the_only_script_that_may_run_is_the_pages_own():
    page = html.render(verdicts.passing())
    (script,) = re.findall(r"<script>(.*?)</script>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert f"default-src 'none'; script-src 'sha256-{digest}';" in page
    assert "Leon Sorokin" in script
    assert "script" not in html.render(judge_bytes(b""))


def test_a_restart_is_marked_before_its_first_round():
    assert marks_of(resumed(Run(8), 4).judge()).restarts == [3.5]


@pytest.mark.parametrize("per_round", [10, 1000])
def test_an_ungrouped_run_is_marked_by_episode(per_round):
    verdict = episodes([100 + n % 5 if n < 150 else n % 5 for n in range(200)], per_round).judge()
    assert spans(verdict)["no-collapse"] == [(150, 200)]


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
        (Run(1).bare().change({"reward": None, "success": None}).to_bytes(), ["Unscored samples"]),
        (episodes([3.0]).to_bytes(), ["Reward"]),
        (episodes([1e-300, 2e-300]).to_bytes(), ["Reward"]),
        (episodes([1e99, -1e99]).to_bytes(), ["Reward"]),
        (Run(2, first=2**30).change({"grad_norm": "NaN"}, "rl_round_end").to_bytes(), None),
    ],
    ids=["empty", "garbage", "nothing scored", "one episode", "tiny", "huge", "huge rounds"],
)
@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_a_page_is_written_whatever_the_run(tape, titles):
    verdict = judge_bytes(tape)
    page = html.render(verdict)
    assert f'<span class="word">{verdict.verdict}</span>' in page
    assert chart_titles(page) == (
        ["Reward", "Gradient norm", "Success", "Groups that vary"] if titles is None else titles
    )


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_a_part_too_large_to_sum_is_a_gap():
    assert Run(2).change({"parts": {"a": -1e99}}).judge().series.parts == {"a": [None, None]}


def test_a_verdict_stored_without_the_optional_fields_is_rendered():
    stored = verdicts.collapsed().model_dump(by_alias=True, exclude={"series", "restarts", "worst_tasks"})
    assert "reward collapsed" in html.render(Verdict.model_validate(stored))


@pytest.mark.parametrize("text", ['"' * 2000, "😀 --a" * 400], ids=["escaped", "wide"])
def test_the_largest_verdict_stays_under_a_megabyte(text):
    page = html.render(verdicts.largest(text), notice=text)
    assert len(page.encode()) < 1_000_000
    assert page.count('class="card reason') == len(verdicts.passing().checks)


def test_so_does_one_whose_checks_all_mark_other_rounds():
    largest = verdicts.largest('"' * 2000)
    checks = [
        check.model_copy(
            update={
                "findings": [
                    finding.model_copy(update={"rounds": (finding.line * 997 + number * 150,) * 2})
                    for finding in check.findings
                ]
            }
        )
        for number, check in enumerate(largest.checks)
    ]
    assert len(html.render(largest.model_copy(update={"checks": checks})).encode()) < 1_000_000


def test_threads_draw_the_same_page_and_change_no_setting():
    verdict = episodes(range(100)).judge()
    with matplotlib.rc_context({"text.usetex": True}), ThreadPoolExecutor(3) as pool:
        before = dict(dict.items(matplotlib.rcParams))
        pages = list(pool.map(html.render, [verdict] * 3))
        assert dict(dict.items(matplotlib.rcParams)) == before
    shapes = [[re.findall(r' d="[^"]+"', image) for image in images(page)] for page in pages]
    assert shapes[0] and shapes[0] == shapes[1] == shapes[2]
