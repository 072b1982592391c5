"""BLAS and LAPACK, called directly in MKL and OpenBLAS."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import tilewise as tw
from case import Call

from . import address, library, precision

ROW_MAJOR, AS_STORED, TRANSPOSED = 101, 111, 112  # from cblas.h
COMPACT_AVX512 = 183  # which MKL does not choose on AMD's processors


def libraries() -> dict[str, ctypes.CDLL]:
    return {name: found for name in ("MKL", "OpenBLAS") if (found := library(name))}


def giving(result: np.ndarray, function: Call, *arguments: object) -> Call:
    return lambda: (function(*arguments), result)[1]


def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> dict[str, Call]:
    """c = a @ b for a row-major a. b and c are both row-major, or both column-major."""
    (letter, real), (m, k), n = precision(c), a.shape, b.shape[1]
    left, right, result = (address(a), k), (address(b), n), (real(0), address(c), n)
    name, operands = "gemm", (AS_STORED, AS_STORED, m, n, k, real(1), *left, *right, *result)
    if n == 1:
        name, operands = "gemv", (AS_STORED, m, k, real(1), *left, *right, *result)
    elif not b.flags.c_contiguous:
        operands = AS_STORED, TRANSPOSED, n, m, k, real(1), address(b), k, *left, *result[:2], m
    return {
        f"{peer} dense": giving(c, blas[f"cblas_{letter}{name}"], ROW_MAJOR, *operands)
        for peer, blas in libraries().items()
    }


def batched_gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> dict[str, Call]:
    (letter, real), (count, m, k), n = precision(c), a.shape, b.shape[2]
    if count == 1:
        return {name: giving(c, call) for name, call in gemm(a[0], b[0], c[0]).items()}
    if not (mkl := library("MKL")):
        return {}
    left, right, result = ((address(x), x.shape[2], x[0].size) for x in (a, b, c))
    operands = AS_STORED, AS_STORED, m, n, k, real(1), *left, *right, real(0), *result, count
    routine = mkl[f"cblas_{letter}gemm_batch_strided"]
    return {"MKL batched": giving(c, routine, ROW_MAJOR, *operands)}


@cache
def stack_loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("stacks.c"), f"{folder}/stacks.so"
        subprocess.check_call(["cc", "-O2", "-fopenmp", "-fPIC", "-shared", source, "-o", built])
        return ctypes.CDLL(built)


class Stack(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("source", "result")),
        ("count", ctypes.c_long),
        *((name, ctypes.c_int) for name in ("order", "element_bytes")),
    )


def cholesky(a: np.ndarray, out: np.ndarray) -> dict[str, Call]:
    """Each call gives the factors in its result's lower triangles, and leaves the upper ones."""
    letter, (count, order, _), calls = precision(a)[0], a.shape, {}
    stack = ctypes.pointer(Stack(address(a), address(out), count, order, a.itemsize))
    for peer, lapack in libraries().items():
        for triangle, lower in ("U", out), ("L", out.mT):
            arguments = stack, ord(triangle), lapack[f"{letter}potrf_"]
            calls[f"{peer}: {triangle}"] = giving(lower, stack_loops().factor_each, *arguments)
    if count > 1 and order <= 64 and (mkl := library("MKL")):
        steps = [mkl[f"mkl_{letter}{step}_compact"] for step in ("gepack", "potrf", "geunpack")]
        widest = [COMPACT_AVX512] * (tw.describe_target()["isa"] == "avx512")
        for packing in {mkl.mkl_get_format_compact(), *widest}:
            loop = stack_loops().factor_compactly
            calls[f"MKL compact: {packing}"] = giving(out.mT, loop, stack, packing, *steps)
    return calls
