"""What the hardware has."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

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
    """Each thread has its own current GPU, on which new streams and graphs are made."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def use_exact_float32() -> None:
    """cuDNN's defaults, TF32 and unordered sums, would break the guarantee and repeatability."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.deterministic = True


@contextmanager
def float32_precision(exact: bool) -> Iterator[None]:
    """Forbids or allows TF32 for a while."""
    matmul = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest" if exact else "high")
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=not exact):
            yield
    finally:
        torch.set_float32_matmul_precision(matmul)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and pays a page fault for every 4 kB of the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**29)
        libc.mallopt(mmap_threshold, 2**27)


def release_freed_memory() -> None:
    """For memory that will not be reused: a load's scratch, or the gaps that batches of many sizes leave."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
