"""Times whole models on the provider and on ONNX Runtime's CPU provider, and compares their memory.

    python benchmark.py build/lib/libops_onnxruntime.so MODEL.onnx...

The two take turns in one process, with the same number of threads and all of ONNX Runtime's
optimizations. The ratio is the median, over the rounds, of the CPU provider's time over libops'.
"""
# mypy: disable-error-code="import-not-found"

import argparse
import json
import multiprocessing
import os
import re
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from sessions import Feed, open_session, random_feed, register, session_options

MEBIBYTE = 1024  # KiB


def open_contender(model: Path, libops: bool, threads: int) -> ort.InferenceSession:
    options = session_options(libops, threads, fallback=True)
    # Each session has its own threads, which must not spin on into the other's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return open_session(model, options)


def take_turn(session: ort.InferenceSession, feed: Feed, seconds: float) -> float:
    """The median time of the runs that fill a turn; there is at least one."""
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(model: Path, arguments: argparse.Namespace) -> dict[str, float]:
    ours, theirs = (open_contender(model, libops, arguments.threads) for libops in (True, False))
    feed = random_feed(theirs, arguments.batch, arguments.tokens)
    pairs = zip(ours.run(None, feed), theirs.run(None, feed), strict=True)
    difference = max(float(np.abs(a - b).max() / np.abs(b).max()) for a, b in pairs)
    if not difference <= arguments.tolerance:
        raise SystemExit(f"{model}: the outputs differ by {difference:.1e} of the largest")
    theirs.run(None, feed)  # ONNX Runtime lays out its memory anew for the second run

    times: dict[ort.InferenceSession, list[float]] = {ours: [], theirs: []}
    for turn in range(arguments.rounds):
        for session in (ours, theirs) if turn % 2 else (theirs, ours):
            times[session].append(take_turn(session, feed, arguments.turn))
    ratios = [b / a for a, b in zip(times[ours], times[theirs], strict=True)]
    return {
        "libops_ms": 1e3 * statistics.median(times[ours]),
        "cpu_ms": 1e3 * statistics.median(times[theirs]),
        "ratio": statistics.median(ratios),
        "difference": difference,
    }


def status_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", lines)[0]) / MEBIBYTE


def peak_mib(model: Path, libops: bool, arguments: argparse.Namespace) -> float:
    """How far loading a model and running it raise the peak resident memory of a new process."""
    before = status_mib("VmRSS")
    if libops:
        register(arguments.library)
    session = open_contender(model, libops, arguments.threads)
    feed = random_feed(session, arguments.batch, arguments.tokens)
    for _ in range(2):
        session.run(None, feed)
    return status_mib("VmHWM") - before


def weigh(model: Path, arguments: argparse.Namespace) -> dict[str, float]:
    peaks = {}
    for name, libops in (("libops_mib", True), ("cpu_mib", False)):
        with multiprocessing.get_context("spawn").Pool(1) as process:
            peaks[name] = process.apply(peak_mib, (model, libops, arguments))
    return peaks | {"memory_ratio": peaks["libops_mib"] / peaks["cpu_mib"]}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", type=Path, help="libops_onnxruntime.so")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=positive, default=1)
    parser.add_argument("--tokens", type=positive, default=128, help="any other dynamic size")
    parser.add_argument("--rounds", type=positive, default=15)
    parser.add_argument("--turn", type=float, default=0.04, help="its least length, in seconds")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="of the largest output")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--jsonl", action="store_true")
    arguments = parser.parse_args()
    for path in (arguments.library, *arguments.models):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if not arguments.turn > 0:
        parser.error(f"--turn ({arguments.turn}) must be positive")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    register(arguments.library)
    for model in arguments.models:
        figures = {} if arguments.only == "memory" else race(model, arguments)
        figures |= {} if arguments.only == "speed" else weigh(model, arguments)
        if arguments.jsonl:
            setting = {name: getattr(arguments, name) for name in ("threads", "batch", "tokens")}
            print(json.dumps({"model": model.stem, **setting, **figures}), flush=True)
        else:
            columns = (f"{name} {figure:<8.4g}" for name, figure in figures.items())
            print(f"{model.stem:22}", *columns, flush=True)


if __name__ == "__main__":
    main()
