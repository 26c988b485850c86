"""Weights are shared with ONNX Runtime until they are packed, wherever they came from."""

import gc
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from sessions import open_session, session_options
from small_models import assert_close, build, normal, unoptimized

FEED = {"x": normal(1, 16, 9, 9)}
CONSTANTS = {"w": normal(64, 16, 3, 3), "v": normal(7, 300), "table": normal(300)}
CONSTANTS |= {name: 1 + normal(64) ** 2 for name in ("scale", "shift", "mean", "variance")}
NETWORK = build(
    """c = Conv(x, w) n = BatchNormalization(c, scale, shift, mean, variance) m = MatMul(n, v)
       t = Tanh(m) y = Max(t, table)""",
    FEED,
    CONSTANTS,
)


def with_weights_in_file(padding):
    """The network without its weights, and the file "weights", which starts with some padding."""
    model, contents = onnx.load_from_string(NETWORK), bytearray(padding)
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(
            tensor, "weights", len(contents), len(tensor.raw_data)
        )
        contents += tensor.raw_data
        tensor.ClearField("raw_data")
    return model.SerializeToString(), contents


def assert_gives_the_networks_result(session):
    gc.collect()
    expected = unoptimized(NETWORK, libops=False).run(None, FEED)
    assert_close(session.run(None, FEED), expected, tolerance=1e-3)


@pytest.mark.parametrize("padding", [0, 1, 4])
def test_weights_may_lie_anywhere_in_a_file_that_is_then_deleted(tmp_path, padding):
    model, contents = with_weights_in_file(padding)
    (tmp_path / "model.onnx").write_bytes(model)
    (tmp_path / "weights").write_bytes(contents)
    session = unoptimized(tmp_path / "model.onnx")
    (tmp_path / "weights").unlink()
    assert_gives_the_networks_result(session)


def test_the_caller_may_reuse_the_memory_that_the_weights_came_from():
    arrays = [array.copy() for array in CONSTANTS.values()]
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in arrays]
    options = session_options(libops=True, threads=1)
    options.add_external_initializers(list(CONSTANTS), values)
    session = open_session(with_weights_in_file(0)[0], options)
    for array in arrays:
        array.fill(np.nan)
    assert_gives_the_networks_result(session)


def test_weights_are_never_all_in_memory_twice(library, tmp_path):
    layers, mebibytes_each = 32, 4
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    constants = {f"w{i}": normal(1024, 1024) for i in range(layers)}
    model = tmp_path / "model.onnx"
    model.write_bytes(build(nodes, {"x0": normal(1, 1024)}, constants, outputs=[f"x{layers}"]))
    tool = Path(__file__).parents[1] / "tools" / "benchmark.py"
    command = [sys.executable, tool, library, model, "--only=memory", "--tokens=1024", "--jsonl"]
    report = subprocess.run(command, check=True, capture_output=True).stdout
    assert json.loads(report)["libops_mib"] < 2 * layers * mebibytes_each
