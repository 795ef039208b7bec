"""Files that matplotlib ships, found without the half second that it takes to import."""

from importlib.metadata import distribution
from pathlib import Path

_DATA = Path(str(distribution("matplotlib").locate_file("matplotlib/mpl-data")))

FONT = _DATA / "fonts" / "ttf" / "DejaVuSans.ttf"
SAMPLE_PHOTO = _DATA / "sample_data" / "grace_hopper.jpg"
