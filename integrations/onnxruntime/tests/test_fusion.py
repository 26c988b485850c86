"""Each pattern gives the CPU provider's result, in as few calls as it should."""

import numpy as np
import pytest
from small_models import check, normal, operators

NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0}
NUMBERS |= {"root2": 2**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "epsilon": 1e-5}

ERF = "d = Div(x, root2) e = Erf(d) s = Add(e, one)"
ACTIVATIONS = [
    ("relu", "y = Relu(x)"),
    ("clamp", "y = Clip(x, zero, half)"),
    ("silu", "s = Sigmoid(x) y = Mul(x, s)"),
    ("hard_swish", "s = HardSigmoid<alpha = 0.16666667>(x) y = Mul(s, x)"),
    ("hard_swish", "s = Add(x, three) c = Clip(s, zero, six) m = Mul(x, c) y = Div(m, six)"),
    ("gelu", f"{ERF} m = Mul(x, s) y = Mul(m, half)"),
    ("gelu", f"{ERF} m = Mul(half, x) y = Mul(m, s)"),
    ("gelu", f"{ERF} m = Mul(half, s) y = Mul(x, m)"),
    (
        "gelu_tanh",
        """p = Pow(x, three) c = Mul(p, cubic) d = Add(x, c) e = Mul(d, slope) t = Tanh(e)
           s = Add(t, one) m = Mul(x, half) y = Mul(m, s)""",
    ),
]


@pytest.mark.parametrize(("name", "nodes"), ACTIVATIONS)
def test_a_product_takes_its_bias_and_activation(calls, name, nodes):
    weights = {"w": normal(33, 17) / 4, "b": normal(17)}
    check(f"wa = MatMul(a, w) x = Add(b, wa) {nodes}", {"a": normal(2, 5, 33)}, NUMBERS | weights)
    (call,) = calls()
    assert f"act={name}" in call.split()


@pytest.mark.parametrize(
    "nodes",
    [
        "d = Div(x, two) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)",
        "s = HardSigmoid(x) y = Mul(s, x)",
        "n = Neg(x) s = Sigmoid(n) y = Mul(x, s)",
    ],
)
def test_a_formula_that_only_resembles_an_activation_keeps_its_meaning(nodes):
    check(nodes, {"x": normal(3, 17)}, NUMBERS)


def filters(*shape):
    names = ("b", "gamma", "beta", "mean")
    return {"w": normal(*shape), "variance": 1 + normal(8) ** 2} | {n: normal(8) for n in names}


