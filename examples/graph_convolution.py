"""A two-layer graph convolution, forward and backward, with torch.sparse and with tilewise."""

import argparse

import numpy as np
import scipy.sparse
import torch

import tilewise.torch
from timing import compare

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graph", help="an adjacency matrix in any file that tilewise reads")
parser.add_argument("--widths", type=int, nargs=3, default=(64, 64, 16), help="in, hidden, classes")
parser.add_argument("--seconds", type=float, default=3)
options = parser.parse_args()

# Kipf and Welling's normalisation: D^-1/2 (A + I) D^-1/2.
links = tilewise.read(options.graph).to_scipy().astype(bool)
nodes = links.shape[0]
links = (links + links.T + scipy.sparse.eye_array(nodes, dtype=bool)).astype(np.float32)
scale = scipy.sparse.diags_array(links.sum(1) ** -0.5)
ours = tilewise.SparseMatrix(scale @ links @ scale)
theirs = torch.sparse_csr_tensor(
    *map(torch.tensor, ours.to_arrays()), ours.shape, check_invariants=True
)

torch.manual_seed(0)
inputs, hidden, classes = options.widths
features, labels = torch.randn(nodes, inputs), torch.randint(classes, (nodes,))
weights = [
    torch.randn(shape).div(8).requires_grad_() for shape in ((inputs, hidden), (hidden, classes))
]


def gradients(matmul, a):
    h = matmul(a, features @ weights[0]).relu()
    loss = torch.nn.functional.cross_entropy(matmul(a, h @ weights[1]), labels)
    return torch.autograd.grad(loss, weights)


calls = lambda: gradients(torch.sparse.mm, theirs), lambda: gradients(tilewise.torch.matmul, ours)
torch.testing.assert_close(calls[1](), calls[0]())
compare("forward and backward", *calls, options.seconds)
