"""From a chart to a sample, in Chromium, on PostgreSQL and behind a proxy with a prefix."""

import re

import pytest
from playwright.sync_api import expect

from rl_gate_adapters.trl import record
from support.agents import agent_trainer
from support.answers import answered
from support.browser import NARROW, WIDE, behind_a_proxy, chromium, scrolls_sideways, visit
from support.pages import rollout, with_a_dip, with_a_fallen_eval
from support.server import new_token
from support.tiny_trl import by_tokens

PATIENCE = 120_000


@pytest.fixture(scope="module")
def site(server):
    server.add("dip", with_a_dip().to_bytes())
    server.add("fallen", with_a_fallen_eval().change({"truncated": lambda it: it["policy_version"] >= 30}).to_bytes())
    server.add("agent", answered(1, 1).change({"completion": rollout()}).to_bytes())
    for run in ("dip", "fallen"):
        server.judge(run)
    credentials = {"username": "anyone", "password": new_token(server.database, "read", "text")}
    with behind_a_proxy(server.url, "/tools/gate") as url, chromium() as browser:
        yield lambda path, size=WIDE, **more: visit(browser, url + path, size, http_credentials=credentials, **more)


def settled(page):
    expect(page.locator("#zoom")).to_have_attribute("aria-busy", "false", timeout=PATIENCE)


def point(page, share, chart=None):
    area = (chart or page).locator(".u-over").first
    area.hover(position={"x": share * area.bounding_box()["width"], "y": 100})
    return area.locator(".readout").inner_text().split("\n")


def click(page):
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()


def fits_a_phone_in_the_dark(page, picture):
    page.screenshot(path=picture.with_suffix(".png"), full_page=True)
    page.set_viewport_size(NARROW)
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=picture.with_suffix(".phone.png"), full_page=True)
    return not scrolls_sideways(page)


def test_a_drag_reaches_single_rounds_a_click_opens_one_and_back_keeps_the_zoom(site, tmp_path):
    with site("/runs/dip") as page:
        point(page, 0.607)
        page.screenshot(path=tmp_path / "whole.png")
        page.mouse.down()
        point(page, 0.627)
        page.mouse.up()
        settled(page)
        zoom, (place, value, _) = page.inner_text("#zoom output"), point(page, 0.52)
        number = int(place.removeprefix("round ").replace(",", ""))
        assert (1235 <= number <= 1244, value) == (True, "0")
        page.screenshot(path=tmp_path / "zoomed.png")
        click(page)
        assert {each.split(",")[0] for each in page.locator("h4").all_inner_texts()} == {f"Round {number}"}
        page.go_back()
        settled(page)
        assert page.inner_text("#zoom output") == zoom


def test_a_comparison_zooms_to_single_rounds_too(site):
    with site("/compare?a=fallen&b=dip") as page:
        point(page, 0.607)
        page.mouse.down()
        point(page, 0.627)
        page.mouse.up()
        settled(page)
        place, *values = point(page, 0.52)
        assert re.fullmatch(r"round 1,2(3[5-9]|4[0-4])", place)
        assert values == ["fallen", "none", "dip", "0"]


def test_a_finger_zooms_on_what_it_tapped_and_has_a_link_to_its_samples(site, tmp_path):
    with site("/runs/dip", NARROW, has_touch=True, is_mobile=True, color_scheme="dark") as page:
        area = page.locator(".u-over").first
        area.tap(position={"x": 0.617 * area.bounding_box()["width"], "y": 100})
        for _ in range(6):
            page.get_by_role("button", name="Zoom in").tap()
        settled(page)
        area.tap()
        page.screenshot(path=tmp_path / "tapped.png")
        assert not scrolls_sideways(page)
        with page.expect_navigation():
            page.locator("#opens").tap()
        assert re.match(r"Round 12[34]\d,", page.inner_text("h4"))


def test_a_finding_leads_to_its_chart_and_that_to_the_eval(site, tmp_path):
    with site("/runs/fallen") as page:
        for check, title in (("truncation", "Truncated"), ("no-collapse", "Evals")):
            page.locator(f"#{check} .where a").click()
            assert page.inner_text("figure:has(:target) b") == title
        assert page.inner_text("#no-collapse .glance") == "Evals"
        assert fits_a_phone_in_the_dark(page, tmp_path / "run")
        assert point(page, 0.95, page.locator("figure:has(:target)"))[0] == "version 40"
        click(page)
        assert page.inner_text("h4").startswith("Eval round 40,")


def test_a_result_stands_beside_its_call(site, tmp_path):
    with site("/runs/agent/samples", java_script_enabled=False) as page:
        asked, result = (page.locator(f".call .{side}").first.bounding_box() for side in ("asked", "result"))
        assert (asked["y"] == result["y"], asked["x"] < result["x"]) == (True, True)
        assert fits_a_phone_in_the_dark(page, tmp_path / "agent")


def test_a_real_trl_rollout_is_shown_as_its_turns(site, server, tmp_path):
    def look_up(digit: int) -> str:
        """Gives the digit.

        Args:
            digit: Which one.
        """
        return f"[assistant] It is {digit}."

    def fail() -> str:
        """Is broken."""
        raise ValueError("the sandbox is down")

    seen = []

    def witness(completions, completion_ids, **_):
        seen.extend(completions)
        return by_tokens(completion_ids)

    calls = {look_up: {"digit": 3}, fail: {}}
    trainer = agent_trainer(tmp_path, witness, calls, max_steps=1, max_completion_length=256, seed=0)
    record(trainer, tmp_path / "run.jsonl", text=True)
    trainer.train()
    assert server.command("push", tmp_path / "run.jsonl", "--run", "trl").code == 0
    messages = [message for completion in seen for message in completion]
    with site("/runs/trl/samples?whole=true") as page:
        speakers = page.locator(".completion .speaker bdi").all_inner_texts()
        assert speakers == ["assistant"] * sum(each["role"] == "assistant" for each in messages)
        answered_calls = page.locator(".call:has(.result pre)").all()
        shown = [
            (each.locator(".name").inner_text(), each.locator(".result pre").inner_text()) for each in answered_calls
        ]
        assert sorted(shown) == sorted((each["name"], each["content"]) for each in messages if each["role"] == "tool")
        assert {name for name, _ in shown} == {"look_up", "fail"}
        assert set(page.locator(".call:has(.result.fail) .name").all_inner_texts()) == {"fail"}
        with page.expect_navigation():
            page.locator(".sample:has(.result pre) .index").first.click()
        assert fits_a_phone_in_the_dark(page, tmp_path / "trl")
