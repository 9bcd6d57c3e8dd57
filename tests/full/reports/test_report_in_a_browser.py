import pytest

from rl_gate.reports import html
from rl_gate_tape.text import printable
from support import verdicts
from support.browser import NARROW, WIDE, chromium, scrolls_sideways, visit

both_widths = pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    def opened(verdict, viewport=WIDE, **extras):
        path = tmp_path / "report.html"
        path.write_text(html.render(verdict, **extras), encoding="utf-8")
        return visit(browser, path.as_uri(), viewport, offline=True)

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
        assert sections == ["run", "worst-tasks", "not-checked", "passed", "evidence"]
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
        assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth > 0)") == [True] * 4
        assert "no-collapse" in page.inner_text("#marks")


@pytest.mark.parametrize("text", verdicts.AWKWARD_TEXTS, ids=range(len(verdicts.AWKWARD_TEXTS)))
def test_text_from_a_tape_stays_text(show, text):
    with show(verdicts.run_that_says(text).judge(), NARROW, notice=text) as page:
        for place in ("title", ".notice", "h1", "#finished", "#rewards-numeric", "#worst-tasks", "figure .legend"):
            assert printable(text) in page.text_content(place), place
        assert page.locator("script, img:not(picture > img)").count() == 0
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


def test_a_pass_that_cannot_be_promoted_is_not_green_and_links_to_its_history(show):
    colour = "word => getComputedStyle(word).color"
    with show(verdicts.passing()) as page:
        green = page.eval_on_selector(".word", colour)
    history = [html.Earlier(verdict="fail", created_at="2030-01-01", link="/earlier")]
    with show(verdicts.passing(), notice="The tape has grown.", history=history, home="/") as page:
        assert page.eval_on_selector(".word", colour) != green
        assert page.get_by_role("alert").inner_text() == "The tape has grown."
        assert page.get_by_role("link", name="2030-01-01").get_attribute("href") == "/earlier"
        assert page.get_by_role("link", name="All runs").get_attribute("href") == "/"
