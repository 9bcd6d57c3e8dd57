"""The pages in Chromium. A proxy adds a path prefix, so a link that is not relative fails."""

import re

import pytest

from rl_gate_tape.text import printable
from support.advice import stopped_after_a_collapse
from support.answers import answered, audit
from support.browser import NARROW, WIDE, answer_logins, behind_a_proxy, chromium, scrolls_sideways, visit
from support.domains import three
from support.pages import OTHER_SCRIPTS, WAIVER, collapsed_with_text, digest_at
from support.runs import Run
from support.server import new_token, open_database, serving
from support.verdicts import AWKWARD_TEXTS

LONG_NAME = "qwen-7b-grpo-" + "x" * 100
MARKUP = "<img src=x onerror=alert(1)>"
STRANGER = "sha256:" + "ab" * 32


def add_runs(server, folder):
    server.add("stopped", stopped_after_a_collapse(folder).to_bytes())
    server.judge("stopped")
    for name, seed, chat in (("mix-a", 0, lambda at: 0.4), ("mix-b", 1, lambda at: 0.3 + 0.65 * at)):
        server.add(name, three(chat, evals=40, seed=seed).change({"completion": name}).to_bytes())
    for number in range(3, 100):
        server.add(f"old-{number}", b"{}")
    start, rest = Run(30, run_id="healthy").to_bytes().split(b"\n", 1)
    server.add("healthy", start)
    for _ in range(55):
        server.judge("healthy")
    server.add("healthy", rest)
    server.judge("healthy")
    server.judge("healthy", checkpoint=STRANGER)

    hostile = answered(4, run_id=MARKUP).change({"reward": MARKUP}, index=0, group_index=1)
    hostile.change({"task_id": MARKUP + "\n" + "y" * 100, "reward": -1.0, "success": False}, group_index=0)
    hostile.change({"prompt": OTHER_SCRIPTS, "completion": "\n".join(AWKWARD_TEXTS)}, group_index=0)
    server.add("broken", hostile.to_bytes())
    server.judge("broken")

    collapsed = collapsed_with_text().change({"grad_norm": "NaN"}, "rl_round_end", round=range(52, 55))
    server.add("collapsed", collapsed.to_bytes())
    server.judge("collapsed")
    server.judge("collapsed", checkpoint=digest_at(collapsed, 40))

    server.add("rival", Run(30, chance=lambda at: 0.3).with_eval(30, 100, 0.3).to_bytes())
    tape = answered().change({"truncated": True}).with_eval(30, 100, 0.8).save(folder / "run.jsonl")
    audit(folder)
    server.command("push", tape, "--run", "waived", "--audit", folder / "audit.jsonl")
    server.post("/v1/runs/waived/waivers", json=WAIVER).raise_for_status()
    server.judge("waived", baseline="rival")

    server.add("grown", Run(20).with_checkpoint(20, {"model.safetensors": b"a"}).to_bytes())
    server.judge("grown")
    server.add("grown", Run(10, first=20, resumed_from=20).drop("rl_run_end").to_bytes())
    server.add(LONG_NAME, collapsed_with_text().killed_at(policy_version=25).to_bytes())


