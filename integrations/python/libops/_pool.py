"""Pooling."""

from collections.abc import Sequence
from typing import Any, Literal, overload

from ._arrays import A, Array, empty, is_channels_last, require
from ._call import Call
from ._errors import InvalidArgumentError
from ._operator import Forward, Gradients, Operator, Sizes, batched, per_axis

OutputSize = int | Sequence[int | None]  # None keeps the input's size


class Pooling(Operator):
    def __init__(self, window: dict[str, object], out: Sequence[int] | None, indexed: bool) -> None:
        self.window, self.out, self.indexed = window, out, indexed

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        (x,) = inputs
        self.shape, self.channels_last = x.shape, is_channels_last(x)
        call = Call("pool", x=x, **self.window)
        shape = call.output_shape() if self.out is None else (*x.shape[:2], *self.out)
        y, indices = empty(x, shape, None, self.channels_last), None
        if self.indexed or (saving and self.window["mode"] == "max"):
            indices = empty(x, shape, "s64", self.channels_last)
        call.set(y=y, indices=indices).run()
        return (y, indices) if self.indexed else y, (indices,)

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        dx = empty(dy, self.shape, None, self.channels_last)
        Call("pool_backward", indices=saved[0], dy=dy, dx=dx, **self.window).run()
        return (dx,)


def _pool(function: str, axes: int, x: Any, pooling: Pooling) -> Any:
    result = pooling(batched(function, x, axes))
    if x.ndim == axes + 2:
        return result
    return tuple(part[0] for part in result) if pooling.indexed else result[0]


def _window(
    function: str, axes: int, kernel: Sizes, stride: Sizes | None, padding: Sizes
) -> dict[str, object]:
    sizes = per_axis(function, "kernel_size", kernel, axes)
    pad = per_axis(function, "padding", padding, axes)
    if stride is None or (isinstance(stride, Sequence) and not stride):
        stride = sizes
    strides = per_axis(function, "stride", stride, axes)
    return {"kernel": sizes, "stride": strides, "pad_before": pad, "pad_after": pad}


def max_pool(axes: int, x: Any, *settings: Any) -> Any:
    function = f"max_pool{axes}d"
    kernel, stride, padding, dilation, ceil_mode, return_indices = settings
    require(function, input=x)
    window = _window(function, axes, kernel, stride, padding)
    window |= {"mode": "max", "ceil_mode": ceil_mode}
    window["dilation"] = per_axis(function, "dilation", dilation, axes)
    return _pool(function, axes, x, Pooling(window, None, return_indices))


def avg_pool(axes: int, x: A, *settings: Any, zero_point: A | None = None) -> A:
    function = f"avg_pool{axes}d"
    kernel, stride, padding, ceil_mode, count_pad, divisor = settings
    require(function, input=x)
    if divisor == 0:
        raise InvalidArgumentError(f"{function}: divisor_override is 0; it must be None or nonzero")
    window = _window(function, axes, kernel, stride, padding)
    window |= {"mode": "average", "ceil_mode": ceil_mode, "count_pad": count_pad}
    if zero_point is not None:
        window["zero_point"] = zero_point
    y: A = _pool(function, axes, x, Pooling(window | {"divisor": divisor or 0}, None, False))
    return y


def adaptive_pool(
    function: str, axes: int, mode: str, x: Any, size: Any, indexed: bool = False
) -> Any:
    require(function, input=x)
    if isinstance(size, Sequence) and len(size) == axes <= x.ndim:
        size = [n if out is None else out for n, out in zip(x.shape[-axes:], size, strict=True)]
    out = per_axis(function, "output_size", size, axes)
    return _pool(function, axes, x, Pooling({"mode": mode, "adaptive": True}, out, indexed))


@overload
def max_pool1d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    return_indices: Literal[False] = ...,
) -> A: ...
@overload
def max_pool1d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    return_indices: bool = ...,
) -> Any: ...
def max_pool1d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Each window's maximum, and with `return_indices` its position within its channel."""
    return max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@overload
def max_pool2d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    return_indices: Literal[False] = ...,
) -> A: ...
@overload
def max_pool2d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    return_indices: bool = ...,
) -> Any: ...
def max_pool2d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Each window's maximum, and with `return_indices` its position within its channel."""
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@overload
def max_pool3d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    return_indices: Literal[False] = ...,
) -> A: ...
@overload
def max_pool3d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    return_indices: bool = ...,
) -> Any: ...
def max_pool3d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Each window's maximum, and with `return_indices` its position within its channel."""
    return max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def avg_pool1d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> A:
    """Each window's average."""
    settings = kernel_size, stride, padding, ceil_mode, count_include_pad, None
    return avg_pool(1, input, *settings)


def avg_pool2d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> A:
    """Each window's average."""
    settings = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return avg_pool(2, input, *settings)


def avg_pool3d(
    input: A,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> A:
    """Each window's average."""
    settings = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return avg_pool(3, input, *settings)


def adaptive_avg_pool1d(input: A, output_size: OutputSize) -> A:
    """The averages of `output_size` windows that cover the input evenly."""
    y: A = adaptive_pool("adaptive_avg_pool1d", 1, "average", input, output_size)
    return y


def adaptive_avg_pool2d(input: A, output_size: OutputSize) -> A:
    """The averages of `output_size` windows that cover the input evenly."""
    y: A = adaptive_pool("adaptive_avg_pool2d", 2, "average", input, output_size)
    return y


def adaptive_avg_pool3d(input: A, output_size: OutputSize) -> A:
    """The averages of `output_size` windows that cover the input evenly."""
    y: A = adaptive_pool("adaptive_avg_pool3d", 3, "average", input, output_size)
    return y


def adaptive_max_pool1d(input: Array, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover the input evenly, and optionally where."""
    return adaptive_pool("adaptive_max_pool1d", 1, "max", input, output_size, return_indices)


def adaptive_max_pool2d(input: Array, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover the input evenly, and optionally where."""
    return adaptive_pool("adaptive_max_pool2d", 2, "max", input, output_size, return_indices)


def adaptive_max_pool3d(input: Array, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover the input evenly, and optionally where."""
    return adaptive_pool("adaptive_max_pool3d", 3, "max", input, output_size, return_indices)
