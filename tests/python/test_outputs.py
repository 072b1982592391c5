"""Where outputs go: streams, links, owners, and never over an input."""

import io
import os
import pty
import resource
import signal
import socket
import stat
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import tilewise as tw
from support import BUILD, tilewise

PRODUCT = ("mul", "a.mtx", "b.npy", "-o")
TEXT = b"%%MatrixMarket matrix array real general\n2 1\n1.5\n6\n"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture(autouse=True)
def operands(folder):
    tw.write("a.mtx", np.diag([1.0, 2]))
    np.save("b.npy", [1.5, 3])


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_a_descriptor_is_written_where_it_stands():
    os.symlink("/proc/self/fd/1", "stdout")
    os.symlink("stdout", "out.mtx")
    for mode in "ab", "wb":
        with open("log", mode, buffering=0) as log:
            log.write(b"before\n")
            for name in "stdout", "out.mtx", "/dev/fd/1":
                subprocess.run([BUILD / "tilewise", *PRODUCT, name], stdout=log, check=True)
            log.write(b"after\n")
        assert Path("log").read_bytes() == b"before\n" + 3 * TEXT + b"after\n"


def test_a_socket_as_standard_output():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        subprocess.run([BUILD / "tilewise", *PRODUCT, "/dev/fd/1"], stdout=theirs, check=True)
        assert ours.recv(1000) == TEXT


def through_pipe(name, write):
    os.mkfifo(name)
    received = []
    reader = threading.Thread(target=lambda: received.append(Path(name).read_bytes()), daemon=True)
    reader.start()
    write()
    reader.join()
    assert stat.S_ISFIFO(os.stat(name).st_mode)
    return io.BytesIO(received[0])


def test_named_pipes():
    assert through_pipe("pipe", lambda: tilewise(*PRODUCT, "pipe")).read() == TEXT
    assert np.load(through_pipe("c.npy", lambda: tilewise(*PRODUCT, "c.npy"))).tolist() == [1.5, 6]
    x = np.ones((300, 300))
    assert (
        scipy.io.mmread(through_pipe("x", lambda: tw.write("x", x)), spmatrix=False).nnz == x.size
    )
    np.save("b.npy", np.ones((3, 2, 1)))
    assert np.load(through_pipe("batch", lambda: tilewise(*PRODUCT, "batch"))).shape == (3, 2, 1)


def test_a_terminal():
    ours, theirs = pty.openpty()
    tilewise(*PRODUCT, os.ttyname(theirs))
    received = b""
    while received.count(b"\n") < 4:
        received += os.read(ours, 1000)
    assert received.replace(b"\r", b"") == TEXT
    os.close(ours)
    os.close(theirs)


def test_devices():
    try:
        for name, minor in ("null", 3), ("full", 7):
            os.mknod(name, stat.S_IFCHR | 0o666, os.makedev(1, minor))
        open("null").close()
    except PermissionError:
        pytest.skip("devices cannot be made here")
    tilewise(*PRODUCT, "null")
    tilewise("cholesky", "a.mtx", "-o", "null", "--info", "null")
    assert "No space" in tilewise(*PRODUCT, "full", status=1).stderr
    assert all(stat.S_ISCHR(os.stat(name).st_mode) for name in ("null", "full"))


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("old", [b"short", b"long" * 100])
def test_links_and_the_mode_are_kept(link, old):
    Path("old").write_bytes(old)
    os.chmod("old", 0o640)
    link("old", "c.mtx")
    tilewise(*PRODUCT, "c.mtx")
    assert os.path.samefile("old", "c.mtx") and Path("old").read_bytes() == TEXT
    assert stat.S_IMODE(os.stat("old").st_mode) == 0o640 and len(os.listdir()) == 4


def test_a_failed_write_leaves_a_linked_file_whole():
    Path("old").write_text("old")
    os.link("old", "c.npy")
    before = contents()

    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    tilewise(*PRODUCT, "c.npy", status=1, preexec_fn=cap)
    assert contents() == before


def test_an_interrupt_waits_for_the_copy_into_a_linked_file():
    np.save("column.npy", np.ones((3000, 1)))
    np.save("row.npy", np.ones((1, 3000)))
    Path("old").touch()
    os.link("old", "c.npy")
    words = ["mul", "column.npy", "row.npy", "-t", "2", "-o", "c.npy"]
    with subprocess.Popen([BUILD / "tilewise", *words]) as command:
        while not os.path.getsize("old") and command.poll() is None:
            pass
        command.terminate()
    assert command.returncode in (0, -signal.SIGTERM) and np.load("old").sum() == 9e6


