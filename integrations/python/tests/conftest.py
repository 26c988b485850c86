"""The tests use the package of the build in OPS_BUILD_DIR, or else the installed one."""

import os
import sys
from pathlib import Path

import pytest

os.environ.setdefault("OMP_WAIT_POLICY", "passive")
if "OPS_BUILD_DIR" in os.environ:
    os.environ["PYTHONPATH"] = str(Path(os.environ["OPS_BUILD_DIR"]).resolve() / "python")
    sys.path.insert(0, os.environ["PYTHONPATH"])


@pytest.fixture
def device():
    """With OPS_TEST_DEVICE=cuda the tests run on the GPU, as those in C do."""
    return os.environ.get("OPS_TEST_DEVICE", "cpu")
