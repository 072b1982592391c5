"""The dense copies of a weight that state_dict() hands out.

PyTorch lets users change a layer by writing to those tensors. No such write can reach a sparse
layer, so it must be noticed. Most move the version counter that the copies share. Those through
`.data` or NumPy do not, and show only in a checksum. That is compared when a copy is freed, and
while it lives at the 1st, 2nd, 4th, 8th... check, so that a kept checkpoint does not slow a model.
"""

import weakref
import zlib

import torch
from torch import Tensor

from .._dense import Array


class Exports:
    """`counter` has the copies' version. `live` holds the memory and checksum of each."""

    def __init__(self) -> None:
        self.counter = torch.empty(0, device="cpu")
        self.live: dict[object, tuple[Array, int]] = {}
        self.forget()

    def forget(self) -> None:
        """Once the layer has loaded a checkpoint, earlier writes have done their work."""
        self.live.clear()
        self._version, self._checks = self.counter._version, 0

    def watched(self, dense: Tensor) -> Tensor:
        """Takes over a new, contiguous tensor."""
        export = self.counter.detach()
        export.data = dense
        if type(dense) is Tensor and dense.numel():
            memory, key = dense.view(-1).view(torch.uint8).numpy(), object()
            self.live[key], self._checks = (memory, zlib.crc32(memory.data)), 0
            lent = memory[:]  # is freed with the last tensor on the export's storage
            weakref.finalize(lent, self._release, key).atexit = False
            export.data = torch.from_numpy(lent).view(dense.dtype).view(dense.shape)
        return export

    def _compare(self, memory: Array, checksum: int) -> None:
        if zlib.crc32(memory.data) != checksum:
            torch.autograd.graph.increment_version(self.counter)

    def _release(self, key: object) -> None:
        if (copy := self.live.pop(key, None)) is not None:
            self._compare(*copy)

    def check(self) -> None:
        self._checks += 1
        if self.live and self._checks.bit_count() == 1:
            for copy in self.live.copy().values():
                self._compare(*copy)
        if self.counter._version != self._version:
            raise RuntimeError(
                "a pruned layer's weight in state_dict() is a copy, and was written in place: give "
                "it to load_state_dict to change the layer, or clone() it before writing"
            )
