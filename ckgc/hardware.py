"""What the machine offers: its device, its fastest exact matrix product, and bf16."""

import resource
import sys
import time

import torch
from torch import Tensor

GB = 1e9


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def tune_process(threads: int | None = None) -> None:
    """Process-wide settings for a process that ckgc owns: a command, or a sweep's actor."""
    if threads:
        torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    # Freeing one large block makes glibc keep smaller ones, in place of faulting them in at every step.
    torch.empty(31 * 2**20, dtype=torch.uint8)


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 products are native. Emulated ones are slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def exact_products(rows: Tensor, others: Tensor) -> Tensor:
    """`rows @ others.T` in fp32, without gradient.

    PyTorch gives fp32 products to MKL, which runs at a third of oneDNN's rate on AMD processors.
    """
    if rows.is_cpu and torch.backends.mkldnn.is_available() and len(rows) >= 16:
        return torch.ops.mkldnn._linear_pointwise(rows, others, None, "none", [], "")
    return rows @ others.T


def peak_memory_mb(device: torch.device) -> int:
    """The most that this process has held: on the GPU where it uses one."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) // 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Floating-point operations per second of a large product, at best."""
    side = 8192 if device.type == "cuda" else 1536
    square = torch.randn(side, side, device=device, dtype=dtype)
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        (square @ square.T)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
