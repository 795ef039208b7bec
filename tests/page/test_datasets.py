"""The form for a dataset, and past jobs, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.page.steps import choose, drop, jobs_shown, run
from tests.support.datasets import zipped
from tests.support.photos import jpeg
from tests.support.service import ENDLESS, QUICK, evaluate, table_of, unlabelled


@pytest.fixture
def form(home):
    home.click("nav >> text=Dataset")
    home.select_option("#dataset-model", "flower_cnn")
    return home


def test_a_dataset_is_uploaded_and_its_report_read(form):
    choose(form, "set.zip", zipped(unlabelled(3)), "#dataset")
    run(form, "Evaluate")
    expect(form.frame_locator("iframe").locator("h1")).to_have_text("Robustness of flower_cnn")
    expect(form.frame_locator("iframe").locator(".chart")).to_have_count(2)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["dropped", "chosen"])
def test_a_folder_is_evaluated_as_the_question_asks(form, local, tmp_path, how):
    names = ["rose/é.png", *(f"tulip/{index}.png" for index in range(104))]  # A browser lists a hundred at a time.
    for name, png in zip(names, unlabelled(105).values(), strict=True):
        (path := tmp_path / "garden" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png)
    drop(form, "#output", tmp_path / "garden") if how == "dropped" else form.set_input_files(
        "#folder", tmp_path / "garden"
    )
    expect(form.locator("#dataset-name")).to_have_text("garden, with 105 files")
    form.get_by_label("Does a defence only hide").check()
    form.click("#dataset-form >> text=Attacks")
    form.uncheck("#dataset-attack-square")
    form.select_option("#dataset-norm", "l2")
    form.fill("#dataset-epsilon", "20, 30")
    form.click("text=Target, defence")
    form.fill("#dataset-target", "daisy")
    form.fill("#dataset-limit", "2")
    run(form, "Evaluate")
    [job] = jobs_shown(form, local)
    asked = [[attack[name] for name in ("attack", "norm", "epsilon", "target")] for attack in job["request"]["attacks"]]
    assert asked == [["apgd", "l2", 20, 0], ["apgd", "l2", 30, 0]]
    assert (job["name"], job["result"]["labels"], job["result"]["skipped_count"]) == ("garden", "folders", 0)
    assert any(row["file"].endswith("rose/é.png") for row in table_of(local, job["result"]))


@pytest.mark.slow
def test_labels_go_to_their_own_field_and_only_with_their_own_dataset(form, local, tmp_path):
    (table := tmp_path / "labels.csv").write_text("file,label\n0.png,rose\n1.png,tulip\n")
    choose(form, "first.zip", zipped(unlabelled(2)), "#dataset")
    drop(form, "[data-field=labels]", table)
    expect(form.locator("#labels-name")).to_have_text("Labels: labels.csv")
    form.get_by_label("How small a change").check()
    run(form, "Evaluate")
    [first] = jobs_shown(form, local)
    choose(form, "second.zip", zipped(unlabelled(2)), "#dataset")
    form.wait_for_url("**/dataset")
    run(form, "Evaluate")
    outcomes = [(job["name"], job["result"]["labels"]) for job in (first, *jobs_shown(form, local))]
    assert outcomes == [("first.zip", "csv"), ("second.zip", "model")]


@pytest.mark.slow
def test_past_jobs_stay_fresh_and_can_be_deleted(home, local):
    for _ in range(51):
        local.submit(jpeg(), model="mnist_cnn", attack="fgsm")
    home.click("text=Past jobs")
    rows = home.locator(".history li")
    expect(rows).to_have_count(50)
    home.evaluate("() => { const more = document.querySelector('.history + button'); more.click(); more.click(); }")
    expect(rows.nth(50)).to_be_attached()
    job_id = local.submit(("new.jpg", jpeg()), **ENDLESS)
    expect(rows.first).to_contain_text("new.jpgcw on flower_cnnRunning")
    local.http.post(f"/jobs/{job_id}/cancel")
    expect(rows.first).to_contain_text("CancelledSent just nowExpires in 7 days")
    expect(rows.first.locator("img")).to_have_js_property("naturalWidth", 128)
    links = home.locator(".history a").evaluate_all("links => links.map(link => link.href)")
    assert len(set(links)) == len(links)
    home.once("dialog", lambda dialog: dialog.accept())
    rows.first.get_by_role("button", name="Delete").click()
    expect(rows.first).not_to_contain_text("new.jpg")
    assert local.http.get(f"/jobs/{job_id}").status_code == 404


@pytest.mark.slow
def test_two_evaluations_are_ticked_and_compared(home, local):
    files = {f"rose/{name}": png for name, png in unlabelled(3).items()}
    for model in ("flower_cnn", "flower_cnn_robust"):
        evaluate(local, files, [{"attack": "fgsm"}], model=model).raise_for_status()
    local.attack(jpeg(), **QUICK)
    home.click("text=Past jobs")
    for place in range(2):
        expect(home.get_by_role("button", name="Compare", exact=True)).to_be_disabled()
        home.get_by_role("checkbox").nth(place).check()
    home.get_by_role("button", name="Compare", exact=True).click()
    expect(home.frame_locator("iframe").locator("body")).to_contain_text("flower_cnn_robust")
