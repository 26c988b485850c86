#!/usr/bin/env python3
"""Prints the results of `ops-bench --format jsonl` as a Markdown table, a row for each suite."""

import argparse
import re
import sys
from pathlib import Path

from results import InputError, Suite, read_suite


def row(*cells: str) -> str:
    return "| " + " | ".join(re.sub(r"[\\|<&*_`\[]", r"\\\g<0>", cell) for cell in cells) + " |"


def suite_row(suite: Suite) -> str:
    raced = suite.raced
    speedups = [r.speedup for r in raced.results]
    ratios = [raced.total, raced.mean, min(speedups), max(speedups)] if speedups else [None] * 4
    cells = [f"{ratio:.2f}" if ratio else "" for ratio in ratios]
    return row(suite.name, f"{len(speedups)} of {len(suite.results)}", *cells)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="jsonl files, one for each suite")
    parser.add_argument("--under", type=float, metavar="RATIO", help="list the cases below this")
    options = parser.parse_args()
    try:
        suites = [read_suite(path) for path in options.results]
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    if options.under is None:
        heading = ["suite", "cases raced", "weighted total", "geometric mean", "lowest", "highest"]
        rows = [suite_row(suite) for suite in suites]
    else:
        heading = ["ratio", "suite", "case"]
        ranked = sorted((r.speedup, s.name, r.label) for s in suites for r in s.raced.results)
        rows = [row(f"{ratio:.2f}", *names) for ratio, *names in ranked if ratio < options.under]
    print(row(*heading), row(*["---"] * len(heading)), *rows, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
