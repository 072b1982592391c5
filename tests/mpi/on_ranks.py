"""tilewise.mpi, tested from within. test_ranks.py starts this on four ranks, which run each test as
one communicator, as three beside one, and as two pairs. All draw the same whole problem, and each
checks its part against float64."""

import wire  # isort: skip

import gzip
import os
import pickle
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import tilewise as tw
import tilewise.mpi as twm
from support import KINDS, VIEWS, assert_product, random_mask, random_sparse, reference

WORLD = MPI.COMM_WORLD
OPS = "sum", "sum_squares", "mean", "prod", "min", "max", "logsumexp", "all", "any"


@pytest.fixture(scope="module", params=[4, 3, 2], ids=["4", "3+1", "2+2"])
def comm(request):
    comm = WORLD.Split(WORLD.rank // request.param, -WORLD.rank)
    folder = Path(f"{request.param}-{WORLD.rank // request.param}")
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield comm
    comm.Free()


def even_run(comm, length):
    return slice(length * comm.rank // comm.size, length * (comm.rank + 1) // comm.size)


def random_run(rng, comm, length):
    """Often empty."""
    ends = [0, *sorted(rng.choice([0, length, *rng.integers(0, length + 1, 4)], comm.size - 1))]
    return slice(int(ends[comm.rank]), int([*ends, length][comm.rank + 1]))


def distribute(comm, a, **options):
    return twm.DistributedMatrix(a[even_run(comm, a.shape[0])], comm=comm, **options)


def random_problem(rng, comm, dtype):
    """A whole matrix, and the same in some distribution."""
    m, k = rng.choice([0, 1, 2, 3, 17, 90, 250], 2, p=[0.04] * 4 + [0.28] * 3)
    k = m if rng.random() < 0.4 else k
    whole = rng.standard_normal((m, k)) * random_mask(rng, rng.choice(KINDS), m, k)
    whole, rows, options = sp.csr_array(whole.astype(dtype)), random_run(rng, comm, m), {}
    if m == k and rng.random() < 0.5:
        options["conformal"] = True
    elif rng.random() < 0.5:
        options["columns"] = len(range(k)[random_run(rng, comm, k)])
    if (how := rng.random()) < 0.2:
        options["partitioner"] = "none"
    elif how < 0.4:
        options["partition"] = rng.integers(0, rng.integers(1, comm.size + 1), m)[rows]
    a = twm.DistributedMatrix(whole[rows], comm=comm, **options)
    assert a.shape == (m, k) and a.rows.run == rows
    assert "conformal" not in options or np.array_equal(a.rows.ids, a.columns.ids)
    return whole, a


def shuffled_grid(rng, side):
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(side, side))
    order = rng.permutation(side * side)
    return sp.csr_array(sp.kron(line, line, "csr"))[order][:, order]


def assert_report_is_what_is_sent(comm, plan, call):
    report, sent = plan.report(), wire.sent_by(call)
    everyone = comm.allgather((sent, report))
    assert all(theirs == report for _, theirs in everyone)
    assert report["sent_bytes"] == [theirs.bytes for theirs, _ in everyone]
    assert report["messages"] == sum(theirs.messages for theirs, _ in everyone)
    assert report["exchange_bytes"] == sum(report["sent_bytes"])
    return sent


def test_random_products_match_float64_and_send_what_they_report(comm, rng):
    for _ in range(30):
        dtype, n = rng.choice(["f4", "f8"]), rng.choice([0, 1, 3, 16, 37])
        whole, a = random_problem(rng, comm, dtype)
        for share in a.rows, a.columns:
            held = np.concatenate(comm.allgather(share.ids))
            assert np.array_equal(np.sort(held), np.arange(share.length))
        for w, by, ending in [
            (whole, a, None),
            (whole.T.tocsr(), a.T, rng.choice([None, "destination", "spread"])),
        ]:
            b, view = rng.standard_normal((w.shape[1], n)).astype(dtype), rng.choice(VIEWS)
            held = by.columns.to_plan(view(b[by.columns.run]))
            assert np.array_equal(held, b[by.columns.ids])
            most = rng.choice([50, 1 << 30])
            plan = twm.plan_matmul(by, n, ending=ending, message_bytes=most)
            c = rng.choice(VIEWS)(np.full((len(by.rows.ids), n), np.nan, dtype))
            sent = assert_report_is_what_is_sent(comm, plan, partial(plan, view(held), out=c))
            assert sent.longest <= most and not sent.other_bytes
            assert_product(c, w[by.rows.ids], b)
            assert_product(by.rows.from_plan(c), w[by.rows.run], b)
            assert np.array_equal(plan(view(held), out=c.copy("K")), c)


def test_epilogues_apply_once_in_every_type(comm, rng):
    """Small whole numbers make every sum exact, so that only the last rounding is allowed."""
    for _ in range(20):
        dtype, result = rng.choice(["f2", "f4", "f8"], 2)
        whole = sp.csr_array(np.round(8 * random_sparse(rng, 70, 50, rng.choice([0.02, 0.5]))))
        a = distribute(comm, whole, dtype=dtype)
        w, by = (whole.T, a.T) if rng.random() < 0.5 else (whole, a)
        b, old = (rng.integers(-50, 50, (length, 5)) for length in w.shape[::-1])
        bias, ids = rng.integers(-9, 9, w.shape[0]), by.rows.ids
        c = old[ids].astype(result)
        twm.plan_matmul(by, 5, out_dtype=result)(
            b[by.columns.ids].astype(dtype),
            out=c,
            alpha=2,
            beta=0.5,
            bias=bias[ids].astype(result),
            activation=(-100, 5000),
        )
        expected = np.clip(2 * (w @ b) + 0.5 * old + bias[:, None], -100, 5000)
        assert np.array_equal(c, expected[ids].astype(result))


def test_the_operator_takes_and_gives_the_callers_runs(comm, rng):
    whole = random_sparse(rng, 30, 41, dtype="f4")
    a = distribute(comm, whole)
    for w, by in (whole, a), (whole.T.tocsr(), a.T), (whole, a.T.T):
        for shape, dtype, result in [((), "f4", "f4"), ((3,), "f8", "f8"), ((3,), "i1", "f4")]:
            b = (9 * rng.standard_normal((w.shape[1], *shape))).astype(dtype)
            c = by @ b[by.columns.run]
            assert c.dtype == result
            assert_product(c, w[by.rows.run], b)
            assert np.allclose(c, (tw.SparseMatrix(w) @ b)[by.rows.run], atol=1e-4)
    assert repr(a.T) == "<DistributedMatrix 41 x 30, float32>"
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(a)


def test_an_absent_entry_ignores_infinity_and_a_stored_zero_does_not(comm):
    whole = sp.csr_array(([1.0, 0, 1, 1], ([0, 1, 1, 2], [0, 0, 1, 2])))
    a = distribute(comm, whole, partitioner="none")
    for by, b, c in [
        (a, [np.inf, 3, 4], [np.inf, np.nan, 4]),
        (a.T, [3, np.inf, 4], [np.nan, np.inf, 4]),
    ]:
        np.testing.assert_array_equal(by @ np.array(b)[by.columns.run], c[by.rows.run])


def test_rows_of_any_type_move_in_several_pieces(comm, rng):
    whole = sp.eye_array(700, format="csr")
    a = distribute(comm, whole, partition=(np.arange(700) % comm.size)[even_run(comm, 700)])
    for x in rng.integers(0, 255, (700, 3, 9000), np.uint8), rng.integers(0, 9, 700):
        held = a.rows.to_plan(x[a.rows.run])
        assert held.dtype == x.dtype and np.array_equal(held, x[a.rows.ids])
        assert np.array_equal(a.rows.from_plan(held), x[a.rows.run])


def test_zoltan_finds_a_shuffled_mesh_and_only_the_cut_is_sent(comm, rng):
    side = 40
    whole = shuffled_grid(rng, side)
    a = distribute(comm, whole)
    parts = np.empty(side * side, int)
    for rank, ids in enumerate(comm.allgather(a.rows.ids)):
        parts[ids] = rank
    cut = sum(len(set(parts[column])) - 1 for column in whole.T.tolil().rows)
    assert cut <= 1.5 * 2 * side * (comm.size - 1)  # straight strips, and half as much again
    for by in a, a.T:
        report = twm.plan_matmul(by, 8).report()
        assert report["cut"] == cut and report["exchange_bytes"] == cut * 8 * 8
        assert report["imbalance"] < 0.06 and report["ranks"] == comm.size
    assert np.array_equal(distribute(comm, whole).rows.ids, a.rows.ids)


def test_a_conformal_product_feeds_the_next(comm, rng):
    whole = sp.csr_array(sp.triu(shuffled_grid(rng, 12), 1))
    a, b = distribute(comm, whole, conformal=True), rng.integers(0, 9, (144, 2))
    plan = twm.plan_matmul(a, 2)
    assert np.array_equal(plan(plan(b[a.columns.ids])), (whole @ (whole @ b))[a.rows.ids])
    assert ElementTree.fromstring(plan.svg()).tag.endswith("svg")
    assert "distributed matmul" in str(plan)


def test_partials_spread_out_where_one_owner_would_receive_them_all(comm):
    k = 64 * comm.size
    a = twm.DistributedMatrix(
        np.ones((1, k)), comm=comm, partitioner="none", columns=k if comm.rank == 0 else 0
    )
    for n, ending in (1, "destination"), (2048, "spread" if comm.size > 3 else None):
        report = twm.plan_matmul(a.T, n).report()
        cycles = report["ending_cycles"]
        assert cycles[report["ending"]] == min(cycles.values())
        assert ending in (None, report["ending"])


@pytest.mark.parametrize("op", OPS)
def test_random_reductions_match_numpy(comm, rng, op):
    for _ in range(12):
        shape = rng.choice([1, 2, 5, 33], rng.integers(1, 4))
        dtype, x = rng.choice(["f2", "f4", "f8", "i4", "i8", "?"]), rng.standard_normal(shape)
        x = (np.sign(x) * (1 + x / 1e4) if op == "prod" else 3 * x * (x > -1)).astype(dtype)
        axis = tuple(int(i) for i in np.flatnonzero(rng.random(x.ndim) < 0.6))
        run, ending = random_run(rng, comm, len(x)), rng.choice([None, "destination", "spread"])
        plan = twm.plan_reduce(x[run], op, axis, comm=comm, ending=ending, message_bytes=100)
        assert_report_is_what_is_sent(comm, plan, partial(plan, x[run]))
        result = np.asarray(plan(rng.choice(VIEWS)(x[run])))
        if 0 in axis:
            assert len(set(comm.allgather(result.tobytes()))) == 1
        else:
            result = np.concatenate(comm.allgather(result))
        expected, error = reference(x, op, axis)
        assert result.dtype == expected.dtype and result.shape == expected.shape
        assert np.all((result == expected) | (abs(result.astype(float) - expected) <= error))


def test_reductions_finish_once_as_one_process_would(comm):
    inf, nan = np.inf, np.nan
    for x, op, options in [
        ([[0, -45.0], [-45, 0]], "logsumexp", {}),
        (np.uint64([[2**64 - 1, 1], [1, 2**63]]), "max", {}),
        (np.int8([[-128, 1], [-128, 127]]), "sum", {}),
        ([[-inf, inf, -inf, nan], [-inf, 0, 2, 1]], "logsumexp", {"scale": 1.5}),
        (np.array([8192] + [1] * 99, "f2")[:, None], "sum", {"keepdims": True}),
        ([[1, nan], [nan, 1], [0, 0]], "max", {}),
        ([[1, 2], [3, 4], [5, 6]], "mean", {"scale": 2, "dtype": "f4"}),
        (np.array([[5, -7]], "i1"), "min", {}),
        (np.ones((9, 2), "f4"), "sum", {"partials": "f16"}),
        *((np.empty((0, 2), dtype), op, {}) for op in OPS for dtype in ("f4", "i4")),
    ]:
        x = np.asarray(x)
        result = twm.reduce(x[even_run(comm, len(x))], op, 0, comm=comm, **options)
        np.testing.assert_array_equal(result, tw.reduce(x, op, 0, **options), strict=True)
    out = np.array([10.0, 20])
    assert twm.reduce(np.ones((3, 2)), axis=0, comm=comm, out=out, scale=2, update=True) is out
    assert out.tolist() == [10 + 6 * comm.size, 20 + 6 * comm.size]


def on_first(comm, call):
    if comm.rank == 0:
        call()
    comm.Barrier()


def test_shares_of_files_join_into_the_whole(comm, rng):
    x = rng.integers(-9, 9, (7, 7)).astype(float)
    upper, skew = np.triu_indices(7), np.triu_indices(7, 1)
    mirrored, banner = np.triu(x) + np.triu(x, 1).T, "%%MatrixMarket matrix"

    def array(kind, values):
        return f"{banner} array real {kind}\n7 7\n" + "\n".join(map(str, values))

    entries = "".join(f"\t{j + 1}\t{i + 1} {x[i, j]}\n\n" for i, j in zip(*upper, strict=True))
    untidy = f"\ufeff{banner.upper()} Coordinate Real Symmetric\n%\n 7 7 28\n{entries}"
    pattern = sp.csr_array(x > 3)
    lists = (" ".join(map(str, numbers)) for numbers in (pattern.indptr, pattern.indices))
    texts = {
        "general.mtx": (array("general", x.T.flat), x),
        "symmetric.mtx": (array("symmetric", x[upper]), mirrored),
        "skew.mtx": (array("skew-symmetric", x[skew]), np.triu(x, 1).T - np.triu(x, 1)),
        "untidy.mtx": (untidy.replace("\n", "\r\n"), mirrored),
        "layer.smtx": ("\n".join([f"7, 7, {pattern.nnz}", *lists]), x > 3),
    }
    for name, (text, expected) in texts.items():
        on_first(comm, partial(Path(name).write_bytes, gzip.compress(text.encode())))
        assert np.array_equal(twm.read(name, comm=comm).to_dense(), expected[even_run(comm, 7)])
        assert np.array_equal(twm.read_dense(name, comm=comm), expected[even_run(comm, 7)])
    long = rng.standard_normal((9, 70_000))
    for i, whole in enumerate([long, long.T, x[:2], x[0], x[:0], np.stack([x, x]).T.astype(">i2")]):
        on_first(comm, partial(np.save, f"{i}.npy", whole))
        own = twm.read_dense(f"{i}.npy", comm=comm)
        assert np.array_equal(own, whole[even_run(comm, len(whole))])


def test_runs_are_written_as_one_file(comm, rng):
    small, long = rng.standard_normal((11, 3)), rng.standard_normal((1000, 700))
    for name, whole in ("c.npy", long), ("c.npy.gz", small), ("c.mtx", small), ("C.MTX.GZ", small):
        twm.write_dense(
            name, np.asfortranarray(whole[random_run(rng, comm, len(whole))]), comm=comm
        )
        with (gzip.open if name.lower().endswith("gz") else open)(name, "rb") as file:
            written = np.load(file) if "npy" in name else np.loadtxt(file, skiprows=2)
        assert np.array_equal(written, whole if "npy" in name else whole.T.ravel())


def assert_all_raise(comm, kind, words, call):
    with pytest.raises(kind, match=words) as caught:
        call()
    assert len(set(comm.allgather(repr(caught.value)))) == 1


def test_bad_input_on_one_rank_is_the_same_error_on_all(comm, rng):
    whole = random_sparse(rng, 40, 40)
    a, rows = distribute(comm, whole, conformal=True), whole[even_run(comm, 40)]
    plan, b, x = twm.plan_matmul(a, 4), np.ones((len(a.columns.ids), 4)), np.ones((3, 2))
    summing, out, broken = twm.plan_reduce(x, comm=comm), np.zeros_like(b), rows.copy()
    broken.indices[0] = 40
    on_first(comm, partial(Path("cut.mtx").write_text, "%%MatrixMarket matrix array real general"))
    on_first(comm, partial(tw.write, "good.mtx", whole))
    on_first(comm, partial(tw.write, "half.mtx", whole[:20]))

    def last(bad, good):
        return bad if comm.rank == comm.size - 1 else good

    def matrix(given=rows, **options):
        return twm.DistributedMatrix(given, comm=comm, **options)

    def own_failure():
        with twm.agreement(comm):
            plan(last({}, {"b": b})["b"])

    cases = [
        (ValueError, "row", lambda: matrix(last(broken, rows))),
        (TypeError, "real numbers", lambda: matrix(last("rows", rows))),
        (ValueError, "partitioner must", lambda: matrix(partitioner=last("metis", "none"))),
        (ValueError, "imbalance", lambda: matrix(imbalance=last(-1, 0.1))),
        (ValueError, "ranks", lambda: matrix(partition=[last(9, 0)] * rows.shape[0])),
        (ValueError, "add up to", lambda: matrix(columns=1)),
        (ValueError, "square", lambda: matrix(rows[:1], conformal=True)),
        (ValueError, "of its rows", lambda: a @ np.ones((last(99, rows.shape[0]), 2))),
        (ValueError, "batch", lambda: a @ np.ones((rows.shape[0], 2, 2))),
        (ValueError, "kernel", lambda: twm.plan_matmul(a, 4, kernel=last("no such", None))),
        (TypeError, "str", lambda: twm.plan_matmul(a, 4, kernel=last(5, None))),
        (ValueError, "only the transposed", lambda: twm.plan_matmul(a, 4, ending="spread")),
        (ValueError, "message_bytes", lambda: twm.plan_matmul(a, 4, message_bytes=1 << 31)),
        (MemoryError, "memory", lambda: twm.plan_matmul(a.T, 1 << 39)) if comm.size > 1 else None,
        (ValueError, "the plan is for", lambda: plan(last(b[:, :3], b))),
        (ValueError, "of its rows", lambda: plan(last(b[1:], b), out=out)),
        (TypeError, "out holds", lambda: plan(b, out=last(out.astype("f4"), out))),
        (ValueError, "overlap|shares", lambda: plan(b, out=last(b, out))),
        (ValueError, "bias", lambda: plan(b, out=out, bias=last(np.ones(99), None))),
        (ValueError, "needs out", lambda: plan(b, beta=last(1, 0))),
        (ValueError, "axis 2", lambda: twm.reduce(x, axis=last(2, 0), comm=comm)),
        (TypeError, "colour", lambda: twm.reduce(x, comm=comm, **last({"colour": 1}, {}))),
        (ValueError, "no rows", lambda: twm.reduce(last(1.0, x), comm=comm)),
        (ValueError, "the plan is for", lambda: summing(last(x[1:], x))),
        (FileNotFoundError, "gone", lambda: twm.read(last("gone", "good.mtx"), comm=comm)),
        (ValueError, "cut.mtx", lambda: twm.read(last("cut.mtx", "good.mtx"), comm=comm)),
        (FileNotFoundError, "gone", lambda: twm.write_dense("gone/c.npy", x, comm=comm)),
        (TypeError, "real", lambda: twm.write_dense("new.npy", last(1j * x, x), comm=comm)),
        (ValueError, "KeyError", own_failure),
    ]
    disagreements = [
        ("number of columns", lambda: matrix(last(rows[:, 1:], rows))),
        ("type", lambda: matrix(dtype=last("f4", "f8"))),
        ("how to partition", lambda: matrix(partitioner=last("none", "zoltan"))),
        ("some have 4 and some 5", lambda: twm.plan_matmul(a, last(5, 4))),
        ("transposed", lambda: twm.plan_matmul(last(a.T, a), 4)),
        ("the operation", lambda: twm.reduce(x, last("max", "sum"), comm=comm)),
        ("the scale", lambda: twm.reduce(x, scale=last(2, 3), comm=comm)),
        ("an axis", lambda: twm.write_dense("new.npy", last(x[:, :1], x), comm=comm)),
        ("different files", lambda: twm.read(last("half.mtx", "good.mtx"), comm=comm)),
        ("different", partial(last(twm.plan_matmul(a, 4), plan), b)),
    ]
    cases += [(ValueError, *case) for case in disagreements if comm.size > 1]
    for case in filter(None, cases):
        assert_all_raise(comm, *case)
    assert not out.any() and not any("new" in name or "tmp" in name for name in os.listdir())
    assert_product(plan(b), whole[a.rows.ids], np.ones((40, 4)))


def test_a_freed_communicator_is_refused(comm):
    copy = comm.Dup()
    a = twm.DistributedMatrix(np.eye(2), comm=copy)
    copy.Free()
    with pytest.raises(ValueError, match="freed"):
        a @ np.ones(2)
    with pytest.raises(TypeError, match="mpi4py"):
        twm.reduce(np.ones(2), comm=0)
