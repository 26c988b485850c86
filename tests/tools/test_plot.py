"""The scripts that draw and summarize results."""

import json
import subprocess
import sys
from xml.etree import ElementTree

from run_bench import ROOT, bench


def plot(folder, *arguments, status=0, script="plot.py"):
    command = [sys.executable, ROOT / "bench" / script, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


def texts_in(picture):
    texts = ElementTree.parse(picture).iter("{http://www.w3.org/2000/svg}text")
    return [text.text.strip() for text in texts]


def record(name, count, own, **peers):
    us = {"ops": own, **peers}
    return json.dumps({"case": "gemm", "name": name, "count": count, "verified": True, "us": us})


def test_the_chart_compares_with_the_fastest_peer_and_keeps_names_as_text(tmp_path):
    name = r"$\frac{<b>&$"
    lines = [record(name, 1, 10, a=80, b=90), "", record("slow", 3, 10, a=9, b=5)]
    (tmp_path / "net.jsonl").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    plot(tmp_path, "net.jsonl", "--speedup=chart.svg")
    texts = texts_in(tmp_path / "chart.svg")
    assert {name, "8.00×", "0.50×"} <= set(texts)
    assert "net against the fastest of a, b: geometric mean 2.00×, weighted total 2.38×" in texts


def test_real_results_give_both_pictures(tmp_path):
    output = bench("--tune", "--format=jsonl", "gemm m=32 n=32 k=32", "gemm m=1 n=64 k=64")
    (tmp_path / "small.jsonl").write_text(output.stdout)
    plot(tmp_path, "small.jsonl")
    assert "gemm m=1 n=64 k=64" in texts_in(tmp_path / "speedup.svg")
    texts = texts_in(tmp_path / "roofline.svg")
    assert "small" in texts
    assert any(text.startswith("multiply-add peak") for text in texts)
    assert any(text.startswith("copy") for text in texts)


def test_a_bad_line_is_placed(tmp_path):
    (tmp_path / "cut.jsonl").write_text(record("a", 1, 1, b=2) + '\n{"case": "ge')
    assert "cut.jsonl:2: not a result" in plot(tmp_path, "cut.jsonl", status=2).stderr
    assert not (tmp_path / "speedup.svg").exists()


def test_the_summary_has_a_row_for_each_suite_or_for_each_loss(tmp_path):
    lines = [record("fast", 1, 10, a=80), record("a|<b>", 3, 10, a=5), record("alone", 1, 10)]
    (tmp_path / "net.jsonl").write_text("\n".join(lines))
    (tmp_path / "unraced.jsonl").write_text(lines[2])
    table = plot(tmp_path, "net.jsonl", "unraced.jsonl", script="summarize.py").stdout.splitlines()
    assert table[2:] == [
        "| net | 2 of 3 | 2.38 | 2.00 | 0.50 | 8.00 |",
        "| unraced | 0 of 1 |  |  |  |  |",
    ]
    losses = plot(tmp_path, "net.jsonl", "--under=0.9", script="summarize.py").stdout.splitlines()
    assert losses[2:] == [r"| 0.50 | net | a\|\<b> |"]
