"""Every reply is true of the file that it returns, on the real models."""

import base64
import io
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from greenfly.schemas.parameters import ATTACKS
from tests.support.photos import jpeg, photo, pixels_of, saved, tensor_of
from tests.support.service import assert_problem
from tests.support.toys import LABEL_ONLY, PHYSICAL


def check_against_the_files(stack, job, model):
    result, request = job["result"], job["request"]
    original, adversarial = (
        stack.http.get(result["files"][name]).content for name in ("original.png", "adversarial.png")
    )
    for png, top in ((original, result["before"]), (adversarial, result["after"])):
        logits = model(tensor_of(png))[0]
        assert [each["probability"] for each in top] == pytest.approx(logits.softmax(0).topk(5).values, abs=1e-4)
        assert top[0]["index"] == logits.argmax()
    goal = request.get("target", request.get("label"))
    lead = float(logits[goal] - np.delete(logits.numpy(), goal).max())
    assert result["success"] == ((lead if "target" in request else -lead) >= 0.001)
    change = (pixels_of(adversarial).astype(int) - pixels_of(original)).ravel() / 255
    orders = {"l0": 0, "l1": 1, "l2": 2, "linf": np.inf}
    assert result["norms"] == pytest.approx({norm: np.linalg.norm(change, order) for norm, order in orders.items()})


def test_a_photo_alone_fools_inception(service, stock):
    reply = service.http.post("/attack", files={"image": jpeg()})
    job = reply.json()
    result = job["result"]
    assert (reply.status_code, job["status"], job["error"], result["success"]) == (200, "done", None, True)
    assert (job["request"]["model"], job["request"]["attack"]) == ("inception_v3", "lattice")
    assert result["before"][0]["label"] in ("tabby", "tiger cat", "Egyptian cat")
    assert job["progress"]["done"] == job["progress"]["total"]
    assert result["norms"]["l2"] < 0.5
    check_against_the_files(service, job, stock("inception_v3"))

    files = {name: service.http.get(link).content for name, link in result["files"].items()}
    for name, uri in result["images"].items():
        assert base64.b64decode(uri.removeprefix("data:image/png;base64,")) == files[f"{name}.png"]
    perturbation = np.load(io.BytesIO(files["perturbation.npy"]))
    assert (perturbation.dtype, perturbation.shape) == (np.int16, (299, 299, 3))
    assert np.array_equal(pixels_of(files["original.png"]) + perturbation, pixels_of(files["adversarial.png"]))
    assert (
        np.abs(pixels_of(files["perturbation.png"]) - (128 + result["perturbation_scale"] * perturbation)).max() <= 0.5
    )
    assert Image.open(io.BytesIO(files["figure.png"])).width > 3 * 299

    again = service.http.post("/predict", files={"image": files["adversarial.png"]}).json()["predictions"]
    assert again == result["after"]


@pytest.mark.parametrize("attack", [name for name in ATTACKS if name not in LABEL_ONLY + PHYSICAL])
@pytest.mark.parametrize("targeted", [False, True], ids=["untargeted", "targeted"])
@pytest.mark.parametrize("model", ["flower_cnn", "inception_v3"])
@pytest.mark.slow
def test_each_attack_tells_the_truth(local, stock, model, attack, targeted):
    top = local.http.post("/predict", files={"image": jpeg("coffee")}, data={"model": model}).json()["predictions"]
    fields = {"model": model, "attack": attack, "target": top[2]["index"] if targeted else ""}
    fields |= {"epsilon": 0.15, "steps": 1500} if attack == "square" else {}
    job = local.attack(jpeg("coffee"), {"Prefer": "wait=115"}, **fields).json()
    assert job["result"]["success"] or attack == "fgsm"
    assert "images" not in job["result"]
    check_against_the_files(local, job, stock(model))


def test_psnr_and_ssim_are_scikit_images(local):
    result = local.attack(jpeg(), model="flower_cnn", attack="fgsm").json()["result"]
    pair = [pixels_of(local.http.get(result["files"][name]).content) for name in ("original.png", "adversarial.png")]
    assert result["psnr"] == pytest.approx(peak_signal_noise_ratio(*pair))
    assert result["ssim"] == pytest.approx(structural_similarity(*pair, channel_axis=2), abs=1e-4)


def test_an_attack_that_fails_is_done_without_success(local, stock):
    job = local.attack(jpeg(), model="flower_cnn", attack="pgd", epsilon="0").json()
    assert (job["status"], job["result"]["success"], job["result"]["psnr"]) == ("done", False, None)
    check_against_the_files(local, job, stock("flower_cnn"))


def test_a_misclassified_photo_is_adversarial_already(local):
    result = local.attack(jpeg(), label="goldfish").json()["result"]
    assert (result["success"], result["already_adversarial"], result["norms"]["l0"]) == (True, True, 0)


