"""libops for PyTorch: its functions with autograd, and whole models for training or inference."""

from .. import functional
from ..functional import *  # noqa: F403
from . import nn
from ._optimize import optimize
from .nn import convert

__all__ = ["convert", "nn", "optimize"]
__all__ += functional.__all__
