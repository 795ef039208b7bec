"""Models are served by what they give."""

import pytest
import torch

from greenfly.errors import GreenflyError
from greenfly.schemas.requests import resolve_attack
from greenfly_attacks.pipeline import run_attack
from greenfly_attacks.predict import predict
from greenfly_attacks.steps import run_to_end
from tests.support import opaque_models
from tests.support.opaque_models import NAMES, digits

ENTRY = 'function = "tests.support.opaque_models:{}"\nsize = 28\nchannels = 1\n'
CLASSES = f"classes = {list(range(10))}"


@pytest.mark.parametrize(
    ("function", "more", "gives"),
    [
        ("labels_only", CLASSES, "labels"),
        ("float_labels", CLASSES, "labels"),
        ("support_vectors", "", "labels"),
        ("session", "", "scores"),
        ("behind_numpy", "", "scores"),
        ("quantised", "", "scores"),
        ("logistic", "", "scores"),
    ],
)
def test_it_loads_and_each_reply_is_true_of_its_own_file(listed, function, more, gives):
    models, (images, labels) = listed(ENTRY.format(function) + more), digits(4)
    classifier, originals = models.get("mine"), list(images[..., None])
    assert models.describe("mine").gives == gives
    request = resolve_attack({"model": "mine", "steps": 150}, models.describe, 10**6)
    found = run_to_end(run_attack(classifier, [request] * 4, originals))
    names = NAMES[labels] if function == "support_vectors" else map(str, labels)
    assert sum(each.reply(classifier).before[0].label == name for each, name in zip(found, names, strict=True)) >= 3
    for each in found:
        reply, [[alone, *_]] = each.reply(classifier), predict(classifier, [each.pixels])
        assert (reply.success, reply.after[0].index) == (True, alone.index)
        assert reply.after[0].probability == pytest.approx(alone.probability, abs=1e-4)
        assert (len(reply.after), reply.margin == 1) == ((1, True) if gives == "labels" else (5, False))


def test_a_quantised_network_gives_the_answers_that_it_gives_alone(serve):
    images, network = torch.from_numpy(digits(6)[0])[:, None] / 255, opaque_models.quantised()
    alone = torch.cat([network(image[None]) for image in images])
    assert not torch.allclose(network(images), alone, atol=1e-3)
    assert torch.allclose(serve(ENTRY.format("quantised"))(images), alone, atol=1e-5)


@pytest.mark.parametrize(("more", "words"), [("", "only labels, so it needs classes"), ("classes = [0, 1]", "0 to 1")])
def test_labels_need_their_classes(serve, more, words):
    with pytest.raises(GreenflyError, match=words):
        serve(ENTRY.format("labels_only") + more)(torch.from_numpy(digits(9)[0])[:, None] / 255)
