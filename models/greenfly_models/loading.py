"""Loads a model by name, and makes it fast."""

from functools import partial

import torch

from greenfly.descriptions import ModelDescription
from greenfly.digest import digest
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.model_list import ModelEntry
from greenfly_models.adapter import Contiguous
from greenfly_models.batch_size import batch_size_for
from greenfly_models.classifier import Classifier, check, example_images, hash_weights
from greenfly_models.fast.cuda_graphs import Graphed
from greenfly_models.fast.plan import Plan
from greenfly_models.fast.redirect import Redirected
from greenfly_models.fast.tune import speed_ups_of, tune
from greenfly_models.rounding import remembered_rounding_error, rounding_error
from greenfly_models.sources.builtin import stock_model
from greenfly_models.sources.listed import Stock, load_listed


def _builtin(name: str, device: torch.device) -> Stock:
    network = stock_model(name).to(device)
    return Stock(network, BUILTIN_MODELS[name], hash_weights(network, network, torch.empty(0)), device=device)


def load(name: str, entry: ModelEntry | None, device: torch.device) -> tuple[Classifier, ModelDescription, int]:
    """Returns the classifier, its description and its bytes of weights. `entry` is None for a built-in model."""
    network, description, weights, assumptions, device = (
        load_listed(name, entry, device) if entry else _builtin(name, device)
    )
    spec, gives = description.input, description.gives
    example = example_images(spec.shape, device)
    batch_size = batch_size_for(Contiguous(network), example[:1], gives)
    weight_bytes = sum(each.nbytes for each in network.state_dict().values() if isinstance(each, torch.Tensor))
    classifier = Classifier(network, description.classes, device, gives=gives, name=name, aliases=description.aliases)
    classifier.preprocessing, classifier.batch_size = spec, batch_size
    classifier.weights, classifier.assumptions = weights, assumptions
    identity = [name, weights, spec.model_dump(), description.classes, [*assumptions.mean], [*assumptions.std]]
    description = description.model_copy(update={"fingerprint": (fingerprint := digest(*identity))})
    if gives == "gradients":
        # A function's code can change under the same fingerprint.
        measure = rounding_error if entry and entry.function else partial(remembered_rounding_error, fingerprint)
        error = measure(Contiguous(network), example)
        classifier.network = model = tune(network, example if entry else example[:1])
        if isinstance(model, Graphed):
            model.capture_up_to(batch_size, example[:1])
        if entry:  # The last check is of the tuned model, called as attacks will call it.
            check(model, spec.shape, device)
        classifier.speed_ups, classifier.rounding_error = speed_ups_of(model), lambda: error
    layouts = 4 if isinstance(classifier.network, Plan | Redirected) else 1
    return classifier, description, weight_bytes * layouts
