"""Activations and softmax."""

from collections.abc import Sequence
from typing import Any

from ._arrays import A, cast, empty_like, mark_changed, namespace, require
from ._call import Call
from ._errors import InvalidArgumentError
from ._operator import Forward, Gradients, Operator

# Activations whose output determines their derivative, unless their parameter is negative.
_INVERTIBLE = ("relu", "clamp", "sigmoid", "tanh", "leaky_relu", "elu")
# From here on, softplus is its argument to within the rounding of f32.
_SOFTPLUS_LINEAR = 20.0


class Activation(Operator):
    def __init__(self, act: str, inplace: bool, parameters: dict[str, float]) -> None:
        self.settings = {"act": act, **parameters}
        self.inplace = inplace
        parameter = parameters.get("slope", parameters.get("elu_alpha", 0))
        self.saves_y = act in _INVERTIBLE and parameter >= 0

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        x, slopes = inputs
        y = x if self.inplace else empty_like(x)
        if saving and self.inplace and not self.saves_y:
            x = x.clone()
        Call("act", x=x, slopes=slopes, y=y, **self.settings).run()
        if self.inplace:
            mark_changed(y)
        return y, (y if self.saves_y else x, slopes)

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        source, slopes = saved
        dx, dslopes = self.room_for(saved, wanted)
        call = Call("act_backward", slopes=slopes, dy=dy, dx=dx, dslopes=dslopes, **self.settings)
        call.set(**{"y" if self.saves_y else "x": source}).run()
        return dx, dslopes


def _activate(function: str, act: str, x: A, inplace: bool = False, **parameters: float) -> A:
    require(function, input=x)
    y: A = Activation(act, inplace, parameters)(x, None)
    return y


def relu(input: A, inplace: bool = False) -> A:
    """max(x, 0). Like every activation, it keeps NaN."""
    return _activate("relu", "relu", input, inplace)


def relu6(input: A, inplace: bool = False) -> A:
    """min(max(x, 0), 6)."""
    return _activate("relu6", "clamp", input, inplace, clamp_min=0, clamp_max=6)


def hardtanh(input: A, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> A:
    """min(max(x, min_val), max_val)."""
    return _activate("hardtanh", "clamp", input, inplace, clamp_min=min_val, clamp_max=max_val)


def leaky_relu(input: A, negative_slope: float = 0.01, inplace: bool = False) -> A:
    """x if x > 0 else negative_slope * x."""
    return _activate("leaky_relu", "leaky_relu", input, inplace, slope=negative_slope)


def prelu(input: A, weight: A) -> A:
    """x if x > 0 else weight * x, with one weight or one for each channel, which is axis 1."""
    require("prelu", input=input, weight=weight)
    channels = (-1, *[1] * (input.ndim - 2)) if input.ndim > 1 else ()
    if weight.ndim > 1 or (not channels and tuple(weight.shape) not in ((), (1,))):
        raise InvalidArgumentError(
            f"prelu: weight has shape {tuple(weight.shape)} and input {tuple(input.shape)}; "
            "there must be one weight, or one for each channel"
        )
    y: A = Activation("prelu", False, {})(input, weight.reshape(channels))
    return y


def elu(input: A, alpha: float = 1.0, inplace: bool = False) -> A:
    """x if x > 0 else alpha * (exp(x) - 1)."""
    return _activate("elu", "elu", input, inplace, elu_alpha=alpha)


def sigmoid(input: A) -> A:
    """1 / (1 + exp(-x))."""
    return _activate("sigmoid", "sigmoid", input)


def tanh(input: A) -> A:
    """The hyperbolic tangent."""
    return _activate("tanh", "tanh", input)


def silu(input: A, inplace: bool = False) -> A:
    """x * sigmoid(x)."""
    return _activate("silu", "silu", input, inplace)


def hardsigmoid(input: A, inplace: bool = False) -> A:
    """x / 6 + 1 / 2, held between 0 and 1."""
    return _activate("hardsigmoid", "hard_sigmoid", input, inplace)


def hardswish(input: A, inplace: bool = False) -> A:
    """x * hardsigmoid(x)."""
    return _activate("hardswish", "hard_swish", input, inplace)


def gelu(input: A, approximate: str = "none") -> A:
    """x times the normal distribution function at x, or with "tanh" its usual approximation."""
    if approximate not in ("none", "tanh"):
        raise InvalidArgumentError(
            f"gelu: approximate is {approximate!r}; it must be 'none' or 'tanh'"
        )
    return _activate("gelu", "gelu_tanh" if approximate == "tanh" else "gelu", input)


def softplus(input: A, beta: float = 1.0, threshold: float = _SOFTPLUS_LINEAR) -> A:
    """log(1 + exp(beta * x)) / beta, or x where beta * x > threshold."""
    y = _activate("softplus", "softplus", input, softplus_beta=beta)
    if threshold < _SOFTPLUS_LINEAR:
        arrays = namespace(input)
        y = arrays.where(arrays.multiply(input, beta) > threshold, input, y)
    return y


def mish(input: A, inplace: bool = False) -> A:
    """x * tanh(softplus(x))."""
    return _activate("mish", "mish", input, inplace)


class Softmax(Operator):
    def __init__(self, axis: int, log: bool) -> None:
        self.settings = {"axis": axis, "log": log}

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        (x,) = inputs
        y = empty_like(x)
        Call("softmax", x=x, y=y, **self.settings).run()
        return y, (y,)

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        (y,) = saved
        dx = empty_like(y)
        Call("softmax_backward", y=y, dy=dy, dx=dx, **self.settings).run()
        return (dx,)


def _softmax(function: str, x: A, dim: int | None, dtype: Any) -> A:
    require(function, input=x)
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1
    if dtype is not None:
        x = cast(x, dtype)
    y: A = Softmax(dim, function == "log_softmax")(x if x.ndim else x[None])
    return y if x.ndim else y.reshape(())


def softmax(input: A, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> A:
    """exp(x) over its sum along `dim`. With `dtype`, the input is first converted to that."""
    return _softmax("softmax", input, dim, dtype)


def log_softmax(input: A, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> A:
    """The logarithm of softmax, without its underflow."""
    return _softmax("log_softmax", input, dim, dtype)
