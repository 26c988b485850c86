"""Whole models for inference."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn

from .._arrays import is_channels_last
from ._fused import Fused
from ._rewrite import is_product, rewrite
from ._trace import trace
from .nn import Convolution, TransposedConvolution, convert

_M = TypeVar("_M", bound=nn.Module)


def _as_expected(output: Any, *inputs: Any) -> Any:
    """The caller may take views of an output, so it is channels last only if an input was."""
    if any(isinstance(x, Tensor) and is_channels_last(x) and not x.is_contiguous() for x in inputs):
        return output
    return output.contiguous() if isinstance(output, Tensor) else output


def _compile(graph: fx.Graph, module: nn.Module) -> Callable[..., Any]:
    """A function like the class's forward. An fx.GraphModule would lose the module's methods."""
    rewrite(graph, module)
    if any(isinstance(layer, (Convolution, TransposedConvolution)) for layer in module.modules()):
        inputs, (output,) = graph.find_nodes(op="placeholder"), graph.find_nodes(op="output")
        with graph.inserting_before(output):
            output.args = fx.map_arg(
                output.args, lambda y: graph.call_function(_as_expected, (y, *inputs))
            )
    code = graph.python_code("self")
    scope = dict(code.globals)
    exec(code.src, scope)
    forward: Callable[..., Any] = scope["forward"]
    return forward


class _Program:
    """Stands for a module's forward method in eval mode."""

    def __init__(self, module: nn.Module, graph: fx.Graph) -> None:
        self.module = module
        self.forward: Callable[..., Any] | None = _compile(graph, module)

    def __getstate__(self) -> dict[str, object]:
        """A copy traces its own module, when it is first called."""
        return {"module": self.module, "forward": None}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module, original = self.module, type(self.module).forward
        if module.training:
            return original(module, *args, **kwargs)
        if self.forward is None:
            graph = trace(module)
            self.forward = original if graph is None else _compile(graph, module)
        return self.forward(module, *args, **kwargs)


def _replace_forward(module: nn.Module) -> None:
    if "forward" in vars(module):
        return
    if is_product(module):
        vars(module)["forward"] = Fused(module, channels_last=False).forward
    elif graph := trace(module):
        vars(module)["forward"] = _Program(module, graph)
    else:
        for child in module.children():
            _replace_forward(child)


def optimize(model: _M) -> _M:
    """A copy of the model for inference, in eval mode, whose supported layers run on libops.

    Each convolution and linear layer packs its weights at the first call. Where torch.fx can trace
    the code around it, the batchnorm, residual and activation after it join the same call. So run
    the model once before capturing it in a CUDA graph.
    """
    with torch.inference_mode(False):
        optimized = convert(copy.deepcopy(model)).eval().requires_grad_(False)
    _replace_forward(optimized)
    return optimized
