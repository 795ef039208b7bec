"""A classifier's top classes for some images."""

from collections.abc import Sequence

from torch import Tensor

from greenfly.imaging.pixels import Pixels, as_image
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.replies import Prediction, Transfer
from greenfly_attacks.transforms.defences import transform_of
from greenfly_attacks.transforms.expectation import TransformedModel
from greenfly_attacks.transforms.photo import PhotoPipeline
from greenfly_models.classifier import Classifier
from greenfly_models.precision import float32_precision

_TOP = 5


def predict(
    classifier: Classifier, images: Sequence[Pixels], defence: str | None = None, seeds: Sequence[int] = ()
) -> list[list[Prediction]]:
    """Returns the top five for `images` of the model's input size. A random `defence` needs a seed for each."""
    with float32_precision(exact=True):
        model = TransformedModel(classifier, transform_of(defence))
        logits = model.judge(PhotoPipeline(images).model_inputs(images), seeds)
    return [top_predictions(row, classifier) for row in logits[:, 0].softmax(2).mean(1).cpu()]


def try_transfer(other: Classifier, original: Pixels, adversarial: Pixels) -> Transfer:
    """Classifies the `original` and the `adversarial` image with an `other` model, through its own preprocessing."""
    assert other.preprocessing
    inputs = [preprocess(as_image(pixels), other.preprocessing) for pixels in (original, adversarial)]
    before, after = (predict(other, [pixels])[0][0] for pixels in inputs)
    return Transfer(model=other.name, transferred=before.index != after.index, before=before, after=after)


def top_predictions(probabilities: Tensor, classifier: Classifier) -> list[Prediction]:
    """A model that gives only labels has no runners-up, apart from its other answers under a random defence."""
    ranked = probabilities.sort(descending=True, stable=True)
    return [
        Prediction(index=index, label=classifier.classes[index], probability=probability)
        for index, probability in zip(ranked.indices[:_TOP].tolist(), ranked.values[:_TOP].tolist(), strict=True)
        if probability or classifier.gives != "labels"
    ]
