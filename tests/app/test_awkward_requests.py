"""Requests that are rare but fair, and those just past a limit."""

from PIL import Image, PngImagePlugin

from tests.support.photos import jpeg, photo, saved
from tests.support.service import ENDLESS, QUICK, assert_problem, evaluate, unlabelled


def test_every_prefer_line_is_read(local):
    reply = local.attack(jpeg(), [("Prefer", "handling=lenient"), ("Prefer", "respond-async")], **ENDLESS)
    local.http.delete(reply.headers["Location"])
    assert (reply.status_code, reply.elapsed.total_seconds() < 30) == (202, True)


def test_downloads_are_named(local):
    files = local.attack(jpeg(), **QUICK).json()["result"]["files"]
    found = [
        local.http.get(files[name]).headers["Content-Disposition"] for name in ("original.png", "perturbation.npy")
    ]
    assert found == ['inline; filename="original.png"', 'attachment; filename="perturbation.npy"']


def test_a_png_with_much_xmp_is_read(local):
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 2**21, zip=True)
    assert local.attack(saved(photo(), pnginfo=text), **QUICK).json()["status"] == "done"


def test_a_photo_too_long_for_a_jpeg_is_refused(local):
    fields = QUICK | {"resolution": "original", "survive": "jpeg:75"}
    assert_problem(local.attack(saved(Image.new("RGB", (40, 70_000))), **fields), 422, "65,500")


def test_a_huge_name_in_an_archive_is_refused(local):
    files = {"x" * 65_530 + ".png": unlabelled(1)["0.png"]}
    assert_problem(evaluate(local, files, [{"attack": "fgsm"}]), 422, "4,096 characters")
