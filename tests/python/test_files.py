import gzip
import re
import resource

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import tilewise as tw
from support import public_matrices, random_sparse, run, run_python, tilewise

BANNER = "%%MatrixMarket matrix coordinate real general\n"
INTEGERS = "%%MatrixMarket matrix array integer general\n1 1\n"
CLEAN = BANNER + "% note\n2 3 2\n1 3 -15\n2 1 0.5\n"


def read_text(folder, text):
    (folder / "a.mtx").write_bytes(text.encode())
    return tw.read("a.mtx").to_dense().tolist()


def read_by_scipy(path):
    """None for what must be refused."""
    try:
        a = scipy.io.mmread(path, spmatrix=False)
    except (ValueError, OverflowError):
        return None
    finite = np.isfinite(a.data if sp.issparse(a) else a).all()
    return sp.csr_array(a) if a.dtype.kind != "c" and finite else None


def rounds(a):
    return a.dtype.kind in "iu" and any(float(value) != value for value in a.data.tolist())


@pytest.mark.parametrize("path", public_matrices("**/*.mtx*"))
def test_public_files_read_as_in_scipy(path):
    expected = None if path.parent.name == "invalid" else read_by_scipy(path)
    if expected is not None and not rounds(expected):
        assert (tw.read(path).to_scipy() != expected.astype(np.float64)).nnz == 0
    elif path.name.startswith("vector") and "complex" not in path.name:
        assert tw.read(path).shape[1] == 1
    else:
        with pytest.raises(ValueError, match=re.escape(path.name) + r": line \d+: \S+"):
            tw.read(path)


@pytest.mark.parametrize("path", public_matrices("dlmc/s98-*"))
def test_public_smtx_files(path):
    _, pointers, columns = gzip.decompress(path.read_bytes()).decode().splitlines()
    w = tw.read(path)
    expected = sp.csr_array(
        (np.ones(w.nnz), np.array(columns.split(), int), np.array(pointers.split(), int)), w.shape
    )
    assert (w.to_scipy() != expected).nnz == 0


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN[1:],
        CLEAN.upper(),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n  "),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("-15", "-1.5E1").replace("0.5", "+.5"),
        CLEAN.replace("-15", "-0.15D+02").replace("0.5", "5d-1"),
        CLEAN.replace("real", "float"),
        CLEAN.replace("2 3 2\n1 3", "2.0 3e0 2\n+1 3.000e+00"),
    ],
)
def test_files_as_users_save_them(folder, text):
    assert read_text(folder, text) == [[0, 0, -15], [0.5, 0, 0]]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("matrix coordinate real skew-symmetric\n2 2 1\n2 1 4", [[0, -4], [4, 0]]),
        ("matrix coordinate pattern symmetric\n2 2 2\n1 1\n2 1", [[1, 1], [1, 0]]),
        ("matrix array integer general\n2 2\n1\n2\n3\n4", [[1, 3], [2, 4]]),
        ("matrix array real symmetric\n2 2\n1\n2\n3", [[1, 2], [2, 3]]),
        (
            "matrix array integer general\n1 3\n1e+05\n-2.0\n9007199254740994",
            [[1e5, -2, 2**53 + 2]],
        ),
        ("matrix array real general\n1 3\n1e-999\n5e-324\n-Infinity\n", [[0, 5e-324, -np.inf]]),
        ("vector coordinate real general\n3 1\n2 7", [[0], [7], [0]]),
    ],
)
def test_kinds_of_matrix_market(folder, text, expected):
    assert read_text(folder, "%%MatrixMarket " + text) == expected


