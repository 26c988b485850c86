"""The reference device agrees with PyTorch in float64, on seeded random cases of each operator.

Each function under @operator draws a case. It returns the case line, and a function from the
call's tensors to the outputs that PyTorch computes from them.
"""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from draw import Draw

import libops

CASES = 300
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


def draw_shape(d, low=1, high=4):
    return d.ints(d.int(low, high), 1, 6)


@operator
def pool(d):
    axes, mode = d.int(1, 3), d.pick("max", "avg")
    kernel, stride, ceil = d.ints(axes, 1, 4), d.ints(axes, 1, 3), d.int(0, 1)
    padding = [d.int(0, size // 2) for size in kernel]
    keys = {"mode": mode, "n": 2, "c": 3, "in": d.ints(axes, 7, 11), "indices": int(mode == "max")}
    if d.int(0, 3) == 0:
        keys["out"] = d.ints(axes, 1, 13)
        name, arguments = f"adaptive_{mode}_pool{axes}d", [keys["out"]]
    else:
        keys |= {"kernel": kernel, "stride": stride, "pad": padding, "ceil": ceil}
        name, arguments = f"{mode}_pool{axes}d", [kernel, stride, padding]
        if mode == "max":
            keys["dilation"] = d.ints(axes, 1, 2)
            arguments += [keys["dilation"], bool(ceil)]
        else:
            keys |= {"count_pad": d.int(0, 1), "divisor": d.pick(0, 0, 5) if axes > 1 else 0}
            arguments += [bool(ceil), bool(keys["count_pad"])] + [5] * (keys["divisor"] > 0)

    def expected(t):
        if mode == "avg":
            return {"y": getattr(F, name)(t["x"], *arguments)}
        y, indices = getattr(F, name)(t["x"], *arguments, return_indices=True)
        return {"y": y, "indices": indices}

    return line_of("pool", layout=d.pick("nhwc", "nchw"), **keys), expected


@operator
def act(d):
    functions = FUSED | {"mish": F.mish, "erf": torch.erf, "exp": torch.exp, "log": torch.log}
    functions |= {"sqrt": torch.sqrt, "elu": lambda x: F.elu(x, 1.5), "prelu": None}
    functions["softplus"] = lambda x: F.softplus(x, 2, threshold=100)
    functions["hard_sigmoid"] = lambda x: F.hardsigmoid(x * 1.5)
    fn = d.pick(*functions)
    keys = ACTIVATION_KEYS | {"elu_alpha": 1.5, "softplus_beta": 2, "gate_slope": 0.25}

    def expected(t):
        x = t["x"]
        return {"y": F.prelu(x, t["slopes"].flatten()) if fn == "prelu" else functions[fn](x)}

    return line_of("act", fn=fn, shape=draw_shape(d, 2), **keys), expected


@operator
def softmax(d):
    shape, log = draw_shape(d), d.int(0, 1)
    axis = d.int(-len(shape), len(shape) - 1)
    function = F.log_softmax if log else F.softmax
    line = line_of("softmax", shape=shape, axis=axis, log=log)
    return line, lambda t: {"y": function(t["x"], axis)}


EPSILON = 2**-10


def draw_channel_norm(d):
    keys = d.flags("scale", "shift", "residual", "saved") | ACTIVATION_KEYS
    keys |= {"shape": [d.int(2, 3), 6, *d.ints(d.int(1, 3), 2, 4)], "epsilon": EPSILON}
    return keys | {"act": d.pick(*FUSED), "layout": d.pick("nhwc", "nchw")}


def statistics(t, members, axes):
    """The saved mean and inverse deviation, if the call has them."""
    if "inv_std" not in t:
        return {}
    variance, mean = torch.var_mean(members, axes, correction=0)
    found = {"mean": mean, "inv_std": (variance + EPSILON).rsqrt()}
    return {name: value.reshape(t[name].shape) for name, value in found.items()}


@operator
def batchnorm(d):
    keys, train = draw_channel_norm(d), d.int(0, 1)
    keys["saved"] &= train

    def expected(t):
        x, mean, var = t["x"], t["running_mean"], t["running_var"]
        y = F.batch_norm(x, mean, var, t.get("scale"), t.get("shift"), bool(train), 0.25, EPSILON)
        outputs = {"y": FUSED[keys["act"]](y + t.get("residual", 0))}
        outputs |= {"next_mean": mean, "next_var": var} if train else {}
        return outputs | statistics(t, x.transpose(0, 1).flatten(1), 1)

    return line_of("batchnorm", mode="train" if train else "infer", momentum=0.25, **keys), expected


@operator
def groupnorm(d):
    keys, groups = draw_channel_norm(d), d.pick(0, 1, 2, 3)

    def expected(t):
        x, count = t["x"], groups or 6
        y = F.group_norm(x, count, t.get("scale", torch.ones(6).double()), t.get("shift"), EPSILON)
        outputs = {"y": FUSED[keys["act"]](y + t.get("residual", 0))}
        return outputs | statistics(t, x.reshape(len(x), count, -1), 2)

    return line_of("groupnorm", groups=groups, **keys), expected


@operator
def layernorm(d):
    shape, keys = draw_shape(d), d.flags("scale", "shift", "residual", "sum", "saved")
    axis = d.int(0, len(shape) - 1)

    def expected(t):
        x = t["x"] + t.get("residual", 0)
        y = F.layer_norm(x, shape[axis:], t.get("scale"), t.get("shift"), EPSILON)
        return {"y": y} | ({"sum": x} if "sum" in t else {}) | statistics(t, x.flatten(axis), -1)

    return line_of("layernorm", shape=shape, axis=axis, epsilon=EPSILON, **keys), expected


@operator
def rmsnorm(d):
    shape, keys = draw_shape(d), d.flags("scale", "residual")
    axis = d.int(0, len(shape) - 1)

    def expected(t):
        x = t["x"] + t.get("residual", 0)
        return {"y": F.rms_norm(x, shape[axis:], t.get("scale"), EPSILON)}

    return line_of("rmsnorm", shape=shape, axis=axis, epsilon=EPSILON, **keys), expected


@operator
def attention(d):
    kv_heads, seq, kv_seq = d.int(1, 2), d.int(1, 7), d.int(1, 9)
    keys = {"n": 2, "heads": kv_heads * d.int(1, 3), "kv_heads": kv_heads, "seq": seq}
    keys |= {"kv_seq": kv_seq, "dim": d.int(1, 8), "v_dim": d.int(1, 8)} | d.flags("key_lengths")
    keys |= {"causal": d.pick(0, 1, "bottom_right"), "mask": d.pick("none", "add", "bool")}
    keys |= d.pick({}, {"scale": 0.75}) | {"layout": d.pick("bhsd", "bshd")}

    def expected(t):
        length = t.get("key_lengths", torch.tensor([kv_seq] * 2)).reshape(2, 1, 1, 1)
        i, j = torch.arange(seq)[:, None], torch.arange(kv_seq)
        last = {0: kv_seq, 1: i, "bottom_right": i + length - seq}[keys["causal"]]
        seen = (j < length) & (j <= last) & (t["mask"] if keys["mask"] == "bool" else True)
        bias = t["mask"] if keys["mask"] == "add" else torch.zeros(seq, kv_seq).double()
        mask = torch.where(seen, bias, -math.inf)
        y = F.scaled_dot_product_attention(
            t["q"], t["k"], t["v"], mask, scale=keys.get("scale"), enable_gqa=True
        )
        return {"y": y}

    return line_of("attention", **keys), expected


@operator
def rotary(d):
    pairs, seq, keys = d.int(1, 4), d.int(1, 5), d.flags("interleaved", "positions")
    keys |= {"n": 2, "heads": 2, "seq": seq, "dim": 2 * pairs + d.int(0, 3), "pairs": pairs}

    def expected(t):
        rows = t["positions"][:, None] if keys["positions"] else torch.arange(seq)
        first = torch.arange(pairs) * (2 if keys["interleaved"] else 1)
        second = first + (1 if keys["interleaved"] else pairs)
        y = t["x"].clone()
        turned = torch.complex(y[..., first], y[..., second])
        turned *= torch.complex(t["cos"], t["sin"])[rows]
        y[..., first], y[..., second] = turned.real, turned.imag
        return {"y": y}

    return line_of("rotary", rows=seq + 3, **keys), expected


@operator
def copy(d):
    name, dtype = d.pick(("f32", torch.float32), ("f64", torch.float64), ("s32", torch.int32))
    keys = {"from": d.pick("nhwc", "nchw"), "to": d.pick("nhwc", "nchw"), "y.dtype": name}
    line = line_of("copy", shape=draw_shape(d, 3), **keys)
    return line, lambda t: {"y": (t["x"].round() if name == "s32" else t["x"]).to(dtype)}


@operator
def fill(d):
    shape, value = draw_shape(d), d.int(-99, 99) / 8
    return line_of("fill", shape=shape, value=value), lambda t: {"y": torch.full(shape, value)}


@operator
def gather(d):
    shape = draw_shape(d, 1, 3)
    axis = d.int(0, len(shape) - 1)
    line = line_of("gather", shape=shape, axis=axis, indices=draw_shape(d, 1, 2))
    return line, lambda t: {"y": t["x"][(slice(None),) * axis + (t["indices"],)]}


@operator
def binary(d):
    fn, shape = d.pick("add", "sub", "mul", "div", "min", "max", "pow"), draw_shape(d)
    other = [d.pick(size, 1) for size in shape[d.int(0, len(shape) - 1) :]]
    line = line_of("binary", fn=fn, shape=shape, **{d.pick("a.shape", "b.shape"): other})
    return line, lambda t: {"y": getattr(torch, fn)(t["a"], t["b"])}


@operator
def reduce(d):
    fn, shape = d.pick("sum", "mean", "min", "max", "argmin", "argmax"), draw_shape(d)
    axes = sorted(set(d.ints(1 if "arg" in fn else 3, 0, len(shape) - 1)))
    function = getattr(torch, {"min": "amin", "max": "amax"}.get(fn, fn))
    line = line_of("reduce", fn=fn, shape=shape, axes=axes)
    return line, lambda t: {"y": function(t["x"], axes[0] if "arg" in fn else axes, True)}


def draw_sampling(d, axes):
    """PyTorch finds the nearest element in floating point, so its sizes divide exactly there."""
    linear = ["linear", "bilinear", "trilinear"][axes - 1]
    mode, corners, keys = d.pick(
        ("nearest", None, {}),
        ("nearest-exact", None, {"coordinates": "half_pixel", "rounding": "half_up"}),
        (linear, False, {}),
        (linear, True, {"coordinates": "align_corners"}),
    )
    out = d.ints(axes, 1, 12) if mode == linear else [2**p for p in d.ints(axes, 0, 4)]
    keys |= {
        "mode": "linear" if mode == linear else "nearest",
        "in": d.ints(axes, 1, 9),
        "out": out,
    }
    return keys, lambda x: F.interpolate(x, out, mode=mode, align_corners=corners)


@operator
def resize(d):
    keys, interpolate = draw_sampling(d, d.int(1, 3))
    return line_of("resize", n=2, c=3, **keys), lambda t: {"y": interpolate(t["x"])}


@operator
def preprocess(d):
    keys, interpolate = draw_sampling(d, 2)
    line = line_of("preprocess", c=2, mean0=0.5, mean1=0.25, deviation1=0.125, **keys)
    mean, deviation = torch.tensor([[0.5, 0.25], [1, 0.125]]).double()[..., None, None]
    return line, lambda t: {"y": (interpolate(t["x"].double()) / 255 - mean) / deviation}


def run_reference(line, d):
    """Runs a line on random data. Returns its tensors by name, before and after the call."""
    after = {}
    call = libops.Call.from_line(line, lambda each: after.setdefault(each.name, d.array_for(each)))
    before = {name: array.copy() for name, array in after.items()}
    with libops.options(reference=True):
        call.run()
    return before, after


@pytest.mark.parametrize("draw_case", OPERATORS, ids=lambda function: function.__name__)
def test_reference_agrees_with_torch(draw_case):
    refusals = []
    for seed in range(CASES):
        d = Draw(seed)
        line, expected = draw_case(d)
        try:
            before, after = run_reference(line, d)
        except libops.InvalidArgumentError as error:  # such as a window that outgrew its input
            refusals.append(f"{line}: {error}")
            continue
        tensors = {name: torch.from_numpy(array) for name, array in before.items()}
        for name, value in expected(tensors).items():
            assert after[name].shape == tuple(value.shape), line
            np.testing.assert_allclose(after[name], value, TOLERANCE, TOLERANCE, err_msg=line)
    assert len(refusals) < math.ceil(CASES / 3), refusals[:3]
