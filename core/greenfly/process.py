"""Process-wide settings, for Greenfly's own commands. A program that only imports Greenfly keeps its own."""

import logging


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s", level=logging.WARNING)
    for package in ("greenfly", "greenfly_app", "greenfly_cli", "greenfly_models", "greenfly_worker"):
        logging.getLogger(package).setLevel(logging.INFO)


def lift_pillow_limit() -> None:
    """Leaves the size of photos to GREENFLY_MAX_MEGAPIXELS, which is above the size that Pillow warns at."""
    from PIL import Image, PngImagePlugin

    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # An editor's XMP can pass the megabyte allowed.
    Image.MAX_IMAGE_PIXELS = None
