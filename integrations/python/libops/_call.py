"""The C API's argument structs, filled from keywords and run on the device of their tensors."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _core, _options
from ._arrays import Array, Nibbles, is_torch, torch
from ._errors import InvalidArgumentError, UnsupportedError

_DLPACK_VERSION = (1, 0)  # the first that can say that an array is read-only
_PLAIN = (type(None), tuple, int, float, str)


class _Contexts(threading.local):
    """A context serves one caller at a time, so each thread has its own."""

    def __init__(self) -> None:
        self.by_key: dict[tuple[str, int, int], object] = {}

    def get(self, device: str, index: int, threads: int) -> object:
        key = device, index, threads
        if key not in self.by_key:
            self.by_key[key] = _core.context(*key)
        return self.by_key[key]


_contexts = _Contexts()


class Operand(NamedTuple):
    """A tensor of a case line."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    same_as: str | None  # in place: the output whose memory it is
    low: float  # typical values lie between low and high
    high: float


class Call:
    """One call of any operator: Call("conv", x=x, w=w, y=y, act="relu").run().

    The keywords are the members of the operator's struct in the C headers. An enumerator is its
    name in lower case, without the prefix. The caller supplies the outputs, and autograd sees
    nothing. A call can be changed and run again, by one thread at a time.
    """

    __slots__ = ("_device", "_handle", "_has_torch", "operator")

    def __init__(self, operator: str, /, **members: object) -> None:
        self.operator = operator
        self._handle = _core.call(operator)
        self._device: Any = None  # "cpu", or PyTorch's device
        self._has_torch = False
        settings = _options.current()
        if settings.math != "default":
            members.setdefault("math", settings.math)
        if settings.reproducible:
            members.setdefault("reproducible", True)
        self.set(**members)

    @classmethod
    def from_line(cls, line: str, make: Callable[[Operand], Array | Nibbles]) -> "Call | None":
        """The call of a case line, with an array from `make` for each operand.

        A line that holds only blanks or a comment gives None.
        """
        parsed = _core.parse(line)
        if parsed is None:
            return None
        call = cls(parsed[0])
        call._handle = parsed[1]
        operands = [Operand(*operand) for operand in parsed[2]]
        arrays = {each.name: make(each) for each in operands if each.same_as is None}
        return call.set(**{each.name: arrays[each.same_as or each.name] for each in operands})

    def set(self, /, **members: object) -> "Call":
        for name, value in members.items():
            if not isinstance(value, _PLAIN):
                members[name] = self._export(name, value)
        _core.set(self._handle, members)
        return self

    def output_shape(self) -> tuple[int, ...]:
        """The shape of the y that a convolution or a pooling needs."""
        return _core.output_shape(self._handle)

    def solver(self) -> str:
        """The solver that would run the call, with its configuration."""
        context, stream = self._context()
        return _core.query(context, self._handle, stream)[0]

    def pack(self) -> object:
        """Packs the constant weights, for the `packed` member of this call and others like it."""
        context, stream = self._context()
        return _core.pack(context, self._handle, stream)

    def run(self) -> None:
        """On a GPU, queues the work on PyTorch's current stream and returns."""
        context, stream = self._context()
        # PyTorch's allocator knows about streams and graphs, which must not share a workspace.
        if self._on_gpu() and (size := _core.query(context, self._handle, stream)[1]):
            workspace = torch().empty(size, dtype=torch().uint8, device=self._device)
            _core.run(context, self._handle, stream, workspace.data_ptr(), size)
        else:
            _core.run(context, self._handle, stream)

    def __str__(self) -> str:
        """The case line, which ops-bench and ops-check read."""
        return _core.line(self._handle)

    def _on_gpu(self) -> bool:
        return self._device is not None and not isinstance(self._device, str)

    def _context(self) -> tuple[object, int]:
        settings = _options.current()
        if self._on_gpu():
            if settings.reference:
                raise UnsupportedError(f"{self.operator}: the reference needs tensors on the CPU")
            stream = torch().cuda.current_stream(self._device).cuda_stream
            return _contexts.get("cuda", self._device.index, 0), stream
        threads = settings.threads or (torch().get_num_threads() if self._has_torch else 0)
        return _contexts.get("reference" if settings.reference else "cpu", 0, threads), 0

    def _place(self, name: str, device: object) -> None:
        if self._device is None:
            self._device = device
        elif device != self._device:
            raise InvalidArgumentError(
                f"{self.operator}: {name} is on {device} and another tensor on {self._device}; "
                "all must be on one device"
            )

    def _export(self, name: str, value: object) -> object:
        if isinstance(value, np.ndarray):
            return self._export_numpy(name, value)
        if isinstance(value, Nibbles):
            return self._export(name, value.pairs), value.dtype, value.axis, value.length
        return self._export_torch(name, value) if is_torch(value) else value

    def _export_numpy(self, name: str, array: Any) -> object:
        self._place(name, "cpu")
        try:
            return array.__dlpack__(max_version=_DLPACK_VERSION)
        except BufferError as error:
            raise TypeError(f"{self.operator}: {name}, of type {array.dtype}: {error}") from None

    def _export_torch(self, name: str, tensor: Any) -> object:
        if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout is not torch().strided:
            raise UnsupportedError(
                f"{self.operator}: {name} is a {tensor.layout} tensor on {tensor.device}; "
                "it must be a strided one on the CPU or a CUDA device"
            )
        self._has_torch = True
        self._place(name, "cpu" if tensor.is_cpu else tensor.device)
        return torch().utils.dlpack.to_dlpack(tensor.resolve_neg())
