"""Runs the built ops-bench."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BENCH = Path(os.environ.get("OPS_BUILD_DIR", ROOT / "build")) / "bin" / "ops-bench"


def bench(*arguments, status=0, **environment):
    result = subprocess.run(
        [BENCH, "--threads=1", "--rounds=1", *arguments],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == status, result.stderr
    return result
