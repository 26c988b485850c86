"""For each function, a way to draw the arguments of a call that PyTorch takes too."""

import torch
import torch.nn.functional as F

DRAWS = {}


def draws(*names):
    def register(function):
        DRAWS.update(dict.fromkeys(names, function))
        return function

    return register


def spatial(*stems):
    return draws(*(f"{stem}{axes}d" for stem in stems for axes in (1, 2, 3)))


def torch_function(name):
    return torch.matmul if name == "matmul" else getattr(F, name)


def sizes(d, axes, low, high):
    return d.pick(d.int(low, high), tuple(d.ints(axes, low, high)))


def images(d, channels, axes, low, high):
    return d.tensor(*d.pick([], [1], [2], [2]), channels, *d.ints(axes, low, high))


@spatial("conv", "conv_transpose")
def conv(d, name):
    axes, groups = int(name[-2]), d.pick(1, 1, 2, 3)
    c, k, kernel = d.int(1, 4), d.int(1, 4), d.ints(axes, 1, 3)
    keys = {"stride": sizes(d, axes, 1, 3), "dilation": sizes(d, axes, 1, 2), "groups": groups}
    keys |= {"padding": sizes(d, axes, 0, 2), "bias": d.optional(k * groups)}
    if "transpose" in name:
        weight = d.tensor(c * groups, k, *kernel)
        keys |= d.pick({}, {"stride": 2, "output_padding": sizes(d, axes, 0, 1)})
    else:
        weight = d.tensor(k * groups, c, *kernel)
        keys |= d.pick({}, {}, {"padding": "valid"}, {"padding": "same", "stride": 1})
    return {"input": images(d, c * groups, axes, 5, 8), "weight": weight} | keys


@draws("linear")
def linear(d, _):
    k, n = d.int(1, 20), d.int(1, 20)
    x = d.tensor(*d.ints(d.int(0, 3), 1, 4), k)
    if d.int(0, 5) == 0:
        return {"input": x, "weight": d.tensor(k)}
    return {"input": x, "weight": d.tensor(n, k), "bias": d.optional(n)}


@draws("matmul")
def matmul(d, _):
    m, n, k = d.ints(3, 1, 9)
    a = d.pick([k], [m, k], [3, m, k], [2, 1, m, k])
    b = d.pick([k], [k, n], [3, k, n], [1, 3, k, n])
    return {"input": d.tensor(*a), "other": d.tensor(*b)}


@spatial("max_pool", "avg_pool")
def pool(d, name):
    axes = int(name[-2])
    keys = {"input": images(d, d.int(1, 5), axes, 5, 8), "kernel_size": sizes(d, axes, 2, 3)}
    keys |= {"padding": sizes(d, axes, 0, 1), "ceil_mode": d.flag()}
    keys |= d.pick({}, {"stride": sizes(d, axes, 1, 3)})
    if "max" in name:
        return keys | {"dilation": sizes(d, axes, 1, 2), "return_indices": d.flag()}
    divisor = d.pick({}, {"divisor_override": 5}) if axes > 1 else {}
    return keys | {"count_include_pad": d.flag()} | divisor


@spatial("adaptive_max_pool", "adaptive_avg_pool")
def adaptive_pool(d, name):
    axes = int(name[-2])
    size = (None, *d.ints(axes - 1, 1, 4)) if axes > 1 and d.flag() else sizes(d, axes, 1, 7)
    keys = {"input": images(d, d.int(1, 5), axes, 3, 7), "output_size": size}
    return keys | ({"return_indices": d.flag()} if "max" in name else {})


ACTIVATIONS = dict.fromkeys("relu relu6 sigmoid tanh silu hardsigmoid hardswish mish".split(), [{}])
ACTIVATIONS |= {
    "hardtanh": [{}, {"min_val": -0.5, "max_val": 3.0}],
    "leaky_relu": [{"negative_slope": 0.125}, {"negative_slope": -0.5}],
    "elu": [{}, {"alpha": 1.5}],
    "gelu": [{}, {"approximate": "tanh"}],
    "softplus": [{}, {"beta": 2.0}, {"threshold": 3.0}],
}


def any_tensor(d, least_axes=0):
    return d.tensor(*d.ints(d.int(least_axes, 4), 1, 6), low=-7.0, high=7.0)


