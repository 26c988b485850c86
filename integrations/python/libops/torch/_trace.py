"""Tracing a module's forward pass, where a graph can stand for it."""

import copy
import inspect
import operator
from typing import Any

from torch import fx, nn

from . import nn as layers

_IN_PLACE = ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor")
_MUTATORS = (operator.setitem, *(getattr(operator, name) for name in _IN_PLACE))
_CONTAINERS = (list, dict, set)


class _Proxy(fx.Proxy):
    """fx's own records `x += y` as `x = x + y`, which other names of x would not see."""

    def __getattr__(self, name: str) -> Any:
        return _Attribute(self, name)


class _Attribute(fx.proxy.Attribute, _Proxy): ...


def _recorder(function: Any) -> Any:
    return lambda *args: args[0].tracer.create_proxy("call_function", function, args, {})


for _function in _MUTATORS:
    setattr(_Proxy, f"__{_function.__name__}__", _recorder(_function))


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_ours = type(m).__module__ == layers.__name__
        return is_ours or super().is_leaf_module(m, module_qualified_name)


def mutates(node: fx.Node, root: nn.Module) -> bool:
    """Whether the node may write to a tensor that it is given."""
    if node.op == "call_module":
        return bool(getattr(root.get_submodule(str(node.target)), "inplace", False))
    name = str(getattr(node.target, "__name__", node.target))
    return node.op in ("call_function", "call_method") and (
        node.target in _MUTATORS
        or name.endswith("_")
        or "out" in node.kwargs
        or bool(node.kwargs.get("inplace"))
    )


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _has_fixed_arguments(module: nn.Module) -> bool:
    """A trace would take every optional argument to be present."""
    parameters = inspect.signature(type(module).forward).parameters.values()
    return all(p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)


def _snapshot(module: nn.Module) -> dict[str, Any]:
    return {k: copy.copy(v) if isinstance(v, _CONTAINERS) else v for k, v in vars(module).items()}


def _identity(value: Any) -> object:
    if isinstance(value, dict):
        return {key: id(item) for key, item in value.items()}
    return sorted(map(id, value)) if isinstance(value, _CONTAINERS) else id(value)


def _restore(module: nn.Module, snapshot: dict[str, Any]) -> bool:
    """Undoes what has changed since the snapshot, and tells whether anything had."""
    before, now = ({k: _identity(v) for k, v in each.items()} for each in (snapshot, vars(module)))
    if before != now:
        vars(module).clear()
        vars(module).update(snapshot)
    return before != now


def trace(module: nn.Module) -> fx.Graph | None:
    """None if the pass branches on its data, keeps state or makes tensors, or has hooks inside."""
    tracer = _Tracer()
    inside = list(module.modules())
    if tracer.is_leaf_module(module, "") or not _has_fixed_arguments(module):
        return None
    if any(has_hooks(each) or "forward" in vars(each) for each in inside[1:]):
        return None
    snapshots = [_snapshot(each) for each in inside]
    try:
        graph = tracer.trace(module)
    except Exception:  # the model's own code, which can fail on a proxy in any way
        graph = None
    changed = [_restore(*pair) for pair in zip(inside, snapshots, strict=True)]
    return None if any(changed) else graph
