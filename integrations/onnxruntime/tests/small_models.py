"""Models in ONNX's text syntax, run on the provider and on the CPU provider."""

import numpy as np
import onnx
import onnxruntime as ort
from sessions import open_session, session_options

generator = np.random.default_rng(0)


def normal(*shape):
    return generator.standard_normal(shape, np.float32)


def constant(value):
    """Python's floats become f32, and its integers s64."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def build(nodes, inputs, constants=None, outputs=("y",), opset=17):
    """`inputs` holds examples, of which the model keeps only the types and ranks."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} model () => () {{ {nodes} }}")
    for name, example in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(example.dtype)
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, kind, [None] * example.ndim)
        )
    for name, value in (constants or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(constant(value), name))
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in outputs)
    return model.SerializeToString()


def unoptimized(model, libops=True, **settings):
    """ONNX Runtime rewrites nothing, so every fusion is the provider's."""
    options = session_options(libops, threads=2, **settings)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return open_session(model, options)


def assert_close(results, expected, tolerance=5e-5):
    """The tolerance is a share of the largest element, and allows for Winograd convolution."""
    for result, right in zip(results, expected, strict=True):
        bound = tolerance * np.abs(right).max(initial=0) if right.dtype.kind == "f" else 0
        np.testing.assert_allclose(result, right, rtol=0, atol=bound, strict=True)


def check(nodes, inputs, constants=None, fallback=False, **details):
    model = build(nodes, inputs, constants, **details)
    results = unoptimized(model, fallback=fallback).run(None, inputs)
    assert_close(results, unoptimized(model, libops=False).run(None, inputs))


def operators(lines):
    return [line.split()[0] for line in lines]
