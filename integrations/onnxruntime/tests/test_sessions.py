"""Shapes that change, runs at once, models that are only partly claimed, and errors."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from small_models import assert_close, build, check, generator, normal, operators, unoptimized

NETWORK = build(
    """a = Conv<pads = [1, 1, 1, 1]>(x, w1) b = Relu(a) c = Conv<pads = [1, 1, 1, 1]>(b, w2)
       d = Add(c, b) shape = Shape<end = 2>(d) flat = Concat<axis = 0>(shape, rest)
       e = Reshape(d, flat) f = Transpose<perm = [0, 2, 1]>(e) y = MatMul(f, w3)""",
    {"x": normal(1, 3, 8, 8)},
    {"w1": normal(32, 3, 3, 3), "w2": normal(32, 32, 3, 3), "w3": normal(32, 5), "rest": [-1]},
)
# More shapes than there are plans kept.
IMAGES = [{"x": normal(1 + side % 3, 3, side, 21 - side)} for side in range(1, 21)]


def test_shapes_may_change_between_runs():
    ours, theirs = unoptimized(NETWORK), unoptimized(NETWORK, libops=False)
    for feed in IMAGES + IMAGES[::-1]:
        assert_close(ours.run(None, feed), theirs.run(None, feed))


def test_runs_may_be_concurrent_from_the_first():
    ours, theirs = unoptimized(NETWORK), unoptimized(NETWORK, libops=False)
    feeds = [feed for feed in IMAGES for _ in range(8)]
    with ThreadPoolExecutor(6) as threads:
        results = threads.map(lambda feed: ours.run(None, feed), feeds)
    for result, feed in zip(results, feeds, strict=True):
        assert_close(result, theirs.run(None, feed))


def test_an_empty_batch_gives_an_empty_result():
    nodes = "c = Conv(x, w) p = GlobalAveragePool(c) f = Flatten(p) y = MatMul(f, v)"
    feed = {"x": normal(0, 3, 5, 5)}
    model = build(nodes, feed, {"w": normal(8, 3, 3, 3), "v": normal(8, 2)})
    assert unoptimized(model).run(None, feed)[0].shape == (0, 2)


def test_a_shape_may_depend_on_the_contents_of_an_input():
    nodes = """count = ReduceSum(mask) end = Cast<to = 7>(count) part = Slice(x, start, end)
               y = Relu(part)"""
    x = normal(6, 2)
    session = unoptimized(build(nodes, {"x": x, "mask": normal(6)}, {"start": [0]}))
    for count in (2, 5, 2, 0):
        mask = (np.arange(6) < count).astype(np.float32)
        assert_close(session.run(None, {"x": x, "mask": mask}), [np.maximum(x[:count], 0)])


def test_weights_that_are_inputs_are_read_in_every_run():
    x = normal(4, 9)
    session = unoptimized(build("y = MatMul(x, w)", {"x": x, "w": normal(9, 5)}))
    for w in (normal(9, 5), normal(9, 5)):
        assert_close(session.run(None, {"x": x, "w": w}), [x @ w])


def test_no_result_is_overwritten_while_it_has_readers():
    """Random graphs of operators that work in place or give views, with several outputs."""
    forms = ["Tanh({})", "Add({}, {})", "Mul({}, {})", "Transpose({})", "Identity({})"]
    forms += ["MatMul({}, w)", "Softmax({})", "Slice({}, last, first, axis, last)"]
    constants = {"w": normal(6, 6) / 3, "last": [-1], "first": [-99], "axis": [0]}
    for _ in range(60):
        names, nodes = ["x"], ""
        for index in range(14):
            operands = generator.choice(names[-4:], 2)
            nodes += f" v{index} = " + generator.choice(forms).format(*operands)
            names.append(f"v{index}")
        outputs = {names[-1], *map(str, generator.choice(names[1:], 2))}
        check(nodes, {"x": normal(6, 6)}, constants, outputs=sorted(outputs))


def test_reshape_is_right_after_any_transpose():
    shapes = [[24], [2, 12], [6, 4], [4, 1, 6], [2, 2, 2, 3], [3, 8], [12, 2]]
    for order, shape in itertools.product(itertools.permutations(range(3)), shapes):
        nodes = f"t = Transpose<perm = {list(order)}>(x) y = Reshape(t, shape)"
        check(nodes, {"x": normal(2, 3, 4)}, {"shape": shape})


@pytest.mark.parametrize(
    "node",
    [
        "DepthToSpace<blocksize = 2>(c)",
        'DepthToSpace<blocksize = 2, mode = "CRD">(c)',
        "SpaceToDepth<blocksize = 2>(c)",
        'Pad<mode = "reflect">(c, pads)',
        "Pad(c, pads)",
        "Tile(c, repeats)",
        "Concat<axis = 1>(c, x, c)",
        "Softmax<axis = 1>(c)",
        "ArgMax<axis = 1>(c)",
        "ReduceMean<axes = [0, 2], keepdims = 0>(c)",
        "Gather<axis = 2>(c, repeats)",
        'Resize<mode = "linear">(c, , scales)',
        "LayerNormalization(c, gain)",
    ],
)
def test_operators_take_channels_last_images(node):
    constants = {"w": normal(8, 3, 1, 1), "pads": [0, 0, 2, -1, 0, 0, 1, 3], "gain": normal(6)}
    constants |= {"repeats": [1, 2, 1, 3], "scales": [1.0, 1.0, 1.5, 0.5]}
    check(f"c = Conv(x, w) y = {node}", {"x": normal(2, 3, 4, 6)}, constants)


@pytest.mark.parametrize("outputs", [("y",), ("y", "d")])
def test_inverted_residual_blocks_larger_than_the_caches(outputs):
    nodes = """i = Conv(x, w0) e = Conv(i, w1) r = Relu(e)
               d = Conv<group = 96, pads = [1, 1, 1, 1]>(r, w2) p = Conv(d, w3) s = Add(p, i)
               y = Conv<strides = [2, 2]>(s, w3t)"""
    shapes = {"w0": (8, 3), "w1": (96, 8), "w3": (8, 96), "w3t": (2, 8)}
    constants = {name: normal(*shape, 1, 1) for name, shape in shapes.items()}
    constants["w2"] = normal(96, 1, 3, 3)
    check(nodes, {"x": normal(2, 3, 200, 250)}, constants, outputs=outputs)


def test_shuffled_channels_are_copied_once(calls):
    nodes = """c = Conv(x, w) r = Reshape(c, groups) t = Transpose<perm = [0, 2, 1, 3, 4]>(r)
               s = Reshape(t, image) d = Conv(s, v) y = GlobalMaxPool(d)"""
    constants = {"w": normal(10, 3, 1, 1), "v": normal(4, 10, 2, 2)}
    constants |= {"groups": [2, 2, 5, 4, 6], "image": [2, 10, 4, 6]}
    check(nodes, {"x": normal(2, 3, 4, 6)}, constants)
    assert operators(calls()) == ["conv", "copy", "conv", "pool"]


LAYER = """n = LayerNormalization(x, gain) q = MatMul(n, w) k = MatMul(n, w) v = MatMul(n, w)
           t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) m = Add(s, mask) p = Softmax(m)
           a = MatMul(p, v) o = MatMul(a, w) r = Add(o, x) l = LayerNormalization(r, gain)
           e = Erf(l) h = Sub(e, r) """


@pytest.mark.parametrize(
    ("ending", "rows"),
    [
        ("y = Gather<axis = 1>(h, zero)", 1),
        ("y = Gather<axis = 1>(h, last)", 1),
        ("y = Slice(h, five, two, one, back)", 3),
        ("f = Gather<axis = 1>(h, zero) g = Slice(h, two, five, one) y = Add(f, g)", 5),
        ("f = Transpose(h) y = Gather<axis = 1>(f, last)", 1),
        ("y = Gather<axis = 2>(h, zero)", 7),
        ("f = Flatten(h) y = Gather<axis = 1>(f, last)", 1),
        ("f = Flatten<axis = 2>(h) y = Slice(f, five, nine)", 7),
    ],
)
def test_rows_that_nobody_reads_are_not_computed(calls, ending, rows):
    constants = {"w": normal(8, 8) / 3, "gain": normal(8), "mask": normal(7, 7), "back": [-1]}
    constants |= {"zero": 0, "last": -1, "one": [1], "two": [2], "five": [5], "nine": [9]}
    check(LAYER + ending, {"x": normal(3, 7, 8)}, constants)
    heights = [line.split()[1] for line in calls() if line.startswith("gemm")]
    assert sorted(heights) == sorted([f"m={rows}"] * 2 + ["m=7"] * 2)


def test_other_operators_are_left_to_onnx_runtime(calls):
    nodes = """a = MatMul(x, w) b = Sin(a) c = Add(a, b) d = Cos(c) e = Transpose(d) f = Sin(e)
               y = MatMul(c, f)"""
    check(nodes, {"x": normal(3, 4)}, {"w": normal(4, 5)}, fallback=True)
    assert operators(calls()) == ["gemm", "binary", "gemm"]


def test_other_types_are_left_to_onnx_runtime(calls):
    check("y = MatMul(x, x)", {"x": np.eye(3)}, fallback=True)
    assert not calls()


def test_what_a_branch_reads_comes_before_it(calls):
    nodes = """a = Relu(x)
               b = If(which) <then_branch = g () => (float[] r) { r = MatMul(a, w) },
                              else_branch = h () => (float[] s) { s = Tanh(a) }>
               y = Add(a, b)"""
    for which in (True, False):
        feed = {"x": normal(3, 4), "which": np.array(which)}
        check(nodes, feed, {"w": normal(4, 4)}, fallback=True)
        assert operators(calls()) == ["act", "binary"]


def test_a_session_survives_a_failed_run():
    table = normal(5, 4)
    feed = {"ids": np.array([4, -5]), "x": normal(4, 2)}
    session = unoptimized(build("g = Gather(table, ids) y = MatMul(g, x)", feed, {"table": table}))
    with pytest.raises(Exception, match=r"Gather.*an index \(5\) must be from -5 to 4"):
        session.run(None, feed | {"ids": np.array([0, 5])})
    with pytest.raises(Exception, match=r"MatMul.*a's columns \(4\) must equal b's rows \(3\)"):
        session.run(None, feed | {"x": normal(3, 2)})
    assert_close(session.run(None, feed), [table[[4, 0]] @ feed["x"]])


def test_options_reach_every_call(calls):
    unoptimized(NETWORK, math="strict", reproducible="1").run(None, IMAGES[0])
    lines = calls()
    assert lines and all("math=strict" in line and "reproducible=1" in line for line in lines)


@pytest.mark.parametrize(
    ("option", "message"),
    [({"math": "fast"}, r"math \(fast\) must be"), ({"thread": "2"}, "'thread' must be one of")],
)
def test_a_bad_option_is_an_error(option, message):
    with pytest.raises(Exception, match=message):
        unoptimized(NETWORK, **option)
