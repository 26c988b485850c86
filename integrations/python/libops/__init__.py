"""Deep-learning operators for CPUs and NVIDIA GPUs, on NumPy arrays and PyTorch tensors.

The functions have the names and arguments of torch.nn.functional. They read their inputs in place,
at any strides, and return the kind of array that they were given.
"""

from . import _core, functional, reference
from ._call import Call, Operand
from ._errors import Error, InvalidArgumentError, OutOfMemoryError, UnsupportedError
from ._options import options
from .functional import *  # noqa: F403

__version__ = _core.version()
__all__ = [
    "Call",
    "Error",
    "InvalidArgumentError",
    "Operand",
    "OutOfMemoryError",
    "UnsupportedError",
    "options",
    "reference",
]
__all__ += functional.__all__
