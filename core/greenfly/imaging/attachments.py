"""The further images that an attack may be given beside its photo."""

from collections.abc import Collection, Mapping
from typing import IO

from PIL import ImageOps

from greenfly.descriptions import Preprocessing
from greenfly.errors import GreenflyError, InvalidInput
from greenfly.imaging.masks import allowed_pixels
from greenfly.imaging.photos import as_original, open_photo, open_upload, read_original
from greenfly.imaging.pixels import Pixels, as_image, as_pixels
from greenfly.schemas.fields import MASK, TARGET_IMAGE
from greenfly.schemas.requests import AttackRequest
from greenfly.settings import Settings

Attachments = Mapping[str, Pixels]
"""By field, each of the same height and width as the photo under attack."""


def check_attachments(request: AttackRequest, given: Collection[str]) -> None:
    attack = request.parameters
    if (TARGET_IMAGE in given) != (attack.starts_from_target and isinstance(request.target, int)):
        if TARGET_IMAGE in given:
            raise InvalidInput("A target image goes with the decision attack and a target class.", TARGET_IMAGE)
        raise InvalidInput(f"With a target, {attack.name} needs an image of that class: target_image.", TARGET_IMAGE)
    if attack.starts_from_target and isinstance(request.target, str):
        raise InvalidInput(f"{attack.name} starts from an image of its target, so name the class.", "target")


def read_with_attachments(
    file: IO[bytes], files: Mapping[str, IO[bytes]], request: AttackRequest, spec: Preprocessing, settings: Settings
) -> tuple[Pixels, Attachments]:
    """Returns the pixels under attack, and what goes with them. A `region` becomes part of the mask."""
    options, found, mask = (spec, settings, request.full_size, request.bit_depth), {}, None
    photo = open_upload(file, *options)
    size, original = photo.size, as_original(photo, spec, request.full_size)
    del photo
    for field, other in files.items():
        try:
            if field == MASK:  # Paint on a clear layer marks what may change.
                mask = open_photo(other, settings.max_megapixels, 16, "upright", background="black")
            else:
                found[field] = shaped_like(original, read_original(other, *options))
        except GreenflyError as error:
            error.detail, error.field = f"{field}: {error.detail}", field
            raise
    if mask is not None or request.region:
        found[MASK] = allowed_pixels(size, mask, request.region, None if request.full_size else spec)
        if not found[MASK].any():
            field = "region" if mask is None else MASK
            raise InvalidInput(
                f"The {field} allows no change to any pixel that the model sees. The photo is {size[0]}×{size[1]}, "
                "and the model may crop it.",
                field,
            )
    return original, found


def shaped_like(original: Pixels, other: Pixels) -> Pixels:
    """Scales and crops an `other` photo about its centre."""
    return other if other.shape == original.shape else as_pixels(ImageOps.fit(as_image(other), original.shape[1::-1]))
