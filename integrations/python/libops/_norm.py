"""Normalization."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import A, dtype_name, empty, empty_like, empty_statistics, mark_changed, require
from ._call import Call
from ._errors import InvalidArgumentError
from ._operator import Forward, Gradients, Operator, Sizes


class Norm(Operator):
    """A norm that finds its own statistics, of the given shape. `grouping` says over what."""

    def __init__(
        self, name: str, grouping: dict[str, object], statistics: Sequence[int], **more: object
    ) -> None:
        self.name, self.grouping, self.statistics, self.more = name, grouping, statistics, more
        self.centers = name != "rmsnorm"

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        x, scale, shift = inputs
        y = empty_like(x)
        mean = empty_statistics(x, self.statistics) if saving and self.centers else None
        inv_std = empty_statistics(x, self.statistics) if saving else None
        call = Call(self.name, x=x, scale=scale, y=y, inv_std=inv_std, **self.grouping, **self.more)
        if self.centers:
            call.set(shift=shift, mean=mean)
        call.run()
        return y, (*inputs, mean, inv_std)

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        x, scale, _, mean, inv_std = saved
        dx, dscale, dshift = self.room_for(saved[:3], wanted)
        call = Call(f"{self.name}_backward", x=x, scale=scale, inv_std=inv_std, **self.grouping)
        if self.centers:
            call.set(mean=mean, dshift=dshift)
        call.set(dy=dy, dx=dx, dscale=dscale).run()
        return dx, dscale, dshift


class FrozenBatchNorm(Operator):
    def __init__(self, epsilon: float) -> None:
        self.epsilon = epsilon

    def _call(self, name: str, inputs: Sequence[Any]) -> Call:
        x, scale, _, mean, var = inputs
        return Call(
            name, x=x, scale=scale, running_mean=mean, running_var=var, epsilon=self.epsilon
        )

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        y = empty_like(inputs[0])
        self._call("batchnorm", inputs).set(shift=inputs[2], y=y).run()
        return y, inputs

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        dx, dscale, dshift = self.room_for(saved[:3], wanted[:3])
        self._call("batchnorm_backward", saved).set(
            dy=dy, dx=dx, dscale=dscale, dshift=dshift
        ).run()
        return dx, dscale, dshift, None, None


def batch_norm(
    input: A,
    running_mean: A | None,
    running_var: A | None,
    weight: A | None = None,
    bias: A | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> A:
    """Normalizes each channel of (N, C, ...). Training updates the running statistics in place."""
    require("batch_norm", input=input)
    y: A
    if not training:
        y = FrozenBatchNorm(eps)(input, weight, bias, running_mean, running_var)
        return y
    if math.prod((*input.shape[:1], *input.shape[2:])) == 1:
        raise InvalidArgumentError(
            f"batch_norm: input has shape {tuple(input.shape)}; "
            "training needs more than one value for each channel"
        )
    running = {"running_mean": running_mean, "next_mean": running_mean}
    running |= {"running_var": running_var, "next_var": running_var}
    norm = Norm(
        "batchnorm", {"training": True}, input.shape[1:2], epsilon=eps, momentum=momentum, **running
    )
    y = norm(input, weight, bias)
    for statistic in (running_mean, running_var):
        mark_changed(statistic)
    return y


def group_norm(
    input: A, num_groups: int, weight: A | None = None, bias: A | None = None, eps: float = 1e-5
) -> A:
    """Normalizes each of `num_groups` runs of channels, in each image of (N, C, ...)."""
    require("group_norm", input=input)
    if num_groups < 1:
        raise InvalidArgumentError(f"group_norm: num_groups is {num_groups}; it must be positive")
    norm = Norm("groupnorm", {"groups": num_groups}, (*input.shape[:1], num_groups), epsilon=eps)
    y: A = norm(input, weight, bias)
    return y


def _track_instances(x: Any, mean: Any, var: Any, momentum: float) -> None:
    """Moves the running statistics toward the average of each image's own."""
    images, channels = x.shape[:2]
    each = [empty_statistics(x, (images, channels)) for _ in range(2)]
    for copies, running in zip(each, (mean, var), strict=True):
        Call("copy", x=running, y=copies).run()
    means, variances = (copies.reshape((-1,)) for copies in each)
    planes = x.reshape((1, images * channels, *x.shape[2:]))
    call = Call("batchnorm", x=planes, y=empty(x, planes.shape), training=True, momentum=momentum)
    call.set(running_mean=means, next_mean=means, running_var=variances, next_var=variances).run()
    for copies, running in zip(each, (mean, var), strict=True):
        Call("reduce", x=copies, y=running[None], fn="mean").run()
        mark_changed(running)


def instance_norm(
    input: A,
    running_mean: A | None = None,
    running_var: A | None = None,
    weight: A | None = None,
    bias: A | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> A:
    """Normalizes each channel of each image of (N, C, spatial...)."""
    require("instance_norm", input=input)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    if math.prod(input.shape[2:]) == 1:
        raise InvalidArgumentError(
            f"instance_norm: input has shape {tuple(input.shape)}; "
            "each channel needs more than one value"
        )
    y = group_norm(input, input.shape[1], weight, bias, eps)
    if running_mean is not None or running_var is not None:
        require("instance_norm", running_mean=running_mean, running_var=running_var)
        _track_instances(input, running_mean, running_var, momentum)
    return y


def _over_last_axes(
    name: str, x: A, sizes: Sizes, scale: A | None, shift: A | None, eps: float
) -> A:
    function = name.replace("norm", "_norm")
    require(function, input=x)
    shape = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if not shape or tuple(x.shape[-len(shape) :]) != shape:
        raise InvalidArgumentError(
            f"{function}: normalized_shape is {shape} and input has shape {tuple(x.shape)}; "
            "the input's must end with it"
        )
    statistics = (*x.shape[: -len(shape)], *[1] * len(shape))
    y: A = Norm(name, {"axis": -len(shape)}, statistics, epsilon=eps)(x, scale, shift)
    return y


def layer_norm(
    input: A,
    normalized_shape: Sizes,
    weight: A | None = None,
    bias: A | None = None,
    eps: float = 1e-5,
) -> A:
    """Normalizes over the last axes, whose sizes are `normalized_shape`."""
    return _over_last_axes("layernorm", input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: A, normalized_shape: Sizes, weight: A | None = None, eps: float | None = None
) -> A:
    """Divides by the root mean square over the last axes. By default, eps is that of the sums."""
    if eps is None:
        require("rms_norm", input=input)
        eps = float(np.finfo("f8" if dtype_name(input) == "f64" else "f4").eps)
    return _over_last_axes("rmsnorm", input, normalized_shape, weight, None, eps)
