"""A model's top classes for some pixels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from greenfly.descriptions import ModelDescription
from greenfly.parameters import LEVELS
from greenfly.pixels import Pixels, as_image, preprocess
from greenfly.replies import Prediction, Transfer
from greenfly_attacks.defences import Defended
from greenfly_models.served import Served

_TOP = 5


def stacked(images: Sequence[Pixels]) -> Tensor:
    return torch.from_numpy(np.stack(images))


def predict_batch(
    served: Served, images: Sequence[Pixels], defence: str | None = None, seeds: Sequence[int] = ()
) -> list[list[Prediction]]:
    batch = stacked(images).to(served.device).permute(0, 3, 1, 2) / LEVELS
    probabilities = Defended(served.model, defence).judge(batch, seeds).softmax(2).mean(1).cpu()
    return [top_predictions(row, served.description) for row in probabilities]


def try_transfer(other: Served, original: Pixels, adversarial: Pixels) -> Transfer:
    inputs = [preprocess(as_image(pixels), other.description.input) for pixels in (original, adversarial)]
    before, after = (predict_batch(other, [pixels])[0][0] for pixels in inputs)
    return Transfer(model=other.description.name, transferred=before.index != after.index, before=before, after=after)


def top_predictions(probabilities: Tensor, model: ModelDescription) -> list[Prediction]:
    ranked = probabilities.sort(descending=True, stable=True)
    return [
        Prediction(index=index, label=model.classes[index], probability=probability)
        for index, probability in zip(ranked.indices[:_TOP].tolist(), ranked.values[:_TOP].tolist(), strict=True)
    ]
