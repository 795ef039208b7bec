"""The one switch for the arithmetic that models run in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from operator import attrgetter

import torch

# Parents come first, as a level that has no setting of its own follows its parent and need not be touched.
_CHILDREN = ("cudnn", "mkldnn", "cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")
_LEVELS = [torch.backends, *attrgetter(*_CHILDREN)(torch.backends)]


@contextmanager
def float32_precision(exact: bool) -> Iterator[None]:
    """Runs float32 repeatably and without autocast, either `exact` or in TF32. It puts back whatever it changes."""
    precisions = [(level, "fp32_precision", "ieee" if exact else "tf32") for level in _LEVELS]
    repeatable = [(torch.backends.cudnn, "deterministic", True), (torch.backends.cudnn, "benchmark", False)]
    with ExitStack() as undo:
        for owner, name, value in [*precisions, *repeatable]:
            if (earlier := getattr(owner, name)) != value:
                undo.callback(setattr, owner, name, earlier)
                setattr(owner, name, value)
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            undo.enter_context(torch.autocast(device, enabled=False))
        yield
