"""Patterns to multiply: generated ones, or the files in some folders."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import tilewise as tw
from case import rng

Patterns = Iterator[tuple[str, sp.csr_array]]


def grid(side: int) -> sp.csr_array:
    """A square mesh, in which a node has itself and eight neighbours."""
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kron(line, line, "csr"))


def generated(kind: str) -> Patterns:
    if kind == "layers":
        for zeros in 50, 70, 80, 90, 95, 98:
            for m, k in (2048, 512), (512, 2048):
                yield f"s{zeros}-{m}x{k}", sp.csr_array(rng.random((m, k)) >= zeros / 100)
        return
    for nodes, degree in (3000, 4), (20_000, 5), (20_000, 16):
        ends = (nodes * rng.random((2, nodes * degree)) ** 2).astype(int)  # a few nodes are hubs
        yield (
            f"hubs-{nodes}-{degree}",
            sp.csr_array((np.ones(nodes * degree), ends), (nodes, nodes)),
        )
    for side in 60, 150, 300:
        yield f"grid-{side}", grid(side)


def in_folder(folders: list[Path]) -> Patterns:
    for path in (path for folder in folders for path in sorted(folder.iterdir())):
        if {".mtx", ".smtx", ".npy"} & set(path.suffixes):
            yield path.name.removesuffix(".gz").rpartition(".")[0], tw.read(path).to_scipy()


class Source(NamedTuple):
    """The user's choice of inputs. What is left empty is generated, or takes its usual value."""

    layers: list[Path]
    graphs: list[Path]
    models: list[str]
    only: str  # what the name of a wanted case holds

    def __call__(self, kind: str) -> Patterns:
        folders = getattr(self, kind)
        return in_folder(folders) if folders else generated(kind)
