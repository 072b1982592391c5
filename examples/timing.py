"""What the Python examples share: pruning, a fair comparison, and a count of memory."""

import ctypes
import gc
import statistics
import time

import torch
from torch.nn.utils import prune


def prune_by_magnitude(model: torch.nn.Module, sparsity: float) -> torch.nn.Module:
    """The masks are folded into the weights, so that the dense model does not pay for them."""
    for name, layer in model.named_modules():
        if type(layer).__name__ in ("Linear", "Conv1D", "Conv2d") and "embed" not in name:
            prune.l1_unstructured(layer, "weight", sparsity)
            prune.remove(layer, "weight")
    return model


def compare(title: str, theirs, ours, seconds: float, peer: str = "PyTorch") -> None:
    """Prints the median times of two calls, which take turns."""
    times, end = {theirs: [], ours: []}, None
    while end is None or time.perf_counter() < end:
        for call, found in times.items():
            call()  # warms the caches, and at first plans
            start = time.perf_counter()
            call()
            found.append(time.perf_counter() - start)
        end = end or time.perf_counter() + seconds
    before, after = (1e3 * statistics.median(found) for found in times.values())
    print(f"{title}: {peer} {before:.2f} ms, tilewise {after:.2f} ms, {before / after:.2f}x")


class _Heap(ctypes.Structure):
    _fields_ = [(f"field{i}", ctypes.c_size_t) for i in range(10)]


def heap_bytes() -> int:
    """In use, by glibc's count: in mappings of their own, and in its arenas."""
    count = ctypes.CDLL(None).mallinfo2
    count.restype = _Heap
    gc.collect()
    heap = count()
    return heap.field4 + heap.field7
