"""The commands that pip installs, which hand over to the programs inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _core


def _become(name: str) -> NoReturn:
    # Python ignores these signals, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(_core.__file__).parent / "bin" / name
    os.execv(program, [str(program), *sys.argv[1:]])


def bench() -> NoReturn:
    _become("ops-bench")


def check() -> NoReturn:
    _become("ops-check")
