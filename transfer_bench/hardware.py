"""What the machine can do, and what it is called."""

import ctypes
import platform
from contextlib import AbstractContextManager
from functools import cache

import torch


def default_device() -> torch.device:
    """For work that no Trainer places."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def native_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def true_float32() -> AbstractContextManager[None]:
    """By default, cuDNN rounds a float32 convolution's inputs to the ten bits of TF32."""
    cudnn = torch.backends.cudnn
    kept = {"enabled": cudnn.enabled, "benchmark": cudnn.benchmark, "deterministic": cudnn.deterministic}
    return cudnn.flags(**kept, allow_tf32=False)


def device_name(device: torch.device) -> str:
    """A CPU's name includes its vector instructions, since virtual machines give many generations one name."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities()['cpu_name']} ({torch.backends.cpu.get_cpu_capability()})"


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks. By default it unmaps each large tensor, and the next pass faults it in again.

    This lasts for the whole process, which may then hold up to 2 GiB that it has freed.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_threshold, 32 << 20)
        libc.mallopt(m_trim_threshold, 2**31 - 1)
