"""Whole networks. The smallest is exported into OPS_ORT_MODELS; the others run if found there."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import skimage
from sessions import open_session, random_feed, session_options
from small_models import assert_close, operators

ROOT = Path(__file__).parents[3]
TOOLS = ROOT / "integrations/onnxruntime/tools"
FOLDER = Path(os.environ["OPS_ORT_MODELS"])
CAT = Path(skimage.data.data_dir) / "chelsea.png"

# Calls that the fusions must come to.
CALLS = {
    "resnet18": {"conv": 20, "pool": 2, "gemm": 1, "act": 0, "binary": 0, "copy": 0},
    "resnet50": {"conv": 53, "act": 0, "binary": 0, "copy": 0},
    "vit-b16": {"attention": 12, "layernorm": 25, "act": 0, "binary": 1},
    "minilm": {"attention": 6, "layernorm": 13, "gemm": 36, "act": 0},
    "whisper-tiny-encoder": {"attention": 4, "layernorm": 9, "act": 0},
    "mobilenet-v2": {"act": 0, "binary": 0, "copy": 0},
    "convnext-tiny": {"act": 0, "copy": 0},
    "unet": {"conv": 23, "act": 0},
}


def run_script(*command):
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module", autouse=True)
def resnet18():
    return Path(run_script(TOOLS / "export.py", FOLDER, "resnet18").strip())


@pytest.mark.parametrize("name", CALLS)
def test_a_network_runs_wholly_on_libops_and_matches_the_cpu_provider(calls, name):
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        pytest.skip(f"export.py has not written {path}")
    ours, theirs = (open_session(path, session_options(libops, 1)) for libops in (True, False))
    for batch, tokens in ((1, 128), (2, 19)):
        feed = random_feed(theirs, batch, tokens)
        if "attention_mask" in feed:
            feed["attention_mask"][-1, 11:] = 0
        assert_close(ours.run(None, feed), theirs.run(None, feed), tolerance=1e-4)
        made = Counter(operators(calls()))
        assert {operator: made[operator] for operator in CALLS[name]} == CALLS[name]


def test_the_example_sees_a_cat(calls, library, resnet18):
    best = run_script(ROOT / "examples/classify.py", library, resnet18, CAT).splitlines()[0]
    assert " cat" in best
    assert "conv" in operators(calls())


def test_the_benchmark_reports_speed_and_memory(library, resnet18):
    words = run_script(TOOLS / "benchmark.py", library, resnet18, "--rounds", "1").split()
    figures = dict(zip(words[1::2], map(float, words[2::2]), strict=True))
    assert figures["ratio"] == pytest.approx(figures["cpu_ms"] / figures["libops_ms"], rel=0.01)
    assert figures["memory_ratio"] <= 1.5


def test_int8_stays_near_f32_and_near_its_simulation(calls, library, resnet18, tmp_path):
    script = TOOLS / "int8_error.py"
    table = run_script(script, library, resnet18, tmp_path / "int8.onnx", "--crops", "1")
    ours, _, simulated = (float(row.split("|")[2]) for row in table.splitlines()[-3:])
    assert ours < 0.5 and ours == pytest.approx(simulated, rel=0.2)
    assert sum(line.startswith("conv") and "u8" in line for line in calls()) == 5 * 20
