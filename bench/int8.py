"""A pruned layer of 768 inputs and 3072 outputs on 128 tokens, in f32 and then in int8."""

import functools
import timeit

import numpy as np

import tilewise as tw

OUTPUTS, INPUTS, TOKENS = 3072, 768, 128


def main() -> None:
    rng = np.random.default_rng(0)
    b = rng.standard_normal((INPUTS, TOKENS), np.float32)
    for zeros, run in (0, 1), (0.5, 1), (0.8, 1), (0.9, 1), (0.8, 4), (0.9, 4):
        kept = (rng.random((OUTPUTS, INPUTS // run)) >= zeros).repeat(run, 1)
        weight = rng.standard_normal(kept.shape, np.float32) * kept
        w, line = tw.SparseMatrix(weight), f"{zeros:4.0%} zeros in runs of {run}:"
        for matrix in w, w.quantize():
            plan = tw.plan_matmul(matrix, TOKENS)
            call = functools.partial(plan, b, out=plan(b))
            seconds = min(timeit.repeat(call, number=1, repeat=100))
            line += f"  {seconds * 1e6:6.0f} us {plan.report()['kernel']:26}"
        print(line)


if __name__ == "__main__":
    main()
