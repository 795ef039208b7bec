"""An example that is made on surrogates, for a model that is never asked. docs/attacks.md explains the choices.

Momentum: Dong et al., "Boosting Adversarial Attacks with Momentum".
Random views: Xie et al., "Improving Transferability of Adversarial Examples with Input Diversity".
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from greenfly.descriptions import matching_classes
from greenfly.errors import InvalidInput
from greenfly.schemas.parameters import Transfer
from greenfly_attacks.search.goal import Goal
from greenfly_attacks.search.model_access import ModelAccess
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.balls import ball_of
from greenfly_attacks.threats.geometry import cosine_schedule, unit
from greenfly_attacks.transforms.expectation import TransformedModel
from greenfly_attacks.transforms.views import Views
from greenfly_models.classifier import Classifier
from greenfly_models.soft_relu import soft_relus

_VIEWS = Views(degrees=25, zoom=1.35, shift=0.15, mirror=True)
_SMALL_VIEWS = Views(degrees=8, zoom=1.1, shift=0.05, mirror=False)  # A digit would not keep its class through more.
_SMALL_SIDE = 64
_MOMENTUM, _FIRST_STRIDE, _LAST_STRIDE = 0.9, 0.35, 0.1
_LUMA = (0.299, 0.587, 0.114)


def transfer(search: Search, parameters: Transfer) -> Steps[Tensor]:
    ball, active = ball_of(search.batch, parameters), search.needs_attack
    surrogates = [_Surrogate(search, each) for each in search.surrogates]
    images, velocity = search.originals, torch.zeros_like(search.originals)
    for step in range(parameters.steps):
        velocity *= _MOMENTUM
        for surrogate in surrogates:
            velocity += unit(surrogate.gradient(images, active))
            search.access.gradients += active * search.access.photos.views
        length = ball.radius * max(
            cosine_schedule(_FIRST_STRIDE, _LAST_STRIDE, step / parameters.steps), 1 / parameters.steps
        )
        images = ball.project(images.add(ball.steepest(velocity), alpha=length))
        yield step + 1, parameters.steps
    return ball.quantise(images)


class _Surrogate:
    """Sees random views of the victim's input, behind the victim's defence, scaled to its own size."""

    def __init__(self, search: Search, classifier: Classifier) -> None:
        victim, self._classifier, access = search.access.model.classifier, classifier, search.access
        shape = victim.preprocessing.shape[1:] if victim.preprocessing else search.batch.shape[:2]
        transform = access.model.transform.then(_VIEWS if min(shape) > _SMALL_SIDE else _SMALL_VIEWS)
        seen = replace(classifier, network=self._logits, device=victim.device, dtype=victim.dtype)
        self._access = ModelAccess(
            TransformedModel(seen, transform), access.photos, access.seeds, access.masks.lockstep
        )

        shared, wanted = matching_classes(victim, classifier), search.goal.classes[:, 0].tolist()
        if unknown := [index for index in wanted if index not in shared]:
            if search.goal.targeted:
                raise InvalidInput(f"{classifier.name} has no class {victim.classes[unknown[0]]!r}.", "surrogates")
            inputs = access.photos.model_inputs(access.photos.originals)[:, 0].to(search.originals) / 255
            own = self._logits(inputs).argmax(1).tolist()  # It is led away from its own answer instead.
        classes = [shared[index] if index in shared else own[row] for row, index in enumerate(wanted)]
        self._goal = Goal(search.goal.classes.new_tensor(classes)[:, None], search.goal.targeted)

    def gradient(self, images: Tensor, active: Tensor) -> Tensor:
        with soft_relus():
            draws, backward = self._access(images, active, differentiable=True)
        goal = self._goal.repeated(draws.shape[1])
        weights = goal.cross_entropy_weights(draws.flatten(0, 2)).view(*draws.shape[:2], -1)
        return backward(weights * active[..., None], active, False)

    def _logits(self, images: Tensor) -> Tensor:
        classifier, seen = self._classifier, images
        channels, *sides = classifier.preprocessing.shape if classifier.preprocessing else images.shape[1:]
        if list(images.shape[2:]) != sides:
            seen = interpolate(images, sides, mode="bilinear", antialias=True)
        if channels != seen.shape[1]:
            grey = seen if channels == 3 else (seen * seen.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
            seen = grey.expand(-1, channels, -1, -1).contiguous(memory_format=torch.channels_last)
        return classifier(seen.to(classifier.device, classifier.dtype), low_precision=True).to(images)