@pytest.mark.parametrize(
    "text, words",
    [
        (BANNER + "2 2 1\n3 1 1\n", "line 3: .*row"),
        (BANNER + "2 2 1\n1 1 1,5\n", "line 3: .*1,5"),
        (BANNER + "2 2 1\n1 1 1e999\n", "line 3: .*1e999"),
        (BANNER + "2 2 1\n1 1 1\n2 2 2\n", "line 4"),
        (BANNER + "9 9 9000000000000\n1 1 1\n", "ends"),
        (BANNER + "2000000000 9 1\n1 1 1\n", "limit"),
        (BANNER.replace("real", "complex") + "1 1 0\n", "line 1: .*complex"),
        ("2, 2, 9000000000000\n0 1 9000000000000\n0 1\n", "line 3"),
        ("", "empty"),
        (INTEGERS + "1.5\n", "line 3: .*1.5.*whole"),
        (INTEGERS + "9007199254740993\n", "line 3: .*9007199254740993"),
        (INTEGERS + "-9.007199254740993e15\n", "line 3: .*9007199254740993"),
        (INTEGERS + "9223372036854775807\n", "line 3: .*9223372036854775807"),
        (INTEGERS + "18446744073709551617\n", "line 3: .*range"),
        (INTEGERS.replace("int", "unsigned-int") + "9007199254740993\n", "line 3: .*993"),
        (BANNER + "2 2 1\n1.5 1 1\n", "line 3: .*whole"),
        (CLEAN.removeprefix(BANNER), "line 1: the banner is missing"),
        ("2 3 2\n1 3 -15\n2 1 0.5\n", "line 1: the banner is missing"),
        ("2 1\n4\n5\n", "line 1: the banner is missing"),
        ("PK\3\4", "npz"),
    ],
)
def test_bad_files_are_refused_in_little_memory(folder, text, words):
    (folder / "a.mtx").write_text(text)

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (200 << 20,) * 2)

    assert re.search(
        "a.mtx: .*" + words, tilewise("info", "a.mtx", status=1, preexec_fn=cap).stderr
    )


def test_a_cut_gzip_stream_is_refused(folder):
    (folder / "a.mtx.gz").write_bytes(gzip.compress(CLEAN.encode())[:-5])
    with pytest.raises(ValueError, match=r"a\.mtx\.gz"):
        tw.read("a.mtx.gz")


def test_system_failures_are_os_errors(folder):
    with pytest.raises(FileNotFoundError, match="absent"):
        tw.read("absent.mtx")
    with pytest.raises(IsADirectoryError):
        tw.read(folder)
    with pytest.raises(FileNotFoundError, match="absent"):
        tw.write("absent/a.mtx", np.eye(2))


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u4", ">i4", "i8", "f2", "f4", ">f4", "f8", ">f8"]
)
@pytest.mark.parametrize("order", "CF")
def test_npy_files_of_every_real_type(folder, rng, dtype, order):
    x = rng.integers(0, 100, (5, 3)).astype(dtype, order=order)
    np.save("x.npy", x)
    assert np.array_equal(tw.read("x.npy").to_dense(), x)


def test_npy_headers_in_every_spelling_that_numpy_reads(folder):
    codes = [*"?bBhHiIlLqQpPefd", "b1", "u1", "i2", "f8"]
    names = [name for name, kind in np.sctypeDict.items() if np.dtype(kind).char in codes]
    for descr in names + [order + code for order in ("", *"<>=|") for code in codes]:
        header = f'{{"shape":\t(2,\n1), "descr" : "{descr}", "fortran_order": False}}\n'.encode()
        data = (
            b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + np.array([0, 7], descr).tobytes()
        )
        (folder / "x.npy").write_bytes(data)
        assert np.array_equal(tw.read("x.npy").to_dense(), np.load("x.npy")), descr


def test_npy_files_end_with_their_first_array(folder):
    with open("x.npy", "wb") as file:
        np.save(file, np.eye(2))
        np.save(file, np.ones(300_000))
    assert np.array_equal(tw.read("x.npy").to_dense(), np.load("x.npy"))
    zipped = gzip.compress((folder / "x.npy").read_bytes())
    (folder / "x.npy").write_bytes(zipped[:-8] + bytes(8))
    with pytest.raises(ValueError, match="damaged"):
        tw.read("x.npy")


