"""Convolutions."""

from collections.abc import Sequence
from typing import Any

from ._arrays import A, Array, empty, is_channels_last, require
from ._call import Call
from ._errors import InvalidArgumentError
from ._operator import Forward, Gradients, Operator, Sizes, batched, per_axis


class Convolution(Operator):
    autocasts = True

    def __init__(self, geometry: dict[str, object]) -> None:
        self.geometry = geometry

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        x, w, bias = inputs
        call = Call("conv", x=x, w=w, bias=bias, **self.geometry)
        y = empty(x, call.output_shape(), None, is_channels_last(x) or is_channels_last(w))
        call.set(y=y).run()
        return y, inputs

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        x, w, _ = saved
        dx, dw, dbias = self.room_for(saved, wanted)
        if dx is not None:
            Call("conv_backward_data", dy=dy, w=w, dx=dx, **self.geometry).run()
        if dw is not None or dbias is not None:
            x = None if dw is None else x
            Call("conv_backward_weights", dy=dy, x=x, dw=dw, dbias=dbias, **self.geometry).run()
        return dx, dw, dbias


def geometry(
    function: str,
    kernel: Sequence[int],
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None = None,
) -> dict[str, object]:
    """PyTorch's arguments as members of ops_conv_args. An output padding makes it transposed."""
    axes = len(kernel)
    strides = per_axis(function, "stride", stride, axes)
    dilations = per_axis(function, "dilation", dilation, axes)
    if not isinstance(padding, str) or output_padding is not None:
        before = after = per_axis(function, "padding", padding, axes)
    elif padding == "valid":
        before = after = (0,) * axes
    elif padding == "same" and set(strides) == {1}:
        totals = [(size - 1) * step for size, step in zip(kernel, dilations, strict=True)]
        before = tuple(total // 2 for total in totals)
        after = tuple(total - total // 2 for total in totals)
    else:
        raise InvalidArgumentError(
            f"{function}: padding is {padding!r} and stride {stride!r}; "
            "a string must be 'valid', or 'same' with a stride of 1"
        )
    members: dict[str, object] = {"stride": strides, "dilation": dilations, "groups": groups}
    members |= {"pad_before": before, "pad_after": after}
    if output_padding is not None:
        members["transposed"] = True
        members["output_pad"] = per_axis(function, "output_padding", output_padding, axes)
    return members


def kernel_of(function: str, weight: Array, axes: int) -> Sequence[int]:
    if weight.ndim != axes + 2:
        raise InvalidArgumentError(
            f"{function}: weight has shape {tuple(weight.shape)}; it must have {axes + 2} axes"
        )
    return weight.shape[2:]


def _convolve(function: str, axes: int, x: A, w: A, bias: A | None, *settings: Any) -> A:
    require(function, input=x, weight=w)
    convolution = Convolution(geometry(function, kernel_of(function, w, axes), *settings))
    y: A = convolution(batched(function, x, axes), w, bias)
    return y if y.ndim == x.ndim else y[0]


def conv1d(
    input: A,
    weight: A,
    bias: A | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> A:
    """Convolves (N, C, L) with a weight of (K, C / groups, kernel...)."""
    return _convolve("conv1d", 1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: A,
    weight: A,
    bias: A | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> A:
    """Convolves (N, C, H, W) with a weight of (K, C / groups, kernel...)."""
    return _convolve("conv2d", 2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: A,
    weight: A,
    bias: A | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> A:
    """Convolves (N, C, D, H, W) with a weight of (K, C / groups, kernel...)."""
    return _convolve("conv3d", 3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: A,
    weight: A,
    bias: A | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> A:
    """The transposed convolution of (N, C, L) with a weight of (C, K / groups, kernel...)."""
    settings = stride, padding, dilation, groups, output_padding
    return _convolve("conv_transpose1d", 1, input, weight, bias, *settings)


def conv_transpose2d(
    input: A,
    weight: A,
    bias: A | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> A:
    """The transposed convolution of (N, C, H, W) with a weight of (C, K / groups, kernel...)."""
    settings = stride, padding, dilation, groups, output_padding
    return _convolve("conv_transpose2d", 2, input, weight, bias, *settings)


def conv_transpose3d(
    input: A,
    weight: A,
    bias: A | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> A:
    """The transposed convolution of (N, C, D, H, W) with a weight of (C, K / groups, kernel...)."""
    settings = stride, padding, dilation, groups, output_padding
    return _convolve("conv_transpose3d", 3, input, weight, bias, *settings)