# For what pages through, searches or sorts in SQL. test_causes.py and test_on_postgres.py have the rest on PostgreSQL.
on_both_databases = pytest.mark.parametrize("site", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    is_sqlite = getattr(request, "param", "sqlite") == "sqlite"
    database = open_database(folder / "rl-gate.db" if is_sqlite else request.getfixturevalue("new_address")())
    strict = {"waived": {"checks": {"truncation": {"level": "block"}}}}
    with (
        serving(database, new_token(database, name="release-team"), policy_for=strict) as server,
        behind_a_proxy(server.url, "/tools/gate") as url,
        chromium() as browser,
    ):
        add_runs(server, folder)
        credentials = {"username": "anyone", "password": new_token(database, "read", "text")}

        def opened(path, viewport=WIDE, **settings):
            if path is None:
                return visit(browser, "about:blank", viewport, **settings)
            return visit(browser, url + path, viewport, http_credentials=credentials, **settings)

        opened.url, opened.database = url, database
        yield opened


def follow(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=re.compile(rf"^\W*{re.escape(name)}\W*$")).first.click()


def listed(page):
    return page.locator("#runs td:first-child a").all_inner_texts()


@pytest.mark.parametrize(
    ("name", "path"),
    {
        "list": "/",
        "collapsed": "/runs/collapsed",
        "waived": "/runs/waived",
        "stale": "/runs/grown",
        "training": f"/runs/{LONG_NAME}",
        "stopped": "/runs/stopped",
        "compare": "/compare?a=mix-a&b=mix-b",
        "uncompared": f"/compare?a=collapsed&b={LONG_NAME}",
        "tasks": "/runs/mix-b/tasks",
        "verdicts": "/runs/healthy/verdicts",
        "samples": "/runs/collapsed/samples?check=no-collapse&grep=sum",
        "task": "/runs/collapsed/samples?task=sum-3",
        "hostile": "/runs/broken/samples?round=0",
        "error": "/runs/collapsed/samples?round=x",
    }.items(),
)
def test_a_page_fits_a_desk_and_a_phone_in_the_dark(site, name, path, tmp_path):
    with site(path, refusals=[422]) as page:
        page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
        assert not scrolls_sideways(page)
        page.set_viewport_size(NARROW)
        page.emulate_media(color_scheme="dark")
        page.screenshot(path=tmp_path / f"{name}-phone.png", full_page=True)
        assert not scrolls_sideways(page)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 18, 22)"


@on_both_databases
def test_the_list_says_which_runs_may_be_promoted(site):
    with site("/", NARROW) as page:
        rows = [
            [cell.inner_text().strip() for cell in row.locator("td").all()] for row in page.locator("tr").all()[1:8]
        ]
        assert [[row[0], row[1].split("\n")[0]] for row in rows[1:]] == [
            ["grown", "STALE"],
            ["waived", "MAY BE PROMOTED"],
            ["rival", "not judged"],
            ["collapsed", "FAIL reward collapsed"],
            ["broken", "FAIL 4 of 256 rewards are not numbers"],
            ["healthy", "MAY BE PROMOTED"],
        ]
        assert all(re.fullmatch(r"just now|\d+ minutes? ago", row[-2]) for row in rows)
        assert page.locator(".badge.pass").count() == 2


@on_both_databases
def test_the_list_is_paged_searched_and_filtered_with_scripts_off(site):
    with site("/", java_script_enabled=False) as page:
        assert page.inner_text("#count b") == "107 runs"
        first = listed(page)
        follow(page, "Older runs")
        assert listed(page) == ["old-6", "old-5", "old-4", "old-3", "mix-b", "mix-a", "stopped"]
        follow(page, "Newer runs")
        assert listed(page) == first
        follow(page, "May be promoted")
        follow(page, "Search", "button")
        assert listed(page) == ["waived", "healthy"]
        page.get_by_role("searchbox").fill("AL")
        follow(page, "Search", "button")
        assert (listed(page), page.inner_text("#count b")) == (["healthy"], "1 run")
        follow(page, "All")
        assert listed(page) == ["rival", "healthy"]


def test_a_runs_page_leads_with_the_cause_where_it_began_and_the_checkpoints(site):
    with site("/") as page:
        follow(page, "collapsed")
        assert "from round 45 to 59" in page.inner_text("#no-collapse")
        tops = [page.locator(each).bounding_box()["y"] for each in ("#no-collapse", "#checkpoints", "#run")]
        assert tops == sorted(tops) and tops[1] < WIDE["height"]
        assert page.locator("#checkpoints .badge").all_inner_texts() == ["FAIL"] * 2 + ["PASS"] * 4
        assert page.locator("#checkpoints tr", has_text="may be promoted").locator("td").first.inner_text() == "40"
        colours = page.eval_on_selector_all("#marks .shade", "all => all.map(each => each.style.color)")
        assert len(set(colours)) == len(colours) >= 2
        assert page.inner_text("#standing") == "The checkpoint of version 40 may be promoted"
        follow(page, "may be promoted")
        assert page.inner_text("#standing") == "This checkpoint may be promoted"
        assert "version 40" in page.inner_text(".banner")


