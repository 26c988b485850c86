"""Quantized models. The CPU provider's own int8 kernels can saturate, so it runs the float form."""

import numpy as np
import pytest
from small_models import assert_close, build, check, generator, normal, operators, unoptimized


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def check_rounded(nodes, inputs, constants, float_form=None, **settings):
    """The float form may round a sum that is nearly a tie to the other side."""
    (ours,) = unoptimized(build(nodes, inputs, constants), **settings).run(None, inputs)
    model = build(float_form or nodes, inputs, constants)
    (theirs,) = unoptimized(model, libops=False).run(None, inputs)
    assert ours.dtype == theirs.dtype and ours.shape == theirs.shape
    assert len(np.unique(theirs)) > 20
    difference = np.abs(ours.astype(int) - theirs)
    assert difference.max() <= 1 and difference.mean() < 0.01


def layer(dtype, *shape, outputs):
    """The scales and zero points of a product, whose outputs span their type."""
    middle = 128 if dtype == np.uint8 else 0
    weight_scales = generator.uniform(0.01, 0.02, outputs)
    depth = np.prod(shape) / outputs
    return {
        "xs": 0.1, "xz": dtype(middle + 9), "ys": 0.2 * depth**0.5, "yz": dtype(middle - 7),
        "w": integers(np.int8, *shape), "ws": weight_scales, "wz": np.zeros(outputs, np.int8),
        "b": generator.integers(-9999, 9999, outputs, np.int32), "bs": 0.1 * weight_scales,
    }  # fmt: skip


def dequantized(axis):
    return f"""xf = DequantizeLinear(x, xs, xz) wf = DequantizeLinear<axis = {axis}>(w, ws, wz)
               bf = DequantizeLinear<axis = 0>(b, bs)"""


def products(lines):
    """The calls, but for those on layouts, scales and biases."""
    lines = [line for line in lines if not (line.startswith("dequantize") and "s32" in line)]
    return [name for name in operators(lines) if name not in ("copy", "binary")]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("groups", [1, 17])
