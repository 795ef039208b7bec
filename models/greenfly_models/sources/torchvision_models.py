"""torchvision's classifiers, pretrained or with the operator's weights."""

import re
from collections.abc import Mapping

from torch import Tensor

from greenfly_models.checkpoints import fine_tuned
from greenfly_models.sources.class_names import IMAGENET
from greenfly_models.sources.source import Source

# These transform their input only when built with torchvision's weights, as fine-tuned ones were.
_WITH_AUXILIARY_HEADS = ("inception_v3", "googlenet")


def download_torchvision(name: str) -> None:
    from torchvision.models import get_model_weights

    get_model_weights(name).DEFAULT.get_state_dict()


def from_torchvision(name: str, state: Mapping[str, Tensor] | None) -> Source:
    from torchvision.models import get_model, get_model_weights

    weights, options = get_model_weights(name).DEFAULT, {}
    if state is None:
        network = get_model(name, weights=weights)
    else:
        if name in _WITH_AUXILIARY_HEADS:  # Those heads are for training, and often keep their 1,000 classes.
            options = {"transform_input": True, "init_weights": False, "aux_logits": False}
            state = {key: value for key, value in state.items() if not re.search(r"\b(AuxLogits|aux[12])\.", key)}
        network = fine_tuned(lambda count: get_model(name, num_classes=count, **options), state)
    steps = weights.transforms()
    fields = {"size": steps.crop_size[0], "resize": steps.resize_size[0], "interpolation": steps.interpolation.value}
    fields |= {"mean": steps.mean, "std": steps.std}
    fixed = name.startswith(("vit_", "maxvit_"))
    return Source(network.eval(), f"torchvision's {name}.", fields, fixed, state is not None, IMAGENET)