@draws(*ACTIVATIONS)
def activation(d, name):
    return {"input": any_tensor(d)} | d.pick(*ACTIVATIONS[name])


@draws("prelu")
def prelu(d, _):
    x = any_tensor(d)
    return {"input": x, "weight": d.tensor(d.pick(1, *x.shape[1:2]))}


@draws("softmax", "log_softmax")
def softmax(d, _):
    x = any_tensor(d)
    return {"input": x, "dim": d.int(-x.ndim, max(x.ndim - 1, 0))}


@draws("batch_norm", "instance_norm", "group_norm")
def channel_norm(d, name):
    c, least_axes = d.pick(6, 18), int(name != "batch_norm")
    x = d.tensor(d.int(4, 5), c, *d.ints(d.int(least_axes, 2), 4, 5))
    keys = {"input": x, "weight": d.tensor(c), "bias": d.optional(c), "eps": 2**-7}
    keys |= d.pick({}, {}, {"weight": None, "bias": None})
    if name == "group_norm":
        return keys | {"num_groups": d.pick(1, 2, 3, 6)}
    own = d.flag()
    keys |= {"running_mean": d.tensor(c), "running_var": d.tensor(c, low=0.5), "momentum": 0.25}
    keys |= {"running_mean": None, "running_var": None} if own and d.flag() else {}
    return keys | {"training" if name == "batch_norm" else "use_input_stats": own}


@draws("layer_norm", "rms_norm")
def row_norm(d, name):
    shape = d.ints(d.int(1, 2), 4, 9)
    keys = {"input": d.tensor(*d.ints(d.int(0, 2), 1, 4), *shape), "normalized_shape": shape}
    keys |= {"weight": d.optional(*shape), "eps": 2**-7}
    return keys | ({"bias": d.optional(*shape)} if name == "layer_norm" else {})


@draws("scaled_dot_product_attention")
def attention(d, _):
    seq, kv_seq, dim, v_dim = d.ints(4, 1, 9)
    lead, kv_lead = d.pick(
        ([], []),
        ([3], [3]),
        ([2, 4], [2, 4]),
        ([2, 4], [2, 2]),
        ([2, 4], [1, 1]),
        ([2, 2, 3], [2, 1, 3]),
    )
    keys = {"query": d.tensor(*lead, seq, dim), "key": d.tensor(*kv_lead, kv_seq, dim)}
    keys |= {"value": d.tensor(*kv_lead, kv_seq, v_dim), "enable_gqa": kv_lead == [2, 2]}
    mask = d.tensor(*d.pick([], lead, [*lead[:-1], 1][: len(lead)]), seq, kv_seq)
    hiding = d.pick({}, {"is_causal": True}, {"attn_mask": mask}, {"attn_mask": mask > -1})
    return keys | hiding | d.pick({}, {"scale": 0.75})


@draws("interpolate")
def interpolate(d, _):
    axes = d.int(1, 3)
    linear = ["linear", "bilinear", "trilinear"][axes - 1]
    keys = {"input": d.tensor(2, d.int(1, 3), *d.ints(axes, 3, 6))}
    keys["mode"] = d.pick("nearest", "nearest-exact", "area", linear, linear)
    if keys["mode"] != linear:  # PyTorch rounds the nearest place in f32, so these divide exactly
        return keys | d.pick({"size": d.pick(2, 4, 8)}, {"scale_factor": d.pick(0.5, 2, 3.0)})
    keys |= d.pick({"size": sizes(d, axes, 1, 9)}, {"scale_factor": d.pick(0.75, 1.5, 2)})
    return keys | {"align_corners": d.flag()}


def with_floats(arguments, change):
    """The arguments with `change` applied to each float tensor."""
    return {
        name: change(value) if torch.is_tensor(value) and value.is_floating_point() else value
        for name, value in arguments.items()
    }


def moved(arguments, device, dtype):
    """Copies, with the same strides."""
    arguments = with_floats(arguments, lambda x: x.detach().to(dtype, copy=True))
    return {name: x.to(device) if torch.is_tensor(x) else x for name, x in arguments.items()}


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_near(actual, expected, tolerance, message):
    """To within a share of the largest value, or of 1."""
    assert actual.shape == expected.shape, message
    error = (actual.cpu().double() - expected.double()).abs().max()
    assert error <= tolerance * max(1, expected.abs().max()), message