def test_a_dangling_link_is_refused_as_by_cp():
    os.symlink("absent", "c.mtx")
    assert "dangling link" in tilewise(*PRODUCT, "c.mtx", status=1).stderr
    assert os.readlink("c.mtx") == "absent" and not os.path.exists("absent")


def test_extended_attributes_are_kept():
    Path("c.mtx").touch()
    try:
        os.setxattr("c.mtx", "user.origin", b"here")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    tilewise(*PRODUCT, "c.mtx")
    assert os.getxattr("c.mtx", "user.origin") == b"here" and Path("c.mtx").read_bytes() == TEXT


@as_root
@pytest.mark.parametrize(
    "capabilities, folder_mode", [("+all", 0o755), ("-all", 0o777), ("-all", 0o555)]
)
def test_another_users_file_stays_theirs(capabilities, folder_mode):
    """Without its capabilities, root is an ordinary user."""
    os.mkdir("theirs")
    Path("theirs/c.mtx").write_text("old")
    os.chmod("theirs/c.mtx", 0o666)
    os.chown("theirs/c.mtx", 1234, 2345)
    os.chmod("theirs", folder_mode)
    lower = ["setpriv", "--bounding-set=-all"] if capabilities == "-all" else []
    subprocess.run([*lower, BUILD / "tilewise", *PRODUCT, "theirs/c.mtx"], check=True)
    after = os.stat("theirs/c.mtx")
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (1234, 2345, 0o666)
    assert Path("theirs/c.mtx").read_bytes() == TEXT and os.listdir("theirs") == ["c.mtx"]


@pytest.mark.parametrize(
    "words",
    [
        "mul a.mtx b.npy -o a.mtx",
        "mul a.mtx b.npy -o ./b.npy",
        "mul a.mtx b.npy -o soft.npy",
        "mul a.mtx hard.npy -o b.npy",
        "mul a.mtx a.mtx --bias b.npy -o b.npy",
        "mul a.mtx a.mtx --findings b.npy -o b.npy",
        "sddmm a.mtx a.mtx a.mtx -o a.mtx",
        "reduce b.npy -o b.npy",
        "reduce b.npy --target host.json --svg host.json",
        "reduce b.npy --svg host.json",
        "cholesky a.mtx --solve b.npy -o b.npy",
        "cholesky a.mtx --info a.mtx",
        "cholesky a.mtx -o c.npy --logdet a.mtx",
        "partition a.mtx -k 2 -o a.mtx",
        "partition a.mtx --score part --hypergraph part",
        "plan a.mtx --partition part --svg part",
        "plan a.mtx --effort measure --findings a.mtx",
    ],
)
def test_an_input_is_never_overwritten(words):
    os.symlink("b.npy", "soft.npy")
    os.link("b.npy", "hard.npy")
    Path("part").write_text("0\n1\n")
    Path("host.json").write_text(tilewise("info", "--json").stdout)
    before = contents()
    calibration = {} if "--target" in words else {"TILEWISE_CALIBRATION": "host.json"}
    assert "the input" in tilewise(*words.split(), status=1, env=calibration).stderr
    assert contents() == before


def test_two_outputs_cannot_share_a_file():
    done = tilewise("cholesky", "a.mtx", "-o", "c.npy", "--logdet", "./c.npy", status=1)
    assert "same file" in done.stderr and not os.path.exists("c.npy")


@pytest.mark.parametrize("path", ["absent/host.json", ".", ""])
def test_outputs_are_checked_before_the_work(path):
    done = tilewise("calibrate", "--seconds", 3600, "-o", path, status=1)
    assert "cannot write" in done.stderr
    tilewise("cholesky", "a.mtx", "-o", "c.npy", "--svg", path, status=1)
    assert not os.path.exists("c.npy")


def test_a_streamed_partition_is_all_that_the_stream_holds():
    done = tilewise("partition", "a.mtx", "-k", "2", "-o", "/dev/fd/1")
    assert sorted(done.stdout.split()) == ["0", "1"] and "cut" in done.stderr


def test_calibrate_checks_its_path_before_it_works():
    with pytest.raises(FileNotFoundError, match="absent/host"):
        tw.calibrate("absent/host.json", seconds=3600)
