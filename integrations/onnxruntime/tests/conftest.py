import os
import re
import sys
from pathlib import Path

import onnxruntime as ort
import pytest

INTEGRATION = Path(__file__).parents[1]
sys.path.insert(0, str(INTEGRATION / "tools"))

import sessions  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def library():
    path = next(Path(os.environ["OPS_BUILD_DIR"]).glob("lib*/libops_onnxruntime.so"))
    ort.set_default_logger_severity(4)
    sessions.register(path)
    return path


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Gives the case lines of the libops calls made since it was last asked."""
    log = tmp_path / "calls.txt"
    log.touch()
    monkeypatch.setenv("OPS_LOG", str(log))
    with log.open() as file:
        yield lambda: [line for line in map(without_comment, file.readlines()) if line]


def without_comment(line):
    return re.sub(r"#.*", "", line).strip()
