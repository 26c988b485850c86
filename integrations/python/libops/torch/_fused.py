"""A convolution or a linear layer with what follows it, as one call on packed weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from .. import _options
from .._arrays import empty, is_channels_last
from .._call import Call
from .._conv import geometry
from .._operator import is_autocasting, needs_gradient


@dataclass
class Step:
    """A node of the traced graph, which can also run on its own."""

    run: Callable[..., Tensor]
    members: dict[str, object] = field(default_factory=dict)  # how the epilogue does it
    takes_residual: bool = False


@dataclass
class Packing:
    source: list[object]  # what it was made from
    members: dict[str, object]
    tensors: list[Tensor]  # held, so that no others take their addresses


class Fused:
    """The weights are packed at the first call, and again whenever they change.

    A call that the epilogue cannot serve, such as one that needs gradients, runs step by step.
    """

    def __init__(self, layer: Any, channels_last: bool) -> None:
        self.layer = layer
        self.norm: Any = None  # a batchnorm, which is folded into the weights
        self.steps: list[Step] = []
        self.channels_last = channels_last  # whatever the input's layout
        self.is_linear = isinstance(layer, nn.Linear)
        self._packing: Packing | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_packing": None}

    def __call__(self, input: Tensor, residual: Any = None) -> Tensor:
        if not self._can_fuse(input, residual):
            return self._step_by_step(input, residual)
        call = Call("gemm" if self.is_linear else "conv", **self._members(input))
        y = self._output(call, input)
        if residual is not None and not _fits(residual, y):
            return self._step_by_step(input, residual)
        call.set(y=y, residual=residual).run()
        return y

    def forward(self, input: Tensor, *more: Any, **keywords: Any) -> Tensor:
        """Stands for the layer's own method, which may take an output size."""
        plain = not more and not keywords
        return (
            self(input) if plain else type(self.layer).forward(self.layer, input, *more, **keywords)
        )

    def _can_fuse(self, x: Tensor, residual: Any) -> bool:
        weight = self.layer.weight
        return not (
            self.layer.training
            or (self.norm is not None and self.norm.training)
            or (x.ndim < 2 if self.is_linear else x.ndim != weight.ndim)
            or (x.dtype, x.device) != (weight.dtype, weight.device)
            or needs_gradient(x, residual, *self._tensors())
            or is_autocasting(x)
        )

    def _step_by_step(self, x: Tensor, residual: Any) -> Tensor:
        y: Tensor = type(self.layer).forward(self.layer, x)
        if self.norm is not None:
            y = self.norm(y)
        for step in self.steps:
            y = step.run(y, residual) if step.takes_residual else step.run(y)
        return y

    def _output(self, call: Call, x: Tensor) -> Tensor:
        if self.is_linear:
            return x.new_empty((*x.shape[:-1], self.layer.weight.shape[0]))
        last = self.channels_last or is_channels_last(x) or is_channels_last(self.layer.weight)
        y: Tensor = empty(x, call.output_shape(), None, last)
        return y

    def _tensors(self) -> list[Tensor]:
        tensors = [self.layer.weight, self.layer.bias]
        if (norm := self.norm) is not None:
            tensors += [norm.weight, norm.bias, norm.running_mean, norm.running_var]
        return [tensor for tensor in tensors if tensor is not None]

    def _members(self, x: Tensor) -> dict[str, object]:
        source: list[object] = [
            (t.data_ptr(), t.dtype, t.is_inference() or t._version) for t in self._tensors()
        ]
        source.append(_options.current())
        packing = self._packing
        if packing is None or packing.source != source:
            packing = self._packing = Packing(
                source, self._pack(x), [t.detach() for t in self._tensors()]
            )
        return packing.members | {"a" if self.is_linear else "x": x}

    def _pack(self, x: Tensor) -> dict[str, object]:
        layer = self.layer
        weight, bias = (layer.weight, layer.bias) if self.norm is None else self._folded()
        members: dict[str, object] = {"bias": bias}
        for step in self.steps:
            members |= step.members
        if self.is_linear:
            call = Call("gemm", a=x, b=weight.T, **members)
        else:
            extra = layer.output_padding if layer.transposed else None
            window = layer.stride, layer.padding, layer.dilation, layer.groups, extra
            members |= geometry(type(layer).__name__, layer.kernel_size, *window)
            call = Call("conv", x=x, w=weight, **members)
        y = self._output(call, x)
        has_residual = any(step.takes_residual for step in self.steps)
        return members | {"packed": call.set(y=y, residual=y if has_residual else None).pack()}

    @torch.no_grad()
    def _folded(self) -> tuple[Tensor, Tensor]:
        layer, norm = self.layer, self.norm
        wide = torch.promote_types(layer.weight.dtype, torch.float32)
        scale = (norm.running_var.to(wide) + norm.eps).rsqrt()
        if norm.weight is not None:
            scale *= norm.weight
        bias = ((0 if layer.bias is None else layer.bias) - norm.running_mean.to(wide)) * scale
        if norm.bias is not None:
            bias += norm.bias
        weight = layer.weight.unflatten(0, (layer.groups, -1))
        per_filter = (1, -1) if layer.transposed else (-1, 1)
        weight = weight * scale.view(layer.groups, *per_filter, *[1] * len(layer.kernel_size))
        return weight.flatten(0, 1).to(layer.weight.dtype), bias


def _fits(residual: Any, y: Tensor) -> bool:
    """Whether combining the two gives a tensor like y."""
    return (
        isinstance(residual, Tensor)
        and (residual.dtype, residual.device) == (y.dtype, y.device)
        and residual.ndim <= y.ndim
        and all(r in (1, n) for r, n in zip(residual.shape[::-1], y.shape[::-1], strict=False))
    )