@pytest.mark.parametrize(
    "dtype, exact, inexact",
    [
        ("i8", 2**53, 2**53 + 1),
        ("i8", -(2**63), -(2**53) - 1),
        (">i8", 2**62 + 2**10, 2**63 - 1),
        ("u8", 2**63, 2**53 + 1),
        (">u8", 2**64 - 2**11, 2**64 - 1),
    ],
)
def test_npy_integers_are_not_rounded(folder, dtype, exact, inexact):
    np.save("x.npy", np.array([[0, exact]], dtype))
    assert tw.read("x.npy").values.tolist() == [exact]
    np.save("x.npy", np.array([[0, inexact]], dtype))
    with pytest.raises(ValueError, match=f"integer {inexact};"):
        tw.read("x.npy")


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u8"])
def test_integers_of_every_type_are_written_as_integers(folder, dtype):
    np.save("x.npy", np.array([3, np.iinfo(dtype).max], dtype))
    words = tilewise("reduce", "x.npy", "--op", "max", "-o", "/dev/fd/1").stdout.split()
    assert (words[3], int(words[-1])) == ("integer", np.iinfo(dtype).max)


@pytest.mark.parametrize("threads, ending", [(1, "\n"), (3, "\r\n"), (7, "\r"), (2, " % note\n\n")])
def test_a_long_file_keeps_every_bit_and_counts_its_lines(folder, rng, threads, ending):
    count = 90_000
    values = rng.integers(0, 0x7FF << 52, count).view("f8") * rng.choice([-1, 1], count)
    a = sp.csr_array((values, divmod(rng.choice(10**9, count, replace=False), 10**4)))
    tw.set_num_threads(threads)
    try:
        tw.write("a.mtx", a)
        assert (scipy.io.mmread("a.mtx", spmatrix=False) != a).nnz == 0
        lines = (folder / "a.mtx").read_text().splitlines()
        (folder / "a.mtx").write_bytes(ending.join(lines).encode())
        assert (tw.read("a.mtx").to_scipy() != a).nnz == 0
        for at in 40_000, count + 2:
            (folder / "a.mtx").write_bytes(
                ending.join([*lines[:at], "1 0 1", *lines[at:]]).encode()
            )
            with pytest.raises(ValueError, match=f"line {at * len(ending.splitlines()) + 1}: "):
                tw.read("a.mtx")
    finally:
        tw.set_num_threads(0)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_a_long_array_comes_back_exactly(folder, rng, symmetry):
    x = rng.standard_normal((1500, 40) if symmetry == "general" else (400, 400))
    x = x if symmetry == "general" else x + x.T if symmetry == "symmetric" else x - x.T
    scipy.io.mmwrite("x.mtx", x, symmetry=symmetry)
    tilewise("reduce", "x.mtx", "--axis", 0, "-o", "sums.npy")
    assert np.allclose(np.load("sums.npy"), x.sum(0))
    tw.write("i.mtx", sp.eye_array(len(x)))
    tilewise("mul", "i.mtx", "x.mtx", "-t", 3, "-o", "y.mtx")
    assert np.array_equal(scipy.io.mmread("y.mtx"), x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_is_written_scipy_and_numpy_read(folder, rng, dtype):
    a = random_sparse(rng, 7, 9, dtype=dtype)
    for name in "a.mtx", "a.mtx.gz":
        tw.write(name, a)
        assert np.array_equal(scipy.io.mmread(name, spmatrix=False).toarray(), a.toarray())
    tw.write("a.npy", a)
    assert np.array_equal(np.load("a.npy"), a.toarray()) and np.load("a.npy").dtype == dtype


def test_a_decimal_comma_in_the_locale_changes_nothing(folder):
    run("localedef", "-i", "de_DE", "-f", "UTF-8", folder / "de_DE.UTF-8")
    (folder / "a.mtx").write_text(CLEAN)
    code = """
import locale, tilewise as tw
locale.setlocale(locale.LC_ALL, "de_DE.UTF-8")
assert locale.localeconv()["decimal_point"] == ","
tw.write("b.mtx", tw.read("a.mtx"))
assert tw.plan_matmul(tw.read("b.mtx"), 1).report()["predicted_seconds"] < 1
"""
    run_python(code, env={"LOCPATH": str(folder)})
    assert scipy.io.mmread("b.mtx", spmatrix=False).data.tolist() == [-15, 0.5]


@pytest.mark.parametrize("value", [0, 7, -10, 2**63 - 1, -(2**63)])
def test_integers_are_written_in_full(folder, value):
    np.save("x.npy", [value])
    assert tilewise("reduce", "x.npy", "-o", "/dev/fd/1").stdout.split()[-1] == str(value)
