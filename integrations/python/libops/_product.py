"""Matrix products."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from ._arrays import A, Array, empty, empty_like, require
from ._call import Call
from ._errors import InvalidArgumentError
from ._operator import Forward, Gradients, Operator, sum_to


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    """Sizes that do not fit are left for the library to refuse."""
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)[::-1]


def as_matrix(array: Array) -> Any:
    return array.reshape((math.prod(array.shape[:-1]), array.shape[-1]))


def multiply(a: Array, b: Array, bias: Array | None = None) -> Any:
    batch = a.shape[:-2] if b.ndim == 2 else broadcast(a.shape[:-2], b.shape[:-2])
    y = empty(a, (*batch, a.shape[-2], b.shape[-1]))
    Call("gemm", a=a, b=b, bias=bias, y=y).run()
    return y


class Product(Operator):
    autocasts = True

    def forward(self, saving: bool, /, *inputs: Any) -> Forward:
        return multiply(*inputs), inputs

    def backward(self, wanted: Sequence[bool], dy: Any, /, *saved: Any) -> Gradients:
        a, b, bias = saved
        da = db = None
        if wanted[0]:
            da = sum_to(multiply(dy, b.swapaxes(-1, -2)), a.shape)
        if wanted[1] and b.ndim == 2:
            # All batches share b, so their rows make up one sum.
            db = empty_like(b)
            Call("gemm", a=as_matrix(a).swapaxes(0, 1), b=as_matrix(dy), y=db).run()
        elif wanted[1]:
            db = sum_to(multiply(a.swapaxes(-1, -2), dy), b.shape)
        return da, db, sum_to(dy, bias.shape) if wanted[2] else None


def _product(function: str, a: A, b: A, bias: A | None) -> A:
    if a.ndim == 0 or b.ndim == 0:
        raise InvalidArgumentError(
            f"{function}: the factors have shapes {tuple(a.shape)} and {tuple(b.shape)}; "
            "each needs at least one axis"
        )
    y: A = Product()(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, bias)
    if a.ndim == 1:
        y = y[..., 0, :]
    return y[..., 0] if b.ndim == 1 else y


def matmul(input: A, other: A) -> A:
    """input @ other, with NumPy's and PyTorch's rules for vectors and batches."""
    require("matmul", input=input, other=other)
    return _product("matmul", input, other, None)


def linear(input: A, weight: A, bias: A | None = None) -> A:
    """input @ weight.T + bias, for a weight of (out, in)."""
    require("linear", input=input, weight=weight)
    if weight.ndim > 2:
        raise InvalidArgumentError(
            f"linear: weight has shape {tuple(weight.shape)}; it must have 1 or 2 axes"
        )
    return _product("linear", input, weight.swapaxes(0, 1) if weight.ndim == 2 else weight, bias)
