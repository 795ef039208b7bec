import io
import zipfile

from tests.support.photos import photo, saved


def zipped(files, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def crops(count, side=128):
    """Different parts of two photos, as PNGs."""
    return [
        saved(photo(("coffee", "astronaut")[index % 2]).crop((left, top, left + side, top + side)), compress_level=1)
        for index in range(count)
        for left, top in [(index * 53 % 370, index * 37 % 260)]
    ]
