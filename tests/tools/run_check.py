"""Running ops-check."""

import json
import os
import subprocess
from pathlib import Path

CHECK = str(Path(os.environ.get("OPS_BUILD_DIR", "build")).resolve() / "bin" / "ops-check")


def check(*arguments, **options):
    command = [CHECK, "--threads", "1", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", **options)


def rows(*arguments, status):
    """The JSON row of each case, from a run that must end with this status."""
    done = check("--format", "jsonl", *arguments)
    found = [json.loads(line) for line in done.stdout.splitlines()]
    faults = [row for row in found if row["verdict"] not in ("pass", "unsupported")]
    assert done.returncode == status, (done.stderr, faults[:5])
    return found
