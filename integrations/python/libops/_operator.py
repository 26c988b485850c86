"""What the package's functions are made of."""

import operator
from collections.abc import Sequence
from typing import Any, ClassVar

from ._arrays import Array, cast, dtype_name, empty, empty_like, is_torch, torch
from ._call import Call
from ._errors import InvalidArgumentError

Sizes = int | Sequence[int]
Forward = tuple[Any, tuple[Any, ...]]  # the result, and the arrays that the gradients need
Gradients = tuple[Any, ...]  # one for each input, None where it is not wanted


class Operator:
    """One use of an operator, with its settings. Calling it on tensors joins PyTorch's autograd."""

    autocasts: ClassVar[bool] = False  # whether torch.autocast narrows its inputs

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        """The result is an array, or a tuple in which only the first has a gradient."""
        raise NotImplementedError

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        raise NotImplementedError

    @staticmethod
    def room_for(inputs: Sequence[Any], wanted: Sequence[bool]) -> Gradients:
        """Arrays for the gradients that are wanted, each laid out as its input is."""
        return tuple(
            empty_like(x) if want else None for x, want in zip(inputs, wanted, strict=True)
        )

    def __call__(self, *inputs: Any) -> Any:
        if is_torch(inputs[0]):
            if self.autocasts:
                inputs = _autocast(inputs)
            if needs_gradient(*inputs):
                from .torch._autograd import Differentiated

                return Differentiated.apply(self, *inputs)  # type: ignore[no-untyped-call]
        return self.forward(False, *inputs)[0]


def needs_gradient(*inputs: object) -> bool:
    return any(getattr(x, "requires_grad", False) for x in inputs) and torch().is_grad_enabled()


def is_autocasting(tensor: Any) -> bool:
    return bool(torch().is_autocast_enabled("cuda" if tensor.is_cuda else "cpu"))


def _autocast(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    if not is_autocasting(inputs[0]):
        return inputs
    narrow = torch().get_autocast_dtype(inputs[0].device.type)
    return tuple(
        cast(x, narrow) if is_torch(x) and dtype_name(x) in ("f32", "f16", "bf16") else x
        for x in inputs
    )


def per_axis(function: str, name: str, value: Any, axes: int) -> tuple[int, ...]:
    """PyTorch takes one size for all spatial axes, or one for each."""
    try:
        sizes = tuple(map(operator.index, value if hasattr(value, "__len__") else [value]))
    except TypeError:
        raise TypeError(f"{function}: {name} is {value!r}; it must hold integers") from None
    if len(sizes) not in (1, axes) or min(sizes) < 0:
        raise InvalidArgumentError(
            f"{function}: {name} is {value!r}; it must be one size or {axes}, and not negative"
        )
    return sizes * (axes // len(sizes))


def batched(function: str, images: Array, axes: int) -> Any:
    """PyTorch's spatial operators also take one image without a batch axis."""
    if images.ndim not in (axes + 1, axes + 2):
        raise InvalidArgumentError(
            f"{function}: input has shape {tuple(images.shape)}; "
            f"it must have {axes + 2} axes, or {axes + 1} without a batch"
        )
    return images if images.ndim == axes + 2 else images[None]


def sum_to(array: Array, shape: Sequence[int]) -> Any:
    """The gradient of an operand of this shape that was broadcast."""
    kept = (1,) * (array.ndim - len(shape)) + tuple(shape)
    if kept == tuple(array.shape):
        return array.reshape(shape)
    total = empty(array, kept)
    Call("reduce", x=array, y=total, fn="sum").run()
    return total.reshape(shape)
