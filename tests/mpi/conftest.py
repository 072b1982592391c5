import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))  # for support


@pytest.fixture
def rng():
    """The same numbers on every rank."""
    return np.random.default_rng(0)
