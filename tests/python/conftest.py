import json

import numpy as np
import pytest

import tilewise as tw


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
