"""Rewrites a traced graph to call libops, with each product fused with the nodes after it."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from .. import functional as ops
from .._errors import UnsupportedError
from . import nn as layers
from ._fused import Fused, Step
from ._trace import mutates

_FUNCTIONS: dict[object, Callable[..., Any]] = {
    getattr(nn.functional, name): getattr(ops, name) for name in ops.__all__ if name != "matmul"
} | {
    torch.matmul: ops.matmul,
    operator.matmul: ops.matmul,
    torch.relu: ops.relu,
    torch.sigmoid: ops.sigmoid,
    torch.tanh: ops.tanh,
}
_DROPOUTS = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_BATCHNORMS = (layers.BatchNorm1d, layers.BatchNorm2d, layers.BatchNorm3d)
_ADDS = (operator.add, operator.iadd, torch.add)
_MULTIPLIES = (operator.mul, operator.imul, torch.mul)

# The activations that the epilogue has, and its members for their arguments after the input.
_EPILOGUES: dict[object, Callable[..., dict[str, object]]] = {
    ops.relu: lambda *_: {"act": "relu"},
    ops.relu6: lambda *_: {"act": "clamp", "clamp_min": 0, "clamp_max": 6},
    ops.hardtanh: lambda low, high, _: {"act": "clamp", "clamp_min": low, "clamp_max": high},
    ops.leaky_relu: lambda slope, _: {"act": "leaky_relu", "slope": slope},
    ops.sigmoid: lambda: {"act": "sigmoid"},
    ops.tanh: lambda: {"act": "tanh"},
    ops.silu: lambda _: {"act": "silu"},
    ops.hardswish: lambda _: {"act": "hard_swish"},
    ops.gelu: lambda approximate: {"act": "gelu_tanh" if approximate == "tanh" else "gelu"},
}


def _view(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Convolutions write channels last, where a model's own view may need a copy."""
    try:
        return tensor.view(*args, **kwargs)
    except RuntimeError:
        return tensor.contiguous().view(*args, **kwargs)


_METHODS = {"relu": torch.relu, "sigmoid": torch.sigmoid, "tanh": torch.tanh, "view": _view}


def is_product(layer: nn.Module) -> bool:
    return (
        isinstance(layer, (layers.Linear, layers.Convolution, layers.TransposedConvolution))
        and getattr(layer, "padding_mode", "zeros") == "zeros"
    )


def _module(node: fx.Node, root: nn.Module) -> Any:
    """The layer that a node calls with nothing but its input."""
    plain = node.op == "call_module" and len(node.args) == 1 and not node.kwargs
    return root.get_submodule(str(node.target)) if plain else None


def _our_call(node: fx.Node) -> tuple[Callable[..., Any], list[Any]] | None:
    """Our function for a node, and all its arguments in order."""
    function = _FUNCTIONS.get(node.target) if node.op == "call_function" else None
    if function is None:
        return None
    try:
        bound = inspect.signature(function).bind(*node.args, **node.kwargs)
    except TypeError:  # such as out=
        return None
    bound.apply_defaults()
    return function, list(bound.args)


def _activation(node: fx.Node, root: nn.Module) -> Step | None:
    if isinstance(layer := _module(node, root), layers.Plain):
        function, arguments = layer.call()
    elif found := _our_call(node):
        function, arguments = found[0], found[1][1:]
    else:
        return None
    if function not in _EPILOGUES or len(node.all_input_nodes) != 1:
        return None
    return Step(lambda y: function(y, *arguments), _EPILOGUES[function](*arguments))


def _residual(node: fx.Node, chain: fx.Node, functions: tuple[Any, ...]) -> fx.Node | None:
    """The other operand, if the node is one of `functions` and leaves that operand as it is."""
    if node.target not in functions or node.kwargs or len(node.all_input_nodes) != 2:
        return None
    if node.args[0] is not chain and node.target in (operator.iadd, operator.imul):
        return None
    return next(other for other in node.all_input_nodes if other is not chain)


def _folds_into(norm: Any, layer: nn.Module) -> bool:
    """A linear layer's outputs need not be the axis that a batchnorm takes for channels."""
    return (
        isinstance(norm, _BATCHNORMS)
        and norm.running_mean is not None
        and norm.num_features == getattr(layer, "out_channels", None)
    )


def _follower(last: fx.Node, root: nn.Module) -> fx.Node | None:
    """The only user of a value, if the product can wait for it without its input changing."""
    if len(last.users) != 1:
        return None
    user, between = next(iter(last.users)), last.next
    while between is not user:
        if mutates(between, root):
            return None
        between = between.next
    return user


def _extend(fused: Fused, last: fx.Node, node: fx.Node, root: nn.Module) -> list[fx.Node] | None:
    """Adds a node to the epilogue if it fits. The result is the operands that it brings."""
    activated = any("act" in step.members for step in fused.steps)
    if not fused.steps and fused.norm is None and _folds_into(_module(node, root), fused.layer):
        fused.norm = _module(node, root)
        return []
    multiplied = any(step.members.get("residual_mode") == "mul_after" for step in fused.steps)
    if not activated and not multiplied and (step := _activation(node, root)):
        fused.steps.append(step)
        return []
    if any(step.takes_residual for step in fused.steps):
        return None
    for functions, mode in (
        (_ADDS, "add_after" if activated else "add"),
        (_MULTIPLIES, "mul_after"),
    ):
        if other := _residual(node, last, functions):
            fused.steps.append(Step(functions[0], {"residual_mode": mode}, takes_residual=True))
            return [other]
    return None


def _fuse(product: fx.Node, root: nn.Module) -> None:
    fused = Fused(_module(product, root), channels_last=True)
    chain, operands = [product], list(product.args)
    while (node := _follower(chain[-1], root)) and (
        more := _extend(fused, chain[-1], node, root)
    ) is not None:
        chain.append(node)
        operands += more

    def fused_layer(*tensors: Tensor) -> Tensor:
        return fused(*tensors)

    last = chain.pop()
    last.op, last.target, last.args, last.kwargs = "call_function", fused_layer, tuple(operands), {}
    for node in reversed(chain):
        node.graph.erase_node(node)


def _or_else(ours: Callable[..., Any], theirs: Any) -> Callable[..., Any]:
    """A graph does not tell types, so what libops lacks shows only when it runs."""

    @functools.wraps(ours)
    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            return ours(*args, **kwargs)
        except UnsupportedError:
            return theirs(*args, **kwargs)

    return function


def rewrite(graph: fx.Graph, root: nn.Module) -> None:
    for node in list(graph.nodes):
        if type(_module(node, root)) in _DROPOUTS:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        elif node.op == "call_method" and node.target in _METHODS:
            node.op, node.target = "call_function", _METHODS[node.target]
    for node in [node for node in graph.nodes if is_product(_module(node, root))]:
        _fuse(node, root)
    for node in graph.nodes:
        if found := _our_call(node):
            node.target = _or_else(found[0], node.target)
