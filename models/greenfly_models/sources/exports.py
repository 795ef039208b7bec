"""Models in one file: a `torch.export` program, TorchScript or ONNX."""

import logging
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from greenfly.errors import InvalidInput
from greenfly_models.classifier import example_images
from greenfly_models.sources.foreign import as_callable
from greenfly_models.sources.source import Source, import_extra

_ANY_BATCH = 2**31
_RESHAPES = ("aten::squeeze", "aten::view", "aten::reshape", "aten::flatten")

log = logging.getLogger(__name__)


def from_export(path: Path, size: tuple[int, int] | None, device: torch.device) -> Source:
    """`size` is the operator's, for a file that does not fix its own."""
    if not path.is_file():
        raise InvalidInput(f"there is no file {path.name} at the path that export gives")
    source = Source(nn.Identity(), f"The operator's {path.name}.", guessed=True)
    if not zipfile.is_zipfile(path):
        _read_onnx(source, path, size)
        return source
    with zipfile.ZipFile(path) as archive:
        names = {name.partition("/")[2] for name in archive.namelist()}
    if "constants.pkl" in names:
        source.network = _read_torchscript(path, device)
    elif "data.pkl" in names:
        raise InvalidInput(f"{path.name} is from torch.save. Give it as weights, beside the model's source")
    else:
        _read_program(source, path, device)
    return source


def _read_program(source: Source, path: Path, device: torch.device) -> None:
    from torch.export.passes import move_to_device_pass

    with path.open("rb") as file:
        program = move_to_device_pass(torch.export.load(file), device)
    [images] = program.graph_signature.user_inputs
    batch, channels, height, width = next(node for node in program.graph.nodes if node.name == images).meta["val"].shape
    source.network, source.fixed_size = program.module(), isinstance(height, int)
    source.preprocessing = {"size": (int(height), int(width)), "channels": int(channels)}
    if isinstance(batch, int):
        source.batch_range = batch, batch
    else:
        bounds = program.range_constraints[batch.node.expr]
        source.batch_range = max(int(bounds.lower), 1), int(min(bounds.upper, _ANY_BATCH))
        if source.batch_range[0] <= 2:  # The exporter's own lower bound of 2 is not enforced.
            source.batch_range = None if source.batch_range[1] == _ANY_BATCH else (1, source.batch_range[1])


def _read_torchscript(path: Path, device: torch.device) -> nn.Module:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        network: Any = torch.jit.load(path, map_location=device).eval()
    # A final softmax or sigmoid is cut off, as an `Adapter` cannot see into the graph to get at the logits.
    torch._C._jit_pass_inline(network.graph)
    node = next(network.graph.outputs()).node()
    while node.kind() in _RESHAPES:
        node = node.inputsAt(0).node()
    if node.kind() in ("aten::softmax", "aten::sigmoid"):
        node.output().replaceAllUsesWith(node.inputsAt(0))
    for weight in network.parameters():
        weight.requires_grad_(False)
    return nn.Sequential(network)


class _ChannelsLast(nn.Module):
    """For a network from TensorFlow, which takes N×H×W×C."""

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1).contiguous()


def _read_onnx(source: Source, path: Path, size: tuple[int, int] | None) -> None:
    onnx, runtime, converter = (import_extra(name, "onnx") for name in ("onnx", "onnxruntime", "onnx2pytorch"))
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    with tempfile.TemporaryDirectory() as folder:  # With its constants folded, far more graphs can be converted.
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "folded.data")
        try:
            session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's have no common base.
            raise InvalidInput(f"{path.name} is no .pt2, TorchScript or ONNX file that can be read ({error})") from None
        graph = onnx.load(options.optimized_model_filepath)
    used = [each for each in graph.opset_import if each.domain in {"", *(node.domain for node in graph.graph.node)}]
    graph.ClearField("opset_import")  # ONNX Runtime lists all that it knows, which the converter would warn of.
    graph.opset_import.extend(used)
    given = session.get_inputs()
    if len(given) != 1 or len(given[0].shape) != 4 or given[0].type != "tensor(float)":
        raise InvalidInput(
            f"{path.name} should take one float32 batch of images, but takes {given[0].type} {given[0].shape}"
        )
    batch, *sides = (side if isinstance(side, int) and side > 0 else None for side in given[0].shape)
    channels_last = sides[0] not in (1, 3) and sides[2] in (1, 3)
    channels, height, width = [sides[2], *sides[:2]] if channels_last else sides
    size = (height, width) if height and width else size
    if not size:
        raise InvalidInput(f"{path.name} does not fix the size of its input, so it needs size")
    layout = _ChannelsLast() if channels_last else nn.Identity()
    source.preprocessing, source.fixed_size = {"size": size, "channels": channels or 3}, bool(height)
    source.batch_range = (batch, batch) if batch else None

    try:
        source.network = nn.Sequential(layout, converter.ConvertModel(graph)).eval().requires_grad_(False)
        for count in [batch] if batch else [1, 3]:
            images = example_images((channels or 3, *size), torch.device("cpu"), count).contiguous()
            wanted, found = session.run(None, {given[0].name: layout(images).numpy()})[0], source.network(images)
            np.testing.assert_allclose(found[0] if isinstance(found, list) else found, wanted, rtol=2e-4, atol=2e-4)
    except Exception as error:
        why = "its answers differ from ONNX Runtime's" if isinstance(error, AssertionError) else f"{error!r:.200}"
        log.warning("%s cannot be given gradients, so ONNX Runtime runs it: %s", path.name, why)
        source.network = as_callable(runtime.InferenceSession(path, providers=["CPUExecutionProvider"]))
        source.summary += " ONNX Runtime runs it, as it could not be given gradients."
