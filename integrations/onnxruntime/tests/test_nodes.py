"""ONNX's own node tests, from the onnx package, with the CPU provider's fallback off."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from sessions import open_session, session_options

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
MANUAL = Path(__file__).parents[3] / "docs/engines/onnxruntime.md"

# Their expected outputs wrap around, where the specification says that they saturate.
WRAPPING = [f"test_qlinearmatmul_{rank}D_int8_float{bits}" for rank in (2, 3) for bits in (16, 32)]


def read_tensors(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    paths = [folder / f"{kind}_{index}.pb" for index in range(count)]
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def claiming_session(path):
    """A session in which the provider runs every node, or None if it does not claim them all."""
    options = session_options(libops=True, threads=1)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return open_session(path, options)
    except Exception as error:
        assert "libops" not in str(error).replace(str(path), ""), path
        return None


def run_node_test(session, folder):
    for data in folder.glob("test_data_set_*"):
        names = [given.name for given in session.get_inputs()]
        results = session.run(None, dict(zip(names, read_tensors(data, "input"), strict=True)))
        for result, expected in zip(results, read_tensors(data, "output"), strict=True):
            if expected.dtype.kind == "f":  # the tolerances of ONNX's own runner
                np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-7, strict=True)
            else:
                np.testing.assert_array_equal(result, expected, strict=True)


def documented_operators():
    table = MANUAL.read_text().split("## Operators")[1].split("\n## ")[0]
    rows = [line.split("|")[2] for line in table.splitlines() if line.startswith("|")]
    return {name for row in rows for name in re.findall(r"`(\w+)`", row)}


def test_every_node_test_that_the_provider_claims_passes():
    passed, failures = Counter(), []
    for folder in sorted(NODE_TESTS.iterdir()):
        nodes = onnx.load(folder / "model.onnx").graph.node
        session = claiming_session(folder / "model.onnx")
        if (
            not session
            or folder.name in WRAPPING
            or all(node.op_type == "Constant" for node in nodes)
        ):
            continue
        try:
            run_node_test(session, folder)
            passed[nodes[0].op_type if len(nodes) == 1 else "several nodes"] += 1
        except Exception as error:
            failures.append(f"{folder.name}: {error}")
    print(f"{passed.total()} passed: {dict(passed)}")
    assert not failures, "\n".join(failures)
    assert sorted(documented_operators() - set(passed)) == []
    assert passed.total() >= int(re.search(r"(\d+) node tests", MANUAL.read_text())[1])


@pytest.mark.parametrize("name", WRAPPING)
def test_int8_products_saturate_where_the_expected_outputs_wrap(name):
    data = NODE_TESTS / name / "test_data_set_0"
    inputs = read_tensors(data, "input")
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = (x.astype(float) for x in inputs)
    exact = np.rint((a - a_zero) @ (b - b_zero) * a_scale * b_scale / y_scale) + y_zero
    (published,) = read_tensors(data, "output")
    np.testing.assert_array_equal(exact != published, exact < -128)

    session = claiming_session(NODE_TESTS / name / "model.onnx")
    names = [given.name for given in session.get_inputs()]
    (result,) = session.run(None, dict(zip(names, inputs, strict=True)))
    np.testing.assert_array_equal(result, exact.clip(-128, 127))
