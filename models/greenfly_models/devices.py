"""What the hardware has."""

import ctypes
import platform

import torch

from greenfly.errors import InvalidInput


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InvalidInput(f"GREENFLY_DEVICE={name} cannot be used here: {error}") from error


def make_current(device: torch.device) -> None:
    """Makes `device` this thread's current GPU, on which new streams and graphs are made."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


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
