"""Resizing."""

import math
from collections.abc import Sequence
from typing import Any

from ._arrays import A, empty, is_channels_last, require, torch
from ._call import Call
from ._errors import InvalidArgumentError, UnsupportedError
from ._operator import Forward, Gradients, Operator, Sizes, per_axis
from ._pool import adaptive_pool
from ._product import multiply

_LINEAR_MODES = ("linear", "bilinear", "trilinear")  # by the number of spatial axes
_NEAREST_MODES = {
    "nearest": {"mode": "nearest"},
    "nearest-exact": {"mode": "nearest", "coordinates": "half_pixel", "rounding": "half_up"},
}
MODES = (*_NEAREST_MODES, *_LINEAR_MODES, "area")


class Resize(Operator):
    def __init__(self, out: Sequence[int], scales: Sequence[float], method: dict[str, str]) -> None:
        self.out, self.scales, self.method = out, scales, method

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        (x,) = inputs
        self.sizes = x.shape[2:]
        y = empty(x, (*x.shape[:2], *self.out), None, is_channels_last(x))
        Call("resize", x=x, y=y, scale=self.scales, **self.method).run()
        return y, ()

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        # Along each axis, resizing multiplies by a matrix: the one that it makes of the identity.
        for axis, (size, scale) in enumerate(zip(self.sizes, self.scales, strict=True), 2):
            identity = torch().eye(size, dtype=dy.dtype, device=dy.device)
            matrix = empty(dy, (size, dy.shape[axis]))
            Call("resize", x=identity[None], y=matrix[None], scale=[scale], **self.method).run()
            dy = multiply(dy.swapaxes(axis, -1), matrix.T).swapaxes(axis, -1)
        return (dy,)


def _method(mode: str, align_corners: bool | None, axes: int) -> dict[str, str]:
    if mode == _LINEAR_MODES[axes - 1]:
        return {"mode": "linear", "coordinates": "align_corners" if align_corners else "half_pixel"}
    if mode in _LINEAR_MODES or align_corners is not None:
        raise InvalidArgumentError(
            f"interpolate: mode is {mode!r} and align_corners {align_corners}; "
            f"with {axes} spatial axes, the linear mode is {_LINEAR_MODES[axes - 1]!r}, "
            "and only that takes align_corners"
        )
    return _NEAREST_MODES.get(mode, {})


def interpolate(
    input: A,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> A:
    """Resizes (N, C, spatial...). Of PyTorch's methods, it lacks bicubic and antialiasing."""
    require("interpolate", input=input)
    axes = input.ndim - 2
    if mode not in MODES or antialias or not 1 <= axes <= len(_LINEAR_MODES):
        raise UnsupportedError(
            f"interpolate: mode is {mode!r}, antialias {antialias} and the input's shape "
            f"{tuple(input.shape)}; supported are {MODES} on 3 to 5 axes, without antialiasing"
        )
    method = _method(mode, align_corners, axes)
    scales = [0.0] * axes  # 0 stands for out / in
    if size is not None and scale_factor is None:
        out: Sequence[int] = per_axis("interpolate", "size", size, axes)
    elif size is None and scale_factor is not None:
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * axes
        if len(factors) != axes or not all(0 < factor < math.inf for factor in factors):
            raise InvalidArgumentError(
                f"interpolate: scale_factor is {scale_factor}; "
                f"it must be one positive number or {axes}"
            )
        out = [math.floor(n * factor) for n, factor in zip(input.shape[2:], factors, strict=True)]
        if not recompute_scale_factor and not align_corners:
            scales = list(factors)
    else:
        raise InvalidArgumentError("interpolate: give either size or scale_factor")
    y: A = (
        adaptive_pool("interpolate", axes, "average", input, out)
        if mode == "area"
        else Resize(out, scales, method)(input)
    )
    return y
