import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
from PIL import Image

import greenfly
from tests.support.datasets import crops
from tests.support.photos import jpeg, photo, saved
from tests.support.service import ENDLESS, QUICK
from tests.support.stack import free_port


@pytest.fixture
def client(local):
    with greenfly.Client(local.url) as client:
        yield client


def test_a_path_bytes_and_a_pil_image_give_the_same_example(client, tmp_path):
    exif, path = Image.Exif(), tmp_path / "turned.jpg"
    exif[274] = 6
    path.write_bytes(saved(photo(), "JPEG", exif=exif))
    with Image.open(path) as image:
        examples = [client.attack(each, model="flower_cnn") for each in (path, str(path), path.read_bytes(), image)]
    assert len({example.file("adversarial.png") for example in examples}) == 1
    example = examples[0]
    assert example.success
    assert np.array_equal(np.array(example.original) + example.perturbation, np.array(example.adversarial))
    assert client.predict(example.adversarial, model="flower_cnn") == example.result.after


def test_an_example_saves_and_shows_itself(client, tmp_path):
    example = client.attack(jpeg(), model="masked", attack="fgsm")
    example.save(tmp_path)
    assert all(
        (tmp_path / name).exists() for name in json.loads((tmp_path / "job.json").read_text())["result"]["files"]
    )
    with pytest.raises(greenfly.GreenflyError, match="exists"):
        example.save(tmp_path)
    example.result.before[0].label = "<b>"
    assert '<img src="data:image/png' in example._repr_html_()
    assert "&lt;b&gt;" in example._repr_html_()


def test_errors_carry_the_servers_words(client):
    with pytest.raises(greenfly.GreenflyError, match="did you mean 8/255") as refusal:
        client.attack(jpeg(), attack="pgd", epsilon=8)
    assert (refusal.value.status, refusal.value.field) == (422, "epsilon")
    with pytest.raises(greenfly.GreenflyError, match="cannot be reached"):
        greenfly.Client(f"127.0.0.1:{free_port()}", retry_seconds=0.2).predict(jpeg())


def test_a_timeout_cancels_the_job(client, local):
    with pytest.raises(TimeoutError):
        client.attack(jpeg(), timeout=1, **ENDLESS)
    assert local.http.get("/jobs").json()["jobs"][0]["status"] == "cancelled"


def test_a_retry_after_a_lost_reply_makes_no_second_job(local):
    job_ids = []

    class LosesTheFirstReply(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            reply = httpx.post(
                local.url + self.path, content=body, headers=dict(self.headers) | {"Prefer": "wait=30"}, timeout=40
            )
            job_ids.append(reply.json()["id"])
            if len(job_ids) > 1:
                self.send_response(reply.status_code)
                self.end_headers()
                self.wfile.write(reply.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), LosesTheFirstReply) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        example = greenfly.Client(f"127.0.0.1:{proxy.server_port}").attack(jpeg(), **QUICK)
        proxy.shutdown()
    assert job_ids == [example.job.id] * 2


def test_a_folder_is_evaluated(client, tmp_path):
    for index, png in enumerate(crops(3)):
        (tmp_path / f"{index}.png").write_bytes(png)
    result = client.evaluate(tmp_path, ["fgsm", {"attack": "lattice", "steps": 5}], model="flower_cnn")
    assert (result.images, result.attacks[1].success_rate) == (3, 1)
    assert "worst case" in result._repr_html_()
    client.download(result.files["report.html"], tmp_path / "report.html")
    assert "flower_cnn" in (tmp_path / "report.html").read_text()
