import pytest

from rl_gate.reports import html
from rl_gate_tape.privacy import task_label
from rl_gate_tape.text import printable
from support import verdicts
from support.browser import NARROW, WIDE, chromium, scrolls_sideways, visit
from support.command import rl_gate
from support.pages import with_a_dip
from support.runs import Run, episodes

both_widths = pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    def opened(verdict, viewport=WIDE, notice=None, **settings):
        path = tmp_path / "report.html"
        path.write_text(html.render(verdict, notice=notice), encoding="utf-8")
        return visit(browser, path.as_uri(), viewport, offline=True, **settings)

    return opened


@both_widths
@pytest.mark.parametrize(
    ("verdict", "word", "reason"),
    [
        (verdicts.passing, "PASS", None),
        (verdicts.collapsed, "FAIL", "no-collapse"),
        (verdicts.inconclusive, "INCONCLUSIVE", "finished"),
    ],
)
def test_the_verdict_and_its_reason_are_on_the_first_screen(show, viewport, verdict, word, reason):
    with show(verdict(), viewport) as page:
        assert page.inner_text("h1").split() == [word, "exp"]
        assert not scrolls_sideways(page)
        if reason:
            assert page.locator(f"#{reason} .remedy").first.bounding_box()["y"] < viewport["height"]
        sections = page.eval_on_selector_all("section:not(.reason)", "all => all.map(each => each.id)")
        assert sections == ["run", "tasks", "not-checked", "passed", "evidence"]
        assert "no --baseline was given" in page.inner_text("#not-checked")
        assert verdict().policy.digest in page.inner_text("#evidence")
        assert verdict().evidence.sources[0].digest in page.inner_text("#evidence")


@both_widths
def test_the_charts_load_with_no_request(show, viewport):
    with show(verdicts.collapsed(), viewport) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.reload()
        assert requests == [page.url]
        assert (page.locator("canvas:visible").count(), page.locator("figure img:visible").count()) == (4, 0)
        assert "no-collapse" in page.inner_text("#marks")


def test_with_scripts_off_the_charts_are_images(show, tmp_path):
    verdict = verdicts.collapsing_run().change({"reward": None}, policy_version=50, group_index=0, index=0).judge()
    with show(verdict, java_script_enabled=False) as page:
        page.screenshot(path=tmp_path / "no-scripts.png", full_page=True)
        assert (
            page.eval_on_selector_all("figure img:visible", "all => all.map(each => each.naturalWidth > 0)")
            == [True] * 5
        )
        assert page.locator("canvas, button:visible").count() == 0


def pointed_at(page, share, chart=0):
    area = page.locator(".u-over").nth(chart)
    area.hover(position={"x": share * area.bounding_box()["width"], "y": 100})
    return area.locator(".readout").inner_text().split("\n")


def test_a_chart_shows_the_values_under_the_pointer(show):
    series = verdicts.collapsed().series
    with show(verdicts.collapsed()) as page:
        place, value, _ = pointed_at(page, 0.51)
        assert (place, float(value)) == ("round 30", pytest.approx(series.reward_mean[30]))
        place, value, _ = pointed_at(page, 0.51, chart=1)
        assert float(value.removesuffix("%")) == pytest.approx(100 * series.success_rate[30], abs=0.051)


def test_a_pooled_point_says_what_it_covers(show):
    with show(episodes(range(200)).judge()) as page:
        assert pointed_at(page, 0.5)[:2] == ["episodes 97 to 100", "97.5"]


def test_dragging_zooms_every_chart_until_it_is_undone(show, tmp_path):
    with show(verdicts.collapsed()) as page:
        pointed_at(page, 0.5)
        page.mouse.down()
        pointed_at(page, 0.9)
        page.mouse.up()
        assert page.inner_text("#zoom output") == "rounds 30 to 53"
        assert pointed_at(page, 0.02, chart=2)[0] == "round 30"
        page.screenshot(path=tmp_path / "zoomed.png")
        page.locator(".u-over").first.dblclick()
        assert pointed_at(page, 0.02, chart=2)[0] == "round 0"


