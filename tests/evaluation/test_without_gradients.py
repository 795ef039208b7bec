"""Evaluations and gates choose the strongest attacks that a model takes."""

import pytest
import torch

from greenfly.schemas.builtin import MNIST_CNN
from greenfly.schemas.evaluation_requests import resolve_evaluation
from greenfly_evaluation import evaluate
from tests.support.toys import Toy, images_of


@pytest.mark.parametrize(
    ("gives", "fields", "expected"),
    [
        ("labels", {}, ["black_box", "decision"]),
        ("scores", {"gate": True}, ["black_box"]),
        ("scores", {"gate": True, "attacks": "square"}, ["square", "black_box"]),
        ("labels", {"gate": True, "attacks": "decision"}, ["decision", "black_box"]),
        ("labels", {"surrogates": "other", "epsilon": "0.2"}, ["black_box", "decision", "transfer"]),
        ("gradients", {"gate": True}, ["fgsm", "pgd", "auto"]),
    ],
)
def test_the_attacks_go_by_what_the_model_gives(gives, fields, expected):
    def describe(name):
        return MNIST_CNN.model_copy(update={"name": name, "gives": gives if name == "mine" else "gradients"})

    request = resolve_evaluation({"model": "mine"} | fields, describe, 10**6)
    assert [attack.parameters.name for attack in request.attacks] == expected


@pytest.mark.parametrize(("form", "had"), [(lambda logits: logits.argmax(1), "top class"), (torch.detach, "scores")])
def test_the_result_says_what_the_attacker_had(form, had):
    model, images = Toy().float(), images_of(4).float()
    result = evaluate(lambda batch: form(model(batch)), (images, model(images).argmax(1)), epsilon=0.3, steps=200)
    assert (result.clean_accuracy, result.threats[0].robust_accuracy) == (1, 0)
    assert f"The attacker had only the model's {had}." in result.sentences()[-1]


@pytest.mark.parametrize(
    "attacks",
    [
        [{"attack": "pgd", "epsilon": 0.2}, {"attack": "transfer", "epsilon": 0.2, "steps": 10}],
        [{"attack": "lattice", "max_steps": 20}, {"attack": "decision", "steps": 100}],
        [{"attack": "pgd", "norm": "l2", "epsilon": 2}, {"attack": "decision", "steps": 200}],
    ],
)
def test_beating_the_gradients_brings_a_warning_only_where_they_are_masked(attacks):
    model, images = Toy().float(), images_of(6).float()
    surrogates = {"surrogates": model} if attacks[1]["attack"] == "transfer" else {}

    def warned(network):
        return any("no gradients wins" in each for each in evaluate(network, images, attacks, **surrogates).warnings)

    assert warned(lambda batch: model((255 * batch).round() / 255))
    assert not warned(model)
