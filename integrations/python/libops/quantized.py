"""int8, 4-bit and FP8 tensors, and the operators that take them. There are no gradients."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Generic

from . import _options, _pool
from ._arrays import (
    A,
    Array,
    Nibbles,
    dtype_name,
    empty,
    expand,
    is_array,
    is_channels_last,
    require,
)
from ._call import Call
from ._conv import geometry
from ._errors import InvalidArgumentError
from ._operator import Sizes

__all__ = ["Quantized", "avg_pool", "conv", "dequantize", "linear", "max_pool", "quantize"]

_FOUR_BITS = ("s4", "u4")
_UNSIGNED = ("u8", "u4")
_INTEGERS = {"s8": range(-128, 128), "u8": range(256), "s4": range(-8, 8), "u4": range(16)}
_TYPES = (*_INTEGERS, "e4m3")


@dataclasses.dataclass(frozen=True, eq=False)
class Quantized(Generic[A]):
    """Stands for (values - zero_point) * scale.

    The scale and the zero point have as many axes as the values, and broadcast to them. With a
    group_size, so many neighbours along the last axis share one. The products keep a packed copy of
    a weight that is `constant`, which must then not change.
    """

    values: A | Nibbles
    scale: A
    zero_point: A | Nibbles | None = None
    group_size: int = 0
    constant: bool = False
    _packed: dict[object, object] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_packed": {}}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)


def _room(like: Array, shape: Sequence[int], dtype: str, channels_last: bool = False) -> Any:
    if dtype not in _FOUR_BITS:
        return empty(like, shape, dtype, channels_last)
    pairs = empty(like, (*shape[:-1], (shape[-1] + 1) // 2), "u8")
    if shape[-1] % 2:
        pairs[..., -1] = 0
    return Nibbles(pairs, dtype, shape[-1])


def _parameter(like: Array, name: str, value: Any, shape: Sequence[int], dtype: str) -> Any:
    """A scale or a zero point that was given as a number, or with its axes of size 1 left out."""
    if value is None or isinstance(value, Nibbles):
        return value
    if not is_array(value):
        if dtype in _INTEGERS and value not in _INTEGERS[dtype]:
            raise InvalidArgumentError(f"{name} is {value!r}; it must be a value of {dtype}")
        value, number = empty(like, shape, "f32"), value
        Call("fill", y=value, value=number).run()
    if [n for n in value.shape if n != 1] != [n for n in shape if n != 1]:
        raise InvalidArgumentError(
            f"{name} has shape {tuple(value.shape)}; it must have {tuple(shape)}"
        )
    value = value.reshape(shape)
    if dtype == "f32":
        return value
    exact, floats = _room(like, shape, dtype), empty(like, shape, "f32")
    Call("copy", x=value, y=floats).run()
    Call("quantize", x=floats, y=exact, scale=_parameter(like, name, 1, (), "f32")).run()
    return exact


def _scale_shape(shape: Sequence[int], axis: Sizes | None, group_size: int) -> Sequence[int]:
    kept = () if axis is None else axis if isinstance(axis, Sequence) else (axis,)
    if group_size > 0 and axis is None:
        return (*shape[:-1], -(-shape[-1] // group_size))
    if group_size or not all(-len(shape) <= each < len(shape) for each in kept):
        raise InvalidArgumentError(
            f"quantize: axis is {axis} and group_size {group_size}; give either axes of the "
            f"input, whose shape is {tuple(shape)}, or a positive group_size"
        )
    return [n if i in kept or i - len(shape) in kept else 1 for i, n in enumerate(shape)]


def quantize(
    input: A,
    dtype: str = "s8",
    *,
    axis: Sizes | None = None,
    group_size: int = 0,
    scale: A | float | None = None,
    zero_point: A | int | None = None,
    constant: bool = False,
) -> Quantized[A]:
    """clamp(round_to_even(input / scale) + zero_point), as "s8", "u8", "s4", "u4" or "e4m3".

    There is one scale in all, or one for each index along `axis`, which may be several axes, or one
    for each `group_size` neighbours along the last axis. Without `scale`, each is found from the
    range of its values, and so are zero points for the unsigned types.
    """
    require("quantize", input=input)
    if dtype not in _TYPES or input.ndim == 0 or (scale is None and zero_point is not None):
        raise InvalidArgumentError(
            f"quantize: dtype is {dtype!r}, and the input's shape {tuple(input.shape)}; the types "
            f"are {_TYPES}, the input needs an axis, and a zero_point needs a scale"
        )
    shape = _scale_shape(input.shape, axis, group_size)
    values = _room(input, input.shape, dtype, is_channels_last(input))
    call = Call("quantize", x=input, y=values, group_size=group_size)
    if scale is None:
        scales = empty(input, shape, "f32")
        zeros = _room(input, shape, dtype) if dtype in _UNSIGNED else None
        call.set(dynamic_scale=scales, dynamic_zero_point=zeros).run()
    else:
        scales = _parameter(input, "quantize: scale", scale, shape, "f32")
        zeros = _parameter(input, "quantize: zero_point", zero_point, shape, dtype)
        call.set(scale=scales, zero_point=zeros).run()
    return Quantized(values, scales, zeros, group_size, constant)


def _require_quantized(function: str, **operands: object) -> None:
    for name, value in operands.items():
        if not isinstance(value, Quantized):
            raise TypeError(f"{function}: {name} is a {type(value)}; it must be a Quantized")


def dequantize(input: Quantized[A], dtype: str = "f32") -> A:
    """The floats that `input` stands for, as "f32", "f16" or "bf16"."""
    _require_quantized("dequantize", input=input)
    last = is_array(input.values) and is_channels_last(input.values)
    y: A = empty(input.scale, input.shape, dtype, last)
    call = Call("dequantize", x=input.values, y=y, group_size=input.group_size)
    call.set(scale=input.scale, zero_point=input.zero_point).run()
    return y


def _finish(call: Call, weight: Quantized[Any], key: object, y: Any, requantized: Any) -> Any:
    """Runs a product into y. `requantized` is y's scale and zero point."""
    single = [1] * y.ndim
    scale = _parameter(y, f"{call.operator}: scale", requantized[0], single, "f32")
    zero = _parameter(y, f"{call.operator}: zero_point", requantized[1], single, dtype_name(y))
    call.set(y=y, y_scale=_single(scale), y_zero_point=_single(zero))
    if weight.constant:
        key = key, _options.current()
        if key not in weight._packed:
            weight._packed[key] = call.pack()
        call.set(packed=weight._packed[key], **{"b" if call.operator == "gemm" else "w": None})
    call.run()
    return y if scale is None else Quantized(y, scale, zero)


