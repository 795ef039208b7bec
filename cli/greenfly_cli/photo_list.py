"""The photos that a command line names, and where each one's files go."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from greenfly.datasets.files import Folder, is_image_name
from greenfly.errors import InvalidInput


def folders_for(arguments: list[Path], output: Path) -> dict[Path, Path]:
    """Maps each photo to its folder. Equal stems get `-2`, `-3` and so on, even if their letter case differs."""
    folders: dict[Path, Path] = {}
    taken: set[str] = set()
    numbers: dict[str, Iterator[int]] = {}
    for photo in dict.fromkeys(photo for argument in arguments for photo in _photos(argument, output)):
        name = stem = photo.stem.strip(". ") or "photo"
        while name.casefold() in taken:
            name = f"{stem}-{next(numbers.setdefault(stem.casefold(), count(2)))}"
        taken.add(name.casefold())
        folders[photo] = output / name
    return folders


def _photos(argument: Path, output: Path) -> list[Path]:
    if not argument.is_dir():
        return [argument]
    folder = Folder(argument, leave_out=output)
    if photos := [folder.paths[name] for name in folder.names if is_image_name(name)]:
        return photos
    raise InvalidInput(f"{argument} holds no images: no file ends in .jpg, .png or the like.")
