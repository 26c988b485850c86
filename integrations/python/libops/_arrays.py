"""What differs between NumPy's arrays and PyTorch's tensors. PyTorch is never imported here."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np


class Array(Protocol):
    """A NumPy array or a PyTorch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any: ...
    def reshape(self, shape: Sequence[int], /) -> Any: ...
    def swapaxes(self, first: int, second: int, /) -> Any: ...


A = TypeVar("A", bound=Array)


@dataclass(frozen=True, eq=False)
class Nibbles:
    """A tensor of 4-bit integers, which neither NumPy nor PyTorch has.

    `pairs` is a uint8 array that is contiguous along `axis`, where each byte holds two of the
    `length` values, low half first.
    """

    pairs: Any
    dtype: str  # "s4" or "u4"
    length: int
    axis: int = -1

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = list(self.pairs.shape)
        sizes[self.axis] = self.length
        return tuple(sizes)

    def swapaxes(self, first: int, second: int, /) -> "Nibbles":
        first, second, axis = (each % self.pairs.ndim for each in (first, second, self.axis))
        axis = {first: second, second: first}.get(axis, axis)
        return Nibbles(self.pairs.swapaxes(first, second), self.dtype, self.length, axis)


# libops' names of types, and those that NumPy and PyTorch share.
DTYPES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f64": "float64",
    "s8": "int8",
    "u8": "uint8",
    "s32": "int32",
    "s64": "int64",
    "bool": "bool",
    "e4m3": "float8_e4m3fn",
}
_NAMES = {theirs: ours for ours, theirs in DTYPES.items()}


def torch() -> Any:
    """The module, which whoever holds a tensor has imported."""
    return sys.modules["torch"]


def is_torch(value: object) -> bool:
    module = sys.modules.get("torch")
    return module is not None and isinstance(value, module.Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def require(function: str, **arrays: object) -> None:
    for name, value in arrays.items():
        if not is_array(value):
            raise TypeError(
                f"{function}: {name} is a {type(value)}; "
                "it must be a NumPy array or a PyTorch tensor"
            )


def dtype_name(array: Array) -> str:
    name = str(array.dtype).removeprefix("torch.")
    return _NAMES.get(name, name)


def native_dtype(like: Array, name: str) -> Any:
    if name not in DTYPES:
        raise ValueError(f"dtype is {name!r}; it must be one of {list(DTYPES)}")
    if is_torch(like):
        return getattr(torch(), DTYPES[name])
    if not hasattr(np, DTYPES[name]):
        raise TypeError(f"NumPy has no type for {name}; use PyTorch tensors")
    return np.dtype(DTYPES[name])


def cast(array: Any, dtype: Any) -> Any:
    return array.to(dtype) if is_torch(array) else array.astype(dtype, copy=False)


def expand(array: Any, shape: Sequence[int]) -> Any:
    if tuple(array.shape) == tuple(shape):
        return array
    return array.expand(shape) if is_torch(array) else np.broadcast_to(array, shape)


def namespace(array: Array) -> Any:
    return torch() if is_torch(array) else np


def is_channels_last(array: Any) -> bool:
    """As in PyTorch, only images and volumes have this layout."""
    if array.ndim not in (4, 5):
        return False
    strides, unit = (array.stride(), 1) if is_torch(array) else (array.strides, array.itemsize)
    return bool(strides[1] == unit and strides[-1] >= unit * array.shape[1])


def empty(
    like: Any, shape: Sequence[int], dtype: str | None = None, channels_last: bool = False
) -> Any:
    """A new array of the kind and on the device of `like`, and by default of its type."""
    native = like.dtype if dtype is None else native_dtype(like, dtype)
    if not is_torch(like):
        if channels_last:
            return np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), native), -1, 1)
        return np.empty(shape, native)
    if not channels_last:
        return like.new_empty(shape, dtype=native)
    strides, step = [1] * len(shape), max(shape[1], 1)
    for axis in (*range(len(shape) - 1, 1, -1), 0):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return like.new_empty_strided(shape, strides, dtype=native)


def empty_like(array: Any) -> Any:
    """Keeps the order of the axes in memory."""
    return torch().empty_like(array) if is_torch(array) else np.empty_like(array, subok=False)


def empty_statistics(like: Array, shape: Sequence[int]) -> Any:
    """Room for what a forward pass saves, which is never narrower than f32."""
    return empty(like, shape, "f64" if dtype_name(like) == "f64" else "f32")


def mark_changed(array: Array | None) -> None:
    """Lets PyTorch notice if a tensor that it saved for a gradient has been overwritten."""
    if is_torch(array):
        torch().autograd.graph.increment_version(array)
