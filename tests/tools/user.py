"""What the tests of installing and packaging share."""

import os
import shutil
import subprocess

from run_bench import ROOT

EXAMPLE = ROOT / "examples" / "conv.c"
PRINTS = "0 1 5 7\n"


def run(*command, cwd=None, **environment):
    environment = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def repository(folder):
    """Commits the sources as they are now, changed or not, to a new repository. Returns its URL."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", folder]
    run(*git, "init", "-b", "main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "-m", "Take the sources")
    return folder.as_uri()
