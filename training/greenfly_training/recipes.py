"""How each architecture is trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    stored_size: int  # Photos are held in memory at this size.
    zoom: float  # The largest factor, in or out.
    degrees: float
    shift: float  # As a share of the side, beyond what a small crop allows.
    flip: bool
    colour: float
    adversarial_epochs: int
    largest_l2: float  # For DDN training.
    early_crop: int | None = None  # A pooled network learns from small crops at a fraction of the cost.
    learning_rate: float = 0.004
    weight_decay: float = 0.1


PGD_EPSILON = 0.05
ATTACK_STEPS = {"pgd": 3, "ddn": 8}

RECIPES = {
    "flower_cnn": Recipe(
        epochs=60,
        batch_size=48,
        stored_size=160,
        zoom=1.3,
        degrees=25,
        shift=0.03,
        flip=True,
        colour=0.2,
        adversarial_epochs=10,
        largest_l2=3,
        early_crop=72,
    ),
    "mnist_cnn": Recipe(
        epochs=6,
        batch_size=256,
        stored_size=28,
        zoom=1.1,
        degrees=10,
        shift=0.06,
        flip=False,
        colour=0,
        adversarial_epochs=4,
        largest_l2=2.4,
    ),
    "cifar10_cnn": Recipe(
        epochs=12,
        batch_size=256,
        stored_size=32,
        zoom=1,
        degrees=0,
        shift=0.08,
        flip=True,
        colour=0.1,
        adversarial_epochs=10,
        largest_l2=1,
    ),
}
