"""A pruned 768-3072-768 block, dense and sparse: a forward pass, and a training step."""

import argparse
import copy

import torch
from torch import nn

import tilewise.torch
from timing import compare, prune_by_magnitude

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sparsity", type=float, default=0.9)
parser.add_argument("--tokens", type=int, default=128)
parser.add_argument("--seconds", type=float, default=3)
options = parser.parse_args()

torch.manual_seed(0)
dense = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
prune_by_magnitude(dense, options.sparsity)
x, target = torch.randn(2, options.tokens, 768)

frozen = tilewise.torch.sparsify(copy.deepcopy(dense))
with torch.inference_mode():
    torch.testing.assert_close(frozen(x), dense(x))
    compare("forward", lambda: dense(x), lambda: frozen(x), options.seconds)


def training_step(model: nn.Module):
    """The input gets its gradient too, as it would inside a network."""
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimiser.zero_grad()
        nn.functional.mse_loss(model(x.detach().requires_grad_()), target).backward()
        optimiser.step()

    return step


trainable = tilewise.torch.sparsify(copy.deepcopy(dense), trainable=True)
compare("training step", training_step(dense), training_step(trainable), options.seconds)
