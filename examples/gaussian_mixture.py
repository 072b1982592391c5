"""One step of expectation-maximisation for a mixture of Gaussians with full covariances."""

import argparse

import numpy as np

import tilewise as tw
from timing import compare

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, default=20_000)
parser.add_argument("--dimensions", type=int, default=8)
parser.add_argument("--components", type=int, default=16)
parser.add_argument("--seconds", type=float, default=3)
options = parser.parse_args()

rng, d, k = np.random.default_rng(0), options.dimensions, options.components
means = 2 * rng.standard_normal((k, d))
covariances, weights = np.tile(2 * np.eye(d), (k, 1, 1)), np.full(k, 1 / k)
x = means[rng.integers(k, size=options.points)] + rng.standard_normal((options.points, d))
moments = np.hstack([np.ones((len(x), 1)), x, (x[:, None] * x[..., None]).reshape(len(x), -1)])


def parameters(sums):
    """The new weights, means and covariances, from each component's weighted moments."""
    first, second = np.split(sums[:, 1:] / sums[:, :1], [d], axis=1)
    return sums[:, 0] / len(x), first, second.reshape(k, d, d) - first[:, None] * first[..., None]


def with_numpy():
    low = np.linalg.cholesky(covariances)
    whiten = np.linalg.inv(low)
    white = whiten @ x.T
    white -= whiten @ means[..., None]
    peaks = np.log(weights) - np.log(low.diagonal(0, 1, 2)).sum(1)
    scores = peaks[:, None] - np.einsum("kdn,kdn->kn", white, white) / 2
    shares = np.exp(scores - scores.max(0))
    shares /= shares.sum(0)
    return parameters(shares @ moments)


def with_tilewise():
    scores = tw.gaussian_logpdf(x, means[:, None], covariances[:, None])  # [components, points]
    scores += np.log(weights)[:, None]
    scores -= tw.reduce(scores, "logsumexp", axis=0)
    return parameters(tw.matmul(np.exp(scores, out=scores), moments))


for ours, theirs in zip(with_tilewise(), with_numpy(), strict=True):
    np.testing.assert_allclose(ours, theirs, atol=1e-9)
compare("EM step", with_numpy, with_tilewise, options.seconds, peer="NumPy")
