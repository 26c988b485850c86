"""Deep-learning operators for CPUs and NVIDIA GPUs, on NumPy arrays and PyTorch tensors.

The functions have the names and arguments of torch.nn.functional. They read their inputs in place,
at any strides, and return the kind of array that they were given.
"""

import importlib
import typing

from . import _core, functional, quantized, reference
from ._arrays import Nibbles
from ._call import Call, Operand
from ._errors import Error, InvalidArgumentError, OutOfMemoryError, UnsupportedError
from ._options import options
from .functional import *  # noqa: F403

__version__ = _core.version()
__all__ = [
    "Call",
    "Error",
    "InvalidArgumentError",
    "Nibbles",
    "Operand",
    "OutOfMemoryError",
    "UnsupportedError",
    "options",
    "quantized",
    "reference",
]
__all__ += functional.__all__

if not typing.TYPE_CHECKING:

    def __getattr__(name):
        """libops.torch imports PyTorch, so it waits for its first use."""
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
