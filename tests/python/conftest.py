import json

import numpy as np
import pytest
import torch

import tilewise as tw

# PyTorch Geometric calls torch.jit.script as it is imported, and later PyTorch has dropped that.
if not hasattr(torch.jit, "script"):
    torch.jit.script = lambda function: function

# These test the C library or the tools, whatever the versions of Python and its packages.
NOT_SAMPLED = {"test_bench", "test_cli", "test_differential", "test_install", "test_limits"}


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run only each test's first case")


def pytest_collection_modifyitems(config, items):
    if config.getoption("sample"):
        first = {}
        for item in items:
            if item.path.stem not in NOT_SAMPLED:
                first.setdefault((item.path, item.originalname), item)
        items[:] = first.values()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def small_target(tmp_path):
    """Writes the IPU's description with some fields changed."""

    def write(**changes):
        path = tmp_path / "target.json"
        path.write_text(json.dumps(tw.describe_target("ipu-mk2") | changes))
        return path

    return write
