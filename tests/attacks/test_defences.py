import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from tests.support.photos import jpeg, saved, tensor_of

REFERENCES = {
    "blur:1": lambda png: torch.from_numpy(
        gaussian_filter(tensor_of(png).numpy(), (0, 0, 1, 1), mode="mirror", truncate=3)
    ),
    "jpeg:75": lambda png: tensor_of(saved(Image.open(io.BytesIO(png)), "JPEG", quality=75)),
    "bits:4": lambda png: (tensor_of(png) * 15).round() / 15,
}


def attacked(stack, **fields):
    job = stack.attack(jpeg("coffee"), model="flower_cnn", **fields).raise_for_status().json()
    return job, stack.http.get(job["result"]["files"]["adversarial.png"]).content


@pytest.mark.parametrize("defence", REFERENCES)
def test_an_adaptive_attack_gets_through_and_says_what_the_defended_model_sees(local, stock, defence):
    job, png = attacked(local, defense=defence.partition(":")[0].upper())
    result, probabilities = job["result"], stock("flower_cnn")(REFERENCES[defence](png))[0].softmax(0)
    assert (job["request"]["defence"], result["success"], result["success_rate"]) == (defence, True, None)
    assert [each["probability"] for each in result["after"]] == pytest.approx(
        probabilities.sort(descending=True).values, abs=1e-4
    )
    assert probabilities.argmax() != job["request"]["label"]


def test_the_unaware_figure_is_that_of_the_unaware_attack(local):
    beside = attacked(local, defence="blur:1")[0]["result"]["unaware"]
    (job, png), (_, undefended_png) = attacked(local, defence="blur:1", adaptive="false"), attacked(local)
    assert png == undefended_png
    assert beside == {key: job["result"][key] for key in ("success", "success_rate", "norms")}
    assert not beside["success"]


@pytest.mark.slow
def test_against_noise_the_success_rate_holds_for_fresh_draws(local, stock):
    job, png = attacked(local, defence="noise")
    result, noise = job["result"], torch.randn(60, 3, 128, 128, generator=torch.Generator().manual_seed(5))
    fooled = stock("flower_cnn")((tensor_of(png) + 0.05 * noise).clamp(0, 1)).argmax(1) != job["request"]["label"]
    assert result["success"]
    assert result["success_rate"] == pytest.approx(np.mean(fooled.numpy()), abs=0.2)
    again = local.http.post("/predict", files={"image": png}, data={"model": "flower_cnn", "defence": "noise:0.05"})
    assert again.json()["predictions"] == result["after"]


@pytest.mark.parametrize("defence", ["fog", "jpeg:0", "jpeg:7.5", "bits:9", "noise:nan", "blur:-1", "blur:x"])
def test_a_wrong_defence_is_refused(local, defence):
    reply = local.attack(jpeg(), defence=defence)
    assert (reply.status_code, reply.json()["field"]) == (422, "defence")


def test_transfer_is_judged_through_the_other_models_preprocessing(local):
    job, png = attacked(local, attack="pgd", transfer_to="Faulty, mnist_cnn")
    same, other = job["result"]["transfers"]
    assert (same["model"], same["transferred"]) == ("faulty", True)
    predicted = local.http.post("/predict", files={"image": png}, data={"model": "mnist_cnn"}).json()["predictions"]
    assert (other["after"], other["transferred"]) == (predicted[0], other["before"]["index"] != predicted[0]["index"])
    assert local.attack(jpeg(), transfer_to="vgg").json()["field"] == "transfer_to"