def test_one_click_leads_from_a_finding_to_its_samples_and_another_to_a_task_early_and_late(site):
    with site("/runs/collapsed") as page:
        with page.expect_navigation():
            page.locator("#no-collapse").get_by_role("link", name="Samples behind this").click()
        rounds = [int(re.match(r"Round (\d+)", each)[1]) for each in page.locator(".group h4").all_inner_texts()]
        assert rounds and min(rounds) >= 45
        assert "the sum is" in page.inner_text(".sample pre")
        with page.expect_navigation():
            page.locator(".group h4 a").first.click()
        early, late = (page.locator(f"#{side} .group").first for side in ("early", "late"))
        assert (early.inner_text()[:8], late.inner_text()[:9]) == ("Round 0,", "Round 59,")
        assert early.bounding_box()["y"] == late.bounding_box()["y"]
        follow(page, "Next")
        page.reload()
        assert page.inner_text("#early h4").startswith("Round 5,")
        follow(page, "Previous")
        page.get_by_role("searchbox").fill("add 17 AND")
        follow(page, "Search", "button")
        assert page.locator("mark").all_inner_texts() == ["Add 17 and"]
        follow(page, "Overview")
        assert page.title().startswith("FAIL: collapsed")


def test_waivers_the_audit_and_the_baseline_are_shown(site):
    with site("/runs/waived") as page:
        assert page.inner_text("#standing") == "May be promoted"
        assert page.inner_text("#truncation .badge") == "WAIVED"
        assert "by release-team, until 2999-01-01; for the status fail; used in this verdict" in page.inner_text(
            "#waivers"
        )
        assert "rewarded answers are wrong" in page.inner_text("#audit")
        follow(page, "rival")
        assert page.title().startswith("Not judged: rival")


def test_a_run_in_training_shows_its_curves_and_no_verdict(site):
    with site(f"/runs/{LONG_NAME}", NARROW) as page:
        assert page.locator("canvas:visible").count() == 4
        assert "25 rounds" in page.inner_text("#run")
        assert re.search("just now|ago", page.inner_text("#heard"))
        assert "out/step-20" in page.inner_text("#checkpoints")
        assert not re.search(r"\b(pass(?!@)|fail|inconclusive)", page.inner_text("main"), re.IGNORECASE)


def test_a_stale_pass_has_nothing_green_and_shows_the_run_as_it_is_now(site):
    with site("/runs/grown") as page:
        assert "has grown" in page.get_by_role("alert").inner_text()
        assert (page.inner_text("#standing"), page.locator(".pass").count()) == ("Cannot be promoted", 0)
        assert ("PASS" in page.title(), page.inner_text(".word")) == (False, "STALE PASS")
        assert "30 rounds" in page.locator("#run dl").first.inner_text()


@on_both_databases
def test_earlier_verdicts_are_paged_and_link_to_the_latest(site):
    with site("/runs/healthy") as page:
        assert not page.get_by_role("alert").count()
        follow(page, "All verdicts")
        stranger, latest = (" ".join(row.split()[3:]) for row in page.locator("tr").all_inner_texts()[1:3])
        assert stranger == f"INCONCLUSIVE checkpoint-matches {STRANGER} not of this run"
        assert latest == "MAY BE PROMOTED latest on the run 30 none named"
        assert page.locator("td a").count() == 50
        follow(page, "Older verdicts")
        assert page.locator("td a").count() == 7
        with page.expect_navigation():
            page.locator("td a").last.click()
        assert page.title().startswith("INCONCLUSIVE")
        assert "earlier verdict" in page.get_by_role("alert").inner_text()
        follow(page, "Go to the latest verdict")
        assert page.title().startswith("PASS: healthy")
        follow(page, "All runs")
        assert page.inner_text("h1") == "Runs"


def test_a_tapes_text_stays_text_and_other_scripts_are_shown(site):
    with site("/runs/broken") as page:
        assert MARKUP not in page.inner_text("#rewards-numeric")  # A reward of the wrong type may be an answer.
        assert MARKUP in page.inner_text("#evidence")
        with page.expect_navigation():
            page.locator("#tasks a").first.click()
        assert page.text_content(".prompt pre") == OTHER_SCRIPTS
        lines = "\n".join(AWKWARD_TEXTS).split("\n")
        assert page.text_content(".completion pre").split("\n") == [printable(line) for line in lines]
        page.get_by_role("searchbox").fill(AWKWARD_TEXTS[1])
        follow(page, "Search", "button")
        assert page.locator("mark").first.text_content() == AWKWARD_TEXTS[1]
        assert page.locator("script, img").count() == 0


