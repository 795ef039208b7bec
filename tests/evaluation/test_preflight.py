"""Clean accuracy equals that of the user's own loop, or the evaluation stops and names the cause."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

from greenfly.errors import GreenflyError
from greenfly.schemas.builtin import FLOWER_CNN
from tests.support.datasets import crops
from tests.support.greys import grey
from tests.support.photos import saved, tensor_of
from tests.support.service import evaluate


def refusal(here, **fields):
    with pytest.raises(GreenflyError) as stop:
        here.evaluate(**fields)
    return stop.value.detail


def advised_lines(here, **fields):
    return refusal(here, **fields).partition("\n")[2]


def edged(width, height, edge, label):
    """Bright at the edge that `label` names, and dimly so just inside the other one."""
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[:, :edge], pixels[:, width // 2 : -edge] = 255, 90
    return saved(Image.fromarray(pixels[:, ::-1] if label else pixels))


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_folders_in_text_order_stop_with_the_classes_to_add(here, first):
    names = sorted(str(number) for number in range(first, first + 12))
    here.write({f"set/{name}/a.png": grey(label) for label, name in enumerate(names)})
    here.model(advised_lines(here, first_label=first or None))
    assert here.evaluate().clean_accuracy == 1


def test_classes_listed_in_another_order_than_the_model_learnt_stop(here):
    names = list("abcdefghijkl")
    here.write({f"set/{name}/a.png": grey(label) for label, name in enumerate(names)})
    here.model(f"classes = {names[::-1]}")
    here.model(advised_lines(here))
    assert here.evaluate().clean_accuracy == 1


def test_labels_from_one_stop_until_the_first_is_stated(here):
    here.write({f"set/p{label}.png": grey(label) for label in range(11)})
    here.write({"set/val.txt": "".join(f"p{label}.png {label + 1}\n" for label in range(11))})
    assert "right on 0 of 11 sampled images, but on 11 if the labels start at 1" in refusal(here, limit=2)
    assert here.evaluate(first_label=1).clean_accuracy == 1
    assert "guessing would give 8.3%" in here.evaluate(first_label=0).warnings[0]


def test_an_unstated_normalisation_stops_with_the_lines_to_add(here):
    here.write({f"set/{label}/a.png": grey(label) for label in range(12)})
    here.model(function="NormalisedGreys")
    here.model(lines := advised_lines(here), "NormalisedGreys")
    assert (lines, here.evaluate().clean_accuracy) == ("mean = [0.5]\nstd = [0.5]", 1)
    here.model("mean = 0\nstd = 1", "NormalisedGreys")
    assert here.evaluate().clean_accuracy < 0.3


def test_an_unstated_stretch_stops_with_the_lines_to_add(here):
    here.write({f"set/{label}/{copy}.png": edged(64, 32, 10, label) for label in (0, 1) for copy in range(5)})
    here.model(function="Edges", size=16)
    assert "resize = [16, 16]" in advised_lines(here)
    here.model("resize = [16, 16]", "Edges", 16)
    assert here.evaluate().clean_accuracy == 1


def test_a_gain_that_could_be_luck_stops_nothing(here):
    here.write({f"set/{label}/{copy}.png": edged(64, 32, 10, label) for label in (0, 1) for copy in range(2)})
    here.model(function="Edges", size=16)
    assert here.evaluate().clean_accuracy == 0


def test_images_of_the_input_size_are_cropped_or_not_as_stated(here):
    here.write({f"set/{label}/a.png": edged(16, 16, 3, label) for label in (0, 1)})
    here.model("resize = 32", "Edges", 16)
    assert "always_resize = true" in refusal(here)
    for value, accuracy in (("false", 1), ("true", 0)):
        here.model(f"resize = 32\nalways_resize = {value}", "Edges", 16)
        assert here.evaluate().clean_accuracy == accuracy


def test_dark_16_bit_images_stop_instead_of_being_skipped(here):
    for label in range(12):
        here.write({f"set/{label}/a.png": saved(Image.fromarray(np.full((8, 8), (10 + 20 * label) * 16, np.uint16)))})
    assert "--bit-depth" in refusal(here)
    assert here.evaluate(bit_depth=12).clean_accuracy == 1


def test_the_service_stops_likewise(local, stock):
    files = {f"{index}.png": png for index, png in enumerate(crops(10))}
    tops = {name: int(stock(FLOWER_CNN.name)(tensor_of(png)).argmax()) for name, png in files.items()}
    files["labels.csv"] = "".join(f"{name},{top + 1}\n" for name, top in tops.items() if top < 4)
    job = evaluate(local, files, ["fgsm"]).json()
    assert (job["status"], job["error"]["status"], "--first-label 1" in job["error"]["detail"]) == ("failed", 422, True)
    assert evaluate(local, files, ["fgsm"], first_label=1).json()["result"]["clean_accuracy"] == 1


def test_your_own_model_sees_a_photos_stored_colours(here):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    darkening = profile.replace(struct.pack(">i", 0x26666), struct.pack(">i", 0x50000))  # Its gamma, from 2.4 to 5.
    here.write({"set/5/a.png": saved(Image.new("RGB", (8, 8), (110,) * 3), icc_profile=darkening)})
    assert here.evaluate().clean_accuracy == 1
    here.model('decoding = "displayed"')
    assert here.evaluate().clean_accuracy == 0


def test_transparency_that_the_users_loader_drops_stops_with_the_line_to_add(here):
    for label in range(12):
        here.write({f"set/{label}/a.png": saved(Image.new("RGBA", (8, 8), (*[10 + 20 * label] * 3, 0)))})
    here.model(stated := "resize = 8\nmean = 0\nstd = 1\n")
    here.model(stated + advised_lines(here))
    assert here.evaluate().clean_accuracy == 1
