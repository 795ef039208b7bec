import io

import pytest
import torch
from PIL import Image

from greenfly.descriptions import Preprocessing
from greenfly.imaging.pixels import encode_png
from greenfly.imaging.preprocessing import preprocess
from greenfly_attacks import attack
from greenfly_models import accelerate
from greenfly_models.fast.cuda_graphs import Graphed
from greenfly_models.precision import float32_precision
from greenfly_models.sources.builtin import stock_model
from tests.support.models import assert_alike, batch_for
from tests.support.photos import jpeg, tensor_of
from tests.support.toys import every_attack

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module", params=["inception_v3", "flower_cnn"])
def on_gpu(request):
    model, images = stock_model(request.param).cuda(), batch_for(request.param).cuda()
    with float32_precision(exact=True):
        yield model, accelerate(model, images), images


def test_replayed_graphs_follow_their_input(on_gpu):
    model, fast, images = on_gpu
    assert isinstance(fast.network, Graphed)
    assert isinstance(fast.network.model, torch.fx.GraphModule)
    for shift in range(4):
        assert_alike(fast, model, images.roll(shift, 0))


def test_a_gradient_is_right_after_a_later_forward_pass(on_gpu):
    model, fast, images = on_gpu
    first, second = (images.roll(shift, 0).requires_grad_() for shift in (0, 1))
    logits = [fast(each) for each in (first, first, second)][1]
    found, expected = (torch.autograd.grad(each[:, 0].sum(), first)[0] for each in (logits, model(first)))
    assert torch.cosine_similarity(found.flatten(), expected.flatten(), 0) > 0.998


def test_a_padded_batch_is_not_disturbed_by_the_one_before(on_gpu):
    model, fast, images = on_gpu
    for count in (20, 3, 17, 2):
        assert_alike(fast, model, images.repeat(7, 1, 1, 1).roll(count, 0)[:count])


def test_an_exact_pass_stays_exact_where_tf32_is_allowed(on_gpu):
    model, fast, images = on_gpu
    expected, images = model(images), images.repeat(3, 1, 1, 1)
    with float32_precision(exact=False):
        inexact, exact = (each(images)[:3] for each in (fast.low_precision, fast))
    assert (exact - expected).abs().max() < 1e-4 < (inexact - expected).abs().max() < 0.1


def test_a_photo_at_its_own_size_holds_as_a_jpeg(on_gpu):
    _, fast, images = on_gpu
    spec = Preprocessing(size=images.shape[-1], resize=images.shape[-1] + 20)
    found = attack(fast, tensor_of(jpeg()), preprocessing=spec, survive="jpeg:75")
    seen = tensor_of(encode_png(preprocess(Image.open(io.BytesIO(found.jpegs[0])), spec)))
    assert found.success
    assert fast(seen.cuda()).argmax() != found.before.argmax()


@every_attack
def test_what_is_found_on_the_gpu_holds_on_the_cpu(on_gpu, stock, variant):
    _, fast, images = on_gpu
    fields = (
        variant | {"epsilon": 0.15 if variant["norm"] == "linf" else 40} if variant["attack"] == "square" else variant
    )
    found, again = (attack(fast, images, **fields) for _ in range(2))
    on_cpu = stock("inception_v3" if images.shape[-1] == 299 else "flower_cnn")
    assert found.success.all() or variant["attack"] == "fgsm"
    assert (on_cpu(found.images.cpu()).argmax(1) != found.before.argmax(1))[found.success].all()
    assert torch.equal(found.images, again.images)
