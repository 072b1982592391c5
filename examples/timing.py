"""What the Python examples share: pruning, and a fair comparison."""

import statistics
import time

import torch
from torch.nn.utils import prune


def prune_by_magnitude(model: torch.nn.Module, sparsity: float) -> torch.nn.Module:
    """The masks are folded into the weights, so that the dense model does not pay for them."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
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
