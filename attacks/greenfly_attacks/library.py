"""The attacks for use from Python, on any `torch.nn.Module`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput
from greenfly.imaging.attachments import check_attachments
from greenfly.imaging.masks import allowed_pixels
from greenfly.imaging.pixels import Pixels
from greenfly.schemas.fields import MASK, TARGET_IMAGE
from greenfly.schemas.parameters import DEFAULT_ATTACK, Parameters, Transfer
from greenfly.schemas.replies import ADVERSARIAL_JPEG, Norms
from greenfly.schemas.requests import (
    LEAST_LIKELY,
    AttackFields,
    AttackRequest,
    resolve_parameters,
    tidy_fields,
    validate,
)
from greenfly_attacks.arrays import Images, as_levels, as_tensor, in_the_form_of
from greenfly_attacks.pipeline import run_attack
from greenfly_attacks.steps import run_to_end
from greenfly_models.batch_size import batch_size_for
from greenfly_models.sources.module import Model, borrowed, borrowed_surrogates

Classes = int | Sequence[int] | Images


@dataclass(frozen=True)
class Examples:
    """What `attack` found. Each tensor has a row for each image."""

    images: Any  # Shaped and typed like the input, and on 8-bit levels, so saving them as PNGs changes nothing.
    success: Tensor
    already_adversarial: Tensor
    confidence_reached: Tensor  # As `success`, but false too where the margin is short of a `confidence`.
    before: Tensor  # Probabilities.
    after: Tensor
    norms: dict[str, Tensor]  # l0, l1, l2 and linf, from the input rounded to 8 bits.
    gradients: Tensor
    queries: Tensor  # Images that the model was shown for each, not counting the checks of the model itself.
    jpegs: list[bytes]  # The JPEG files, with survive="jpeg:Q".
    survival: Tensor | None  # With survive="web" or `patch`, the share of fresh draws that fool the model.
    details: dict[str, Tensor]  # What the attack settled on, such as the `rotation`.


def attack(
    model: Model,
    images: Images,
    attack: str | Parameters = DEFAULT_ATTACK,
    *,
    labels: Classes | None = None,
    targets: Classes | Literal["least_likely"] | None = None,
    seed: int = 0,
    defence: str | None = None,
    survive: str | None = None,
    preprocessing: Preprocessing | None = None,
    perturb_misclassified: bool = False,
    surrogates: Model | Sequence[Model] = (),
    target_images: Images | None = None,
    class_count: int | None = None,
    mask: Images | None = None,
    region: str | Sequence[int] | None = None,
    **parameters: Any,
) -> Examples:
    """Finds an 8-bit adversarial example for each image, and verifies it. Wrong input raises `GreenflyError`.

    Args:
        model: A module or a function that takes N×C×H×W pixels in [0, 1], and returns logits or probabilities. A
            module runs in eval mode, and is left as it was.
        images: An N×C×H×W tensor, or a NumPy array of that shape or N×H×W×C. They are uint8, or floats in [0, 1],
            which are rounded to 8 bits first.
        attack: The name of an attack, or an instance of your own `GradientAttack` or `CustomAttack`.
        labels: The true class, as one index or one for each image. The default is the model's own prediction.
        targets: The class to reach, given likewise, or "least_likely". Without it, any wrong class will do.
        seed: Seeds random starts and noise.
        defence: An input defence in front of the model, such as "jpeg:75". The attack knows of it.
        survive: With "jpeg:75", each example must also fool the model as a JPEG of that quality. With "web", it must
            hold through an unknown resize and save.
        preprocessing: The model's resize and crop. With it, the images keep their own size.
        perturb_misclassified: Also attacks the images that are adversarial already, as adversarial training needs.
        surrogates: For `transfer`, modules that take the same images and have the same classes as `model`.
        target_images: For a targeted `decision`, an image of its target for each of the `images`, given likewise.
        class_count: For a model that gives only labels. The default is 1,000, which does for any number up to that.
        mask: H×W, or one such for each image. Only the pixels that are true or white in it may change.
        region: The same for a rectangle: x, y, width and height.
        **parameters: The named attack's own, such as epsilon="4/255" or steps=20.
    """
    if not (isinstance(attack, str) or (isinstance(attack, Parameters) and not parameters)):
        raise InvalidInput("Give an attack's name and its parameters, or an instance of your own that holds them.")
    if not isinstance(preprocessing, Preprocessing | None):
        raise InvalidInput("preprocessing should be a greenfly.descriptions.Preprocessing.")
    fields = validate(AttackFields, {"defence": defence, "seed": seed, "survive": survive, "region": region})
    pixels = as_levels(batch := as_tensor(images))
    count, height, width, channels = pixels.shape
    if preprocessing and preprocessing.channels != channels:
        raise InvalidInput(f"preprocessing has {preprocessing.channels} channels, and images {channels}.")
    if fields.survive and channels not in (1, 3):
        raise InvalidInput(f"A JPEG has 1 or 3 channels, not {channels}.")
    shared = fields.model_dump(include={"defence", "seed", "survive"}) | {
        "perturb_misclassified": perturb_misclassified
    }
    goals = list(zip(_each(labels, count, "labels"), _each(targets, count, "targets"), strict=True))
    columns = {TARGET_IMAGE: _like(pixels, target_images), MASK: _masks(pixels, mask, fields.region)}
    attached = [{field: each[row] for field, each in columns.items() if each} for row in range(count)]
    takes = preprocessing or (channels, height, width)

    with (
        borrowed(model, takes, batch, classes=class_count) as classifier,
        borrowed_surrogates(surrogates, classifier, takes) as others,
    ):
        if not isinstance(attack, Parameters):
            given = tidy_fields([*parameters.items(), ("surrogates", ",".join(others))])
            attack = resolve_parameters(attack.strip().lower(), given, targets is not None, {}, fields.survive)
        _check_use(attack, perturb_misclassified, bool(others))
        request = AttackRequest(
            model="", parameters=attack, resolution="original" if preprocessing else "model", **shared
        )
        request.check_delivery()
        requests = [request.model_copy(update={"label": label, "target": target}) for label, target in goals]
        check_attachments(requests[0], attached[0])
        classifier.batch_size = max(count, batch_size_for(classifier, batch[:1], "scores"))  # For shared queries.
        results = run_to_end(run_attack(classifier, requests, list(pixels), others.__getitem__, attached))

    def column(name: str, dtype: torch.dtype | None = None) -> Tensor:
        return torch.tensor(list(map(attrgetter(name), results)), dtype=dtype)

    return Examples(
        images=in_the_form_of(images, np.stack([each.pixels for each in results])),
        success=column("success"),
        already_adversarial=column("already_adversarial"),
        confidence_reached=torch.tensor([each.success and each.confidence_reached is not False for each in results]),
        before=torch.stack([each.before for each in results]),
        after=torch.stack([each.after[0] for each in results]),
        norms={norm: column(f"norms.{norm}", torch.float64) for norm in Norms.model_fields},
        gradients=column("gradients"),
        queries=column("queries"),
        jpegs=[each.files[ADVERSARIAL_JPEG] for each in results if request.jpeg_quality],
        survival=column("survival") if results[0].survived else None,
        details={name: torch.tensor([each.details[name] for each in results]) for name in results[0].details},
    )


def _check_use(attack: Parameters, perturb_misclassified: bool, has_surrogates: bool) -> None:
    if perturb_misclassified and attack.kind != "budget":
        raise InvalidInput(f"{attack.name} has no budget to spend on misclassified images. Use one such as pgd.")
    if isinstance(attack, Transfer) and not has_surrogates:
        raise InvalidInput("transfer needs surrogates: one or more modules that give gradients.")


def _like(pixels: Pixels, images: Images | None) -> list[Pixels]:
    """Returns one of `images` for each row of `pixels`. A single one does for all."""
    if images is None:
        return []
    others = as_levels(as_tensor(images))
    if others.shape[1:] != pixels.shape[1:] or len(others) not in (1, len(pixels)):
        raise InvalidInput("target_images should be shaped like images, or be a batch of one such image.")
    return list(others) * (len(pixels) // len(others))


def _masks(pixels: Pixels, mask: Images | None, region: str | None) -> list[Pixels]:
    if mask is None and not region:
        return []
    count, height, width, _ = pixels.shape
    given = torch.as_tensor(np.ones((height, width), bool) if mask is None else mask).cpu()
    if given.shape[-2:] != (height, width) or given.numel() not in (height * width, count * height * width):
        raise InvalidInput(f"mask should be {height}×{width}, or one such for each image, not {tuple(given.shape)}.")
    white = (given.double() > given.max() / 2).reshape(-1, height, width, 1).expand(count, -1, -1, -1).numpy()
    if not (masks := white * allowed_pixels((width, height), None, region, None)).any((1, 2, 3)).all():
        raise InvalidInput("The mask and the region allow no change to any pixel of some image.")
    return list(masks)


def _each(classes: Classes | str | None, count: int, name: str) -> Sequence[int | str | None]:
    if isinstance(classes, str) and (name, classes) != ("targets", LEAST_LIKELY):
        raise InvalidInput(f"{name} should be class indices, not {classes!r}. Only targets may be {LEAST_LIKELY!r}.")
    if classes is None or isinstance(classes, str):
        return [classes] * count
    with suppress(TypeError, ValueError, RuntimeError):
        indices = torch.as_tensor(classes)
        if not indices.is_floating_point() and indices.shape in ((), (count,)):
            return indices.long().expand(count).tolist()
    raise InvalidInput(f"{name} should be one class index, or one for each of the {count} images.")