def test_a_finger_can_read_and_zoom(show):
    with show(verdicts.collapsed(), NARROW, has_touch=True, is_mobile=True) as page:
        page.locator(".u-over").first.tap()
        assert page.locator(".readout:visible").inner_text().startswith(("round 29", "round 30"))
        page.get_by_role("button", name="Zoom in").tap()
        assert page.inner_text("#zoom output") in ("rounds 14 to 44", "rounds 15 to 44", "rounds 15 to 45")
        page.get_by_role("button", name="Whole run").tap()
        assert page.inner_text("#zoom output") == ""


def test_a_report_file_zooms_to_single_rounds_and_closes_on_what_was_pointed_at(browser, tmp_path):
    rl_gate("judge", with_a_dip().save(tmp_path / "run.jsonl"), "--html", tmp_path / "report.html")
    with visit(browser, (tmp_path / "report.html").as_uri(), offline=True) as page:
        assert "lowest round 0," in pointed_at(page, 0.619)[-1]
        # The page's clock is the test's: the pointer rests on the dip, and then crosses the chart to the button.
        page.evaluate("window.now = 1e9; performance.now = () => window.now; 0")
        for share, stay in ((0.617, 1000), (0.4, 10), (0.1, 10)):
            pointed_at(page, share)
            page.evaluate(f"window.now += {stay}")
        for _ in range(6):
            page.get_by_role("button", name="Zoom in").click()
        place, value, *_ = pointed_at(page, 0.5)
        assert (1235 <= int(place.removeprefix("round ").replace(",", "")) <= 1244, value) == (True, "0")
        page.screenshot(path=tmp_path / "dip.png")


@pytest.mark.parametrize(
    "run",
    [
        episodes([3.0]),
        episodes([1e-300, 2e-300]),
        episodes([1e99, -1e99]),
        episodes([1e12, 1e12 + 1e-3]),
        Run(2, first=2**30),
    ],
    ids=["one episode", "tiny", "huge", "nearly level", "huge rounds"],
)
def test_each_chart_is_drawn_one_way_or_the_other_whatever_its_values(show, run):
    with show(run.judge()) as page:
        assert page.locator("canvas:visible, figure img:visible").count() == page.locator("figure").count() > 0


@pytest.mark.parametrize("text", verdicts.AWKWARD_TEXTS, ids=range(len(verdicts.AWKWARD_TEXTS)))
def test_text_from_a_tape_stays_text(show, text):
    with show(verdicts.run_that_says(text).judge(), NARROW, notice=text) as page:
        for place in ("title", ".notice", "h1", "#finished", "#rewards-numeric", "figure .legend"):
            assert printable(text) in page.text_content(place), place
        assert task_label(text) in page.text_content("#tasks")
        page.locator("figure:has(.legend) .u-over").hover()
        assert printable(text) in page.locator(".readout:visible").text_content()
        assert page.locator("main script, img:not(picture > img)").count() == 0
        assert not scrolls_sideways(page)


def test_long_texts_wrap_on_a_phone_and_further_findings_unfold(show):
    largest = verdicts.largest("x" * 90)
    # The room for findings is shared, so with every check failing each shows fewer.
    with show(largest.model_copy(update={"checks": largest.checks[:9]}), NARROW) as page:
        findings = page.locator("#readable li:visible")
        assert findings.count() == 3
        page.click("#readable summary")
        assert findings.count() == 20
        assert "9,999,980 more not shown" in page.inner_text("#readable")
        assert not scrolls_sideways(page)


def test_a_pass_that_cannot_be_promoted_is_not_green(show):
    colour = "word => getComputedStyle(word).color"
    with show(verdicts.passing()) as page:
        green = page.eval_on_selector(".word", colour)
    with show(verdicts.passing(), notice="The tape has grown.") as page:
        assert page.eval_on_selector(".word", colour) != green
        assert page.get_by_role("alert").inner_text() == "The tape has grown."
        assert "PASS" not in page.title()
