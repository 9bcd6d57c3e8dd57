import pytest

from support.browser import NARROW, WIDE, chromium, scrolls_sideways, visit
from support.runs import Run
from support.server import new_token, open_database, serving

LONG_NAME = "qwen-7b-grpo-" + "x" * 100
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    database = open_database(tmp_path_factory.mktemp("pages") / "rl-gate.db")
    with serving(database, new_token(database)) as server, chromium() as browser:
        for number in range(100):
            server.add(f"old-{number}", b"{}")
        start, rest = Run(30, run_id="healthy").to_bytes().split(b"\n", 1)
        for batch in (start, rest):
            server.add("healthy", batch)
            server.judge("healthy")
        server.add("broken", Run(run_id=MARKUP).change({"reward": MARKUP}, index=0).to_bytes())
        server.judge("broken")
        server.add("grown", Run(run_id="grown").to_bytes())
        server.judge("grown")
        server.add("grown", b"\n")
        server.add(LONG_NAME, Run().to_bytes())
        credentials = {"username": "anyone", "password": new_token(database, "read")}
        yield lambda path, viewport=WIDE: visit(browser, server.url + path, viewport, http_credentials=credentials)


@pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"])
def test_the_list_shows_each_runs_latest_verdict(site, viewport, tmp_path):
    with site("/", viewport) as page:
        page.screenshot(path=tmp_path / "runs.png")
        rows = [[cell.inner_text() for cell in row.locator("td").all()[:2]] for row in page.locator("tr").all()[1:5]]
        assert rows == [[LONG_NAME, "not judged"], ["grown", "PASS stale"], ["broken", "FAIL"], ["healthy", "PASS"]]
        assert page.locator(".badge.pass").count() == 1
        assert not scrolls_sideways(page)


def test_the_list_is_paged_and_filtered(site):
    with site("/") as page:
        page.get_by_role("link", name="Older runs").click()
        assert page.locator("td a").all_inner_texts() == ["old-3", "old-2", "old-1", "old-0"]
        page.get_by_role("link", name="fail").click()
        assert page.locator("td a").all_inner_texts() == ["broken"]


def test_a_runs_page_is_its_report_with_its_earlier_verdicts(site, tmp_path):
    with site("/") as page:
        page.get_by_role("link", name="healthy").click(timeout=120_000)
        page.wait_for_load_state()
        page.screenshot(path=tmp_path / "run.png", full_page=True)
        assert page.title().startswith("PASS: healthy")
        assert page.locator("figure img").first.evaluate("image => image.naturalWidth")
        assert not page.get_by_role("alert").count()
        page.locator("#history a").click()
        assert "earlier verdict" in page.get_by_role("alert").inner_text()
        assert page.title().startswith("INCONCLUSIVE")
        page.get_by_role("link", name="All runs").click()
        assert page.locator("h1").inner_text() == "Runs"


def test_a_stale_pass_says_so(site, tmp_path):
    with site("/runs/grown", NARROW) as page:
        page.screenshot(path=tmp_path / "stale.png")
        assert "has grown" in page.get_by_role("alert").inner_text()


def test_a_run_with_no_verdict_says_how_to_get_one(site, tmp_path):
    with site(f"/runs/{LONG_NAME}", NARROW) as page:
        page.screenshot(path=tmp_path / "unjudged.png")
        assert "--judge" in page.inner_text("main")
        assert not scrolls_sideways(page)


def test_a_tapes_text_stays_text(site):
    with site("/runs/broken") as page:
        assert MARKUP in page.inner_text("#rewards-numeric")
        assert MARKUP in page.inner_text("#evidence")