@pytest.mark.parametrize(
    "path", ["/runs/absent", "/no/such%2Fpage/here/", "/?promotable=maybe", "/compare?a=grown&b=absent"]
)
def test_an_error_is_a_page_with_a_way_back(site, path):
    with site(path, refusals=[404, 422]) as page:
        assert page.get_by_role("alert").inner_text()
        follow(page, "All runs")
        assert page.inner_text("h1") == "Runs"


def test_two_runs_are_picked_from_the_list_and_a_flipped_task_leads_to_its_answers(site):
    with site("/?q=mix", NARROW) as page:
        page.get_by_label("mix-a as A").check()
        page.get_by_label("mix-b as B").check()
        follow(page, "Compare A with B", "button")
        assert (page.url, page.inner_text("#better")) == (f"{site.url}/compare?b=mix-b&a=mix-a", "mix-b is better")
        assert page.locator("canvas:visible").count() == page.locator("figure").count() >= 3
        assert page.locator("figure").first.locator(".legend li").all_inner_texts() == ["mix-a", "mix-b"]
        follow(page, "Swap A and B")
        assert page.inner_text("#better") == "mix-b is better"
        assert page.inner_text("#domains td") == "chat"
        with page.expect_navigation():
            page.locator("#worse a").nth(1).click()
        assert "mix-a" in page.inner_text("#late .sample")


def test_one_click_selects_a_whole_digest(site):
    with site("/runs/stopped/?utm_source=chat", NARROW) as page:
        page.locator("#checkpoints .digest").first.click()
        assert re.fullmatch("sha256:[0-9a-f]{64}", page.evaluate("getSelection().toString()").strip())


def test_another_teams_run_does_not_sign_a_reader_out(site, tmp_path):
    with site(None, NARROW, refusals=[401, 403]) as page:
        realms = answer_logins(page, [f" {new_token(site.database, 'read', runs=['mix-*'])} "])
        page.goto(f"{site.url}/")
        assert "limited to the runs mix-*" in page.inner_text("#token")
        page.screenshot(path=tmp_path / "limited.png")
        page.goto(f"{site.url}/runs/collapsed")
        assert "limited to the runs mix-*" in page.get_by_role("alert").inner_text()
        follow(page, "All runs")
        assert (listed(page), realms) == (["mix-b", "mix-a"], ["rl-gate"])


@pytest.mark.parametrize("has_scripts", [True, False])
def test_signing_out_forgets_both_tokens(site, has_scripts):
    with site(None, refusals=[401], java_script_enabled=has_scripts) as page:
        realms = answer_logins(page, tokens := [new_token(site.database, "read"), new_token(site.database, "text")])
        for path in ("/", "/runs/collapsed/samples", "/"):
            assert page.goto(site.url + path).status == 200
        follow(page, "Sign out")
        for step in () if has_scripts else (1, 2):
            follow(page, f"go on to step {step} of 2")
        page.get_by_role("heading", name="Signed out").wait_for()
        assert len(realms) == (2 if has_scripts else 4)
        assert [page.goto(site.url + path).status for path in ("/runs/collapsed/samples", "/")] == [401, 401]
        tokens.append(new_token(site.database, "read", name=(name := f"another-{has_scripts}")))
        follow(page, "Give another token")
        assert page.inner_text("#token bdi") == name


def test_a_reader_is_asked_once_for_a_text_token_and_keeps_both(site, tmp_path):
    with site(None, refusals=[401]) as page:
        tokens = [new_token(site.database, "judge"), new_token(site.database, "read")]
        realms = answer_logins(page, tokens)
        page.goto(f"{site.url}/")
        follow(page, "collapsed")
        follow(page, "Samples")
        page.screenshot(path=tmp_path / "cancelled.png")
        assert "lacks the scope text" in page.get_by_role("alert").inner_text()
        follow(page, "Back to the run")
        tokens.append(new_token(site.database, "text"))
        follow(page, "Samples")
        assert "the sum is" in page.inner_text(".sample pre")
        page.goto(f"{site.url}/runs/collapsed/verdicts")
        follow(page, "Overview")
        follow(page, "Samples")
        follow(page, "All runs")
        assert page.inner_text("h1") == "Runs"
        assert realms == ["rl-gate", "rl-gate", "rl-gate text", "rl-gate text"]
