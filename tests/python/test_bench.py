import sys
from xml.etree import ElementTree

import tilewise as tw
from support import ROOT, random_sparse, run


def test_the_benchmark_rewrites_its_part_of_a_page(folder, rng):
    tw.write("<a&b>.mtx", random_sparse(rng, 40, 50))
    (folder / "page.md").write_text(
        "before\n<!-- bench/run.py writes from here -->old<!-- to here -->\nafter\n"
    )
    suites = "pruned linear narrow graph spmv oneshot sddmm edges"
    options = f"{suites} --layers . --graphs . --rounds 1 --pause 0 --write page.md"
    run(sys.executable, ROOT / "bench" / "run.py", *options.split())
    page = (folder / "page.md").read_text()
    assert page.startswith("before\n") and page.endswith("after\n") and "old" not in page
    assert "| linear | 1 |" in page
    assert "<a&b>" in "".join(ElementTree.parse("page.svg").getroot().itertext())


def test_the_planners_benchmark_runs(folder, rng):
    tw.write("a.mtx", random_sparse(rng, 40, 50))
    options = "--layers . --graphs . --calibrate 0 --write page.md"
    run(sys.executable, ROOT / "bench" / "planner.py", *options.split())
    assert "| calibrated |" in (folder / "page.md").read_text()


def test_the_growth_benchmark_runs(folder):
    printed = run(sys.executable, ROOT / "bench" / "growth.py", "--scale", 0.001).stdout
    assert "| plan a product | 1,000 entries |" in printed


def test_the_sweep_races_every_operation():
    printed = run(sys.executable, ROOT / "bench" / "sweep.py", "--draws", 2, "--seconds", 0).stdout
    assert "reduce: " in printed and printed.count("in the mean") >= 8


def test_the_benchmark_of_first_use_runs(folder, rng):
    tw.write("a.mtx", random_sparse(rng, 40, 40))
    options = "--layers . --graphs . --scale 0.001 --rounds 1"
    printed = run(sys.executable, ROOT / "bench" / "first_use.py", *options.split()).stdout
    assert "| PageRank: graphs | 1 |" in printed and "| conjugate gradients" in printed
