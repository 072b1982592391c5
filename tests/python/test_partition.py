"""The partitioner, and the plans that use it."""

import numpy as np
import pytest
import scipy.sparse as sp

import tilewise as tw
from support import KINDS, assert_product, random_mask, tilewise


def shuffled_grid(rng, side):
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))[rng.permutation(side**2)][
        :, rng.permutation(side**2)
    ]


def cut_of(mask, parts):
    touched = sp.csr_array((np.ones(len(parts)), (parts, np.arange(len(parts))))) @ mask
    return int(np.maximum((touched != 0).sum(0) - 1, 0).sum())


def test_a_shuffled_grid_is_cut_as_well_as_into_squares(rng):
    a = shuffled_grid(rng, 96)
    parts = tw.partition(a, 16)
    score = tw.score_partition(a, parts)
    assert (score.parts, score.cut) == (16, cut_of(a, parts)) and score.imbalance <= 0.05
    assert score.cut < 1.15 * 2 * 6 * 96
    assert np.array_equal(tw.partition(a, 16), parts)
    assert not np.array_equal(tw.partition(a, 16, seed=1), parts)
    assert np.array_equal(tw.partition(a.T, 16, strips="columns"), parts)


def test_separate_pieces_are_found(rng):
    a = sp.csr_array(sp.block_diag([rng.random((40, 30)) < 0.3 for _ in range(7)]).toarray())
    a = a[rng.permutation(280)]
    assert tw.score_partition(a, tw.partition(a, 7, imbalance=0.3)).cut == 0


@pytest.mark.parametrize("seed", range(40))
def test_any_pattern_is_partitioned(seed):
    rng = np.random.default_rng(seed)
    m, k, count = (int(rng.choice([1, 2, 13, 64, 500])) for _ in range(3))
    mask, side = random_mask(rng, KINDS[seed % 5], m, k), int(rng.choice([1, 1, 4]))
    parts = tw.partition(mask, count, block_size=side)
    blocks = np.add.reduceat(np.add.reduceat(mask, range(0, m, side)), range(0, k, side), 1) > 0
    assert parts.shape == blocks.shape[:1] and 0 <= parts.min() <= parts.max() < count
    assert tw.score_partition(mask, parts, block_size=side).cut == cut_of(blocks, parts)
    heaviest = np.bincount(parts, blocks.sum(1)).max()
    assert heaviest <= 1.05 * blocks.sum() / count + 2 * blocks.sum(1).max()


def test_hmetis_files(folder):
    a = np.array([[1, 0, 0, 1], [1, 0, 1, 0], [0, 0, 1, 0]])
    tw.write("a.mtx", a)
    tw.write_hypergraph("a.hgr", a)
    assert (folder / "a.hgr").read_text() == "3 3 10\n1 2\n2 3\n1\n2\n2\n1\n"
    done = tilewise(*["partition", "a.mtx", "-k", "2", "-o", "a.part", "--hypergraph", "b.hgr"])
    assert (folder / "b.hgr").read_text() == (folder / "a.hgr").read_text()
    assert np.array_equal(np.loadtxt("a.part"), tw.partition(a, 2)) and "cut" in done.stdout
    assert tilewise(*["partition", "a.mtx", "--score", "a.part"]).stdout == done.stdout
    (folder / "a.part").write_bytes(b"\xef\xbb\xbf1\r\n\r\n\t0 \r\n1")
    assert tw.score_partition(a, "a.part").cut == 2
    assert (
        "rows"
        in tilewise(*["plan", "a.mtx", "--target", "ipu-mk2", "--partition", "a.part"]).stdout
    )
    for text, words in ("0\nx\n1", "line 2"), ("0 1 1", "line 1"), ("0\n1", "3 strips"):
        (folder / "a.part").write_text(text)
        assert words in tilewise(*["partition", "a.mtx", "--score", "a.part"], status=1).stderr


