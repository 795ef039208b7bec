"""The other ways in which a dataset's labels could have been meant. An evaluation tries them before it starts."""

from collections.abc import Iterator

from pydantic import BaseModel

from greenfly.datasets.labels import Labels, classes_line
from greenfly.descriptions import ModelDescription, as_number


class Reading(BaseModel):
    classes: dict[int, int]  # From the class that a label was taken for to the one that it would then be.
    when: str  # Completes "The model is right more often if …".
    advice: str
    reorders_classes: bool = False  # It can be right only where the model's class names are the operator's own claim.


def other_readings(labels: Labels, model: ModelDescription, first_label: int | None) -> list[Reading]:
    found = _readings(labels.classes, model, first_label) if labels.classes else ()
    return [reading for reading in found if any(taken != meant for taken, meant in reading.classes.items())]


def _readings(classes: dict[str, int], model: ModelDescription, first_label: int | None) -> Iterator[Reading]:
    count, numbers = len(model.classes), {as_number(text) for text in classes}
    orders = [sorted(classes)] if len(classes) == count else []
    if None not in numbers and not model.numbers_mislead:
        if first_label is None and 0 not in numbers:
            yield Reading(
                classes={index: index - 1 for index in classes.values()},
                when="the labels start at 1",
                advice="Set first_label to 1 (--first-label 1), or to 0 if they really start there.",
            )
        orders = orders or [sorted(map(str, range(first, first + count))) for first in (0, 1)]
    for order in orders or [sorted(model.classes)]:
        places = {name: place for place, name in enumerate(order)}
        meant = {index: places.get(text, places.get(model.classes[index])) for text, index in classes.items()}
        if None not in meant.values():
            yield Reading(
                classes=meant,
                when="its classes are in text order, as torchvision's ImageFolder numbers them",
                advice=f"Put this in its entry of the model list:\n{classes_line(order)}",
                reorders_classes=True,
            )
