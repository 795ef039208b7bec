"""What the hardware has."""

import ctypes
import logging
import os
import platform
import re
from pathlib import Path

import torch

from greenfly.errors import InvalidInput

log = logging.getLogger(__name__)


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes the GPU if PyTorch can run on it, and otherwise says why it takes the CPU."""
    fault = _gpu_fault(name) if name == "auto" or name.startswith("cuda") else None
    if name == "auto":
        if fault:
            log.warning("Using the CPU: %s", fault)
        return torch.device("cuda" if torch.cuda.is_available() and not fault else "cpu")
    if fault:
        raise InvalidInput(f"GREENFLY_DEVICE={name} cannot be used here: {fault}")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InvalidInput(f"GREENFLY_DEVICE={name} cannot be used here: {error}") from error


def _gpu_fault(name: str) -> str | None:
    """Returns the reason why an NVIDIA GPU that is there cannot be used."""
    needs = "The default wheels need driver 580 and a Turing GPU or later; install a PyTorch that is built for yours."
    if not torch.cuda.is_available():
        there = torch.version.cuda and Path("/dev/nvidiactl").exists() and "CUDA_VISIBLE_DEVICES" not in os.environ
        return f"there is an NVIDIA GPU, but PyTorch cannot use its driver. {needs}" if there else None
    index = name.partition(":")[2] or "0"
    built_for = [int(match[1]) for each in torch.cuda.get_arch_list() if (match := re.match(r"sm_(\d+)", each))]
    if not (built_for and index.isdigit() and int(index) < torch.cuda.device_count()):
        return None
    major, minor = torch.cuda.get_device_capability(int(index))
    return f"the GPU has compute capability {major}.{minor}. {needs}" if 10 * major + minor < min(built_for) else None


def make_current(device: torch.device) -> None:
    """Makes `device` this thread's current GPU, on which new streams and graphs are made."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())  # It is private.


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def is_device_fault(error: Exception) -> bool:
    """Whether the device cannot be used again until the process restarts."""
    return isinstance(error, torch.AcceleratorError)


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, which costs a page fault for every 4 kB."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**29)
        libc.mallopt(mmap_threshold, 2**27)


def release_freed_memory() -> None:
    """Hands back memory that will not be reused: a load's scratch, or the gaps that batches of many sizes leave."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
