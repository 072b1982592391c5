"""Optimal Brain Surgeon on one layer, in the column order of SparseGPT (Frantar and Alistarh).

A change D to the weight costs trace(D H D'), where H = L L' holds the inputs' second moments. That
is the squared norm of D L, whose column j depends only on the columns of D from j on. So a sweep
from the last column to the first can settle one at a time: a weight that stays takes the value
that cancels the error so far, and one that goes costs (that value * L[j, j])^2. This is OBS over
the columns yet to come, from one Cholesky factor and no inverse.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ... import cholesky, matmul

DAMPING = 0.01  # of the mean of H's diagonal
BLOCK = 32  # runs whose zeros are chosen together, between two updates of the other columns


def by_runs(x: Tensor, run: int) -> Tensor:
    """Sums of `run` neighbours along the last axis. The last run may be short."""
    padded = functional.pad(x, (0, -x.shape[-1] % run))
    return padded.unflatten(-1, (-1, run)).sum(-1)


def _least(costs: Tensor, count: int) -> Tensor:
    """A mask of exactly `count` of them."""
    mask = torch.zeros(costs.numel(), dtype=torch.bool)
    mask[costs.flatten().numpy().argpartition(max(count - 1, 0))[:count]] = True
    return mask.view(costs.shape)


def operate(weight: Tensor, moments: Tensor, importance: Tensor, zeros: int, run: int) -> Tensor:
    """`weight`, of [outputs, inputs], without `zeros` of its runs. `importance` weighs the error of
    each output. `moments` holds H's lower triangle."""
    inputs = weight.shape[1]
    moments = moments.tril() + moments.tril(-1).T
    moments.diagonal().add_(DAMPING * float(moments.diagonal().mean()) or 1.0)
    # The sweep meets the weakest columns first, while most others can still make up for them.
    strength = by_runs(importance @ weight.square() * moments.diagonal(), run)
    strength[inputs // run :] = -1  # a short run stays last
    starts = strength.argsort(descending=True, stable=True) * run
    order = (starts[:, None] + torch.arange(run)).flatten()[:inputs]
    factor = cholesky(moments[order][:, order])
    pivots = factor.diagonal().clone()
    factor /= pivots
    dense = weight.T[order]  # a row for each input, from here on
    pruned = dense.clone()

    def costs(rows: slice) -> Tensor:
        return by_runs((pruned[rows].T * pivots[rows]).square(), run) * importance[:, None]

    # Each block loses as many runs as it has among the whole layer's cheapest.
    quotas = _least(costs(slice(None)), zeros).sum(0)
    for start in reversed(range(0, inputs, BLOCK * run)):
        block = slice(start, start + BLOCK * run)
        quota = int(quotas[start // run : start // run + BLOCK].sum())
        kept = ~_least(costs(block), quota).T.repeat_interleave(run, 0)
        rows, change, below = pruned[block], -dense[block], factor[block, block].T.contiguous()
        for j in reversed(range(len(rows))):
            rows[j].addmv_(change[j + 1 :].T, below[j, j + 1 :], alpha=-1).mul_(kept[j])
            change[j] += rows[j]
        matmul(factor[block, :start].T, change, out=pruned[:start], alpha=-1, beta=1)
    return pruned[order.argsort()].T
