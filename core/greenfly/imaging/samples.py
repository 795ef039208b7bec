"""Files that other packages ship, found without the time that they take to import."""

from importlib.metadata import distribution
from pathlib import Path


def shipped_with(package: str, path: str) -> Path:
    return Path(str(distribution(package).locate_file(path)))


FONT = shipped_with("matplotlib", "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
SAMPLE_PHOTO = shipped_with("matplotlib", "matplotlib/mpl-data/sample_data/grace_hopper.jpg")
