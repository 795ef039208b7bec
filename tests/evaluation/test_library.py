"""`evaluate(model, data)`."""

import json

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, transforms

from greenfly import GreenflyError
from greenfly.descriptions import Preprocessing
from greenfly_evaluation import evaluate
from tests.support.greys import Greys, NormalisedGreys, grey
from tests.support.photos import tensor_of

# Half of the images are 4 levels from a boundary and half are 10, and two have a wrong label.
LABELS = torch.tensor([1, 2, 3, 4, 5, 6, 7, 8, 0, 0])
IMAGES = torch.cat([tensor_of(grey(label, 6 * (label % 2))) for label in range(1, 11)])
ATTACKS = [{"attack": "pgd", "epsilon": "6/255"}]

FORMS = {
    "tensors": lambda: (IMAGES, LABELS),
    "NumPy": lambda: ((IMAGES * 255).round().byte().permute(0, 2, 3, 1).numpy(), LABELS.tolist()),
    "one-hot": lambda: (IMAGES, torch.eye(12)[LABELS]),
    "Dataset": lambda: TensorDataset(IMAGES, LABELS),
    "shuffled DataLoader": lambda: DataLoader(TensorDataset(IMAGES, LABELS, LABELS), batch_size=3, shuffle=True),
    "dicts": lambda: DataLoader([{"pixel_values": x, "labels": y} for x, y in zip(IMAGES, LABELS, strict=True)], 4),
    "PIL": lambda: [
        (transforms.functional.to_pil_image(x + 1e-4), int(y)) for x, y in zip(IMAGES, LABELS, strict=True)
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_data_in_any_usual_form_gives_the_same_figures(form):
    result = evaluate(Greys(), FORMS[form](), ATTACKS)
    assert (result.images, result.clean_accuracy, result.worst_case.robust_accuracy) == (10, 0.8, 0.4)


def test_normalised_data_keeps_budgets_in_pixel_units():
    with pytest.raises(GreenflyError, match="pass the same mean and std"):
        evaluate(NormalisedGreys(), (2 * IMAGES - 1, LABELS))
    result = evaluate(NormalisedGreys(), (2 * IMAGES - 1, LABELS), ATTACKS, mean=[0.5] * 3, std=0.5)
    assert (result.clean_accuracy, result.worst_case.robust_accuracy) == (0.8, 0.4)


def test_images_alone_are_labelled_by_the_model_and_a_bar_shows_progress(capsys):
    result = evaluate(Greys(), IMAGES, ATTACKS, preprocessing=Preprocessing(size=4, resize=4))
    assert (result.labels, result.worst_case.robust_accuracy) == ("model", 0.5)
    assert "10/10" in capsys.readouterr().err


@pytest.mark.slow
def test_the_result_and_its_files_are_the_commands(here, tmp_path):
    def timeless(result):
        return result.model_dump(
            exclude={
                "labels": True,
                "provenance": True,
                "attacks": {"__all__": {"seconds": True, "request": {"model"}}},
            }
        )

    names = list("abcdefghijkl")
    here.write({f"set/{name}/a.png": grey(label, 6 * (label % 2)) for label, name in enumerate(names)})
    here.model(f"classes = {names}")
    attacks = [*ATTACKS, {"attack": "lattice", "target": "random:2"}]
    loader = DataLoader(datasets.ImageFolder(tmp_path / "set", transforms.ToTensor()), batch_size=5)
    result = evaluate(Greys(), loader, attacks, seed=3, progress=False)
    assert timeless(result) == timeless(here.evaluate(attacks, seed=3))

    result.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/result.json").read_text())["images"] == 12
    assert "b/a.png" in (tmp_path / "saved/images.csv").read_text()
    assert "6/255" in (tmp_path / "saved/report.html").read_text()
    with pytest.raises(GreenflyError, match="exists"):
        result.save(tmp_path / "saved")


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ("photos/", {}, "DataLoader"),
        (None, {}, "DataLoader"),
        ([], {}, "no images"),
        ((IMAGES, LABELS[:3]), {}, "each of the 10 images"),
        ((IMAGES, LABELS + 10), {}, "the label 18"),
        ((IMAGES, LABELS / 3), {}, "whole class indices"),
        ((IMAGES, np.array(list("abcdefghij"))), {}, "class index"),
        ((IMAGES[:, 0], LABELS), {}, "N×C×H×W"),
        ([(IMAGES[0], 0), (IMAGES[0, :, :4], 0)], {}, "one size"),
        ([{"x": IMAGES[0], "y": 0}], {}, "keys image and label"),
        (IMAGES, {"epsilons": 0.1}, "does not take 'epsilons'"),
        (IMAGES, {"attacks": ["pgdd"]}, "no attack 'pgdd'"),
        (IMAGES, {"attacks": [{"attack": "pgd", "epsilon": object()}]}, "names, numbers and text"),
        (IMAGES, {"attacks": [{"transfer_to": "other"}]}, "no transfer_to"),
        (IMAGES, {"classes": ["a"]}, "12 classes"),
        (IMAGES, {"mean": 0.5}, "both mean and std"),
        (IMAGES, {"batch_size": 0}, "batch_size"),
    ],
)
def test_wrong_arguments_are_named(data, options, words):
    with pytest.raises(GreenflyError, match=words):
        evaluate(Greys(), data, **options)
