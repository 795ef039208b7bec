"""A model that gives only labels, through the API, the client and the page."""

import pytest
from playwright.sync_api import expect

import greenfly
from tests.page.steps import choose, jobs_shown, run
from tests.support.datasets import crops
from tests.support.photos import jpeg, tensor_of
from tests.support.service import assert_problem, evaluate, table_of

TAKEN = ["transfer", "decision", "black_box", "spatial", "corrupt"]


def top_class(local, photo):
    return greenfly.Client(local.url).predict(photo, model="labels_only")[0].label


@pytest.fixture
def two_classes(local):
    """A photo, and another of another class."""
    by_class = {top_class(local, photo): photo for photo in (jpeg("coffee"), jpeg("rocket"), jpeg(), *crops(6, 128))}
    return list(by_class.items())[:2]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"attack": "square"}, "square needs scores, and labels_only gives only labels. It takes " + ", ".join(TAKEN)),
        ({"target": "rose"}, "needs an image of that class"),
        ({"attack": "black_box", "target": "least_likely"}, "no class is the least likely"),
        ({"attack": "transfer"}, "transfer needs surrogates"),
        ({"attack": "transfer", "surrogates": "nobody"}, "There is no model"),
        ({"attack": "transfer", "surrogates": "mnist_cnn"}, "no class of the same name"),
        ({"attack": "transfer", "surrogates": "inception_v3", "target": "tulip"}, "has no class 'tulip'"),
        ({"attack": "transfer", "surrogates": "labels_only", "model": "flower_cnn"}, "gives only labels"),
    ],
)
def test_what_it_cannot_take_is_named(local, fields, words):
    assert local.http.get("/models/labels_only").json()["attacks"] == TAKEN
    assert_problem(local.attack(jpeg(), **{"model": "labels_only"} | fields), 422, words)


@pytest.mark.slow
@pytest.mark.parametrize("resolution", ["model", "original"])
def test_a_targeted_decision_starts_from_the_upload(local, stock, two_classes, resolution):
    (_, photo), (target, start) = two_classes
    fields = {"model": "labels_only", "target": target, "steps": 100, "resolution": resolution}
    client = greenfly.Client(local.url)
    example = client.attack(photo, target_image=start, **fields)
    assert (example.success, example.result.queries <= 100) == (True, True)
    assert top_class(local, example.file("adversarial.png")) == target
    assert client.attack(photo, target_image=photo, **fields).job.outcome == "no start"


@pytest.mark.slow
def test_surrogates_of_other_sizes_and_classes_work_together(service, stock):
    fields = {"attack": "transfer", "surrogates": "flower_cnn_robust, Inception_v3", "steps": 4, "epsilon": "40/255"}
    job = service.attack(jpeg("coffee"), model="labels_only", transfer_to="labels_only", **fields).json()
    png, result = service.http.get(job["result"]["files"]["adversarial.png"]).content, job["result"]
    assert (result["success"], result["queries"], result["gradients"]) == (True, 2, 8)
    assert result["after"] == [result["transfers"][0]["after"]]
    assert stock("flower_cnn")(tensor_of(png)).argmax() == result["after"][0]["index"]


@pytest.mark.slow
def test_an_evaluation_takes_starts_from_the_dataset_and_says_what_the_attacker_had(local, two_classes):
    files, target = {f"{label}/a.png": photo for label, photo in two_classes}, two_classes[0][0]
    attacks = [{"target": target, "steps": 40}, {"attack": "transfer", "surrogates": "flower_cnn", "steps": 3}]
    result = evaluate(local, files, attacks, model="labels_only").json()["result"]
    assert (result["attacks"][0]["success_rate"], result["attacks"][1]["queries"]) == (1, 2)
    assert {row["queries"] for row in table_of(local, result) if row["attack"] == "transfer"} == {"2"}
    report = " ".join(local.http.get(result["files"]["report.html"]).text.split())
    assert "had the model's top class alone, and the gradients of flower_cnn" in report


@pytest.mark.slow
def test_the_page_offers_only_what_it_takes(page, local, two_classes):
    (_, photo), (target, start) = two_classes
    page.goto(local.url)
    page.select_option("#model", "labels_only")
    expect(page.locator("#attack option")).to_have_text(["decision", "transfer", "black_box", "spatial", "corrupt"])
    choose(page, content=photo)
    page.fill("#target", target)
    choose(page, content=start, field="#target-image")
    page.press("#target", "Escape")
    page.click("text=Attack parameters")
    page.fill("#decision-steps", "40")
    run(page)
    expect(page.locator(".verdict")).to_contain_text(f"{jobs_shown(page, local)[0]['result']['queries']} queries")
    expect(page.locator(".badge")).to_have_text("Fooled")
    page.click("nav >> text=Dataset")
    page.get_by_label("How robust is it").check()
    page.select_option("#dataset-model", "labels_only")
    expect(page.locator("#dataset-attacks :checked:enabled")).to_have_value("black_box")
