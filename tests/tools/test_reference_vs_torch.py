"""The reference device agrees with PyTorch in float64, on seeded random cases of each operator.

Each function under @operator draws a case. It returns the case line, and a function from the
call's tensors to the outputs that PyTorch computes from them.
"""

import math
import os

import numpy as np
import pytest
from binding import Refused, run_reference

if not os.environ.get("OPS_REQUIRE_TORCH"):
    pytest.importorskip("torch")
import torch
import torch.nn.functional as F

torch.set_num_threads(1)
CASES = 400
TOLERANCE = 1e-11
OPERATORS = []

# Parameters travel as f32, so the cases use ones that it holds exactly.
SLOPE, CLAMP_MIN, CLAMP_MAX = 0.125, -0.5, 0.75
FUSED = {
    "none": lambda x: x,
    "relu": F.relu,
    "clamp": lambda x: x.clamp(CLAMP_MIN, CLAMP_MAX),
    "leaky_relu": lambda x: F.leaky_relu(x, SLOPE),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": F.silu,
    "hard_swish": F.hardswish,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}
ACTIVATION_KEYS = {"slope": SLOPE, "clamp_min": CLAMP_MIN, "clamp_max": CLAMP_MAX}


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flags(self, *names):
        return {name: self.int(0, 1) for name in names}


def operator(function):
    OPERATORS.append(function)
    return function


def line_of(name, **keys):
    def text(value):
        return "x".join(map(str, value)) or "()" if isinstance(value, list) else value

    return " ".join([name, "dtype=f64", *(f"{key}={text(v)}" for key, v in keys.items())])


def draw_epilogue(d):
    keys = d.flags("scale", "bias", "residual") | ACTIVATION_KEYS
    keys |= {"alpha": d.pick(1, 1, 0, -0.5, 3), "beta": d.pick(0, 0, 1, -0.25)}
    return keys | {"act": d.pick(*FUSED), "residual_mode": d.pick("add", "add_after", "mul_after")}


def epilogue(keys, t, sums, per_channel=lambda vector: vector):
    y = keys["alpha"] * sums * (per_channel(t["scale"]) if "scale" in t else 1)
    y = y + (per_channel(t["bias"]) if "bias" in t else 0) + keys["beta"] * t["y"]
    act = FUSED[keys["act"]]
    if "residual" not in t:
        return act(y)
    r = t["residual"]
    results = {"add": act(y + r), "add_after": act(y) + r, "mul_after": act(y) * r}
    return results[keys["residual_mode"]]


def pad(x, before, after, value=0.0):
    """Pads, or with a negative amount crops, the spatial axes."""
    for sign in (max, min):
        pairs = [sign(p, 0) for pair in zip(before[::-1], after[::-1], strict=True) for p in pair]
        x = F.pad(x, pairs, value=value)
    return x


@operator
def gemm(d):
    m, n, k, batch = d.int(1, 9), d.int(1, 9), d.int(0, 20), d.ints(d.int(1, 2), 2, 3)
    keys = d.flags("ta", "tb") | draw_epilogue(d)
    if d.int(0, 1):
        keys["batch"] = batch
        keys |= d.pick({}, {"b.shape": [k, n]}, {"a.shape": [1] * len(batch) + [m, k]})
    if keys["bias"] and d.int(0, 1):
        keys["bias.shape"] = [m, 1]
    line = line_of("gemm", m=m, n=n, k=k, **keys)
    return line, lambda t: {"y": epilogue(keys, t, t["a"] @ t["b"])}


@operator
def conv(d):
    axes, groups, transposed = d.int(1, 3), d.pick(1, 1, 2, 3), d.int(0, 1)
    stride, dilation = d.ints(axes, 1, 3), d.ints(axes, 1, 2)
    before, after = d.ints(axes, -1, 4), d.ints(axes, -1, 4)
    extra = [transposed * d.int(0, max(s) - 1) for s in zip(stride, dilation, strict=True)]
    keys = {"n": d.int(1, 2), "c": groups * d.int(1, 3), "k": groups * d.int(1, 3)}
    keys |= {"in": d.ints(axes, 3, 8), "kernel": d.ints(axes, 1, 3), "groups": groups}
    keys |= {"stride": stride, "dilation": dilation, "pad": before, "pad_after": after}
    keys |= {"transposed": transposed, "output_pad": extra, "layout": d.pick("nhwc", "nchw")}
    keys |= draw_epilogue(d)

    def expected(t):
        if transposed:
            function = getattr(F, f"conv_transpose{axes}d")
            whole = function(t["x"], t["w"], None, stride, 0, extra, groups, dilation)
            sums = pad(whole, [-p for p in before], [-p for p in after])
        else:
            function = getattr(F, f"conv{axes}d")
            sums = function(pad(t["x"], before, after), t["w"], None, stride, 0, dilation, groups)
        return {"y": epilogue(keys, t, sums, lambda vector: vector.reshape(-1, *[1] * axes))}

    return line_of("conv", **keys), expected


@pytest.mark.parametrize("draw_case", OPERATORS, ids=lambda function: function.__name__)
def test_reference_agrees_with_torch(draw_case):
    refusals = []
    for seed in range(CASES):
        d = Draw(seed)
        line, expected = draw_case(d)
        try:
            before, after = run_reference(line, d.rng)
        except Refused as error:  # such as a window that outgrew its input
            refusals.append(f"{line}: {error}")
            continue
        tensors = {name: torch.from_numpy(array) for name, array in before.items()}
        for name, value in expected(tensors).items():
            assert after[name].shape == tuple(value.shape), line
            np.testing.assert_allclose(after[name], value, TOLERANCE, TOLERANCE, err_msg=line)
    assert len(refusals) < math.ceil(CASES / 3), refusals[:3]