def test_both_forms_of_a_convolution_are_one_int8_call(calls, dtype, groups):
    window = f"<pads = [1, 0, 1, 2], group = {groups}>"
    qdq = f"{dequantized(0)} c = Conv{window}(xf, wf, bf) y = QuantizeLinear(c, ys, yz)"
    linear = f"y = QLinearConv{window}(x, xs, xz, w, ws, wz, ys, yz, b)"
    constants = layer(dtype, 17, 17 // groups, 3, 3, outputs=17)
    for nodes in (qdq, linear):
        check_rounded(nodes, {"x": integers(dtype, 2, 17, 6, 7)}, constants, qdq)
        assert products(calls()) == ["conv"]


@pytest.mark.parametrize(
    ("shape", "axis", "product"),
    [
        ((33, 65), 1, "m = MatMul(xf, wf) s = Add(m, bf)"),
        ((65, 33), 0, "s = Gemm<transB = 1>(xf, wf, bf)"),
    ],
)
def test_a_matrix_product_takes_its_activation_and_quantizer(calls, shape, axis, product):
    nodes = f"{dequantized(axis)} {product} r = Relu(s) y = QuantizeLinear(r, ys, yz)"
    check_rounded(nodes, {"x": integers(np.uint8, 9, 33)}, layer(np.uint8, *shape, outputs=65))
    assert products(calls()) == ["gemm"]


def test_scales_along_the_depth_stay_out_of_the_product(calls):
    nodes = f"{dequantized(0)} y = MatMul(xf, wf)"
    check(nodes, {"x": integers(np.uint8, 9, 17)}, layer(np.uint8, 17, 17, outputs=17))
    assert products(calls()) == ["dequantize", "dequantize", "gemm"]


@pytest.mark.parametrize(("scale", "expected"), [("xs", ["pool"]), ("ys", None)])
def test_pooling_runs_on_the_integers_if_the_scale_is_kept(calls, scale, expected):
    nodes = f"""xf = DequantizeLinear(x, xs, xz) p = MaxPool<kernel_shape = [2, 2]>(xf)
                y = QuantizeLinear(p, {scale}, xz)"""
    check(nodes, {"x": integers(np.int8, 1, 5, 6, 7)}, {"xs": 0.1, "ys": 0.17, "xz": np.int8(3)})
    assert products(calls()) == (expected or ["dequantize", "pool", "quantize"])


def test_weights_stay_with_their_product_after_a_foreign_operator(calls):
    nodes = f"""a = Tanh(input) s = Sin(a) x = QuantizeLinear(s, xs, xz) {dequantized(1)}
                y = MatMul(xf, wf)"""
    check(nodes, {"input": normal(9, 33)}, layer(np.uint8, 33, 5, outputs=5), fallback=True)
    assert products(calls()) == ["act", "gemm"]


def test_integer_sums_are_exact_where_16_bits_would_saturate():
    feed = {"x": np.full((3, 64), 255, np.uint8)}
    model = build("y = MatMulInteger(x, w)", feed, {"w": np.full((64, 17), -128, np.int8)})
    assert_close(unoptimized(model).run(None, feed), [np.full((3, 17), -2088960, np.int32)])


def test_a_sum_that_could_overflow_is_left_to_onnx_runtime(calls):
    weights = {"w": np.ones((70000, 2), np.int8)}
    check("y = MatMulInteger(x, w)", {"x": np.ones((1, 70000), np.uint8)}, weights, fallback=True)
    assert not calls()


def test_a_dynamically_quantized_product_takes_its_scale_and_bias(calls):
    nodes = """q, xs, xz = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, xz, wz)
               c = Cast<to = 1>(m) scale = Mul(xs, ws) s = Mul(c, scale) y = Add(s, b)"""
    constants = {"w": integers(np.int8, 33, 17) // 2, "wz": np.int8(3), "ws": normal(17) / 99}
    check(nodes, {"x": normal(2, 5, 33)}, constants | {"b": normal(17)})
    assert products(calls()) == ["quantize", "gemm"]


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(x, xs, xz, other, ys, yz, ys, xz)",
        "QLinearGlobalAveragePool<channels_last = 0>(x, xs, xz, xs, yz)",
        "QGemm<alpha = 0.5>(rows, xs, xz, w, ws, wz, b, ys, yz)",
    ],
)
def test_onnx_runtime_s_own_int8_operators(node):
    inputs = {"x": integers(np.uint8, 9, 33, 1, 3), "other": integers(np.uint8, 33, 1, 1)}
    constants = layer(np.uint8, 33, 65, outputs=65)
    constants["w"] //= 2
    check_rounded(
        f"y = com.microsoft.{node}", inputs | {"rows": integers(np.uint8, 9, 33)}, constants
    )


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", ["", "packed", "floats"])
@pytest.mark.parametrize(("rows", "depth", "block"), [(1, 96, 32), (19, 70, 16)])
def test_narrow_weights(calls, bits, zeros, rows, depth, block):
    columns, blocks = 21, -(-depth // block)
    values = generator.integers(0, 2**bits, (columns, blocks, block), np.uint8)
    points = generator.integers(0, 2**bits, (columns, blocks), np.uint8)
    scales, bias, x = normal(columns, blocks), normal(columns), normal(2, rows, depth)

    def packed(array):
        if bits == 8:
            return array
        array = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, array.shape[-1] % 2)])
        return array[..., ::2] | array[..., 1::2] << 4

    constants = {"w": packed(values), "scales": scales, "bias": bias}
    constants |= {"packed": packed(points), "floats": points.astype(np.float32)}
    nodes = f"""m = com.microsoft.MatMulNBits<K = {depth}, N = {columns}, bits = {bits},
                block_size = {block}>(x, w, scales, {zeros}, , bias) y = Relu(m)"""
    centered = values.astype(np.float32) - (points[..., None] if zeros else 2 ** (bits - 1))
    weights = (centered * scales[..., None]).reshape(columns, -1)[:, :depth]
    expected = np.maximum(x @ weights.T + bias, 0)
    assert_close(unoptimized(build(nodes, {"x": x}, constants)).run(None, {"x": x}), [expected])
    assert operators(calls()) == ["gemm"]
