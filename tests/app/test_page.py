"""The web page, in Chromium."""

import base64
import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.conftest import program
from tests.support.datasets import zipped
from tests.support.photos import jpeg, pixels_of
from tests.support.service import unlabelled
from tests.support.stack import Stack, wait_until

expect.set_options(timeout=30_000)


@pytest.fixture
def home(page, local):
    page.goto(local.url)
    page.select_option("#model", "flower_cnn")
    return page


def choose(page, name="cat.jpg", content=None):
    page.set_input_files("[name=image]", {"name": name, "mimeType": "image/jpeg", "buffer": content or jpeg()})


def job_shown(page, stack):
    return stack.job(page.url.rpartition("/")[2])


def test_the_sample_is_attacked_by_keyboard_alone(page, local):
    page.goto(local.url)
    expect(page.locator("#model")).to_have_value("inception_v3")
    for _ in range(7):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#preview")).to_be_visible()
    for _ in range(3):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".badge")).to_have_text("Fooled")
    result = job_shown(page, local)["result"]
    expect(page.locator("#output h2")).to_have_text(f"{result['before'][0]['label']} → {result['after'][0]['label']}")
    expect(page.locator(".bar")).to_have_count(10)


def test_the_lens_the_downloads_and_the_curl_line_match_the_job(home, local, tmp_path):
    name = 'it\'s a cat; $(x),"y".jpg'
    choose(home, name)
    home.select_option("#attack", "pgd")
    home.fill("#target", "sunflower")
    home.click("text=Run attack")
    with home.expect_download() as download:
        home.get_by_role("button", name="Download adversarial.png").click()
    png = download.value.path().read_bytes()
    assert png == local.http.get(job_shown(home, local)["result"]["files"]["adversarial.png"]).content

    home.locator(".lens").press("ArrowRight")
    expect(home.get_by_text("Pixel 65, 64")).to_contain_text(f"→ ({', '.join(map(str, pixels_of(png)[64, 65]))})")
    home.get_by_label("Zoom").press("End")
    expect(home.locator(".lens img").first).to_have_css("transform", "matrix(32, 0, 0, 32, 0, 0)")

    (tmp_path / name).write_bytes(jpeg())
    program("curl")
    again = json.loads(subprocess.check_output(home.inner_text("pre"), shell=True, cwd=tmp_path))
    assert base64.b64decode(again["result"]["images"]["adversarial"].partition(",")[2]) == png


@pytest.mark.parametrize("event", ["drop", "paste"])
def test_a_photo_can_be_dropped_or_pasted(home, event):
    home.evaluate(
        """([type, bytes]) => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], "given.jpg", {type: "image/jpeg"}));
            const Kind = type === "drop" ? DragEvent : ClipboardEvent;
            dispatchEvent(new Kind(type, {dataTransfer: data, clipboardData: data}));
        }""",
        [event, list(jpeg())],
    )
    expect(home.locator("#photo-name")).to_have_text("given.jpg")
    expect(home.locator("#preview")).to_be_visible()


def test_errors_appear_beside_their_field(home):
    choose(home, content=b"words")
    home.click("text=Run attack")
    expect(home.locator("[data-field=image] .error")).to_contain_text("not an image")
    home.select_option("#attack", "fgsm")
    home.click("text=Attack parameters")
    expect(home.get_by_label("epsilon")).to_have_attribute("placeholder", "8/255")
    home.get_by_label("epsilon").fill("8")
    home.click("text=Run attack")
    expect(home.locator("[data-field=epsilon] .error")).to_contain_text("did you mean 8/255")
    expect(home.locator("#photo-form .error")).to_have_count(1)


@pytest.mark.slow
def test_attacks_are_compared_on_a_phone_and_reopened_by_link(home, local):
    home.set_viewport_size({"width": 360, "height": 740})
    choose(home)
    home.click("text=Compare with other attacks")
    for attack in ("fgsm", "deepfool"):
        home.locator("#compare").get_by_label(attack).check()
    home.click("text=Run attack")
    expect(home.locator("tbody tr")).to_have_count(3)
    home.reload()
    home.get_by_role("button", name="deepfool").click()
    expect(home.get_by_text("deepfool on flower_cnn")).to_be_visible()
    assert home.evaluate("document.documentElement.scrollWidth") == 360
    home.click("text=Past jobs")
    home.locator("tbody tr", has_text="fgsm").first.get_by_role("link").click()
    expect(home.get_by_text("fgsm on flower_cnn")).to_be_visible()


def test_progress_is_shown_and_a_job_can_be_cancelled(home):
    choose(home)
    home.select_option("#attack", "ddn")
    home.click("text=Attack parameters")
    home.locator("#field-steps").fill("100000")
    home.click("text=Run attack")
    expect(home.locator("#output")).to_contain_text(re.compile(r"ddn: [1-9]\d* of 100000"))
    home.click("text=Cancel")
    expect(home.locator("#output")).to_contain_text("cancelled")


def test_file_and_class_names_stay_text(home):
    home.select_option("#model", "masked")
    choose(home, "<img src=x onerror=alert(2)>.jpg")
    home.select_option("#attack", "fgsm")
    home.click("text=Run attack")
    expect(home.locator(".bar", has_text="<img src=x onerror=alert(1)>")).to_have_count(2)
    expect(home.locator("img[src=x], .bar b")).to_have_count(0)


def test_a_dataset_is_uploaded_and_its_report_read(home):
    home.click("nav >> text=Dataset")
    home.set_input_files(
        "#dataset", {"name": "set.zip", "mimeType": "application/zip", "buffer": zipped(unlabelled(3))}
    )
    home.select_option("#dataset-model", "flower_cnn")
    home.click("button:text('Evaluate')")
    expect(home.frame_locator("iframe").locator("h1")).to_have_text("Robustness of flower_cnn")
    expect(home.frame_locator("iframe").locator(".chart")).to_have_count(2)


@pytest.mark.slow
def test_it_asks_for_a_key_when_one_is_needed(page, tmp_path):
    program("redis-server")
    with Stack(tmp_path, on_redis=True, workers=0, api_keys="right") as stack:
        wait_until(lambda: stack.http.get("/healthz"))
        page.goto(stack.url)
        page.fill("#key", "wrong")
        page.press("#key", "Enter")
        expect(page.locator("#key-error")).to_be_visible()
        page.fill("#key", "right")
        page.press("#key", "Enter")
        page.click("text=Try a sample")
        expect(page.locator("#preview")).to_be_visible()
        page.click("text=Run attack")
        expect(page.locator("#output")).to_contain_text("Waiting for a worker")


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
