import pytest
import torch

from greenfly.parameters import ATTACKS
from greenfly_attacks import attack
from greenfly_models import accelerate
from greenfly_models.devices import use_exact_float32
from greenfly_models.fast.cuda_graphs import Graphed
from greenfly_models.pretrained import stock_model
from tests.test_models import assert_alike, batch_for

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module", params=["inception_v3", "flower_cnn"])
def on_gpu(request):
    use_exact_float32()
    model, images = stock_model(request.param).cuda(), batch_for(request.param).cuda()
    return model, accelerate(model, images), images


def test_replayed_graphs_follow_their_input(on_gpu):
    model, fast, images = on_gpu
    assert isinstance(fast, Graphed)
    for shift in range(4):
        assert_alike(fast, model, images.roll(shift, 0))


def test_a_gradient_is_right_after_a_later_forward_pass(on_gpu):
    model, fast, images = on_gpu
    first, second = (images.roll(shift, 0).requires_grad_() for shift in (0, 1))
    logits = [fast(each) for each in (first, first, second)][1]
    found, expected = (torch.autograd.grad(each[:, 0].sum(), first)[0] for each in (logits, model(first)))
    assert torch.cosine_similarity(found.flatten(), expected.flatten(), 0) > 0.998


@pytest.mark.parametrize("name", ATTACKS)
def test_what_is_found_on_the_gpu_holds_on_the_cpu(on_gpu, name):
    _, fast, images = on_gpu
    found, again = (attack(fast, images, name) for _ in range(2))
    on_cpu = stock_model("inception_v3" if images.shape[-1] == 299 else "flower_cnn")
    assert found.success.all() or name == "fgsm"
    assert (on_cpu(found.images.cpu()).argmax(1) != found.before.argmax(1))[found.success].all()
    assert torch.equal(found.images, again.images)
