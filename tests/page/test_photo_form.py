"""The form for one photo, in Chromium."""

import io

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.page.steps import choose, drop, jobs_shown, run
from tests.support.photos import jpeg, photo, saved


def test_the_first_example_turns_a_right_answer_wrong_by_keyboard_alone(page, local):
    page.goto(local.url)
    page.get_by_role("button", name="Try a sample").first.press("Enter")
    expect(page.locator("#prediction")).to_contain_text("The model sees espresso")
    expect(page.locator(".bar")).to_have_count(5)
    for _ in range(3):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".badge")).to_have_text("Fooled")
    [job] = jobs_shown(page, local)
    expect(page.locator("#output h2")).to_have_text(f"espresso → {job['result']['after'][0]['label']}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "right"),
    [("inception_v3", "espresso"), ("mnist_cnn", "7"), ("mnist_cnn_robust", "7"), ("cifar10_cnn", "cat")],
)
def test_a_sample_is_classified_rightly_and_surely(home, local, model, right):
    home.select_option("#model", model)
    expect(sample := home.get_by_role("button", name="Try a sample")).to_have_count(1)
    sample.click()
    run(home)
    top = jobs_shown(home, local)[0]["result"]["before"][0]
    assert (top["label"], top["probability"] > 0.8) == (right, True)


def test_a_model_with_no_sample_says_what_it_knows(home):
    expect(home.locator("#samples")).to_have_text("It knows daisy, dandelion, rose, sunflower, tulip.")


def test_a_photo_can_be_dropped_pasted_and_chosen_twice(home, tmp_path):
    (path := tmp_path / "dropped.jpg").write_bytes(jpeg())
    home.context.grant_permissions(["clipboard-read", "clipboard-write"])
    home.evaluate(
        "bytes => navigator.clipboard.write([new ClipboardItem({'image/png': "
        "new Blob([new Uint8Array(bytes)], {type: 'image/png'})})])",
        list(saved(photo().resize((64, 64)))),
    )
    choose(home)
    home.keyboard.press("Control+V")
    expect(home.locator("#photo-name")).to_have_text("image.png")
    drop(home, "#output", path)
    expect(home.locator("#photo-name")).to_have_text("dropped.jpg")
    expect(home.locator("#prediction")).to_contain_text("The model sees")
    expect(home.locator("[name=image]")).to_have_value("")  # Or the browser would ignore the same file.


def test_errors_appear_beside_their_field_and_go_once_it_is_mended(home):
    choose(home, content=b"words")
    expect(home.locator("[data-field=image] .error")).to_contain_text("not an image")
    choose(home)
    home.select_option("#attack", "fgsm")
    expect(home.locator("#epsilon")).to_have_attribute("placeholder", "8/255")
    home.fill("#epsilon", "8")
    home.click("text=Run attack")
    expect(home.locator("#photo-form .error")).to_have_count(1)
    expect(home.locator("[data-field=epsilon] .error")).to_contain_text("did you mean 8/255")
    home.fill("#epsilon", "8/255")
    expect(home.locator("#photo-form :is(.error, [aria-invalid])")).to_have_count(0)


def test_suggestions_are_ranked_told_apart_and_picked(home):
    home.select_option("#model", "inception_v3")
    options = home.locator("#target-options li")
    home.fill("#target", "retriev")
    expect(options).to_have_text(
        [f"{kind} retriever" for kind in ("flat-coated", "curly-coated", "golden", "Labrador", "Chesapeake Bay")]
    )
    options.nth(2).click()
    expect(home.locator("#target")).to_have_value("golden retriever")
    home.fill("#target", "crane")
    expect(options).to_have_text(["crane bird", "crane machine"])
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        home.keyboard.press(key)
    expect(home.locator("#target")).to_have_value("crane machine")
    expect(options).to_have_count(0)


def test_nothing_typed_is_lost_or_sent_to_the_wrong_attack(home, local):
    home.select_option("#attack", "pgd")
    home.click("text=Attack parameters")
    typed = {"#epsilon": "2/255", "#target": "tulip", "#pgd-steps": "3"}
    for field, value in typed.items():
        home.fill(field, value)
    for field, value in (("#attack", "lattice"), ("#model", "faulty"), ("#attack", "bim")):
        home.select_option(field, value)
    home.reload()
    for field, value in (typed | {"#model": "faulty", "#attack": "bim"}).items():
        expect(home.locator(field)).to_have_value(value)
    home.select_option("#model", "flower_cnn")
    choose(home)
    run(home)
    assert jobs_shown(home, local)[0]["sent"] == {
        "model": "flower_cnn",
        "attack": "bim",
        "target": "tulip",
        "epsilon": "2/255",
    }


@pytest.mark.slow
def test_an_opened_job_offers_its_photo_and_settings_to_vary(home, local):
    fields = {"model": "cifar10_cnn", "attack": "pgd", "norm": "l2", "epsilon": "0.25", "steps": "3", "label": "cat"}
    job = local.attack(("pet.jpg", jpeg()), **fields).json()
    home.goto(f"{local.url}/#/jobs/{job['id']}")
    expect(home.locator("#model")).to_have_value("flower_cnn")  # That was an edit.
    home.get_by_role("button", name="Use this job's photo and settings").click()
    home.reload()
    expect(home.locator("#photo-name")).to_have_text("pet.jpg")
    home.fill("#epsilon", "0.5")
    run(home)
    [varied] = jobs_shown(home, local)
    assert (varied["sent"], varied["result"]["before"]) == (fields | {"epsilon": "0.5"}, job["result"]["before"])
    choose(home, "another.jpg")
    expect(home.locator("#field-label")).to_have_value("")


@pytest.mark.slow
def test_only_what_is_painted_changes(home, local):
    choose(home)
    home.click("text=Where it may change")
    expect(home.locator("#preview")).to_be_visible()
    home.get_by_role("button", name="Paint on the photo").click()
    box = home.locator("#paint").bounding_box()
    home.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 0.5 * box["height"])
    home.mouse.down()
    home.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 0.5 * box["height"])
    home.mouse.up()
    home.get_by_role("button", name="Done").click()
    expect(home.locator("#mask-name")).to_have_value("Only what you painted")
    home.select_option("#attack", "fgsm")
    run(home)
    change = np.load(
        io.BytesIO(local.http.get(jobs_shown(home, local)[0]["result"]["files"]["perturbation.npy"]).content)
    )
    down = change.nonzero()[0]  # The brush is 12% of the long side, which is 23 of the model's pixels.
    assert [down.min(), down.max()] == pytest.approx([53, 74], abs=2)
    choose(home, "another.jpg")
    expect(home.locator("#mask-name")).to_have_value("")
