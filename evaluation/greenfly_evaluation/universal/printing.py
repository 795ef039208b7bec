"""A sticker as a page to print."""

import io

from PIL import Image

_A4_CENTIMETRES, _PER_INCH = (21, 29.7), 2.54


def printable(png: bytes, centimetres: float) -> bytes:
    """Returns a PDF of one A4 page, on which the sticker is that many `centimetres` wide and loses no pixel."""
    from matplotlib.figure import Figure  # Half a second that other jobs need not pay.

    figure = Figure(figsize=(_A4_CENTIMETRES[0] / _PER_INCH, _A4_CENTIMETRES[1] / _PER_INCH))
    width, height = (centimetres / side for side in _A4_CENTIMETRES)
    axes = figure.add_axes((0.5 - width / 2, 0.5 - height / 2, width, height))
    axes.imshow(Image.open(io.BytesIO(png)), interpolation="none")
    axes.set_axis_off()
    figure.text(0.5, 0.1, f"Print at 100%, so that the sticker is {centimetres:g} cm wide.", ha="center")
    figure.savefig(file := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return file.getvalue()
