"""The further images that an attack may be given beside its photo."""

from collections.abc import Collection, Mapping
from typing import IO

from PIL import ImageOps

from greenfly.descriptions import Preprocessing
from greenfly.errors import GreenflyError, InvalidInput
from greenfly.imaging.photos import read_original
from greenfly.imaging.pixels import Pixels, as_image, as_pixels
from greenfly.schemas.fields import TARGET_IMAGE
from greenfly.schemas.requests import AttackRequest
from greenfly.settings import Settings

Attachments = Mapping[str, Pixels]
"""By field, each of the same shape as the photo under attack."""


def check_attachments(request: AttackRequest, given: Collection[str]) -> None:
    attack = request.parameters
    if (TARGET_IMAGE in given) != (attack.starts_from_target and isinstance(request.target, int)):
        if TARGET_IMAGE in given:
            raise InvalidInput("A target image goes with the decision attack and a target class.", TARGET_IMAGE)
        raise InvalidInput(f"With a target, {attack.name} needs an image of that class: target_image.", TARGET_IMAGE)
    if attack.starts_from_target and isinstance(request.target, str):
        raise InvalidInput(f"{attack.name} starts from an image of its target, so name the class.", "target")


def read_attachments(
    files: Mapping[str, IO[bytes]], request: AttackRequest, original: Pixels, spec: Preprocessing, settings: Settings
) -> Attachments:
    found = {}
    for field, file in files.items():
        try:
            found[field] = shaped_like(
                original, read_original(file, spec, settings, request.full_size, request.bit_depth)
            )
        except GreenflyError as error:
            error.detail, error.field = f"{field}: {error.detail}", field
            raise
    return found


def shaped_like(original: Pixels, other: Pixels) -> Pixels:
    """Scales and crops an `other` photo about its centre."""
    return other if other.shape == original.shape else as_pixels(ImageOps.fit(as_image(other), original.shape[1::-1]))
