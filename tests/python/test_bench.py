import importlib.util
import json
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import tilewise as tw
from support import ROOT, random_sparse, run


def bench(script, options):
    return run(sys.executable, ROOT / "bench" / script, *options.split()).stdout


def test_saved_results_are_drawn_into_a_page(folder, rng):
    tw.write("<a&b>.mtx", random_sparse(rng, 40, 40))
    (folder / "page.md").write_text(
        "before\n<!-- bench/report.py writes from here -->stale<!-- to here -->\nafter\n"
    )
    kept = {"machine": "other", "suite": "graph", "title": "G", "chart": "kernels", "name": "g"}
    kept |= {"seconds": {"tilewise": 1, "MKL": 3, "SciPy": 5}, "work": 2e9, "unit": "GFLOP/s"}
    (folder / "r.jsonl").write_text(json.dumps(kept) + "\n")
    suites = "pruned linear narrow graph spmv oneshot sddmm edges solver"
    options = "--layers . --graphs . --only <a&b> --rounds 1 --pause 0 --save r.jsonl"
    printed = bench("run.py", f"{suites} model_int8 {options}")
    assert ("skipped: ONNX Runtime" in printed) == (not importlib.util.find_spec("onnxruntime"))
    bench("report.py", "r.jsonl --page page.md")
    page = (folder / "page.md").read_text()
    assert page.startswith("before\n") and page.endswith("after\n") and "stale" not in page
    assert "| `graph` | 1 | 3.00x | 3.00x | 3.00x | 2 GFLOP/s | **MKL** (1), SciPy |" in page
    assert all(f"| `{suite}` | {1 + (suite == 'sddmm')} |" in page for suite in suites.split())
    for chart in "jobs.svg", "kernels.svg":
        assert "<a&b>" in "".join(ElementTree.parse(chart).getroot().itertext())


def test_the_manuals_figures_are_those_of_its_results(folder):
    shutil.copy(ROOT / "docs/figures/results.jsonl", folder)
    shutil.copy(ROOT / "docs/performance.md", folder)
    bench("report.py", "results.jsonl --page performance.md")
    for name in "performance.md", "figures/jobs.svg", "figures/kernels.svg":
        assert Path(Path(name).name).read_text() == (ROOT / "docs" / name).read_text()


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