@pytest.mark.parametrize("strips", ["rows", "columns"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_ready_made_partition_is_followed(rng, strips, side):
    a = rng.integers(0, 5, (40, 60)).astype("f4")
    parts = rng.integers(0, 5, a.shape[strips == "columns"])
    options = {"target": "ipu-mk2", "strips": strips, "partition": parts, "n_split": 1}
    plan = tw.plan_matmul(a, 8, side=side, **options)
    report = plan.report()
    assert (report["strips"], report["parts"]) == (strips, 5)
    assert (len(report["stages"]) == 1) == ((strips == "rows") == (side == "left"))
    x, y = np.ones((40, 8), "f4"), np.ones((60, 8), "f4")
    assert np.array_equal(*((plan(y), a @ y) if side == "left" else (plan(x.T), x.T @ a)))
    assert np.all(tw.plan_sddmm(a, 8, **options)(x, y.T).values == 8)


def test_strips_win_on_shuffled_blocks_and_heavy_ones_are_split(rng, small_target):
    mask = (
        sp.block_diag([np.ones((8, 8))] * 16).toarray()[rng.permutation(128)][
            :, rng.permutation(128)
        ]
        > 0
    )
    w, target = tw.SparseMatrix.from_mask(mask, 16, dtype="f16"), small_target(tiles=16)
    for plan in tw.plan_matmul, tw.plan_sddmm:
        free, none = (
            plan(w, 64, target=target, strips=s, n_split=1, trace=True).report()
            for s in (None, "none")
        )
        assert free["strips"] != "none" and free["exchange_bytes"] < none["exchange_bytes"] / 2
        assert {c["strips"] for c in free["candidates"] if "counted_cycles" in c} == {
            "none",
            "rows",
            "columns",
        }
    mask = np.eye(128, dtype=bool)
    mask[0] = True
    w = tw.SparseMatrix.from_mask(mask, 16)
    whole, split = (
        tw.plan_matmul(w, 64, target=target, n_split=1, **options).report()["breakdown"]["kernel"]
        for options in ({"partition": np.arange(128) % 16, "block_size": 16}, {"strips": "rows"})
    )
    assert split < whole / 4


def test_a_random_graph_keeps_its_order(rng):
    a = sp.random_array((160_000, 160_000), density=5 / 160_000, rng=rng, dtype="f4")
    assert not tw.plan_matmul(a, 40).report()["reordered"]


def test_a_shuffled_mesh_is_ordered_for_locality(rng):
    a = shuffled_grid(rng, 400).astype("f4")
    a.data[:] = rng.standard_normal(a.nnz)
    b, bias = rng.standard_normal((a.shape[1], 40), "f4"), rng.standard_normal(a.shape[0], "f4")
    plan = tw.plan_matmul(a, 40)
    assert (
        plan.report()["reordered"]
        and not tw.plan_matmul(a, 40, reorder=False).report()["reordered"]
    )
    assert_product(plan(b), a, b)
    out = np.empty_like(b, order="F")
    assert np.allclose(plan(b, bias=bias), a @ b + bias[:, None], 0, 1e-4)
    assert np.array_equal(plan(b, out=out), plan(b))


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda a: tw.partition(a, 0), ValueError, "parts is 0"),
        (lambda a: tw.partition(a, 2, imbalance=-1), ValueError, "imbalance"),
        (lambda a: tw.partition(a, 2, strips="none"), ValueError, "rows or the columns"),
        (lambda a: tw.partition(a, 2, block_size=3), ValueError, "1, 4, 8 or 16"),
        (lambda a: tw.score_partition(a, [0, 1, -1]), ValueError, "strip 2 in part -1"),
        (lambda a: tw.score_partition(a, [0.5, 1, 1]), TypeError, "integers"),
        (lambda a: tw.plan_matmul(a, 4, partition=[0, 1]), ValueError, "3 strips"),
        (lambda a: tw.plan_matmul(a, 4, partition=[0, 1, 5000]), ValueError, "5001 parts"),
        (
            lambda a: tw.plan_matmul(a, 4, partition=[0] * 3, strips="none"),
            ValueError,
            "turned off",
        ),
        (
            lambda a: tw.plan_matmul(a, 4, strips="rows", k_split=2, target="ipu-mk2", dtype="f4"),
            ValueError,
            "give one",
        ),
    ],
)
def test_mistakes_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call(np.eye(3))


@pytest.mark.parametrize("seed", range(12))
def test_no_row_of_a_heavy_part_fits_the_lightest(seed):
    mask = np.random.default_rng(seed).random((64, 64)) < 0.1
    rows, parts = mask.sum(1), tw.partition(mask, 16)
    weights, limit = np.bincount(parts, rows, 16), 1.05 * mask.sum() / 16
    assert all(rows[(weights[parts] > limit) & (rows > 0)] + weights.min() > limit)
