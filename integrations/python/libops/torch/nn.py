"""torch.nn's layers, with libops in their forward and backward passes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .. import _resize
from .. import functional as ops

_MAX_POOL = "kernel_size stride padding dilation ceil_mode return_indices"
_AVG_POOL = "kernel_size stride padding ceil_mode count_include_pad"
_M = TypeVar("_M", bound=nn.Module)


class Convolution:
    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        convolve = getattr(ops, f"conv{len(self.kernel_size)}d")
        y: Tensor = convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)
        return y


class TransposedConvolution:
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        axes = len(self.kernel_size)
        window = self.stride, self.padding
        extra = self._output_padding(
            input, output_size, *window, self.kernel_size, axes, self.dilation
        )
        convolve = getattr(ops, f"conv_transpose{axes}d")
        y: Tensor = convolve(
            input, self.weight, self.bias, *window, extra, self.groups, self.dilation
        )
        return y


class _BatchNorm:
    def forward(self: Any, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        momentum, running = self.momentum, (self.running_mean, self.running_var)
        if self.training and not self.track_running_stats:
            running = None, None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if momentum is None:  # the plain average of all batches
                momentum = 1 / float(self.num_batches_tracked)
        training = self.training or self.running_mean is None
        return ops.batch_norm(
            input, *running, self.weight, self.bias, training, momentum or 0.0, self.eps
        )


class _InstanceNorm:
    def _apply_instance_norm(self: Any, input: Tensor) -> Tensor:
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        own_statistics = self.training or not self.track_running_stats
        return ops.instance_norm(input, *tensors, own_statistics, self.momentum or 0.0, self.eps)


class Plain:
    """A layer that is one function of the input and of some attributes, in their order."""

    _function: tuple[Callable[..., Any], str]

    def call(self) -> tuple[Callable[..., Any], list[Any]]:
        function, attributes = self._function
        return function, [getattr(self, name) for name in attributes.split()]

    def forward(self, input: Tensor) -> Any:
        function, arguments = self.call()
        return function(input, *arguments)


class Conv1d(Convolution, nn.Conv1d): ...


class Conv2d(Convolution, nn.Conv2d): ...


class Conv3d(Convolution, nn.Conv3d): ...


class ConvTranspose1d(TransposedConvolution, nn.ConvTranspose1d): ...


class ConvTranspose2d(TransposedConvolution, nn.ConvTranspose2d): ...


class ConvTranspose3d(TransposedConvolution, nn.ConvTranspose3d): ...


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d): ...


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d): ...


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d): ...


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d): ...


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d): ...


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d): ...


class MaxPool1d(Plain, nn.MaxPool1d):
    _function = ops.max_pool1d, _MAX_POOL


class MaxPool2d(Plain, nn.MaxPool2d):
    _function = ops.max_pool2d, _MAX_POOL


class MaxPool3d(Plain, nn.MaxPool3d):
    _function = ops.max_pool3d, _MAX_POOL


class AvgPool1d(Plain, nn.AvgPool1d):
    _function = ops.avg_pool1d, _AVG_POOL


class AvgPool2d(Plain, nn.AvgPool2d):
    _function = ops.avg_pool2d, f"{_AVG_POOL} divisor_override"


class AvgPool3d(Plain, nn.AvgPool3d):
    _function = ops.avg_pool3d, f"{_AVG_POOL} divisor_override"


class AdaptiveAvgPool1d(Plain, nn.AdaptiveAvgPool1d):
    _function = ops.adaptive_avg_pool1d, "output_size"


class AdaptiveAvgPool2d(Plain, nn.AdaptiveAvgPool2d):
    _function = ops.adaptive_avg_pool2d, "output_size"


class AdaptiveAvgPool3d(Plain, nn.AdaptiveAvgPool3d):
    _function = ops.adaptive_avg_pool3d, "output_size"


class AdaptiveMaxPool1d(Plain, nn.AdaptiveMaxPool1d):
    _function = ops.adaptive_max_pool1d, "output_size return_indices"


class AdaptiveMaxPool2d(Plain, nn.AdaptiveMaxPool2d):
    _function = ops.adaptive_max_pool2d, "output_size return_indices"


class AdaptiveMaxPool3d(Plain, nn.AdaptiveMaxPool3d):
    _function = ops.adaptive_max_pool3d, "output_size return_indices"


class Linear(Plain, nn.Linear):
    _function = ops.linear, "weight bias"


class GroupNorm(Plain, nn.GroupNorm):
    _function = ops.group_norm, "num_groups weight bias eps"


class LayerNorm(Plain, nn.LayerNorm):
    _function = ops.layer_norm, "normalized_shape weight bias eps"


class RMSNorm(Plain, nn.RMSNorm):
    _function = ops.rms_norm, "normalized_shape weight eps"


class ReLU(Plain, nn.ReLU):
    _function = ops.relu, "inplace"


class ReLU6(Plain, nn.ReLU6):
    _function = ops.relu6, "inplace"


class Hardtanh(Plain, nn.Hardtanh):
    _function = ops.hardtanh, "min_val max_val inplace"


class LeakyReLU(Plain, nn.LeakyReLU):
    _function = ops.leaky_relu, "negative_slope inplace"


class PReLU(Plain, nn.PReLU):
    _function = ops.prelu, "weight"


class ELU(Plain, nn.ELU):
    _function = ops.elu, "alpha inplace"


class Sigmoid(Plain, nn.Sigmoid):
    _function = ops.sigmoid, ""


class Tanh(Plain, nn.Tanh):
    _function = ops.tanh, ""


class SiLU(Plain, nn.SiLU):
    _function = ops.silu, "inplace"


class Hardsigmoid(Plain, nn.Hardsigmoid):
    _function = ops.hardsigmoid, "inplace"


class Hardswish(Plain, nn.Hardswish):
    _function = ops.hardswish, "inplace"


class GELU(Plain, nn.GELU):
    _function = ops.gelu, "approximate"


class Softplus(Plain, nn.Softplus):
    _function = ops.softplus, "beta threshold"


class Mish(Plain, nn.Mish):
    _function = ops.mish, "inplace"


class Softmax(Plain, nn.Softmax):
    _function = ops.softmax, "dim"


class LogSoftmax(Plain, nn.LogSoftmax):
    _function = ops.log_softmax, "dim"


class Upsample(Plain, nn.Upsample):
    _function = ops.interpolate, "size scale_factor mode align_corners recompute_scale_factor"


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    """In the bool masks of nn.MultiheadAttention, true hides a key."""
    if mask.is_floating_point():
        return mask
    return like.new_zeros(mask.shape).masked_fill_(mask, -math.inf)


class MultiheadAttention(nn.MultiheadAttention):
    """Batched calls that want no weights run on libops, unless they drop out or add keys."""

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        adds_keys = self.bias_k is not None or self.add_zero_attn
        unusual = query.is_nested or query.ndim != 3 or not self._qkv_same_embed_dim
        if (
            need_weights
            or adds_keys
            or unusual
            or (self.training and self.dropout)
            or (is_causal and attn_mask is None)
        ):
            masks = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
            return super().forward(query, key, value, *masks)
        mask = None if attn_mask is None else _additive(attn_mask, query)
        if mask is not None and mask.ndim == 3:
            mask = torch.unflatten(mask, 0, (-1, self.num_heads))
        if key_padding_mask is not None:
            padding = _additive(key_padding_mask, query)[:, None, None]
            mask = padding if mask is None else mask + padding
        heads_first = (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)
        q, k, v = (
            torch.unflatten(part, 2, (self.num_heads, -1)).permute(heads_first)
            for part in self._project(query, key, value)
        )
        y = ops.scaled_dot_product_attention(q, k, v, mask)
        y = y.transpose(1, 2) if self.batch_first else y.permute(2, 0, 1, 3)
        return ops.linear(y.flatten(2), self.out_proj.weight, self.out_proj.bias), None

    def _project(self, *inputs: Tensor) -> Sequence[Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if all(each is inputs[0] for each in inputs):
            return ops.linear(inputs[0], weight, bias).chunk(len(inputs), -1)
        biases = [None] * len(inputs) if bias is None else bias.chunk(len(inputs))
        return list(map(ops.linear, inputs, weight.chunk(len(inputs)), biases))


_COUNTERPARTS: dict[type, type[nn.Module]] = {
    layer.__bases__[-1]: layer
    for layer in list(globals().values())
    if isinstance(layer, type) and issubclass(layer, nn.Module)
}


def convert(model: _M) -> _M:
    """Changes a model's layers to run on libops, forward and backward, and returns the model.

    Parameters, buffers, hooks and the state dict stay as they are, so an optimizer stays valid.
    Layers that libops lacks, and subclasses of torch.nn's, are left to PyTorch.
    """
    for layer in model.modules():
        if isinstance(layer, nn.Upsample) and layer.mode not in _resize.MODES:
            continue
        if type(layer) in _COUNTERPARTS:
            layer.__class__ = _COUNTERPARTS[type(layer)]
    return model
