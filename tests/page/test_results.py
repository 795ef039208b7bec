"""What the page says of a job, in Chromium."""

import base64
import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.conftest import program
from tests.page.steps import PHONE, choose, jobs_shown, run
from tests.support.photos import jpeg, pixels_of
from tests.support.service import ENDLESS


def test_the_lens_the_downloads_and_the_curl_line_match_the_job(home, local, tmp_path):
    name = 'it\'s a cat; $(x),"y".jpg'
    choose(home, name)
    home.select_option("#attack", "pgd")
    home.fill("#target", "sunflower")
    home.click("text=Run attack")
    with home.expect_download() as download:
        home.get_by_role("button", name="Download adversarial.png").click()
    assert download.value.suggested_filename.endswith("y_-flower_cnn-pgd-adversarial.png")
    png = download.value.path().read_bytes()
    assert png == local.http.get(jobs_shown(home, local)[0]["result"]["files"]["adversarial.png"]).content

    home.locator(".lens").press("ArrowRight")
    expect(home.get_by_text("Pixel 65, 64")).to_contain_text(f"→ ({', '.join(map(str, pixels_of(png)[64, 65]))})")
    home.get_by_label("Zoom").press("End")
    expect(home.locator(".lens img").first).to_have_css("transform", "matrix(32, 0, 0, 32, 0, 0)")

    (tmp_path / name).write_bytes(jpeg())
    program("curl")
    again = json.loads(subprocess.check_output(home.inner_text("pre"), shell=True, cwd=tmp_path))
    assert base64.b64decode(again["result"]["images"]["adversarial"].partition(",")[2]) == png


def test_a_missed_target_and_a_defence_are_named(home, local):
    choose(home)
    home.select_option("#attack", "fgsm")
    home.fill("#target", "sunflower")
    home.get_by_label("Budget ε").first.fill("1/255")
    home.click("text=Full size, JPEG")
    home.fill("#field-defence", "blur:1")
    run(home)
    [job] = jobs_shown(home, local)
    expect(home.locator(".badge")).to_have_text("Missed the target")
    expect(home.locator(".verdict p")).to_contain_text("The attack missed sunflower, and")
    expect(home.locator(".verdict")).to_contain_text("1 gradient,")
    expect(home.locator(".defence h3")).to_have_text("The defence: a blur of σ 1")
    for line, attacker in enumerate((job["result"], job["result"]["unaware"])):
        expect(home.locator(".defence tbody tr").nth(line)).to_contain_text(
            f"L2 {attacker['norms']['l2']:.3g}, L∞ 1/255"
        )


@pytest.mark.slow
def test_compared_attacks_share_the_budget_and_outlast_a_deleted_one(home, local):
    choose(home)
    home.select_option("#attack", "fgsm")
    home.fill("#epsilon", "1/255")
    home.click("text=Compare with other attacks")
    for attack in ("pgd", "deepfool"):
        home.locator("#compare").get_by_label(attack, exact=True).check()
    run(home)
    first, *others = jobs_shown(home, local)
    assert [job["request"].get("epsilon") for job in (first, *others)] == [1 / 255, 1 / 255, None]
    expect(home.locator(".tile img[src]")).to_have_count(3)
    local.http.delete(f"/jobs/{first['id']}")
    home.reload()
    expect(home.locator(".tile img[src]")).to_have_count(2)
    expect(home.locator(".tile").first).to_contain_text("There is no such job. It may have expired or been deleted.")
    home.get_by_role("button", name="deepfool").click()
    expect(home.get_by_text("deepfool on flower_cnn")).to_be_visible()


@pytest.mark.slow
def test_a_quick_attack_is_shown_while_a_slow_one_runs(home, local):
    slow, quick = local.submit(jpeg(), **ENDLESS), local.submit(jpeg(), model="flower_cnn", attack="fgsm")
    home.goto(f"{local.url}/#/jobs/{slow},{quick}")
    expect(home.locator(".tile").last.locator("img[src]")).to_be_visible()
    home.get_by_role("button", name="Cancel").click()
    expect(home.locator(".tile").first).to_contain_text("Cancelled")


@pytest.mark.parametrize("screen", [{"width": 1280, "height": 800}, pytest.param(PHONE, marks=pytest.mark.slow)])
def test_run_progress_and_the_answer_stay_in_view(home, local, screen):
    home.set_viewport_size(screen)
    choose(home)
    home.select_option("#attack", "ddn")
    for section in home.locator("#photo-form summary").all():
        section.click()
    home.fill("#ddn-steps", "100000")
    expect(home.locator("#photo-form .primary")).to_be_in_viewport(ratio=1)
    run(home)
    address = home.url
    expect(home.get_by_text(re.compile(r"ddn: step [1-9]\d* of 100000"))).to_be_in_viewport(ratio=1)
    home.locator("#photo-form .primary").click(force=True)
    home.get_by_role("button", name="Cancel").click()
    expect(home.get_by_text("The job was cancelled.")).to_be_in_viewport(ratio=1)
    assert address.endswith(local.http.get("/jobs").json()["jobs"][0]["id"])
    home.select_option("#attack", "fgsm")
    run(home)
    for answer in (home.locator(".badge"), home.get_by_role("button", name="Download adversarial.png")):
        expect(answer).to_be_in_viewport(ratio=1)
    assert home.evaluate("document.documentElement.scrollWidth") == screen["width"]


@pytest.mark.slow
def test_a_search_past_its_planned_steps_does_not_look_finished(home, local):
    job = local.attack(jpeg(), model="flower_cnn").json()
    job |= {"status": "running", "progress": {"done": 273, "total": 273}, "result": None}
    home.route("**/jobs/*", lambda route: route.fulfill(json=job), times=1)
    home.route("**/jobs/*", lambda route: route.fallback() if "wait=0" in route.request.headers["prefer"] else None)
    home.goto(f"{local.url}/#/jobs/{job['id']}")
    expect(home.get_by_text("lattice: 273 steps so far, and still working")).to_be_visible()
    expect(home.locator("progress:indeterminate")).to_be_visible()


def test_file_and_class_names_stay_text(home):
    home.select_option("#model", "masked")
    choose(home, "<img src=x onerror=alert(2)>.jpg")
    home.select_option("#attack", "fgsm")
    run(home)
    expect(home.locator(".badge")).to_be_visible()
    expect(home.locator(".bar", has_text="<img src=x onerror=alert(1)>")).to_have_count(2)
    home.click("#target")
    expect(home.get_by_role("option", name="<b>daisy</b>")).to_be_visible()
    expect(home.locator("img[src=x], .bar b, li b")).to_have_count(0)
    home.click("text=Past jobs")
    expect(home.get_by_role("link", name="<img src=x onerror=alert(2)>.jpg").first).to_be_visible()


@pytest.mark.slow
def test_a_full_size_jpeg_is_asked_for_shown_and_downloaded(home, local):
    choose(home)
    home.click("text=Full size, JPEG")
    home.select_option("#field-resolution", "original")
    home.fill("#field-survive", "jpeg:75")
    home.click("text=Run attack")
    expect(home.get_by_text("As a JPEG of quality 75: fooled")).to_be_visible()
    box = home.locator(".lens").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(451 / 300, rel=0.01)
    with home.expect_download() as download:
        home.get_by_role("button", name="Download adversarial.jpg").click()
    assert pixels_of(download.value.path().read_bytes()).shape == (300, 451, 3)