def _single(array: Any) -> Any:
    """Without its axes of size 1."""
    return None if array is None else array.squeeze()


def _transposed(array: Any) -> Any:
    return None if array is None else array.swapaxes(0, 1)


def linear(
    input: A | Quantized[A],
    weight: Quantized[A],
    bias: A | None = None,
    *,
    activation: str = "none",
    dtype: str | None = None,
    scale: A | float | None = None,
    zero_point: A | int | None = None,
) -> Any:
    """activation(input @ weight.T + bias), for a weight of (out, in).

    A float input takes 8-bit or 4-bit integer weights, with a scale for each row or group, and by
    default gives its own type. A quantized one takes int8 or FP8 weights, and by default gives
    "f32". There, "s32" is the exact sum without the scales, and an 8-bit dtype with a `scale` gives
    a Quantized.
    """
    _require_quantized("linear", weight=weight)
    a: Any = input.values if isinstance(input, Quantized) else input
    require("linear", input=a)
    if a.ndim < 2 or len(weight.shape) != 2:
        raise InvalidArgumentError(
            f"linear: input has shape {tuple(a.shape)} and weight {weight.shape}; "
            "the input needs at least 2 axes, and the weight 2"
        )
    if not weight.group_size:
        _check_scales("linear", "weight", weight, 1)
    call = Call("gemm", a=a, b=_transposed(weight.values), bias=bias, act=activation)
    call.set(b_zero_point=_transposed(weight.zero_point), group_size=weight.group_size)
    if isinstance(input, Quantized):
        if input.group_size or input.scale.shape[-1] != 1:
            raise InvalidArgumentError(
                f"linear: input has scales of shape {tuple(input.scale.shape)} and a group_size of "
                f"{input.group_size}; there must be one in all, or one for each row"
            )
        dtype = dtype or "f32"
        call.set(a_scale=None if dtype == "s32" else input.scale, a_zero_point=input.zero_point)
    if dtype != "s32":
        call.set(**{"group_scale" if weight.group_size else "scale": _transposed(weight.scale)})
    y = empty(a, (*a.shape[:-1], weight.shape[0]), dtype)
    return _finish(call, weight, _kind_of(input), y, (scale, zero_point))


