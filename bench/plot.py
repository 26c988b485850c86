#!/usr/bin/env python3
"""Draws the results of `ops-bench --format jsonl` as a speed-up chart and a roofline."""

import argparse
import math
import statistics
import sys
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from results import InputError, Result, Suite, read_suite

ROW_INCHES = 0.19
FASTER, SLOWER, GUIDE = "#2a78b5", "#d95f02", "#444444"


def plain_ticks(axis: mpl.axis.Axis, unit: str, base: float, subs: tuple[float, ...]) -> None:
    axis.set_major_locator(LogLocator(base=base, subs=subs))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{unit}"))
    axis.set_minor_formatter(NullFormatter())


def summary_of(suite: Suite) -> str:
    rivals = sorted({name.split(":")[0] for r in suite.results for name in r.ratios})
    against = rivals[0] if len(rivals) == 1 else "the fastest of " + ", ".join(rivals)
    summary = f"{suite.name} against {against}: geometric mean {suite.mean:.2f}×"
    return f"{summary}, weighted total {suite.total:.2f}×" if suite.total else summary


def draw_bars(axes: Axes, suite: Suite) -> None:
    speedups = [r.speedup for r in suite.results]
    rows = range(len(speedups))
    colors = [FASTER if speedup >= 1 else SLOWER for speedup in speedups]
    axes.barh(rows, [speedup - 1 for speedup in speedups], left=1, color=colors)
    for row, speedup in enumerate(speedups):
        axes.text(max(speedup, 1), row, f" {speedup:.2f}×", va="center")
    axes.axvline(1, color=GUIDE, linewidth=0.8)
    axes.set_yticks(rows, [r.label for r in suite.results])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(summary_of(suite), loc="right")
    axes.spines[["top", "right"]].set_visible(False)


def speedup_chart(suites: list[Suite]) -> Figure | None:
    raced = [suite.raced for suite in suites if suite.raced.results]
    if not raced:
        return None
    heights = [ROW_INCHES * len(suite.results) for suite in raced]
    figure = Figure(figsize=(10, sum(heights) + 0.4 * len(raced) + 0.7), layout="constrained")
    grid = figure.subplots(
        len(raced), sharex=True, squeeze=False, gridspec_kw={"height_ratios": heights}
    )
    for axes, suite in zip(grid[:, 0], raced, strict=True):
        draw_bars(axes, suite)
    speedups = [r.speedup for suite in raced for r in suite.results]
    last = grid[-1, 0]
    last.set_xscale("log")
    last.set_xlim(min(*speedups, 1) / 1.1, max(*speedups, 1) * 1.3)
    last.set_xlabel("speed-up of libops: the other's time over its own")
    plain_ticks(last.xaxis, "×", base=2, subs=(1, 1.5))
    return figure


def draw_roofs(axes: Axes, results: list[Result]) -> None:
    """One roof for each peak that is clearly apart from the others, as those of two types are."""
    bandwidth = max(r.copy_gbps for r in results)
    peaks: dict[int, list[float]] = {}
    highest = max(r.peak_gflops for r in results)
    for r in results:
        if r.peak_gflops > 0:
            peaks.setdefault(math.floor(math.log2(highest / r.peak_gflops) + 0.25), []).append(
                r.peak_gflops
            )
    left, right = axes.get_xlim()
    for peak in map(statistics.median, peaks.values()):
        ridge = peak / bandwidth if bandwidth else left
        left, right = min(left, ridge / 2), max(right, ridge * 2)
        axes.plot([ridge, right], [peak, peak], color=GUIDE)
        axes.text(right, peak, f"multiply-add peak, {peak:.0f} GFLOP/s", ha="right", va="bottom")
        if bandwidth:
            axes.plot([left, ridge], [left * bandwidth, peak], color=GUIDE)
    if bandwidth and peaks:
        axes.text(left, left * bandwidth, f"  copy, {bandwidth:.0f} GB/s", va="top")


def roofline(suites: list[Suite]) -> Figure | None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", yscale="log", xlabel="FLOP per byte", ylabel="GFLOP/s")
    drawn, marks, names = [], [], []
    for suite in suites:
        results = [r for r in suite.results if r.flops > 0 and r.bytes > 0]
        if results:
            rates = [r.flops / r.microseconds / 1e3 for r in results]
            marks.append(axes.scatter([r.flops / r.bytes for r in results], rates, s=16))
            names.append(f" {suite.name}")  # a legend drops names that start with an underscore
            drawn += results
    if not drawn:
        return None
    draw_roofs(axes, drawn)
    for axis in axes.xaxis, axes.yaxis:
        plain_ticks(axis, "", base=10, subs=(1, 2, 5))
    axes.legend(marks, names, loc="lower right")
    axes.grid(alpha=0.25)
    return figure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="jsonl files, one for each suite")
    parser.add_argument("--speedup", type=Path, metavar="PICTURE", help="a .svg, .png or .pdf")
    parser.add_argument("--roofline", type=Path, metavar="PICTURE")
    parser.add_argument("--title", default="", help="such as the machine's name")
    options = parser.parse_args()
    named = options.speedup or options.roofline
    charts = [
        (speedup_chart, options.speedup if named else Path("speedup.svg"), "was raced with --vs"),
        (roofline, options.roofline if named else Path("roofline.svg"), "counts operations"),
    ]
    mpl.rc("text", parse_math=False)  # a dollar sign in a name starts no formula
    mpl.rc("svg", fonttype="none", hashsalt="libops")  # names stay text; ids stay the same
    mpl.rc("font", size=8)
    status = 0
    try:
        suites = [read_suite(path) for path in options.results]
        for draw, path, need in charts:
            figure = draw(suites) if path else None
            if figure:
                if options.title:
                    figure.suptitle(options.title)
                figure.savefig(path, dpi=150)
                print(path)
            elif path:
                print(f"{path} is not drawn: no case {need}", file=sys.stderr)
                status = 2
    except (InputError, OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    return status


if __name__ == "__main__":
    sys.exit(main())
