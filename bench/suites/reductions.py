"""The suite of reductions."""

from collections.abc import Iterator

import numpy as np
import scipy.special
import torch

import tilewise as tw
from case import OURS, Case, normal

PEERS = {
    "sum": (np.sum, torch.sum),
    "max": (np.max, torch.amax),
    "logsumexp": (scipy.special.logsumexp, torch.logsumexp),
}
LAYOUTS = [
    ((3_000_000,), (0,)),
    ((3000, 768), (0,)),
    ((3000, 768), (1,)),
    ((600_000, 3), (0,)),
    ((600_000, 3), (1,)),
    ((16, 128, 32, 32), (0, 2, 3)),
    ((200, 500, 20), (1,)),
]


def reduction(op: str, shape: tuple[int, ...], axis: tuple[int, ...]) -> Case:
    x = normal(*shape)
    x += 1  # keeps sums away from cancellation
    tensor, (by_numpy, by_torch) = torch.from_numpy(x), PEERS[op]
    calls = {
        OURS: lambda: tw.reduce(x, op, axis),
        "NumPy": lambda: by_numpy(x, axis),
        "PyTorch": lambda: by_torch(tensor, axis),
    }
    return Case(
        f"{op} of {shape} over {axis}", calls, by_numpy(x.astype(float), axis), x.nbytes, "GB/s"
    )


def reduce(_: object) -> Iterator[Case]:
    return (reduction(op, *layout) for op in PEERS for layout in LAYOUTS)
