"""A module or a function from the user's own program, which Greenfly only borrows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import FunctionType
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput
from greenfly_models.adapter import UNSTATED_CLASSES, Adapter, Batched, Contiguous, Normalised, OutputForm, find_form
from greenfly_models.batch_size import batch_size_for
from greenfly_models.classifier import Classifier, check, example_images
from greenfly_models.fast.accelerated import Accelerated, FastWhenBusy
from greenfly_models.precision import float32_precision
from greenfly_models.rounding import rounding_error
from greenfly_models.sources.foreign import as_callable, own_class_names

Model = Callable[[Tensor], Any]

# A check costs several passes, so a module's is repeated only when its layers or its input have changed.
_CHECKED: WeakKeyDictionary[nn.Module, tuple[object, OutputForm, bool, Classifier]] = WeakKeyDictionary()
# Its rounding error is measured again when its weights have changed too.
_ROUNDING: WeakKeyDictionary[Model, tuple[object, float]] = WeakKeyDictionary()


def owner_of(model: Model) -> nn.Module:
    """Returns the module that holds the model's weights: itself, the one whose method it is, or else an empty one."""
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, nn.Module) else nn.Module()


@contextmanager
def borrowed(
    model: Model,
    takes: Preprocessing | tuple[int, int, int],
    like: Tensor,
    normalisation: tuple[list[float], list[float]] | None = None,
    classes: int | None = None,
) -> Iterator[Classifier]:
    """Gives `model` as a checked classifier in eval mode, and puts its mode back afterwards.

    `takes` is its preprocessing or its C×H×W input. A model with no weights runs where the tensor `like` lies.
    `normalisation` is the mean and standard deviation for a model that expects them to have been applied. The
    number of `classes` matters only for a model that gives labels.
    """
    classes, model = classes or len(own_class_names(model)) or UNSTATED_CLASSES, as_callable(model)
    if not callable(model) or isinstance(model, type):
        raise InvalidInput(f"model should be a torch.nn.Module or a function of a batch, not {type(model).__name__}.")
    owner = owner_of(model)
    like = next((weight for weight in owner.parameters() if weight.is_floating_point()), like[:0] / 1)
    if like.dtype not in (torch.float32, torch.float64):
        raise InvalidInput(f"The model is in {like.dtype}, whose results do not hold elsewhere. Pass model.float().")
    spec, shape = (takes, takes.shape) if isinstance(takes, Preprocessing) else (None, takes)
    modes = {layer: layer.training for layer in owner.modules()}
    key = (shape, like.device, like.dtype, list(map(id, modes)), normalisation, classes)
    network = Normalised(model, *normalisation, like) if normalisation else model

    def adapted(form: OutputForm, tunable: bool = False) -> Model:
        if hasattr(network, "low_precision"):
            return network
        tunable &= owner is model and like.device.type == "cpu" and like.dtype == torch.float32
        return (FastWhenBusy if tunable and not isinstance(model, Accelerated) else Contiguous)(Adapter(network, form))

    def measured() -> float:
        if isinstance(model, Accelerated):
            return model.rounding_error
        weights = key, [each._version for each in owner.parameters() if not each.is_inference()]
        holder = model if isinstance(model, FunctionType) else owner
        if (known := _ROUNDING.get(holder)) is None or known[0] != weights:
            known = weights, rounding_error(Contiguous(Adapter(network, form)), like.new_empty(0, *shape))
        _ROUNDING[holder] = known
        return known[1]

    try:
        for layer in modes:
            layer.training = False
        with torch.inference_mode(False):
            known = _CHECKED.get(owner) if owner is model else None
            if known is None or known[0] != key:
                with float32_precision(exact=True):
                    form = find_form(network, example_images(shape, like.device).to(like.dtype), classes)
                checked = check(adapted(form), shape, like.device, like.dtype, form.holds == "labels")
                # It must not keep the model alive.
                known = key, form, isinstance(checked.network, Batched), replace(checked, network=nn.Identity())
            if owner is model:
                _CHECKED[owner] = known
            _, form, one_at_a_time, checked = known
            if checked.gives == "gradients":
                yield replace(checked, network=adapted(form, True), preprocessing=spec, rounding_error=measured)
            else:
                plain = Batched(adapted(form), 1, 1) if one_at_a_time else adapted(form)
                yield replace(checked, network=plain, preprocessing=spec)
    finally:
        for layer, training in modes.items():
            layer.training = training


@contextmanager
def borrowed_surrogates(
    models: Model | Sequence[Model],
    victim: Classifier,
    takes: Preprocessing | tuple[int, int, int],
    normalisation: tuple[list[float], list[float]] | None = None,
) -> Iterator[dict[str, Classifier]]:
    """Gives modules that stand in for the `victim`, by name. They have no class names, so they take the victim's."""
    with ExitStack() as stack:
        found, like = {}, torch.empty(0, device=victim.device, dtype=victim.dtype)
        for number, model in enumerate(models if isinstance(models, list | tuple) else [models], 1):
            surrogate = stack.enter_context(borrowed(cast(Model, model), takes, like, normalisation))
            count, name = len(surrogate.classes), f"surrogate_{number}"
            if surrogate.gives != "gradients":
                raise InvalidInput(f"Surrogate {number} gives no gradients. Take no_grad, detach and NumPy out of it.")
            if count != len(victim.classes) and not (victim.gives == "labels" and count < len(victim.classes)):
                raise InvalidInput(f"Surrogate {number} has {count} classes, and the model {len(victim.classes)}.")
            shape = takes.shape if isinstance(takes, Preprocessing) else takes
            size = batch_size_for(surrogate, example_images(shape, surrogate.device, 1).to(surrogate.dtype))
            found[name] = replace(surrogate, name=name, classes=victim.classes[:count], batch_size=size)
        yield found