def _kind_of(input: Any) -> object:
    """What packed weights may depend on."""
    if isinstance(input, Quantized):
        return input.values.dtype, input.zero_point is None
    return input.dtype


def _check_scales(function: str, name: str, tensor: Quantized[Any], free_axes: int) -> None:
    if tensor.group_size or any(n != 1 for n in tensor.scale.shape[free_axes:]):
        raise InvalidArgumentError(
            f"{function}: {name} has scales of shape {tuple(tensor.scale.shape)}; "
            f"there must be one in all{', or one for each output' if free_axes else ''}"
        )


def conv(
    input: Quantized[A],
    weight: Quantized[A],
    bias: A | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    activation: str = "none",
    dtype: str = "f32",
    scale: A | float | None = None,
    zero_point: A | int | None = None,
) -> Any:
    """An int8 convolution of (N, C, spatial...), whose result is as linear()'s."""
    _require_quantized("conv", input=input, weight=weight)
    _check_scales("conv", "input", input, 0)
    _check_scales("conv", "weight", weight, 1)
    require("conv", input=input.values, weight=weight.values)
    window = geometry("conv", weight.shape[2:] or (1,), stride, padding, dilation, groups)
    call = Call("conv", x=input.values, w=weight.values, bias=bias, act=activation, **window)
    call.set(x_zero_point=_single(input.zero_point), w_zero_point=_single(weight.zero_point))
    if dtype != "s32":
        filters = expand(weight.scale.reshape((-1,)), weight.shape[:1])
        call.set(x_scale=_single(input.scale), scale=filters)
    y = empty(input.values, call.output_shape(), dtype, is_channels_last(input.values))
    return _finish(call, weight, (_kind_of(input), *window.values()), y, (scale, zero_point))


def _pooled(
    function: str, input: Quantized[A], pool: Any, *settings: Any, **more: Any
) -> Quantized[A]:
    _check_scales(function, "input", input, 0)
    if len(input.shape) < 3:
        raise InvalidArgumentError(
            f"{function}: input has shape {input.shape}; it needs spatial axes"
        )
    values = pool(len(input.shape) - 2, input.values, *settings, **more)
    return Quantized(values, input.scale, input.zero_point)


def max_pool(
    input: Quantized[A],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Quantized[A]:
    """Each window's maximum in (N, C, spatial...), with the input's scale and zero point."""
    _require_quantized("max_pool", input=input)
    settings = kernel_size, stride, padding, dilation, ceil_mode, False
    return _pooled("max_pool", input, _pool.max_pool, *settings)


def avg_pool(
    input: Quantized[A],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Quantized[A]:
    """Each window's average in (N, C, spatial...), with the input's scale and zero point."""
    _require_quantized("avg_pool", input=input)
    settings = kernel_size, stride, padding, ceil_mode, count_include_pad, None
    return _pooled(
        "avg_pool", input, _pool.avg_pool, *settings, zero_point=_single(input.zero_point)
    )
