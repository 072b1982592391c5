"""Values that were copied from a sparse layer with another pattern.

Code that copies `parameters()` alone leaves the patterns behind, and PyTorch notices only if the
numbers of entries differ. No hook sees a write to an ordinary parameter. So when a weight's first
values have changed, they are compared with those of every living weight of its size.
"""

import ctypes
import weakref
from collections.abc import Callable

import torch
from torch import Tensor, nn

_HEAD_BYTES = 32
_by_size: "weakref.WeakValueDictionary[object, weakref.WeakSet[Origin]]"
_by_size = weakref.WeakValueDictionary()


def head_of(values: Tensor | None) -> bytes:
    """The first few bytes, if the values lie in plain memory."""
    if type(values) not in (Tensor, nn.Parameter) or values is None:
        return b""
    if not values.is_cpu or not torch._C._has_storage(values) or not values.is_contiguous():
        return b""
    return ctypes.string_at(values.data_ptr(), min(values.nbytes, _HEAD_BYTES))


class Origin:
    """Of one weight's values. `present` gives them, if they may begin with a given head."""

    def __init__(
        self, size: tuple[int, ...], checksum: Tensor, present: Callable[[bytes], Tensor | None]
    ) -> None:
        self.head = b""  # of the latest values that were known to be the weight's own
        self._refused = b""  # and of the latest that were not, for which no peer is to blame
        self._checksum, self._present = checksum.tolist(), present
        self._peers = _by_size.setdefault(size, weakref.WeakSet())
        self._peers.add(self)

    def check(self, values: Tensor | None) -> None:
        """Values that are all the same show nothing of where they came from."""
        if (head := head_of(values)) in (self.head, b"") or values is None:
            return
        for peer in list(self._peers):
            other = peer._checksum != self._checksum and peer._refused != head
            theirs = peer._present(head) if other else None
            if theirs is not None and torch.equal(theirs, values) and values.min() < values.max():
                self._refused = head
                raise RuntimeError(
                    "a sparse layer was given the values of one with another pattern: copy layers "
                    "with load_state_dict, which brings the pattern too"
                )
        self.head = head
