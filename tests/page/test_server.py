"""Keys, a server that stops, and the OpenAPI page, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.conftest import program
from tests.page.steps import choose, run
from tests.support.stack import Stack, wait_until

pytestmark = pytest.mark.slow


def test_a_key_is_asked_for_and_forgotten_and_a_stopped_server_is_reported(page, tmp_path):
    program("redis-server")
    with Stack(tmp_path, on_redis=True, workers=0, api_keys="right") as stack:
        wait_until(lambda: stack.http.get("/healthz"))
        page.goto(stack.url)
        page.fill("#key", "wrong")
        page.press("#key", "Enter")
        expect(page.locator("#key-error")).to_be_visible()
        page.fill("#key", "right")
        page.press("#key", "Enter")
        expect(page.locator("#photo-form")).to_be_visible()
        choose(page)
        run(page)
        expect(page.locator("#output")).to_contain_text("Waiting for a worker")
        stack.api.kill()
        expect(page.locator("#server-state")).to_contain_text("The server cannot be reached.")
        stack.api.start()
        expect(page.locator("#server-state")).to_contain_text("No worker is running.")
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#output")).to_contain_text("cancelled")
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#key")).to_be_visible()
        assert page.evaluate("sessionStorage.length") == 0


def test_the_openapi_page_keeps_execute_near_and_its_reply_short(local, page):
    page.goto(f"{local.url}/docs")
    page.click(".opblock-summary:has([data-path='/attack'])")
    choose(page, field="input[type=file]")
    with page.expect_response(lambda response: "/attack" in response.url) as answered:
        page.click("button.execute")
    assert answered.value.json()["result"]["success"]
    reply = page.locator(".live-responses-table")
    expect(reply).to_contain_text("/adversarial.png")
    assert len(reply.inner_text()) < 6000
    assert reply.bounding_box()["y"] - page.locator("input[type=file]").first.bounding_box()["y"] < 1000
    assert page.inner_text(".curl-command pre").count("-F") == 1
    page.get_by_role("button", name="More fields").click()
    expect(page.locator("[data-property-name=step_size]")).to_be_visible()
    route = local.http.get("/openapi.json").json()["paths"]["/jobs/{job_id}/{file}"]["get"]
    assert sorted(each["name"] for each in route["parameters"]) == ["file", "job_id"]
