"""The log-likelihoods of a stack of Gaussian processes, and their gradients at each one's
amplitude, length scale and noise."""

import argparse
import math

import torch

import tilewise.torch as twt
from timing import compare

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--processes", type=int, default=256)
parser.add_argument("--points", type=int, default=64)
parser.add_argument("--seconds", type=float, default=3)
options = parser.parse_args()

torch.manual_seed(0)
t = 10 * torch.rand(options.processes, options.points, dtype=torch.float64)
y, squared = t.sin() + 0.1 * torch.randn_like(t), (t[:, None] - t[..., None]) ** 2
identity = torch.eye(options.points, dtype=t.dtype)
logs = (0.1 * torch.randn(3, options.processes, 1, 1, dtype=t.dtype)).requires_grad_()


def likelihoods_and_gradients(log_density):
    amplitude, length, noise = logs.exp()
    kernel = amplitude * (squared * (-0.5 / length**2)).exp() + noise * identity
    likelihoods = log_density(kernel)
    return likelihoods, *torch.autograd.grad(likelihoods.sum(), logs)


def plain_log_density(kernel):
    low = torch.linalg.cholesky(kernel)
    white = torch.linalg.solve_triangular(low, y[..., None], upper=False)[..., 0]
    return -(white**2 / 2 + low.diagonal(0, 1, 2).log() + math.log(2 * math.pi) / 2).sum(1)


def with_pytorch():
    return likelihoods_and_gradients(plain_log_density)


def with_tilewise():
    return likelihoods_and_gradients(lambda kernel: twt.gaussian_logpdf(y, None, kernel))


torch.testing.assert_close(with_tilewise(), with_pytorch())
compare("likelihoods and gradients", with_pytorch, with_tilewise, options.seconds)
