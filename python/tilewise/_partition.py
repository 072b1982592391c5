"""Partitions of a matrix's strips: its rows, or its columns, of blocks."""

import os
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._dense import Array, as_input, as_number
from ._plan import count_of
from ._sparse import as_matrix

_STRIPS = {"rows": _core.ROW_STRIPS, "columns": _core.COLUMN_STRIPS, "none": _core.NO_STRIPS}


class PartitionScore(NamedTuple):
    """`cut` sums over the crossing strips the parts that each touches, less one. The heaviest part
    has 1 + `imbalance` times the mean of the blocks."""

    parts: int
    cut: int
    imbalance: float


def strips_code(strips: str) -> int:
    if strips not in _STRIPS:
        raise ValueError(f'strips must be "rows", "columns" or "none", not {strips!r}')
    return _STRIPS[strips]


def as_partition(partition: Any) -> Array:
    """From integers, or from the path of a file with one on each line."""
    if isinstance(partition, str | os.PathLike):
        return _core.read_partition(os.fsencode(partition))
    array = as_input(partition, "the partition")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"the partition must hold integers, not {array.dtype}")
    return array.astype(np.int64)


def _strips(strips: str, block_size: int) -> tuple[int, int]:
    return strips_code(strips), count_of(block_size, "block_size", least=1)


def partition(
    a: Any,
    parts: int,
    *,
    strips: str = "rows",
    block_size: int = 1,
    imbalance: float = 0.05,
    seed: int = 0,
) -> Array:
    """A part for each strip, such that few crossing strips are needed by several parts.

    A strip is a row, or with strips="columns" a column, of a's blocks of side `block_size`.
    No part should hold more than 1 + `imbalance` times the mean of the blocks.
    """
    return _core.partition(
        as_matrix(a)._handle,
        count_of(parts, "parts"),
        _strips(strips, block_size),
        as_number(imbalance, "imbalance"),
        count_of(seed, "seed", bits=64),
    )


def score_partition(
    a: Any, partition: Any, *, strips: str = "rows", block_size: int = 1
) -> PartitionScore:
    """The cut and the imbalance of a partition, which holds each strip's part.

    A strip is a row, or with strips="columns" a column, of a's blocks of side `block_size`.
    """
    handle = as_matrix(a)._handle
    return PartitionScore(
        *_core.score_partition(handle, as_partition(partition), _strips(strips, block_size))
    )


def write_hypergraph(
    path: str | os.PathLike[str], a: Any, *, strips: str = "rows", block_size: int = 1
) -> None:
    """Writes the hypergraph of a's strips in hMETIS's format, for another partitioner.

    A strip is a row, or with strips="columns" a column, of a's blocks of side `block_size`.
    """
    _core.write_hypergraph(os.fsencode(path), as_matrix(a)._handle, _strips(strips, block_size))
