"""The package's functions in float64, from plain loops that share no arithmetic with the kernels.

Float inputs of any type and device are copied to float64 on the CPU where they are not already, and
the result goes to the device of the first. Gradients come from the reference too.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from . import functional
from ._arrays import is_torch
from ._options import options

_P = ParamSpec("_P")
_R = TypeVar("_R")
_UPDATED = ("running_mean", "running_var")


def _widened(value: Any) -> Any:
    if is_torch(value):
        return value.cpu().double() if value.is_floating_point() else value.cpu()
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return value.astype(np.float64, copy=False)
    return value


def _beside(first: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(_beside(first, part) for part in result)
    return result.to(first.device) if is_torch(first) else result


def _in_float64(function: Callable[_P, _R]) -> Callable[_P, _R]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def reference(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        wide = {name: _widened(value) for name, value in given.items()}
        with options(reference=True):
            result = function(**wide)  # type: ignore[call-arg]
        for name in (*_UPDATED, "input") if given.get("inplace") else _UPDATED:
            if wide.get(name) is not given.get(name):
                given[name][...] = wide[name]
        return _beside(next(iter(given.values())), result)

    reference.__module__ = __name__
    return reference


adaptive_avg_pool1d = _in_float64(functional.adaptive_avg_pool1d)
adaptive_avg_pool2d = _in_float64(functional.adaptive_avg_pool2d)
adaptive_avg_pool3d = _in_float64(functional.adaptive_avg_pool3d)
adaptive_max_pool1d = _in_float64(functional.adaptive_max_pool1d)
adaptive_max_pool2d = _in_float64(functional.adaptive_max_pool2d)
adaptive_max_pool3d = _in_float64(functional.adaptive_max_pool3d)
avg_pool1d = _in_float64(functional.avg_pool1d)
avg_pool2d = _in_float64(functional.avg_pool2d)
avg_pool3d = _in_float64(functional.avg_pool3d)
batch_norm = _in_float64(functional.batch_norm)
conv1d = _in_float64(functional.conv1d)
conv2d = _in_float64(functional.conv2d)
conv3d = _in_float64(functional.conv3d)
conv_transpose1d = _in_float64(functional.conv_transpose1d)
conv_transpose2d = _in_float64(functional.conv_transpose2d)
conv_transpose3d = _in_float64(functional.conv_transpose3d)
elu = _in_float64(functional.elu)
gelu = _in_float64(functional.gelu)
group_norm = _in_float64(functional.group_norm)
hardsigmoid = _in_float64(functional.hardsigmoid)
hardswish = _in_float64(functional.hardswish)
hardtanh = _in_float64(functional.hardtanh)
instance_norm = _in_float64(functional.instance_norm)
interpolate = _in_float64(functional.interpolate)
layer_norm = _in_float64(functional.layer_norm)
leaky_relu = _in_float64(functional.leaky_relu)
linear = _in_float64(functional.linear)
log_softmax = _in_float64(functional.log_softmax)
matmul = _in_float64(functional.matmul)
max_pool1d = _in_float64(functional.max_pool1d)
max_pool2d = _in_float64(functional.max_pool2d)
max_pool3d = _in_float64(functional.max_pool3d)
mish = _in_float64(functional.mish)
prelu = _in_float64(functional.prelu)
relu = _in_float64(functional.relu)
relu6 = _in_float64(functional.relu6)
rms_norm = _in_float64(functional.rms_norm)
scaled_dot_product_attention = _in_float64(functional.scaled_dot_product_attention)
sigmoid = _in_float64(functional.sigmoid)
silu = _in_float64(functional.silu)
softmax = _in_float64(functional.softmax)
softplus = _in_float64(functional.softplus)
tanh = _in_float64(functional.tanh)
