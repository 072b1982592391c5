"""One step of a bank of Kalman filters, each tracking a position and a velocity in three axes."""

import argparse

import numpy as np

import tilewise as tw
from timing import compare

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--filters", type=int, default=20_000)
parser.add_argument("--seconds", type=float, default=3)
options = parser.parse_args()

rng = np.random.default_rng(0)
f, q = np.eye(6) + 0.1 * np.eye(6, k=3), 0.01 * np.eye(6)  # the motion, which all share
h, r = rng.standard_normal((options.filters, 3, 6)), np.eye(3)  # each has its own sensor
root = rng.standard_normal((options.filters, 6, 6))
states, covariances = rng.standard_normal((options.filters, 6, 1)), root @ root.mT + np.eye(6)
measured = rng.standard_normal((options.filters, 3, 1))


def step(matmul, solve):
    x, p = matmul(f, states), matmul(matmul(f, covariances), f.T) + q
    hp = matmul(h, p)
    gain = solve(matmul(hp, h.mT) + r, hp).mT
    return x + matmul(gain, measured - matmul(h, x)), p - matmul(gain, hp)


def with_numpy():
    return step(np.matmul, np.linalg.solve)


def with_tilewise():
    return step(tw.matmul, tw.solve_positive)


for ours, theirs in zip(with_tilewise(), with_numpy(), strict=True):
    np.testing.assert_allclose(ours, theirs, atol=1e-10)
compare("predict and update", with_numpy, with_tilewise, options.seconds, peer="NumPy")
