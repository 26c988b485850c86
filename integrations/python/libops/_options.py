"""Settings that apply to every call."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

Math = Literal["default", "strict", "tf32"]


class Options(NamedTuple):
    math: Math = "default"
    reproducible: bool = False
    threads: int = 0
    reference: bool = False


_DEFAULTS = Options()
_current = ContextVar("libops.options", default=_DEFAULTS)
current = _current.get


@contextmanager
def using(settings: Options) -> Iterator[None]:
    token = _current.set(settings)
    try:
        yield
    finally:
        _current.reset(token)


def options(
    *,
    math: Math | None = None,
    reproducible: bool | None = None,
    threads: int | None = None,
    reference: bool | None = None,
) -> AbstractContextManager[None]:
    """Changes settings inside a `with` block, on this thread. Gradients follow their forward call.

    math: "strict" forbids Winograd and the fast exp, tanh and erf; "tf32" allows TF32 on a GPU.
    reproducible: the same bits for any batch size, thread count and tuning state.
    threads: 0 is PyTorch's count for its tensors, and what the process may use for NumPy's arrays.
    reference: run on the reference device, which computes in double precision on the CPU.
    """
    now = current()
    return using(
        Options(
            now.math if math is None else math,
            now.reproducible if reproducible is None else reproducible,
            now.threads if threads is None else threads,
            now.reference if reference is None else reference,
        )
    )
