"""Seeded random choices and data."""

import numpy as np
import torch

from libops._arrays import DTYPES


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flags(self, *names):
        return {name: self.int(0, 1) for name in names}

    def flag(self):
        return self.pick(False, True)

    def array_for(self, operand):
        """Typical values that f32 holds, with the operand's strides, which must not be negative."""
        dtype, shape, strides = np.dtype(DTYPES[operand.dtype]), operand.shape, operand.strides
        span = 1 + sum(max(size - 1, 0) * step for size, step in zip(shape, strides, strict=True))
        if dtype.kind == "f":
            storage = self.rng.uniform(operand.low, operand.high, span).astype("f4")
        else:
            storage = self.rng.integers(int(operand.low), int(operand.high), span, endpoint=True)
        return np.ndarray(
            shape, dtype, storage.astype(dtype), 0, [s * dtype.itemsize for s in strides]
        )

    def tensor(self, *shape, low=-2.0, high=2.0):
        """Float64 values, with the axes in a usual or in a random order in memory."""
        rank = len(shape)
        last = [0, *range(2, rank), 1] if rank > 2 else range(rank)
        order = list(self.pick(range(rank), last, self.rng.permutation(rank)))
        values = torch.tensor(self.rng.uniform(low, high, [shape[axis] for axis in order]))
        return values.permute(np.argsort(order).tolist())

    def optional(self, *shape):
        return self.tensor(*shape) if self.int(0, 2) else None