@pytest.mark.parametrize("convolution", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("ending", ["s = Add(n, r) y = Relu(s)", "s = Relu(n) y = Add(r, s)"])
def test_a_convolution_takes_batchnorm_residual_and_activation(calls, convolution, ending):
    nodes = f"""c = {convolution}<pads = [1, 1, 1, 1], group = 2>(x, w, b)
                n = BatchNormalization(c, gamma, beta, mean, variance) {ending}"""
    check(nodes, {"x": normal(2, 8, 9, 7), "r": normal(2, 8, 9, 7)}, filters(8, 4, 3, 3))
    assert [name for name in operators(calls()) if name != "copy"] == ["conv"]


def test_images_stay_channels_last_between_operators(calls):
    nodes = """c = Conv(x, w) n = InstanceNormalization(c, gamma, beta) r = Relu(n)
               p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r) u = Resize(p, , scales)
               d = Sub(u, r) e = Conv(d, w2) y = GlobalAveragePool(e)"""
    constants = filters(8, 3, 3, 3) | {"scales": [1.0, 1.0, 2.0, 2.0], "w2": normal(5, 8, 1, 1)}
    check(nodes, {"x": normal(1, 3, 10, 12)}, constants)
    assert operators(calls()) == ["conv", "groupnorm", "pool", "resize", "binary", "conv", "pool"]


def test_an_operand_larger_than_the_product_is_not_fused():
    nodes = "c = Conv(x, w, b) s = Add(c, r) y = Relu(s)"
    check(nodes, {"x": normal(1, 3, 3, 3), "r": normal(2, 8, 4, 5)}, filters(8, 3, 3, 3))
    constants = {"w": normal(4, 1), "b": normal(3, 1, 6), "g": normal(6)}
    check("m = MatMul(x, w) s = Add(m, b) y = Mul(s, g)", {"x": normal(5, 4)}, constants)


def test_a_value_that_others_read_is_not_fused_away():
    nodes = "c = Conv(x, w, b) n = BatchNormalization(c, gamma, beta, mean, variance) y = Relu(n)"
    for shared in "cn":
        check(nodes, {"x": normal(1, 3, 5, 5)}, filters(8, 3, 3, 3), outputs=("y", shared))


def test_a_product_takes_a_scale_and_a_residual(calls):
    constants = {"w": normal(9, 9), "b": normal(9), "g": normal(1, 1, 9)}
    nodes = "m = MatMul(x, w) s = Add(m, b) t = Mul(g, s) y = Add(t, x)"
    check(nodes, {"x": normal(2, 3, 9)}, constants)
    assert operators(calls()) == ["binary", "gemm"]  # the first scales the bias


def test_swiglu_is_two_products(calls):
    nodes = "a = MatMul(x, w) s = Sigmoid(a) g = Mul(a, s) b = MatMul(x, v) y = Mul(g, b)"
    check(nodes, {"x": normal(3, 9)}, {"w": normal(9, 17), "v": normal(9, 17)})
    assert operators(calls()) == ["gemm", "gemm"]


def test_shared_weights_serve_every_reader():
    nodes = "a = MatMul(x, w) b = MatMul(a, w) y = Add(b, w)"
    check(nodes, {"x": normal(9, 9)}, {"w": normal(9, 9)})


def norm_nodes(centered, axis):
    mean = f"ReduceMean<axes = [{axis}]>"
    start = f"m = {mean}(x) c = Sub(x, m)" if centered else "c = Identity(x)"
    return f"""{start} p = Pow(c, two) v = {mean}(p) e = Add(v, epsilon) r = Sqrt(e)
               n = Div(c, r) s = Mul(n, g) y = Add(s, b)"""


@pytest.mark.parametrize(
    ("centered", "expected"), [(True, ["layernorm"]), (False, ["rmsnorm", "binary"])]
)
def test_a_spelled_out_norm_is_one_call(calls, centered, expected):
    constants = NUMBERS | {"g": normal(33), "b": normal(33)}
    check(norm_nodes(centered, -1), {"x": normal(2, 5, 33) + 3}, constants)
    assert operators(calls()) == expected


@pytest.mark.parametrize(("axis", "scale"), [(1, (33,)), (-1, (4, 1, 1, 33))])
def test_a_norm_over_another_axis_or_with_a_larger_scale_is_still_right(axis, scale):
    constants = NUMBERS | {"g": normal(*scale), "b": normal(33)}
    check(norm_nodes(True, axis), {"x": normal(2, 5, 33)}, constants)


HEADS = """q4 = Reshape(q, split) qh = Transpose<perm = [0, 2, 1, 3]>(q4)
           k4 = Reshape(k, split) kt = Transpose<perm = [0, 2, 3, 1]>(k4)
           v4 = Reshape(v, split) vh = Transpose<perm = [0, 2, 1, 3]>(v4)"""
JOIN = "o = MatMul(p, vh) t = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(t, join)"


@pytest.mark.parametrize(
    "weights",
    [
        "s = MatMul(qh, kt) d = Div(s, three) m = Add(d, mask) p = Softmax<axis = 3>(m)",
        "a = Mul(qh, half) b = Mul(kt, half) s = MatMul(a, b) p = Softmax(s)",
        """s = MatMul(qh, kt) m = Add(mask, s) w = Softmax(m) n = IsNaN(w)
           p = Where(n, zero, w)""",
    ],
)
def test_attention_with_its_heads_is_one_call(calls, weights):
    mask = np.zeros((3, 1, 1, 11), np.float32)
    mask[1, ..., 7:] = mask[2] = np.finfo(np.float32).min
    inputs = {"q": normal(3, 5, 48), "k": normal(3, 11, 48), "v": normal(3, 11, 48), "mask": mask}
    shapes = {"split": [0, 0, 3, 16], "join": [0, 0, 48]}
    check(f"{HEADS} {weights} {JOIN}", inputs, NUMBERS | shapes)
    assert operators(calls()) == ["attention"]


@pytest.mark.parametrize(
    ("q", "k", "v", "axis"),
    [
        ((2, 5, 8), (2, 8, 7), (2, 7, 3), -1),
        ((2, 5, 8), (2, 8, 7), (2, 7, 3), 1),
        ((2, 5, 8), (8, 7), (7,), -1),
        ((1, 2, 5, 8), (3, 1, 8, 7), (3, 2, 7, 4), -1),
        ((2, 1, 2, 5, 8), (2, 1, 2, 8, 7), (2, 1, 2, 7, 4), -1),
    ],
)
def test_attention_is_right_for_any_shapes_of_its_products(q, k, v, axis):
    nodes = f"s = MatMul(q, k) p = Softmax<axis = {axis}>(s) y = MatMul(p, v)"
    check(nodes, {"q": normal(*q), "k": normal(*k), "v": normal(*v)})