def test_the_request_in_a_reply_repeats_the_run(local):
    first = local.attack(jpeg(), inline=True, model="flower_cnn", attack="pgd", target="least_likely", seed=3).json()
    second = local.attack(jpeg(), inline=True, **first["request"]).json()
    assert first["request"]["target"] == first["result"]["before"][4]["index"]
    assert (second["request"], second["result"]["images"]) == (first["request"], first["result"]["images"])


def test_a_grey_model_returns_grey_files(local, stock):
    job = local.attack(jpeg(), model="mnist_cnn").json()
    check_against_the_files(local, job, stock("mnist_cnn"))
    assert np.load(io.BytesIO(local.http.get(job["result"]["files"]["perturbation.npy"]).content)).shape == (
        28,
        28,
        1,
    )


def test_the_file_name_and_content_type_do_not_matter(local):
    plain, odd = (
        local.http.post("/predict", files={"image": upload}).json()
        for upload in (("cat.jpg", jpeg(), "image/jpeg"), ("../ß <b>.txt", jpeg(), "text/plain"))
    )
    assert plain == odd


@pytest.mark.slow
def test_a_48_megapixel_photo_is_seen_like_its_small_twin(local):
    uploads = [saved(photo("coffee").resize(size), "JPEG", quality=90) for size in ((8000, 6000), (800, 600))]
    large, small = (local.http.post("/predict", files={"image": each}).json()["predictions"][0] for each in uploads)
    assert large["index"] == small["index"]


@pytest.mark.parametrize(
    ("request_options", "status", "words"),
    [
        ({}, 422, "image is missing"),
        ({"json": {"image": "x"}}, 422, "multipart form"),
        ({"data": {"image": "cat.jpg"}}, 422, "came as text"),
        ({"files": {"image": ("a.jpg", b"")}}, 422, "empty"),
        ({"files": {"image": b"words"}}, 415, "not an image"),
        ({"files": [("image", b"a"), ("image", b"b")]}, 422, "given twice"),
        ({"files": {"image": b"a", "steps": b"3"}}, 422, "came as a file"),
        ({"files": {"image": b"a"}, "data": {"model": "vgg"}}, 422, "Choose from inception_v3"),
        ({"files": {"image": b"a"}, "data": {"colour": "red"}}, 422, "does not take 'colour'"),
        ({"files": {"image": b"a"}, "params": {"model": "flower_cnn"}}, 422, "as a form field"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        (
            {"content": b"rubbish", "headers": {"content-type": "multipart/form-data; boundary=b"}},
            400,
            "multipart",
        ),
    ],
)
@pytest.mark.parametrize("route", ["/attack", "/predict"])
def test_bad_input_is_refused_with_its_cause(local, route, request_options, status, words):
    assert_problem(local.http.post(route, **request_options), status, words)


def test_an_upload_that_says_it_is_too_large_is_refused_unread(local):
    with socket.create_connection(("127.0.0.1", local.http.base_url.port), timeout=10) as connection:
        connection.sendall(b"POST /attack HTTP/1.1\r\nHost: localhost\r\nContent-Length: 70000000\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")


def test_an_upload_that_grows_too_large_is_refused(local):
    start = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    chunks = iter([start, *[bytes(2**20)] * 66])
    reply = local.http.post("/attack", content=chunks, headers={"content-type": "multipart/form-data; boundary=b"})
    assert_problem(reply, 413, "64 MB")


def test_unknown_routes_and_methods_are_problems_too(local):
    assert_problem(local.http.get("/nothing"), 404, "/docs")
    assert_problem(local.http.get("/attack"), 405, "GET")
    assert_problem(local.http.get("/models/vgg"), 404, "flower_cnn")


def test_the_catalogue_lists_classes_defaults_and_ranges(local):
    models = {model["name"]: model for model in local.http.get("/models").json()["models"]}
    assert (len(models["inception_v3"]["classes"]), models["inception_v3"]["status"]) == (1000, "ready")
    assert "graph rewriting" in models["inception_v3"]["speed_ups"]
    assert local.http.get("/models/Flower_CNN").json()["classes"] == [
        "daisy",
        "dandelion",
        "rose",
        "sunflower",
        "tulip",
    ]
    attacks = {attack["name"]: attack["parameters"] for attack in local.http.get("/attacks").json()["attacks"]}
    assert attacks.keys() == ATTACKS.keys()
    assert (attacks["pgd"]["epsilon"]["default"], attacks["pgd"]["epsilon"]["minimum"]) == (8 / 255, 0)
    assert (attacks["pgd"]["norm"]["enum"], attacks["pgd"]["step_size"]["type"]) == (["linf", "l2"], "number")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_api_process_never_loads_torch(service):
    service.attack(jpeg(), model="flower_cnn")
    maps = subprocess.check_output(["cat", f"/proc/{service.api.popen.pid}/maps"], text=True)
    assert "PIL" in maps
    assert "libtorch" not in maps
