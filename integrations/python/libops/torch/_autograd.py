"""Joins the operators to autograd."""

from typing import Any

import torch

from .. import _options
from .._operator import Gradients, Operator


class Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Operator, *inputs: torch.Tensor | None) -> Any:
        result, saved = operator.forward(True, *inputs)
        ctx.operator, ctx.options = operator, _options.current()
        ctx.save_for_backward(*saved)
        if isinstance(result, tuple):
            ctx.mark_non_differentiable(*result[1:])
        elif result is inputs[0]:
            ctx.mark_dirty(result)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: torch.Tensor, *_: torch.Tensor) -> Gradients:
        with _options.using(ctx.options):
            return None, *ctx.operator.backward(ctx.needs_input_grad[1:], dy, *ctx.saved_tensors)
