"""Models from outside PyTorch, which give no gradients: ONNX Runtime sessions and scikit-learn classifiers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor


def as_callable(model: Any) -> Any:
    """Returns a function of an N×C×H×W batch for either kind, and any other `model` as it is."""
    if callable(model):
        return model
    if hasattr(model, "get_inputs") and hasattr(model, "run"):
        return _from_session(model)
    return _from_estimator(model) if hasattr(model, "predict") else model


def own_class_names(model: Any) -> list[str]:
    return [str(name) for name in getattr(model, "classes_", ())]


def _from_session(session: Any) -> Callable[[Tensor], Any]:
    given = session.get_inputs()[0]
    channels_last = len(given.shape) == 4 and given.shape[1] not in (1, 3) and given.shape[3] in (1, 3)

    def run(images: Tensor) -> Any:
        batch = images.permute(0, 2, 3, 1) if channels_last else images.flatten(1) if len(given.shape) == 2 else images
        parts = batch.split(1) if given.shape[0] == 1 else [batch]
        return np.concatenate([session.run(None, {given.name: part.cpu().contiguous().numpy()})[0] for part in parts])

    return run


def _from_estimator(estimator: Any) -> Callable[[Tensor], Any]:
    """It gets the scores that `predict` itself goes by, where there are some. An SVC's may disagree with it."""
    indices = {name: index for index, name in enumerate(own_class_names(estimator))}
    votes = hasattr(estimator[-1] if hasattr(estimator, "steps") else estimator, "support_vectors_")
    methods = [name for name in ("decision_function", "predict_proba") if hasattr(estimator, name) and not votes]

    def run(images: Tensor) -> Any:
        rows = images.flatten(1).cpu().numpy()
        if methods:
            return getattr(estimator, methods[0])(rows)
        labels = estimator.predict(rows)
        return [indices[str(label)] for label in labels] if indices else labels

    return run
