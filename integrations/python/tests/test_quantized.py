"""The quantized types, against the same arithmetic in PyTorch."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from calls import assert_near

import libops
from libops import quantized
from libops.quantized import dequantize, quantize

RANGES = {"s8": (-128, 127), "u8": (0, 255), "s4": (-8, 7), "u4": (0, 15)}


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape).to(device)


def numbers(values):
    """The stored values in float64."""
    if not isinstance(values, libops.Nibbles):
        return values.cpu().double()
    pairs = values.pairs.cpu().long()
    halves = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)[..., : values.length]
    return (halves - 16 * (halves > 7) * (values.dtype == "s4")).double()


def spread(q, parameter):
    return numbers(parameter).repeat_interleave(q.group_size or 1, -1)[..., : q.shape[-1]]


def centered(q):
    return numbers(q.values) - (0 if q.zero_point is None else spread(q, q.zero_point))


def meaning(q):
    return centered(q) * spread(q, q.scale)


def test_given_scales_round_to_even_and_clamp():
    x = np.array([1, 3, 5, -5, -400, 6e9], "f4")
    assert quantize(x, scale=2).values.tolist() == [0, 2, 2, -2, -128, 127]
    assert quantize(x, "u4", scale=2, zero_point=3).values.pairs.tolist() == [0x53, 0x15, 0xF0]
    rows = quantize(x.reshape(2, 3), "u8", axis=0, scale=x[:2], zero_point=np.array([0, 200]))
    assert dequantize(rows).tolist() == [[1, 3, 5], [-6, -399, 165]]


@pytest.mark.parametrize("dtype", RANGES)
@pytest.mark.parametrize("sharing", [{}, {"axis": 0}, {"axis": (0, -2)}, {"group_size": 16}])
def test_found_scales_use_the_range_and_err_by_half_a_step(dtype, sharing, normal):
    x = normal(3, 5, 37)
    q = quantize(x, dtype, **sharing)
    assert numbers(q.values).abs().max() == RANGES[dtype][1]
    assert ((meaning(q) - x.cpu()).abs() <= 0.5001 * spread(q, q.scale)).all()
    assert_near(dequantize(q), meaning(q), 1e-7, "")


def test_fp8_rounds_as_pytorch_does(normal):
    x = normal(4, 50)
    q = quantize(x, "e4m3", scale=0.25)
    assert torch.equal(q.values.float(), (x * 4).to(torch.float8_e4m3fn).float())
    assert torch.equal(dequantize(q, "bf16").float(), q.values.float() / 4)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("sharing", [{"axis": 0}, {"group_size": 32}])
@pytest.mark.parametrize("dtype", RANGES)
def test_floats_multiply_narrow_weights(dtype, sharing, constant, normal):
    weight, bias = quantize(normal(40, 160), dtype, constant=constant, **sharing), normal(40)
    for x, tolerance in (normal(1, 160), 1e-5), (normal(2, 9, 160).half(), 3e-3):
        y = quantized.linear(x, weight, bias)
        assert y.dtype == x.dtype
        assert_near(y, F.linear(numbers(x), meaning(weight), numbers(bias)), tolerance, "")
    assert torch.equal(quantized.linear(x, copy.deepcopy(weight), bias), y)


def check_int8(product, exact, x, weight, bias):
    assert torch.equal(
        product(x, weight, dtype="s32").cpu().double(), exact(centered(x), centered(weight))
    )
    expected = exact(meaning(x), meaning(weight), numbers(bias)).relu()
    assert_near(product(x, weight, bias, activation="relu"), expected, 1e-6, "")
    step = float(expected.max()) / 200
    y = product(x, weight, bias, activation="relu", dtype="u8", scale=step, zero_point=9)
    assert (meaning(y) - expected).abs().max() <= 0.501 * step


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("dtype", ["s8", "u8"])
def test_int8_products_are_exact(dtype, constant, normal):
    weight = quantize(normal(24, 70), axis=0, constant=constant)
    check_int8(
        quantized.linear, F.linear, quantize(normal(9, 70), dtype, axis=0), weight, normal(24)
    )
    window = {"stride": 2, "padding": 1, "groups": 2}
    x = quantize(normal(2, 8, 7, 7).to(memory_format=torch.channels_last), dtype)
    weight = quantize(normal(6, 4, 3, 3), axis=0, constant=constant)
    check_int8(partial(quantized.conv, **window), partial(F.conv2d, **window), x, weight, normal(6))


def test_int8_pooling_pads_with_the_zero_point(normal):
    x = quantize(normal(2, 5, 7, 7), "u8")
    assert torch.equal(meaning(quantized.max_pool(x, 3, 2, 1)), F.max_pool2d(meaning(x), 3, 2, 1))
    error = meaning(quantized.avg_pool(x, 3, 2, 1)) - F.avg_pool2d(meaning(x), 3, 2, 1)
    assert error.abs().max() <= 0.5 * float(x.scale)


def test_fp8_products(normal, device):
    x, weight = (quantize(normal(rows, 128), "e4m3", axis=0) for rows in (32, 48))
    with libops.options(reference=device == "cpu"):
        y = quantized.linear(x, weight, dtype="f16")
    assert_near(y, meaning(x) @ meaning(weight).T, 2e-3, "")


X = np.ones((4, 8), "f4")
BYTES = np.zeros((4, 4), "u1")


@pytest.mark.parametrize(
    ("words", "attempt"),
    [
        ("dtype is 'int8'", lambda: quantize(X, "int8")),
        ("NumPy has no type for e4m3", lambda: quantize(X, "e4m3")),
        ("axis is 2", lambda: quantize(X, axis=2)),
        ("scale has shape", lambda: quantize(X, axis=0, scale=X[0])),
        ("zero_point is 300", lambda: quantize(X, "u8", scale=1, zero_point=300)),
        ("must be a Quantized", lambda: quantized.linear(X, X)),
        ("weight has scales", lambda: quantized.linear(X[:, :4], quantize(X[:, :4], axis=1))),
        ("input has scales", lambda: quantized.max_pool(quantize(X[None], axis=2), 2)),
        ("9 values", lambda: libops.Call("gemm", b=libops.Nibbles(BYTES, "s4", 9))),
        ("contiguous", lambda: libops.Call("gemm", b=libops.Nibbles(BYTES.T, "s4", 8))),
    ],
)
def test_errors_name_their_cause(words, attempt):
    with pytest.raises((TypeError, ValueError), match=words):
        attempt()
