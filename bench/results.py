"""Reads the results of `ops-bench --format jsonl`."""

import json
import math
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LONGEST_LABEL = 80


class InputError(Exception):
    """A file that holds no usable results."""


@dataclass(frozen=True)
class Result:
    label: str
    count: float
    microseconds: float
    ratios: dict[str, float]  # each rival's time over libops'
    flops: float
    bytes: float
    peak_gflops: float
    copy_gbps: float

    @property
    def speedup(self) -> float:
        return min(self.ratios.values())


@dataclass(frozen=True)
class Suite:
    name: str
    results: list[Result]

    @property
    def raced(self) -> "Suite":
        """Without the cases that no rival ran."""
        return Suite(self.name, [r for r in self.results if r.ratios])

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(r.speedup for r in self.results)

    @property
    def total(self) -> float | None:
        """The ratio of the whole times, with each case as often as a network runs it."""
        weights = [r.count * r.microseconds for r in self.results]
        weighted = sum(w * r.speedup for w, r in zip(weights, self.results, strict=True))
        return weighted / sum(weights) if any(weights) else None


def label_of(record: dict[str, Any]) -> str:
    label = "".join(c if c.isprintable() else " " for c in record.get("name") or record["case"])
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"


def result_of(record: dict[str, Any]) -> Result:
    own = float(record["us"]["ops"])
    # Ratios taken round by round are steadier than the ratio of two medians.
    ratios = {name: us / own for name, us in record["us"].items() if name != "ops"}
    ratios.update(record.get("ratio", {}))
    if not ratios and "untuned" in record.get("companion_ratio", {}):
        ratios["untuned"] = record["companion_ratio"]["untuned"]
    if not all(0 < value < math.inf for value in (own, *ratios.values())):
        raise ValueError("a time or a ratio is not positive")
    measures = (float(record.get(k) or 0) for k in ("flops", "bytes", "peak_gflops", "copy_gbps"))
    return Result(label_of(record), float(record.get("count", 1)), own, ratios, *measures)


def read_suite(path: Path) -> Suite:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: cannot read it as UTF-8 text: {error}") from error
    results = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if record["verified"]:
                results.append(result_of(record))
            else:
                print(f"{path}:{number}: left out, since it was not timed", file=sys.stderr)
        except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise InputError(f"{path}:{number}: not a result of ops-bench: {error!r}") from error
    return Suite(path.stem, results)
