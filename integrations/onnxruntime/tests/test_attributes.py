"""Random attributes, in more combinations than ONNX's node tests have, against the CPU provider."""

import numpy as np
import pytest
from small_models import build, check, normal, unoptimized

TRIALS = 150
generator = np.random.default_rng(1)


def draw(low, high, count=None):
    return generator.integers(low, high, count, endpoint=True).tolist()


def pick(*choices):
    return choices[draw(0, len(choices) - 1)]


def window(axes, kernel, dilates):
    """The CPU provider has no dilation with automatic padding."""
    strides = [draw(1, size) for size in kernel]
    if draw(0, 2) == 0:
        return f'strides = {strides}, auto_pad = "{pick("VALID", "SAME_UPPER", "SAME_LOWER")}"'
    pads = [draw(0, size - 1) for size in kernel * 2]
    dilations = f", dilations = {draw(1, 2, axes)}" if dilates else ""
    return f"strides = {draw(1, 3, axes)}, pads = {pads}{dilations}"


def convolution():
    axes, groups, name = draw(1, 3), draw(1, 3), pick("Conv", "ConvTranspose")
    kernel, inputs, outputs = draw(1, 3, axes), draw(1, 5), draw(1, 5)
    filters = (groups * outputs, inputs) if name == "Conv" else (groups * inputs, outputs)
    nodes = f"y = {name}<group = {groups}, {window(axes, kernel, True)}>(x, w, b)"
    constants = {"w": normal(*filters, *kernel), "b": normal(groups * outputs)}
    return nodes, normal(draw(1, 2), groups * inputs, *draw(5, 9, axes)), constants


def pool():
    """The CPU provider miscounts padding in ceil mode, and from opset 19 when it is uneven."""
    axes = draw(1, 3)
    kernel = draw(1, 4, axes)
    ceil = f"ceil_mode = {draw(0, 1)}"
    name = pick(f"MaxPool<{ceil}", f"AveragePool<{ceil}", "AveragePool<count_include_pad = 1")
    nodes = f"y = {name}, kernel_shape = {kernel}, {window(axes, kernel, False)}>(x)"
    return nodes, normal(2, 3, *draw(4, 9, axes)), {}


def resize():
    """The nearest mode keeps to forms in which rounding cannot decide between two pixels."""
    rounding = pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    mode = pick("nearest", "linear")
    symmetric = ["half_pixel_symmetric"] if mode == "linear" else []
    coordinates = pick("half_pixel", "asymmetric", "pytorch_half_pixel", *symmetric)
    by_size = mode == "linear" and draw(0, 1)
    target = ", s" if by_size else "s"
    nodes = f"""y = Resize<mode = "{mode}", nearest_mode = "{rounding}",
                coordinate_transformation_mode = "{coordinates}">(x, , {target})"""
    scales = [1.0, 1.0, pick(0.5, 1.0, 2.0, 3.0), pick(0.75, 1.5, 2.0)]
    return (
        nodes,
        normal(1, 2, *draw(2, 9, 2)),
        {"s": [1, 2, *draw(1, 20, 2)] if by_size else scales},
    )


def slices():
    bounds = {"starts": draw(-7, 7, 2), "ends": draw(-7, 7, 2), "axes": [2, -3]}
    bounds["steps"] = [pick(-3, -1, 1, 2), pick(-2, 1, 9)]
    return "s = Slice(x, starts, ends, axes, steps) y = Tanh(s)", normal(*draw(1, 5, 3)), bounds


def product():
    depth, batch = draw(1, 20), draw(1, 3, 2)
    a = [pick(1, size) for size in batch] + [draw(1, 9), depth]
    b = [pick(1, size) for size in batch] + [depth, draw(1, 9)]
    constants = {"w": normal(*pick(b, b[1:], b[2:], [depth])), "b": normal(*pick([], [1, 1]))}
    return "m = MatMul(x, w) y = Add(m, b)", normal(*a[draw(0, 3) :]), constants


def test_the_nearest_pixel_comes_from_the_exact_ratio_of_the_sizes():
    feed = {"x": np.arange(9, dtype=np.float32).reshape(1, 1, 9)}
    model = build('y = Resize<nearest_mode = "floor">(x, , , s)', feed, {"s": [1, 1, 3]})
    assert unoptimized(model).run(None, feed)[0].tolist() == [[[1, 4, 7]]]


@pytest.mark.parametrize("name", ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
def test_comparisons_of_special_floats(name):
    x = np.array([np.nan, -np.inf, -0.0, 0, 0.5, np.inf], np.float32)
    check(f"y = {name}(a, b)", {"a": x, "b": x[:, None]})


@pytest.mark.parametrize(
    ("make", "opset"), [(convolution, 22), (pool, 18), (resize, 19), (slices, 22), (product, 22)]
)
def test_random_attributes(make, opset):
    for _ in range(TRIALS):
        nodes, x, constants = make()
        print(nodes, x.shape)
        check(nodes, {"x": x}, constants, opset=opset)
